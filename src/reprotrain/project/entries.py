"""Adding entries to params.yaml and removing them, with the user's comments and order kept."""

import io
import logging
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.error import YAMLError

from reprotrain.base.atomic import write_file
from reprotrain.base.yaml_files import read_mapping
from reprotrain.data.prepare import describe
from reprotrain.data.request import DataRequest
from reprotrain.errors import InputError, unknown_name
from reprotrain.project.params import (
    Experiment,
    Params,
    StudyEntry,
    check_name,
    check_overrides,
    plain_options,
    read_params,
)
from reprotrain.project.paths import DVC_LOCK, PARAMS
from reprotrain.recipes.departures import Departure, as_written
from reprotrain.recipes.options import OPTION_INFO
from reprotrain.recipes.plan import DataSummary
from reprotrain.recipes.schema.fields import Effect
from reprotrain.recipes.settings import Settings, check_settings, overlay
from reprotrain.selection import Selection

logger = logging.getLogger(__name__)


class AddedExperiment(NamedTuple):
    """An experiment that was just written into params.yaml. `str()` reports on it."""

    name: str
    # The ways in which it differs from its recipe.
    departures: tuple[Departure, ...]

    def __str__(self) -> str:
        lines = [f"Added {self.name} to {PARAMS}. `dvc repro` trains it and gives its verdict."]
        lines += [f"{'Noted' if d.comparable else 'Not comparable'}: {d}" for d in self.departures]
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
    settings = check_settings(options, origin)
    selection = selection_for(params, recipe, settings, start_from)
    if exist_ok and name in params.experiments:
        _require_same_experiment(params, name, selection, settings, start_from)
        _add_seeds(params, name, seeds or (), origin)
        return KeptExperiment(name, ())
    _require_free_name(params, name)  # Before the slow part.
    data = describe(request := selection.data_request)
    experiment = entry_for(params, selection, data, seeds, start_from, origin)
    if start_from:  # Its weights do not exist yet.
        selection = replace(selection, overrides=selection.overrides | {"init_path": None})
    from reprotrain.report.outcome import departures_from_claim  # Slow, and no study needs it.

    found = departures_from_claim(selection.plan(data, download=False))
    add_experiment(name, experiment, request.model_copy(update={"dataset": data.name}), start_from)
    departures = (d for d in found if not (start_from and d.option == "init_path"))
    return AddedExperiment(name, tuple(departures))


def _require_same_experiment(
    params: Params, name: str, wanted: Selection, stated: Settings, start_from: str | None
) -> None:
    """Raise an `InputError` unless an experiment has the wanted maths, and all that was stated."""
    entry = params.experiment(name)
    present = params.settings(name) | params.datasets[entry.dataset].model_dump(exclude_none=True)
    maths = (k for k, info in OPTION_INFO.items() if info.effect in (Effect.MATHS, Effect.ROUNDING))
    keys = [*stated, *(key for key in maths if key not in DataRequest.model_fields)]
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


def _add_seeds(params: Params, name: str, seeds: Iterable[int], origin: str) -> None:
    entry = params.experiment(name)
    asked = Experiment.parse({"dataset": entry.dataset, "seeds": [*seeds] or entry.seeds}, origin)
    if (wanted := tuple(dict.fromkeys([*entry.seeds, *asked.seeds]))) != entry.seeds:
        Experiment.parse({"dataset": entry.dataset, "seeds": wanted}, origin)  # There is a limit.
        with _edited(PARAMS) as document:
            document["experiments"][name]["seeds"] = _inline(wanted)


def selection_for(
    params: Params, recipe: str, overrides: Settings, start_from: str | None
) -> Selection:
    """Return a recipe under `overrides`, laid over the experiment that it starts from, if any."""
    selection = Selection(params.catalogue.recipe(recipe), overrides)
    return _next_step(selection, params, start_from) if start_from else selection


def entry_for(
    params: Params,
    selection: Selection,
    data: DataSummary,
    seeds: Iterable[int] | None,
    start_from: str | None,
    origin: str,
) -> Experiment:
    """Return the checked entry of params.yaml for a selection, whose data is `data`."""
    overrides = {k: v for k, v in selection.overrides.items() if k not in DataRequest.model_fields}
    if seeds is None:
        seeds = [overrides.pop("seed", selection.settings.get("seed", 0))]
    request = selection.data_request.model_copy(update={"dataset": data.name})
    wanted = f"generated-{data.name}" if request.generated_data else data.name
    entry = {
        "recipe": selection.recipe and selection.recipe.name,
        "dataset": _dataset_name(params, wanted, request),
        "seeds": list(seeds),
        "overrides": check_overrides(overrides, origin),
    }
    experiment = Experiment.parse(entry, origin)
    seeds = experiment.seeds
    if start_from and seeds[1:] and not params.why_seeds_share_a_start(seeds, start_from):
        return experiment.model_copy(update={"independent_seeds": True})
    return experiment


def _next_step(step: Selection, params: Params, name: str) -> Selection:
    """Return `step` laid over the recipe, overrides and data of the experiment `name`."""
    earlier = params.experiment(name)
    assert step.recipe
    recipe = params.catalogue.recipe("+".join(filter(None, [earlier.recipe, step.recipe.name])))
    layered = overlay(earlier.overrides, step.recipe.settings)
    inherited = {key: value for key, value in layered.items() if key not in step.recipe.settings}
    if "data_dir" not in step.overrides:
        inherited |= params.datasets[earlier.dataset].model_dump(exclude_defaults=True)
    return replace(step, recipe=recipe, overrides=overlay(inherited, step.overrides))


