"""params.yaml: the user's datasets, experiments and studies."""

import logging
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property, partial
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any

from pydantic import Field, PositiveFloat

from reprotrain.base.documents import Document, digest
from reprotrain.base.errors import InputError, concerning, unknown_name
from reprotrain.base.field_types import LISTED, MAY_BE_BLANK, Seeds, distinct
from reprotrain.base.project_template import require_supported_template
from reprotrain.base.yaml_files import read_mapping
from reprotrain.data.known import KNOWN
from reprotrain.data.request import DataRequest
from reprotrain.project.paths import HERE, PARAMS, ProjectPaths
from reprotrain.project.stages.observed_files import observed_stamp
from reprotrain.recipes.catalogue import Catalogue, Recipe
from reprotrain.trainers.option_rules import CodeHash, OptionRules, Settings
from reprotrain.trainers.registry import trainer_of
from reprotrain.user_code.source_hashes import first_source_hash, source_hash

logger = logging.getLogger(__name__)

MAX_VARIANTS = 64
MAX_NAME_LENGTH = 100
# Names become folders, command arguments and parts of DVC's dotted keys.
_NAME = re.compile(r"(?!(?i:true|false|null)$)[A-Za-z][A-Za-z0-9_-]{0,99}")
_ADDRESS = re.compile(r"https?://([\w.-]+|\[[0-9a-fA-F:]+\])(:\d{1,5})?(/[^\s#]*)?")
_Variants = Annotated[tuple[str, ...], LISTED, Field(min_length=2, max_length=MAX_VARIANTS)]


class Experiment(Document):
    """An entry under `experiments` in params.yaml: a recipe, a dataset, seeds and overrides."""

    recipe: str | None = None
    dataset: str
    seeds: Seeds = (0,)
    overrides: Annotated[dict[str, Any], MAY_BE_BLANK] = Field(default_factory=dict)
    # Under start_from: each seed starts from the earlier run of the same seed, not from the first.
    independent_seeds: bool = False


class StudyEntry(Document):
    """An entry under `studies` in params.yaml: experiments that are compared with each other."""

    experiments: Annotated[_Variants, distinct("an experiment is listed twice")]
    # What they are compared by. The defaults are those of `reprotrain compare`.
    metric: str | None = None
    margin: PositiveFloat | None = None
    # The experiment that runs the best of them again on fresh seeds, for the test set.
    winner: str | None = None

    @property
    def members(self) -> tuple[str, ...]:
        """Its experiments, and its winner if it has one."""
        return (*self.experiments, *filter(None, [self.winner]))


class Tracking(Document):
    """The section `tracking` of params.yaml: where finished runs are sent."""

    # The address of an MLflow server.
    mlflow: str
    # What the experiments' names begin with there, if not the name of the project's folder.
    project: Annotated[str, Field(min_length=1, max_length=MAX_NAME_LENGTH)] | None = None


class _Sections(Document):
    datasets: Annotated[dict[str, Any], MAY_BE_BLANK]
    experiments: Annotated[dict[str, Any], MAY_BE_BLANK]
    start_from: Annotated[dict[str, str], MAY_BE_BLANK]
    studies: Annotated[dict[str, Any], MAY_BE_BLANK] = Field(default_factory=dict)
    tracking: Any = None


