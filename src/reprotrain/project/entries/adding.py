"""Checking new experiments, and writing them into params.yaml."""

import logging
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple

from reprotrain.base.errors import InputError
from reprotrain.data.prepare import describe
from reprotrain.data.request import DataRequest
from reprotrain.project.entries.yaml_edits import (
    ADDED_DATASET,
    edited_yaml,
    inline_list,
    section_of,
)
from reprotrain.project.lock import editing_project
from reprotrain.project.params import (
    Experiment,
    Params,
    check_name,
    read_params,
)
from reprotrain.project.paths import PARAMS
from reprotrain.recipes.datasets import DataSummary
from reprotrain.recipes.departures import Departure, as_written
from reprotrain.recipes.nested import is_path, option_of
from reprotrain.trainers.option_rules import OptionRules, Settings
from reprotrain.trainers.protocol import SelectedRecipe
from reprotrain.trainers.registry import trainer_of

logger = logging.getLogger(__name__)


class AddedExperiment(NamedTuple):
    """An experiment that was just written into params.yaml. `str()` reports on it."""

    name: str
    # The ways in which it differs from its recipe.
    departures: tuple[Departure, ...]

    def __str__(self) -> str:
        lines = [f"Added {self.name} to {PARAMS}. `dvc repro` trains it and gives its verdict."]
        lines += [departure.line for departure in self.departures]
        return "\n".join(lines)


class KeptExperiment(AddedExperiment):
    """An experiment that was asked for, and that params.yaml had already."""

    def __str__(self) -> str:
        return f"{PARAMS} has {self.name} already. `dvc repro` trains what is missing of it."


def add_from_recipe(
    recipe: str,
    options: Mapping[str, Any],
    name: str | None = None,
    seeds: Iterable[int] | None = None,
    start_from: str | None = None,
    exist_ok: bool = False,
) -> AddedExperiment:
    """Check that a recipe with these options can be planned, and write it into params.yaml.

    Options that choose the data go under `datasets`, and the others become its overrides.
    """
    params, origin = read_params(), f"adding {recipe}"
    name = name or as_name(f"{start_from}-{recipe}" if start_from else recipe)
    settings = rules_of(params, recipe).check(options, origin)
    selection = selection_for(params, recipe, settings, start_from)
    if exist_ok and name in params.experiments:
        _require_same_experiment(params, name, selection, settings, start_from)
        if seeds is None and "seed" in settings:
            seeds = [settings["seed"]]
        if seeds is not None:
            with editing_project():
                add_seeds(read_params(), name, seeds, origin)
        return KeptExperiment(name, ())
    _require_free_name(params, name)  # Before the slow part.
    data = describe(request := selection.data_request)
    experiment = entry_for(params, selection, data, seeds, start_from, origin)
    start_key = trainer_of(selection.recipe).options.start_key if start_from else None
    if start_key:  # Its weights do not exist yet.
        selection = replace(selection, overrides=selection.overrides | {start_key: None})
    from reprotrain.report.outcome import departures_from_claim  # Slow, and no study needs it.

    found = departures_from_claim(selection.plan(data, download=False))
    write_entries({name: experiment}, request.model_copy(update={"dataset": data.name}), start_from)
    departures = (d for d in found if d.option != start_key)
    return AddedExperiment(name, tuple(departures))


def _require_same_experiment(
    params: Params, name: str, wanted: SelectedRecipe, stated: Settings, start_from: str | None
) -> None:
    """Raise an `InputError` unless an experiment has the wanted maths, and all that was stated."""
    entry = params.experiment(name)
    rules, data = params.rules(name), params.datasets[entry.dataset].model_dump(exclude_none=True)
    present = params.settings(name) | {k: v for k, v in data.items() if k in rules.data_keys}
    maths = filter(rules.is_maths, present | wanted.settings)
    keys = [*map(option_of, stated), *(key for key in maths if key not in rules.data_keys)]
    pairs = {key: (present.get(key), wanted.settings.get(key)) for key in keys if key != "seed"}
    origins = {
        "recipe": (entry.recipe, wanted.recipe and wanted.recipe.name),
        "start_from": (params.start_from.get(name), start_from),
    }
    for key, (theirs, ours) in (origins | pairs).items():
        if as_written(theirs) != as_written(ours):
            raise InputError(
                f"{PARAMS} already has another experiment {name!r}, whose {key} is "
                f"{as_written(theirs)}, not {as_written(ours)}; give this one another name"
            )


def add_seeds(params: Params, name: str, seeds: Iterable[int], origin: str) -> None:
    """Give an experiment those of `seeds` that it lacks, unless params.yaml would be invalid."""
    entry, earlier = params.experiment(name), params.start_from.get(name)

    def checked(listed: Iterable[int]) -> tuple[int, ...]:
        return Experiment.parse({"dataset": entry.dataset, "seeds": list(listed)}, origin).seeds

    if (wanted := checked(dict.fromkeys([*entry.seeds, *checked(seeds)]))) == entry.seeds:
        return
    why = params.why_seeds_share_a_start(wanted, earlier) if earlier else None
    if why and entry.independent_seeds:
        raise InputError(f"{origin}: each seed of {name} starts from its own run, but {why}")
    if earlier and not entry.independent_seeds:
        _warn_of_shared_start(why or f"{name} does not set independent_seeds")
    with edited_yaml(params.paths.params) as document:
        document["experiments"][name]["seeds"] = inline_list(wanted)


def _warn_of_shared_start(why: str) -> None:
    logger.warning(f"all seeds will start from one run, which understates their spread: {why}")


