"""`reprotrain validate`"""

from argparse import Namespace

from reprotrain.cli.flags import ORIGIN, written_options
from reprotrain.cli.verdict import print_verdict
from reprotrain.data.prepare import find_cached, prepare_cached
from reprotrain.data.request import DataRequest
from reprotrain.recipes.settings import check_settings
from reprotrain.report.claims import read_claims
from reprotrain.runs.folder import RunFolder


def run(arguments: Namespace) -> None:
    folder, claims = RunFolder(arguments.run), read_claims()
    data = folder.plan().data
    if source := check_settings(written_options(arguments), ORIGIN):
        store = prepare_cached(DataRequest(dataset=data.name, **source))
    else:
        store = find_cached(data)

    from reprotrain.engine.evaluation import validate

    validate(folder, store, folder.path)
    print_verdict(folder, claims)