@dataclass(frozen=True)
class Params:
    """The sections of params.yaml, checked."""

    datasets: dict[str, DataRequest]
    experiments: dict[str, Experiment]
    # Experiment -> the experiment from whose weights it starts.
    start_from: dict[str, str]
    studies: dict[str, StudyEntry] = field(default_factory=dict)
    paths: ProjectPaths = HERE
    # The stamps of the sources that have been looked at since params.yaml was read.
    source_stamps: dict[str, str] = field(default_factory=dict, init=False, compare=False)
    tracking: Tracking | None = None

    def experiment(self, name: str) -> Experiment:
        """Return the experiment of this name, or raise an error that offers the nearest one."""
        if name not in self.experiments:
            raise InputError(f"{PARAMS}: {unknown_name('experiment', name, self.experiments)}")
        return self.experiments[name]

    def study(self, name: str) -> StudyEntry:
        """Return the study of this name, or raise an error that offers the nearest one."""
        if name not in self.studies:
            raise InputError(f"{PARAMS}: {unknown_name('study', name, self.studies)}")
        return self.studies[name]

    def why_seeds_share_a_start(self, seeds: Iterable[int], earlier: str) -> str | None:
        """Why these seeds cannot each start from their own run of `earlier`; None if they can."""
        upstream = self.experiment(earlier)
        if missing := [seed for seed in seeds if seed not in upstream.seeds]:
            return f"{earlier} has no seed {missing[0]}"
        if earlier in self.start_from and not upstream.independent_seeds:
            return f"the seeds of {earlier} are not independent themselves"
        return None

    @property
    def variants(self) -> set[str]:
        """The experiments that belong to a study."""
        return {name for study in self.studies.values() for name in study.members}

    def chosen(self, names: Iterable[str] | None) -> list[str]:
        """Return these names, checked and without repeats; all experiments' if none is given.

        A study's name stands for its experiments.
        """
        groups = (
            self.studies[name].members if name in self.studies else [name]
            for name in names or self.experiments
        )
        return list({name: self.experiment(name) for group in groups for name in group})

    def recipe(self, name: str) -> Recipe | None:
        """Return the recipe of the experiment `name`, if it has one."""
        recipe = self.experiment(name).recipe
        with concerning(f"{PARAMS}: experiments.{name}"):
            return self.catalogue.recipe(recipe) if recipe else None

    def rules(self, name: str) -> OptionRules:
        """Return the rules for an experiment's options, which are its trainer's."""
        return trainer_of(self.recipe(name)).options

    def settings(self, name: str) -> Settings:
        """Return the options of an experiment's recipe, with its overrides laid over them."""
        recipe, overrides = self.recipe(name), self.experiment(name).overrides
        return self.rules(name).overlay(recipe.settings if recipe else {}, overrides)

    def warn_of_unused_baselines(self) -> None:
        """Warn of each baseline that has no experiment's name, and so no longer judges anything."""
        for file in sorted(self.paths.baselines.glob("[!.]*.json")):
            if file.stem not in self.experiments:
                logger.warning(
                    "the baseline %s judges nothing, since there is no experiment %s. "
                    "Give it the experiment's new name, or delete it",
                    file.relative_to(self.paths.root),
                    file.stem,
                )

    def lineage(self, name: str) -> list[str]:
        """Return an experiment, then the one that it starts from, and so on."""
        names = [name]
        while earlier := self.start_from.get(names[-1]):
            names.append(earlier)
        return names

    def entry_hash(self, name: str) -> str:
        """The hash of all that an experiment's plan is made from, but for the data's content.

        That is its entry without the seeds, its recipe, its dataset's entry, the user's code with
        the files that this was seen to read, and the files of its starting weights. If it starts
        from another experiment, that one's `entry_hash` and first seed count too.
        """
        return self.entry_hashes([name])[name]

    def entry_hashes(
        self, names: Iterable[str], code_hash: CodeHash = source_hash
    ) -> dict[str, str]:
        """The `entry_hash` of these experiments and of those that they start from, by name."""
        hashes: dict[str, str] = {}
        for name in names:
            for each in reversed(self.lineage(name)):
                if each not in hashes:
                    hashes[each] = digest(self._entry_parts(each, hashes, code_hash))
        return hashes

    def _entry_parts(self, name: str, hashes: dict[str, str], code_hash: CodeHash) -> list[Any]:
        experiment, recipe = self.experiment(name), self.recipe(name)
        parts: list[Any] = [experiment.recipe, recipe and recipe.settings, experiment.overrides]
        parts += [
            experiment.dataset,
            self.datasets[experiment.dataset].model_dump(exclude_defaults=True),
        ]
        if earlier := self.start_from.get(name):
            parts += [hashes[earlier], self.experiment(earlier).seeds[0]]
        rules, settings = self.rules(name), self.settings(name)
        observed = partial(observed_stamp, self.paths, name)
        with concerning(f"{PARAMS}: experiments.{name}"):
            return parts + rules.entry_parts(settings, bool(earlier), code_hash, observed)

    def is_resolved(self, name: str) -> bool:
        """Whether an experiment is unchanged since the hash that was stored with its plan.

        That hash is an `entry_hash`, or one of the two kinds that earlier releases stored.
        """
        if not (file := self.paths.entries / name).is_file():
            return False
        experiment, stored_hash = self.experiment(name), file.read_text()
        first_release_parts = [experiment.recipe, experiment.dataset, self.start_from.get(name)]
        return stored_hash == self.entry_hash(name) or stored_hash in (
            digest([*first_release_parts, self.settings(name)]),
            self.entry_hashes([name], first_source_hash)[name],
        )

    @cached_property
    def catalogue(self) -> Catalogue:
        """The project's recipes, which are read once."""
        return Catalogue()


