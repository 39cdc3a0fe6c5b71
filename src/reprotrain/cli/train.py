"""`reprotrain train`"""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from reprotrain.cli.selection import select
from reprotrain.cli.verdict import print_verdict
from reprotrain.data.prepare import find_cached, prepare_cached
from reprotrain.errors import InputError
from reprotrain.fingerprint import code_fingerprint
from reprotrain.recipes.options import Options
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

    options, code = plan.options, code_fingerprint([train.__module__])
    with _run_folder(options) as folder:
        train(plan, store, folder, options.seed, code=code, restart=options.restart)
        if options.validation:
            validate(folder, store, folder.path)
        print_verdict(folder, claims)


@contextmanager
def _run_folder(options: Options) -> Iterator[RunFolder]:
    from reprotrain.models.registry import family

    name = "_".join(filter(None, [family(options.model).run_name(options), options.name_suffix]))
    if chosen := options.restore_path or options.logs_path:
        if not options.logs:
            raise InputError(f"--no-logs keeps no run folder, so it cannot use {chosen}")
        yield RunFolder(Path(chosen).expanduser())
    elif options.logs:
        yield RunFolder.new(Path(options.log_dir).expanduser(), name)
    else:
        with TemporaryDirectory() as temporary:
            yield RunFolder(Path(temporary, name))
