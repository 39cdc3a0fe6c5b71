"""The built-in trainer's plan: an experiment with every option explicit.

Its maths are the options that decide the trained weights. Its layout is those that only decide
where and when the work is done. A replay repeats parts of a stored run with the present code.
"""

from collections.abc import Container, Mapping
from typing import Any, Literal

from pydantic import Field

from reprotrain.base.documents import digest
from reprotrain.recipes.counts import Counts
from reprotrain.recipes.datasets import DataKind, DataSummary
from reprotrain.recipes.departures import Binding, Departure, as_written, differing
from reprotrain.recipes.departures.from_claims import (
    bound_departures,
    edited_steps,
    pinned_departures,
)
from reprotrain.recipes.departures.of_options import only_ends_elsewhere, option_departures
from reprotrain.recipes.metrics import HELD_OUT, REPORTED, Metric, stem_of, task_metrics
from reprotrain.recipes.options import Options
from reprotrain.recipes.run_plan import HASH_DIGITS, RunPlan, ScoredData, first_difference
from reprotrain.recipes.schema.fields import Effect
from reprotrain.recipes.schema.metric_options import own_metrics
from reprotrain.recipes.schema.parts import OWN_VALIDATION
from reprotrain.recipes.unused import acting_options

# The names that `Plan.maths` has for what is no option. Their values are hashes, or None.
THE_DATA = "the data"
THE_TEST_SPLIT = "the test split"
THE_HELD_OUT_PART = "the held-out part"
THE_START = "init_path"
THE_MODEL = "the model's source"
THE_PLUG_INS = "the plug-ins' code"
STARTING_WEIGHTS = "starting weights"