def require_project() -> ProjectPaths:
    """The paths of the current project. Refuse to go on outside one, or in one that is too old."""
    if not (paths := ProjectPaths.current()).params.is_file():
        raise InputError(f"there is no {PARAMS} here; run this in a project's root")
    require_supported_template(paths.root)
    return paths


def read_params() -> Params:
    """The checked content of the current project's params.yaml."""
    paths = require_project()
    sections = _Sections.parse(read_mapping(paths.params), str(PARAMS))
    datasets = {name: _dataset(name, entry) for name, entry in sections.datasets.items()}
    experiments = {
        name: _experiment(name, entry, datasets) for name, entry in sections.experiments.items()
    }
    studies = {name: _study(name, entry, experiments) for name, entry in sections.studies.items()}
    tracking = _tracking(sections.tracking) if sections.tracking else None
    params = Params(datasets, experiments, sections.start_from, studies, paths, tracking)
    for name in (name for name, entry in experiments.items() if entry.overrides):
        experiments[name] = _with_checked_overrides(params, name)
    for name in (*params.start_from, *params.start_from.values()):
        params.experiment(name)
    try:
        TopologicalSorter({later: [name] for later, name in params.start_from.items()}).prepare()
    except CycleError as error:
        raise InputError(
            f"{PARAMS}: start_from is circular: {' -> '.join(error.args[1])}"
        ) from None
    for name in (name for name, entry in experiments.items() if entry.independent_seeds):
        origin = f"{PARAMS}: experiments.{name}: independent_seeds"
        if name not in params.start_from:
            raise InputError(f"{origin} is for an experiment that is listed under start_from")
        if why := params.why_seeds_share_a_start(experiments[name].seeds, params.start_from[name]):
            raise InputError(f"{origin} starts each seed from the same seed before it, but {why}")
    return params


def check_name(name: str, origin: str) -> None:
    """Refuse a name that no experiment or dataset can have. `origin` says where it is from."""
    if not _NAME.fullmatch(name):
        dotless = name.replace(".", "p")
        raise InputError(
            f"{origin}: {name!r} cannot be a name. Use a letter and then up to 99 letters, "
            "digits, '-' or '_', and not true, false or null"
            + (f". DVC allows no dot, but {dotless} would do" if _NAME.fullmatch(dotless) else "")
        )


def _tracking(entry: Any) -> Tracking:
    origin = f"{PARAMS}: tracking"
    if "@" in str(entry) or "?" in str(entry):  # First, since other messages quote the value.
        raise InputError(
            f"{origin}: a login or a query in the address would be committed. Set "
            "MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN"
        )
    if not _ADDRESS.fullmatch((tracking := Tracking.parse(entry, origin)).mlflow):
        raise InputError(f"{origin}: mlflow: expected an address such as http://localhost:5000")
    return tracking


def _dataset(name: str, entry: Any) -> DataRequest:
    check_name(name, f"{PARAMS}: datasets")
    origin = f"{PARAMS}: datasets.{name}"
    request = DataRequest.parse(entry or {}, origin)
    if request.dataset is None and (name.lower() in KNOWN or not request.data_dir):
        request = request.model_copy(update={"dataset": name.lower()})
    with concerning(origin):
        request.check()
    return request


def _experiment(name: str, entry: Any, datasets: dict[str, DataRequest]) -> Experiment:
    check_name(name, f"{PARAMS}: experiments")
    origin = f"{PARAMS}: experiments.{name}"
    experiment = Experiment.parse(entry, origin)
    if experiment.dataset not in datasets:
        raise InputError(f"{origin}: {unknown_name('dataset', experiment.dataset, datasets)}")
    return experiment


def _with_checked_overrides(params: Params, name: str) -> Experiment:
    entry, origin = params.experiment(name), f"{PARAMS}: experiments.{name}.overrides"
    try:
        rules = params.rules(name)
    except InputError:
        return entry  # Whatever needs its recipe will say what is wrong with that.
    return entry.model_copy(update={"overrides": rules.check_overrides(entry.overrides, origin)})


def _study(name: str, entry: Any, experiments: dict[str, Experiment]) -> StudyEntry:
    check_name(name, f"{PARAMS}: studies")
    origin = f"{PARAMS}: studies.{name}"
    if name in experiments:
        raise InputError(f"{origin}: an experiment has that name too")
    study = StudyEntry.parse(entry, origin)
    for member in study.members:
        if member not in experiments:
            raise InputError(f"{origin}: {unknown_name('experiment', member, experiments)}")
    return study
