"""`reprotrain validate`"""

from argparse import Namespace

from reprotrain.cli.flags import ORIGIN, written_options
from reprotrain.cli.verdict import print_verdict
from reprotrain.data.prepare import find_cached, prepare_cached
from reprotrain.data.request import DataRequest
from reprotrain.recipes.settings import check_settings
from reprotrain.replicas.job import launched_job
from reprotrain.report.claims import read_claims
from reprotrain.runs.folder import RunFolder


def run(arguments: Namespace) -> None:
    folder, claims = RunFolder(arguments.run), read_claims()
    plan, job = folder.plan(), launched_job()
    data, source = plan.data, check_settings(written_options(arguments), ORIGIN)
    workers = source.pop("workers", 1)
    if source:
        store = prepare_cached(DataRequest(dataset=data.name, **source))
    else:
        store = find_cached(data)

    from reprotrain.engine.evaluation import validate
    from reprotrain.engine.workers import follow, leading

    if job and job.rank:
        follow(plan, store, job)
        return
    with leading(plan, store, workers, job) as group:
        validate(folder, store, folder.path, group)
    print_verdict(folder, claims)
