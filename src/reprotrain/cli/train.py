"""`reprotrain train`"""

from argparse import Namespace
from pathlib import Path

from reprotrain.cli.selection import select
from reprotrain.cli.verdict import print_verdict
from reprotrain.data.prepare import find_cached, prepare_cached
from reprotrain.fingerprint import code_fingerprint
from reprotrain.report.claims import read_claims
from reprotrain.runs.folder import RunFolder


def run(arguments: Namespace) -> None:
    selection = select(arguments)
    claims = read_claims()  # A broken claim should not come to light after the training.
    if selection.restored and "data_dir" not in selection.overrides:
        store = find_cached(selection.restored.data)
    else:
        store = prepare_cached(selection.data_request)
    plan = selection.plan(store.manifest.summary)

    from reprotrain.engine.evaluation import validate
    from reprotrain.engine.training import train
    from reprotrain.models.registry import family

    options = plan.options
    if chosen := options.restore_path or options.logs_path:
        folder = RunFolder(Path(chosen).expanduser())
    else:
        name = "_".join(
            filter(None, [family(options.model).run_name(options), options.name_suffix])
        )
        folder = RunFolder.new(Path(options.log_dir).expanduser(), name)
    code = code_fingerprint([train.__module__])
    train(plan, store, folder, options.seed, code=code, restart=options.restart)
    if options.validation:
        validate(folder, store, folder.path)
    print_verdict(folder, claims)