class Plan(RunPlan):
    """A resolved experiment: its options, data, derived counts and departures from its recipe."""

    SEALED = (
        *("recipe", "data", "counts", "global_batch_size", "deviations"),
        *("seed_overridden", "seed_is_idle"),
    )

    format_version: int = 2
    trainer: Literal["builtin"] = "builtin"
    # Every option's value, as an attribute such as `options.epochs`.
    options: Options
    # The dataset's name, sizes and content hash.
    data: DataSummary
    # What follows from the length and the batch, such as `counts.iterations`.
    counts: Counts
    # The samples of one update.
    global_batch_size: int
    # The number of the model's parameters.
    parameters: int
    # The numbers in its norms' moving statistics.
    statistics: int
    # The number of weight tensors that training changes.
    trained_weights: int
    # The names of each shard's pieces.
    shards: tuple[tuple[str, ...], ...]
    # The commit that gave the files of each model from Hugging Face. No part of the maths.
    hub_commits: dict[str, str] = Field(default_factory=dict)
    # The hash of the source of a user's own model.
    model_hash: str | None = None
    # The hash of the code of the user's other plug-ins, which is a part of a run's identity.
    plug_in_hash: str | None = None
    # The hash of the code of each of the user's functions, by its `module:function`.
    code_hashes: dict[str, str] = Field(default_factory=dict)
    # The hash of the recipe's own metrics and their code. They decide scores, but no weights.
    metric_hash: str | None = None
    # The options that the model does not read, whether or not they are stated.
    unread: tuple[str, ...] = ()
    # Whether it is a linear probe on given weights, in which the seed has nothing to decide.
    seed_is_idle: bool = False

    @property
    def model_label(self) -> str:
        """The model's name for a reader: a family and its size, or the user's function."""
        options = self.options
        return options.model if self.model_hash else f"{options.model} {options.model_size}"

    @property
    def label(self) -> str:
        kind = "a linear probe of " if self.options.linear_probe else ""
        return f"{kind}{self.model_label} on {self.data.name}"

    @property
    def metrics(self) -> dict[str, Metric]:
        return task_metrics(self.options.kind) | own_metrics(self.options.metrics)

    @property
    def scored_on(self) -> ScoredData:
        options, data = self.options, self.data
        held_out = f"held_out {options.held_out} from {options.held_out_from}"
        if options.held_out == OWN_VALIDATION:
            held_out = "the dataset's validation split"
        elif data.held_out_samples:
            redrawn = digest([data.held_out_samples, data.groups_hash])[:HASH_DIGITS]
            held_out += f", redrawn as {redrawn}"
        test = data.test_hash and f"the test split {data.test_hash[:HASH_DIGITS]}"
        usual = "validation" if data.name == "imagenet" else "test"
        return ScoredData(
            name=data.name,
            content_hash=data.content_hash,
            is_published=data.match in ("hash", "counts"),
            # A user's own images could have been scored on any of their splits.
            split=None if data.kind is DataKind.IMAGES and data.match == "none" else usual,
            parts={REPORTED: test or "the usual one", HELD_OUT: held_out},
        )

    @property
    def is_scored(self) -> bool:
        return self.options.validation

    @property
    def steps(self) -> int:
        return self.counts.iterations

    @property
    def samples(self) -> int:
        return self.steps * self.global_batch_size

    @property
    def cost(self) -> float:
        return self.parameters * self.samples * (self.options.image_size or 1) ** 2

    @property
    def precision(self) -> str:
        return self.options.stated_precision

    @property
    def is_deterministic(self) -> bool:
        return self.seed_is_idle

    @property
    def has_curves(self) -> bool:
        return not self.options.linear_probe

    def settings(self) -> dict[str, Any]:
        return self.options.model_dump(mode="json")

    def fits(self, data: DataSummary) -> bool:
        return data.holds(self.data)

    def acting_settings(self) -> dict[str, Any]:
        return acting_options(self.options, self.unread)

    def overrides(self) -> dict[str, Any]:
        overrides = {key: value for key, value in super().overrides().items() if key != THE_START}
        # Workers are layout, and so no departure, even where their number changes the weights.
        workers = {"workers": self.options.workers} if self.options.workers_are_maths else {}
        return overrides | workers

    def step_after(self, epoch: int) -> int | None:
        if epoch * self.counts.train_samples // self.global_batch_size == self.steps:
            return self.steps
        step = epoch * self.counts.iterations_per_epoch
        return step if step <= self.steps else None

    def epoch(self, iteration: int) -> float:
        """The epochs, with their fraction, that are done after `iteration` updates."""
        return self.global_batch_size * iteration / self.counts.train_samples

    def with_options(self, **changes: Any) -> "Plan":
        """The plan with these options replaced. Nothing is checked or derived again."""
        return self.model_copy(update={"options": self.options.model_copy(update=changes)})

    def portable(self) -> "Plan":
        blank = {key: Options.model_fields[key].default for key in self.options.values(Effect.RUN)}
        return self.with_options(**blank)

    def on_device(self, device: str | None) -> "Plan":
        """The plan for another kind of device. With None, a GPU is no longer required."""
        kind = device or ("auto" if self.options.device == "gpu" else self.options.device)
        return self.with_options(device=kind)

    def maths(self) -> dict[str, Any]:
        """All that decides a run's weights, but for its seed and the files that its code reads.

        That is the options of the maths and the precision, with the hashes of the data, the
        starting weights and the user's code. Equal weights may have different paths, so `init_path`
        is their hash.
        """
        maths = self.options.values(Effect.MATHS, Effect.ROUNDING)
        if self.options.workers_are_maths:
            maths["workers"] = self.options.workers
        parts = {THE_TEST_SPLIT: self.data.test_hash, THE_HELD_OUT_PART: self.data.held_out_hash}
        return maths | {
            **{name: part for name, part in parts.items() if part},
            THE_MODEL: self.model_hash,
            THE_PLUG_INS: self.plug_in_hash,
            THE_DATA: self.data.content_hash,
            THE_START: self.init_hash,
        }

    def readable_maths(self) -> dict[str, Any]:
        maths = self.maths()
        maths[STARTING_WEIGHTS] = (maths.pop(THE_START) or "random")[:HASH_DIGITS]
        hashes = {key: maths.pop(key) for key in (THE_DATA, THE_MODEL, THE_PLUG_INS)}
        return maths | {key: value[:HASH_DIGITS] for key, value in hashes.items() if value}

    def departures_from(self, accepted: RunPlan) -> list[Departure]:
        """How it differs from the plan of an accepted result, which guards edits of the code."""
        if not isinstance(accepted, Plan):
            return super().departures_from(accepted)
        keys = (THE_DATA, THE_TEST_SPLIT, THE_HELD_OUT_PART, STARTING_WEIGHTS, "workers")
        before = accepted.readable_maths()
        others = differing({key: before.get(key) for key in keys}, self.readable_maths())
        return [*option_departures(accepted.options, self.options), *others]

    def departures_from_claim(
        self, binding: Binding | None, pinned: Mapping[str, Any], by_epoch: bool, is_current: bool
    ) -> list[Departure]:
        options, found = self.options, [*self.deviations]
        if binding:
            found = bound_departures(binding, options, self.data, found)
            found += edited_steps(binding) if is_current else ()
        listed = {(departure.option, str(departure.recipe)) for departure in found}
        from_pinned = pinned_departures(pinned, options) if pinned else ()
        found += [d for d in from_pinned if (d.option, str(d.recipe)) not in listed]
        return [
            d.as_comparable() if by_epoch and only_ends_elsewhere(d, options) else d for d in found
        ]

    def metric_difference(self, metric: str, other: RunPlan) -> str | None:
        if not isinstance(other, Plan):
            return None
        ours, theirs = self._definition(metric), other._definition(metric)
        for key in ours | theirs:
            if ours.get(key) != theirs.get(key):
                values = (as_written(side.get(key) or "none") for side in (ours, theirs))
                return f"{key} is {' and '.join(values)}"
        # A plan of an earlier release has one hash for all its plug-ins.
        is_itemised = self.code_hashes and other.code_hashes
        for function in (value for value in ours.values() if isinstance(value, str)):
            a, b = (
                plan.code_hashes.get(function) if is_itemised else plan.plug_in_hash
                for plan in (self, other)
            )
            if a != b:
                return f"the code of {function} differs"
        return None

    def _definition(self, metric: str) -> dict[str, object]:
        """The user's functions that compute a metric, with their arguments, by option."""
        for name, declared in self.options.metrics.items():
            if declared.function and stem_of(name) == stem_of(metric):
                return {"function": declared.function, "function_arguments": declared.arguments}
        keys = ("loss", "loss_arguments", "task", "task_arguments")
        is_a_loss = "loss" in stem_of(metric).split("_")
        return {key: getattr(self.options, key) for key in keys if is_a_loss}

    def with_code_of(self, other: "Plan") -> "Plan":
        """This plan with the metrics of `other`, and with its hashes of the same user's code."""
        hashes = ("model_hash", "plug_in_hash", "code_hashes", "metric_hash")
        renewed = self.model_copy(update={key: getattr(other, key) for key in hashes})
        renewed = renewed.with_seen(other.data.seen_by_start or self.data.seen_by_start)
        return renewed.with_options(metrics=other.options.metrics)

    def with_seen(self, seen: Mapping[str, tuple[int, ...]] | None) -> "Plan":
        """The plan whose starting weights were trained on these scored images."""
        data = self.data.model_copy(update={"seen_by_start": seen or None})
        return self.model_copy(update={"data": data})

    def identity(self, seed: int) -> str:
        """The hash under which the runs of this plan and seed are stored.

        Names, layout, what is logged and our code are no part of it. Runs of other versions of the
        user's model, or of the files that it read, share it; their own records tell them apart.
        """
        maths = self.maths()
        options = self._changed(maths.keys() - {THE_START})
        data = [maths[THE_DATA], self.data.class_count]
        others = filter(None, map(maths.get, (THE_PLUG_INS, THE_TEST_SPLIT, THE_HELD_OUT_PART)))
        return digest([options, data, maths[THE_START], seed, *others])

    def maths_hash(self) -> str:
        """A hash that is the same for plans whose results can be compared."""
        maths = self.maths()
        options = self._changed(maths.keys() - self.options.values(Effect.ROUNDING))
        others = (THE_MODEL, THE_START, THE_PLUG_INS, THE_TEST_SPLIT, THE_HELD_OUT_PART)
        return digest([options, maths[THE_DATA], *filter(None, map(maths.get, others))])

    def _changed(self, keys: Container[str]) -> dict[str, object]:
        # Leaving defaults out keeps a hash when a later release adds an option.
        changed = self.options.model_dump(mode="json", exclude_defaults=True)
        return {key: value for key, value in changed.items() if key in keys}

    def resume_conditions(self) -> dict[str, Any]:
        """All that decides the files of a run, but for its seed. The layout is free."""
        conditions = self.maths() | self.options.values(Effect.RECORDS)
        del conditions["metrics"]  # Other metrics only need the weights to be scored again.
        return conditions

    def resume_obstacle(self, saved: RunPlan) -> str | None:
        """Why this plan cannot continue a run that `saved` began, if it cannot.

        The user's code is left to the run's record, which knows what of it the run used.
        """
        free = dict.fromkeys((THE_MODEL, THE_PLUG_INS, "validation"))
        return first_difference(saved.resume_conditions() | free, self.resume_conditions() | free)
