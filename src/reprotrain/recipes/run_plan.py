"""The plan of a run, whatever trains it: all that a project, a report and a scheduler know."""

from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, SerializeAsAny

from reprotrain.base.documents import Document, StoredDocument, digest, read_json
from reprotrain.base.errors import InputError, unknown_name
from reprotrain.recipes.datasets import DataSummary
from reprotrain.recipes.departures import CLAIMS_RECIPE, Binding, Departure, differing
from reprotrain.recipes.metrics import LAST, Metric

# How much of a hash a reader is shown.
HASH_DIGITS = 12


class ScoredData(Document):
    """The data that a plan's runs are scored on."""

    name: str
    content_hash: str | None = None
    # Whether it is the known dataset of that name, which published figures are of too.
    is_published: bool = False
    # Whether it is only the user's word, so that neither it nor any leakage was checked.
    is_declared: bool = False
    # The name of the split, for scores that do not say it.
    split: str | None = None
    # By a split's role, words that are the same for plans that score the same part of this data.
    parts: dict[str, str] = Field(default_factory=dict)


class RunPlan(StoredDocument):
    """A resolved experiment, the same on every machine. Each trainer has a subclass.

    A subclass gives `trainer` a default and defines the three abstract members. The others have
    defaults that suit a run of which nothing more is known.
    """

    # The name of the trainer that runs it.
    trainer: str
    # The name of the recipe that it was resolved from, if any.
    recipe: str | None
    # Its departures from the recipe, under the name that plan.json has for them.
    deviations: tuple[Departure, ...] = ()
    # Each stated option that has no effect, with the reason.
    unused: dict[str, str] = Field(default_factory=dict)
    # What a user would not expect of this plan. Each run says it.
    notices: tuple[str, ...] = ()
    # The hash of the weights that it starts from, unless they come from the seed.
    init_hash: str | None = None
    # Whether the user's code fixes a seed of its own, so that all seeds start alike.
    seed_overridden: bool = False

    @abstractmethod
    def maths(self) -> dict[str, Any]:
        """All that decides a run's result but for its seed, by name."""

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """The value of each option or parameter as plain data, by the key that overrides it."""

    @property
    @abstractmethod
    def metrics(self) -> dict[str, Metric]:
        """Every metric that its runs can be judged by, by name. The first is the default."""

    @classmethod
    def load(cls, path: Path) -> Self:
        """The plan at `path`, as an instance of its trainer's class, which must be imported."""
        if not issubclass(kind := _class_of(read_json(path), str(path)), cls):
            trainer = kind.model_fields["trainer"].default
            raise InputError(
                f"{path.parent} is a run of a {trainer} recipe, so it has no weights to use; "
                "`reprotrain verify` and `compare` take it"
            )
        return super(RunPlan, kind).load(path)

    @property
    def label(self) -> str:
        """What is run, in a few words: "resnet 20 on cifar-10"."""
        return self.recipe or self.trainer

    @property
    def scored_on(self) -> ScoredData | None:
        """The data that its runs are scored on, if it names any."""
        return None

    @property
    def is_scored(self) -> bool:
        """Whether a finished run has scores."""
        return True

    @property
    def steps(self) -> int | None:
        """The number of updates in a run, if it is known. With 0, weights are only evaluated."""
        return None

    @property
    def samples(self) -> int | None:
        """The number of samples that a run trains on in all its updates, if it is known."""
        return None

    @property
    def cost(self) -> float:
        """A rough measure of a run's work, by which to start the longest first. 0 if unknown."""
        return 0

    @property
    def precision(self) -> str | None:
        """The precision that it asks for, if it states one."""
        return None

    @property
    def is_deterministic(self) -> bool:
        """Whether the seed is meant to change nothing, so that one run is the answer."""
        return False

    @property
    def has_curves(self) -> bool:
        """Whether a run has a course to plot, and is not one single fit."""
        return True

    @property
    def patch(self) -> str | None:
        """The name of the patch that changes its author's code, if it has one."""
        return None

    def taken(self, metric: str) -> str:
        """Which of a run's values of one of its `metrics` is the figure, such as "best"."""
        return LAST

    def fits(self, data: DataSummary) -> bool:
        """Whether prepared data with this summary is what it was planned for."""
        return not self.scored_on or self.scored_on.content_hash == data.content_hash

    def portable(self) -> Self:
        """The plan without its paths and seed, which belong to one run on one machine."""
        return self

    def identity(self, seed: int) -> str:
        """The hash under which the runs of this plan and seed are stored."""
        return digest([self.maths_hash(), seed])

    def maths_hash(self) -> str:
        """A hash that is the same for plans whose results can be compared."""
        return digest([self.trainer, self.maths()])

    def resume_conditions(self) -> dict[str, Any]:
        """All that decides the files of a run, but for its seed."""
        return self.maths()

    def resume_obstacle(self, saved: "RunPlan") -> str | None:
        """Why this plan cannot continue a run that `saved` began, if it cannot."""
        return first_difference(saved.resume_conditions(), self.resume_conditions())

    def readable_maths(self) -> dict[str, Any]:
        """`maths` as a comparison shows it, with short hashes."""
        return self.maths()

    def acting_settings(self) -> dict[str, Any]:
        """Those of the `settings` that act on a run."""
        return self.settings()

    def step_after(self, epoch: int) -> int | None:
        """The update after which a run has done `epoch` epochs, if it is known to get so far."""
        return None

    def departures_from(self, accepted: "RunPlan") -> list[Departure]:
        """How it differs from the plan of an accepted result."""
        return differing(accepted.readable_maths(), self.readable_maths())

    def departures_from_claim(
        self, binding: Binding | None, pinned: Mapping[str, Any], by_epoch: bool, is_current: bool
    ) -> list[Departure]:
        """How it differs from what a claim is about: its recipe, and the settings that it pins.

        `binding` has the recipe as it was shipped, if it was. `by_epoch` says that the claim has a
        figure for an epoch that the run reaches, and `is_current` that the plan is of the project's
        recipes as they now stand.
        """
        settings = self.settings()
        bound = differing(binding.options, settings, CLAIMS_RECIPE) if binding else []
        return [*self.deviations, *bound, *differing(pinned, settings, "claim")]

    def overrides(self) -> dict[str, Any]:
        """The settings that turn its recipe into its maths."""
        settings = self.settings()
        stated = (d for d in self.deviations if d.option in settings and not d.obstacle)
        return {d.option: d.actual for d in stated if d.actual is not None}

    def metric_difference(self, metric: str, other: "RunPlan") -> str | None:
        """How two plans differ in what computes a metric, as a clause, if they do."""
        return None


def _class_of(content: Mapping[str, Any], origin: str) -> type[RunPlan]:
    kinds = {kind.model_fields["trainer"].default: kind for kind in RunPlan.__subclasses__()}
    # Plans had no such key while there was one trainer.
    if (trainer := str(content.get("trainer", "builtin"))) not in kinds:
        raise InputError(f"{origin}: {unknown_name('trainer', trainer, kinds)}")
    return kinds[trainer]


def _as_plan(value: Any) -> Any:
    return _class_of(value, "plan").model_validate(value) if isinstance(value, dict) else value


# A document's field that holds the plan of any trainer.
AnyPlan = Annotated[SerializeAsAny[RunPlan], BeforeValidator(_as_plan)]


def first_difference(before: Mapping[str, Any], now: Mapping[str, Any]) -> str | None:
    """The first value that is not the same in both, as a clause."""
    keys = (key for key in {**now, **before} if before.get(key) != now.get(key))
    return next((f"{key} is {before.get(key)}, not {now.get(key)}" for key in keys), None)
