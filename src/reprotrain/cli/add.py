"""`reprotrain add`"""

from argparse import Namespace

from reprotrain.cli.flags import ORIGIN
from reprotrain.cli.selection import select
from reprotrain.data.prepare import describe
from reprotrain.data.request import DataRequest
from reprotrain.project.editing import add_experiment, as_name
from reprotrain.project.params import Experiment, check_overrides, read_params
from reprotrain.project.paths import PARAMS


def run(arguments: Namespace) -> None:
    read_params()  # Outside a project, fail before any data is read.
    selection = select(arguments)
    overrides = {k: v for k, v in selection.overrides.items() if k not in DataRequest.model_fields}
    seeds = arguments.seeds or [overrides.pop("seed", selection.settings.get("seed", 0))]
    request = selection.data_request
    data = describe(request)
    entry = {
        "recipe": arguments.config,
        "dataset": f"generated-{data.name}" if request.generated_data else data.name,
        "seeds": seeds,
        "overrides": check_overrides(overrides, ORIGIN),
    }
    experiment = Experiment.parse(entry, ORIGIN)
    plan = selection.plan(data)
    name = arguments.name or as_name(arguments.config)
    add_experiment(name, experiment, request.model_copy(update={"dataset": data.name}))
    print(f"Added {name} to {PARAMS}. `dvc repro` trains it and gives its verdict.")
    for deviation in plan.deviations:
        print(f"{'Noted' if deviation.comparable else 'Not comparable'}: {deviation}")
