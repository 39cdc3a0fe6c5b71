"""`reprotrain train`"""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from reprotrain.cli.flags import selection_from
from reprotrain.cli.verdict import print_verdict
from reprotrain.data.prepare import find_cached, prepare_cached
from reprotrain.errors import InputError
from reprotrain.fingerprint import code_fingerprint
from reprotrain.recipes.options import Options
from reprotrain.report.claims import read_claims
from reprotrain.runs.folder import RunFolder
from reprotrain.runs.listeners import TensorBoardFile
from reprotrain.workers.job import launched_job


def run(arguments: Namespace) -> None:
    selection, job = selection_from(arguments), launched_job()
    if job:
        selection = selection.with_workers(job.size)
    claims = read_claims()  # A broken claim should not come to light after the training.
    if selection.restored and "data_dir" not in selection.overrides:
        store = find_cached(selection.restored.data)
    else:
        store = prepare_cached(selection.data_request)
    plan = selection.plan(store.manifest.summary)

    from reprotrain.engine.evaluation import validate
    from reprotrain.training import train
    from reprotrain.workers.roles import follow, leading

    if job and job.rank:
        follow(plan, store, job)
        return
    options, code = plan.options, code_fingerprint([train.__module__, follow.__module__])
    seed, logdir = options.seed, options.tensorboard_logdir
    with _run_folder(options) as folder, leading(plan, store, options.workers, job) as group:
        board = TensorBoardFile(Path(logdir), plan, seed) if logdir else None
        train(
            plan, store, folder, seed, code=code, restart=options.restart, group=group, board=board
        )
        for score in validate(folder, store, folder.path, group).rows if options.validation else ():
            if board and not score.is_average:
                board.add("validation", {"iteration": score.iteration} | score.metrics)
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
