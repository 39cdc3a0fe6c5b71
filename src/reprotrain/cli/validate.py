"""`reprotrain validate`"""

from argparse import Namespace

from reprotrain.cli.flags import ORIGIN, written_options
from reprotrain.cli.verdict import print_verdict
from reprotrain.recipes.settings import check_settings
from reprotrain.report.claims import read_claims
from reprotrain.runs.folder import RunFolder
from reprotrain.verification import find_data
from reprotrain.workers.job import launched_job


def run(arguments: Namespace) -> None:
    folder, claims = RunFolder(arguments.run), read_claims()
    plan, job = folder.plan(), launched_job()
    source = check_settings(written_options(arguments), ORIGIN)
    workers, device = source.pop("workers", 1), source.pop("device", None)
    plan, store = plan.on_device(device), find_data(folder, plan.data, source)

    from reprotrain.engine.evaluation import validate
    from reprotrain.workers.roles import follow, leading

    if job and job.rank:
        follow(plan, store, job)
        return
    with leading(plan, store, workers, job) as group:
        validate(folder, store, folder.path, group, plan.options.device)
    print_verdict(folder, claims)