def rules_of(params: Params, recipe: str | None) -> OptionRules:
    """Return the rules for the options of the recipe that has this name."""
    return trainer_of(params.catalogue.recipe(recipe) if recipe else None).options


def selection_for(
    params: Params, recipe: str, overrides: Settings, start_from: str | None
) -> SelectedRecipe:
    """Return a recipe under `overrides`, laid over the experiment that it starts from, if any."""
    step = params.catalogue.recipe(recipe)
    trainer = trainer_of(step)
    if not start_from:
        return trainer.select(step, overrides)
    if not (trainer.options.start_key and params.rules(start_from).start_key):
        raise InputError(f"{recipe} cannot start from {start_from}: one of them has no weights")
    earlier = params.experiment(start_from)
    layered = trainer.options.overlay(earlier.overrides, step.settings)
    inherited = {key: value for key, value in layered.items() if key not in step.settings}
    if "data_dir" not in overrides:
        inherited |= params.datasets[earlier.dataset].model_dump(exclude_defaults=True)
    both = params.catalogue.recipe("+".join(filter(None, [earlier.recipe, recipe])))
    # A path waits for the recipe, which has the rest of its mapping.
    whole = {key: value for key, value in overrides.items() if not is_path(key)}
    return trainer.select(both, trainer.options.overlay(inherited, whole) | overrides)


def entry_for(
    params: Params,
    selection: SelectedRecipe,
    data: DataSummary,
    seeds: Iterable[int] | None,
    start_from: str | None,
    origin: str,
) -> Experiment:
    """Return the checked entry of params.yaml for a selection, whose data is `data`."""
    rules = trainer_of(selection.recipe).options
    overrides = {
        k: v for k, v in selection.overrides.items() if option_of(k) not in rules.data_keys
    }
    if seeds is None:
        seeds = [overrides.pop("seed", selection.settings.get("seed", 0))]
    request = selection.data_request.model_copy(update={"dataset": data.name})
    wanted = f"generated-{data.name}" if request.generated_data else data.name
    entry = {
        "recipe": selection.recipe and selection.recipe.name,
        "dataset": _dataset_name(params, wanted, request),
        "seeds": list(seeds),
        "overrides": rules.check_overrides(overrides, origin),
    }
    experiment = Experiment.parse(entry, origin)
    seeds = experiment.seeds
    if start_from and seeds[1:] and not params.why_seeds_share_a_start(seeds, start_from):
        return experiment.model_copy(update={"independent_seeds": True})
    return experiment


def _require_free_name(params: Params, name: str) -> None:
    check_name(name, "the experiment's name")
    if name in params.experiments or name in params.studies:
        kind = "a study" if name in params.studies else "an experiment"
        raise InputError(f"{PARAMS} already has {kind} {name!r}; give this one another name")


def as_name(text: str) -> str:
    """Return `text` with an underscore for each character that a name cannot have."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", text)


@editing_project()
def write_entries(
    experiments: Mapping[str, Experiment],
    request: DataRequest,
    start_from: str | None = None,
    studies: Mapping[str, Mapping[str, Any]] | None = None,
) -> None:
    """Write new experiments on one dataset into params.yaml, and set these keys of `studies`.

    Their data is written too, unless a dataset there is the same. A study keeps the experiments
    that it has already.
    """
    params, studies = read_params(), studies or {}
    # Another command may have changed params.yaml since the caller looked.
    for name in experiments:
        _require_free_name(params, name)
    members = [member for keys in studies.values() for member in keys.get("experiments", ())]
    for name in filter(None, [start_from, *members]):
        if name not in experiments:
            params.experiment(name)
    for name in studies.keys() - params.studies.keys():
        _require_free_name(params, name)
    seeds = dict.fromkeys(seed for entry in experiments.values() for seed in entry.seeds)
    if start_from and len(seeds) > 1 and (why := params.why_seeds_share_a_start(seeds, start_from)):
        _warn_of_shared_start(why)
    with edited_yaml(params.paths.params) as document:
        for name, experiment in experiments.items():
            dataset = _dataset_name(params, experiment.dataset, request)
            if dataset not in params.datasets:
                datasets = section_of(document, "datasets")
                datasets[dataset] = request.model_dump(exclude_defaults=True)
                datasets.fa.set_block_style()
                datasets.yaml_add_eol_comment(ADDED_DATASET, dataset, column=0)
            overrides = rules_of(params, experiment.recipe).plain(experiment.overrides)
            section_of(document, "experiments")[name] = {
                "recipe": experiment.recipe,
                "dataset": dataset,
                "seeds": inline_list(experiment.seeds),
                "overrides": {
                    key: inline_list(value) if isinstance(value, list) else value
                    for key, value in overrides.items()
                },
            }
            if experiment.independent_seeds:
                document["experiments"][name]["independent_seeds"] = True
            if start_from:
                section_of(document, "start_from")[name] = start_from
        for name, keys in studies.items():
            study = section_of(section_of(document, "studies"), name)
            study.update(keys)
            if name in params.studies and "experiments" in keys:
                listed = [*params.studies[name].experiments, *keys["experiments"]]
                study["experiments"] = list(dict.fromkeys(listed))


def _dataset_name(params: Params, wanted: str, request: DataRequest) -> str:
    for name, existing in params.datasets.items():
        # A recipe's dataset may already be set up with a local source.
        same_set = existing.model_copy(update={"data_dir": None}) == request
        # An entry with a source need not say which dataset that holds.
        same_source = existing == request.model_copy(update={"dataset": None})
        if existing == request or same_set or same_source:
            return name
    candidates = (wanted if number == 1 else f"{wanted}-{number}" for number in count(1))
    return next(name for name in candidates if name not in params.datasets)
