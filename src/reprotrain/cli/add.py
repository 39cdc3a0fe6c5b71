"""`reprotrain add`"""

from argparse import Namespace
from dataclasses import replace

from reprotrain.cli.flags import ORIGIN, selection_from
from reprotrain.data.prepare import describe
from reprotrain.data.request import DataRequest
from reprotrain.project.entries import add_experiment, as_name
from reprotrain.project.params import Experiment, Params, check_overrides, read_params
from reprotrain.project.paths import PARAMS
from reprotrain.recipes.catalogue import Catalogue
from reprotrain.recipes.settings import overlay
from reprotrain.selection import Selection


def run(arguments: Namespace) -> None:
    params = read_params()  # Outside a project, fail before any data is read.
    selection, name, earlier = selection_from(arguments), arguments.config, arguments.start_from
    if earlier:
        selection, name = _continuing(selection, params, earlier), f"{earlier}-{name}"
    overrides = {k: v for k, v in selection.overrides.items() if k not in DataRequest.model_fields}
    seeds = arguments.seeds or [overrides.pop("seed", selection.settings.get("seed", 0))]
    request = selection.data_request
    data = describe(request)
    entry = {
        "recipe": selection.recipe and selection.recipe.name,
        "dataset": f"generated-{data.name}" if request.generated_data else data.name,
        "seeds": seeds,
        "overrides": check_overrides(overrides, ORIGIN),
    }
    experiment = Experiment.parse(entry, ORIGIN)
    if earlier:  # Its weights do not exist yet.
        selection = replace(selection, overrides=selection.overrides | {"init_path": None})
    deviations = selection.plan(data, download=False).deviations
    name = arguments.name or as_name(name)
    add_experiment(name, experiment, request.model_copy(update={"dataset": data.name}), earlier)
    print(f"Added {name} to {PARAMS}. `dvc repro` trains it and gives its verdict.")
    for deviation in deviations:
        if not (earlier and deviation.option == "init_path"):
            print(f"{'Noted' if deviation.comparable else 'Not comparable'}: {deviation}")


def _continuing(step: Selection, params: Params, name: str) -> Selection:
    """The earlier experiment's recipe, overrides and data, with the step laid over them."""
    earlier = params.experiment(name)
    assert step.recipe  # `add` always has one.
    recipe = Catalogue().recipe("+".join(filter(None, [earlier.recipe, step.recipe.name])))
    layered = overlay(earlier.overrides, step.recipe.settings)
    inherited = {key: value for key, value in layered.items() if key not in step.recipe.settings}
    if "data_dir" not in step.overrides:
        inherited |= params.datasets[earlier.dataset].model_dump(exclude_defaults=True)
    return Selection(recipe, overlay(inherited, step.overrides))