def _require_free_name(params: Params, name: str) -> None:
    check_name(name, "the experiment's name")
    if name in params.experiments or name in params.studies:
        kind = "a study" if name in params.studies else "an experiment"
        raise InputError(f"{PARAMS} already has {kind} {name!r}; give this one another name")


def as_name(text: str) -> str:
    """Return `text` with an underscore for each character that a name cannot have."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", text)


def add_experiment(
    name: str, experiment: Experiment, request: DataRequest, start_from: str | None = None
) -> None:
    """Write an experiment into params.yaml, and its data too if no dataset there is the same.

    A new dataset is named `experiment.dataset`, with a number added if that name is taken.
    """
    _require_free_name(read_params(), name)
    write_entries({name: experiment}, request, start_from)


def write_entries(
    experiments: Mapping[str, Experiment],
    request: DataRequest,
    start_from: str | None = None,
    studies: Mapping[str, Mapping[str, Any]] | None = None,
) -> None:
    """Write new experiments on one dataset into params.yaml, and set these keys of `studies`."""
    params = read_params()
    seeds = dict.fromkeys(seed for entry in experiments.values() for seed in entry.seeds)
    if start_from and len(seeds) > 1 and (why := params.why_seeds_share_a_start(seeds, start_from)):
        logger.warning(f"all seeds will start from one run, which understates their spread: {why}")
    with _edited(PARAMS) as document:
        for name, experiment in experiments.items():
            dataset = _dataset_name(params, experiment.dataset, request)
            if dataset not in params.datasets:
                _section(document, "datasets")[dataset] = request.model_dump(exclude_defaults=True)
            overrides = plain_options(experiment.overrides)
            _section(document, "experiments")[name] = {
                "recipe": experiment.recipe,
                "dataset": dataset,
                "seeds": _inline(experiment.seeds),
                "overrides": {
                    key: _inline(value) if isinstance(value, list) else value
                    for key, value in overrides.items()
                },
            }
            if experiment.independent_seeds:
                document["experiments"][name]["independent_seeds"] = True
            if start_from:
                _section(document, "start_from")[name] = start_from
        for name, keys in (studies or {}).items():
            _section(_section(document, "studies"), name).update(keys)


def remove_entries(names: Collection[str]) -> list[str]:
    """Take experiments and studies out of params.yaml, and return the experiments that went.

    A study takes along those of its experiments that no other study has, and goes itself when
    fewer than two are left. The entries need not be valid.
    """
    read_mapping(PARAMS)  # This refuses a file that is too large or deep for ruamel to parse.
    with _edited(PARAMS) as document:
        experiments, start_from = (_section(document, s) for s in ("experiments", "start_from"))
        studies = document.get("studies") or {}
        for name in names:
            if name not in experiments and name not in studies:
                known = map(str, [*experiments, *studies])
                raise InputError(f"{PARAMS}: {unknown_name('experiment', name, known)}")
        members = {name: _members(entry) for name, entry in studies.items()}
        shared = {each for name in members if name not in names for each in members[name]}
        own = {each for name in names for each in members.get(name, ())} - shared
        gone = [name for name in experiments if name in names or name in own]
        for later, earlier in start_from.items():
            if earlier in gone and later not in gone:
                raise InputError(f"{PARAMS}: {later} starts from {earlier}; remove both or neither")
        for name in gone:
            experiments.pop(name, None)
            start_from.pop(name, None)
        for name, all_listed in members.items():
            winner = studies[name].get("winner") if all_listed else None
            listed = [each for each in all_listed if each != winner]
            left = [each for each in listed if each not in gone]
            if winner in gone:
                del studies[name]["winner"]
            if name in names or (left != listed and len(left) < 2):
                del studies[name]
            elif left != listed:
                studies[name]["experiments"] = left
        for section in ("experiments", "start_from"):
            _section(document, section)
        if not studies:
            document.pop("studies", None)
    return gone


def _members(study: Any) -> list[str]:
    """The experiments that a study's entry lists, or none if it is not valid."""
    with suppress(InputError):
        return list(StudyEntry.parse(study, "").members)
    return []


def forget_stages(is_gone: Callable[[str, str], bool]) -> None:
    """Take out of dvc.lock each stage `KIND@KEY` for which `is_gone(KIND, KEY)`."""
    if DVC_LOCK.is_file():
        with _edited(DVC_LOCK) as document:
            for stage in list(stages := _section(document, "stages")):
                kind, _, key = stage.partition("@")
                if key and is_gone(kind, key):
                    del stages[stage]


@contextmanager
def _edited(path: Path) -> Iterator[CommentedMap]:
    """A YAML file's content, which is written back if the block succeeds."""
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 4096
    original = path.read_bytes()
    try:
        document = yaml.load(original)
    except YAMLError as error:
        raise InputError(f"{path} is YAML that DVC cannot read: {error}") from None
    yield document
    text = io.StringIO()
    yaml.dump(document, text)
    line_end = "\r\n" if b"\r\n" in original else "\n"
    write_file(path, re.sub(r"\r*\n", line_end, text.getvalue()))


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


def _section(document: CommentedMap, name: str) -> Any:
    if not document.get(name):
        document[name] = CommentedMap()
    return document[name]


def _inline(items: Sequence[Any]) -> CommentedSeq:
    sequence = CommentedSeq(items)
    sequence.fa.set_flow_style()
    return sequence
