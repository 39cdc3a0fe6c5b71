"""The plan: an experiment with every option explicit. It is the same on every machine."""

from typing import Literal

from reprotrain.documents import Record, StoredRecord, digest
from reprotrain.recipes.counts import Counts
from reprotrain.recipes.datasets import SAMPLE_NAMES, Kind, kind_of
from reprotrain.recipes.deviations import Deviation
from reprotrain.recipes.fields import Effect
from reprotrain.recipes.options import Options


class DataSummary(Record):
    """What a plan needs to know of its data."""

    name: str
    # How the data is known to be `name`. "none" is data that only resembles it, or is custom.
    match: Literal["hash", "counts", "generated", "none"]
    content_hash: str | None
    # Of stored pixels. Image files have any size, and are decoded to RGB.
    image_shape: tuple[int, int, int] | None
    class_count: int
    train_samples: int
    validation_samples: int
    # Of one frame of speech.
    feature_count: int | None = None
    # Tokens in the training set's longest word.
    longest_word: int | None = None

    @property
    def kind(self) -> Kind:
        return kind_of(self.name)

    @property
    def sample_name(self) -> str:
        return SAMPLE_NAMES[self.kind]

    @property
    def channels(self) -> int:
        return self.image_shape[2] if self.image_shape else 3


class Plan(StoredRecord):
    recipe: str | None
    options: Options
    data: DataSummary
    counts: Counts
    global_batch_size: int
    parameters: int
    statistics: int
    trained_weights: int
    shards: tuple[tuple[str, ...], ...]
    deviations: tuple[Deviation, ...]
    unused: dict[str, str]
    init_hash: str | None = None
    # Of the source of a user's own model.
    model_hash: str | None = None

    @property
    def model_label(self) -> str:
        options = self.options
        return options.model if self.model_hash else f"{options.model} {options.model_size}"

    def epoch(self, iteration: int) -> float:
        return self.global_batch_size * iteration / self.counts.train_samples

    def portable(self) -> "Plan":
        """Without the paths and the seed, which belong to one run on one machine."""
        blank = {key: Options.model_fields[key].default for key in self.options.values(Effect.RUN)}
        return self.model_copy(update={"options": self.options.model_copy(update=blank)})

    def run_identity(self, seed: int, code: str) -> str:
        """Differs whenever the plan, the seed or the training code does."""
        free = {"worker_timeout", "snapshot_seconds"}
        free |= set() if self.options.workers_are_maths else {"workers"}
        # Leaving defaults out keeps the identity when a later release adds an option.
        plan = self.portable().model_dump(
            mode="json", exclude={"options": free}, exclude_defaults=True
        )
        return digest([plan, seed, code])

    def maths_hash(self) -> str:
        """The same for plans whose results can be compared."""
        changed = self.options.model_dump(mode="json", exclude_defaults=True)
        maths = changed.keys() & self.options.values(Effect.MATHS).keys()
        maths |= changed.keys() & {"workers"} if self.options.workers_are_maths else set()
        return digest([{key: changed[key] for key in maths}, self.data.content_hash])

    def resume_conditions(self) -> dict[str, object]:
        """What a run must share with a saved one to continue it. The layout is free."""
        conditions = self.options.values(Effect.MATHS, Effect.ROUNDING, Effect.RECORDS)
        del conditions["init_path"]
        if self.options.workers_are_maths:
            conditions["workers"] = self.options.workers
        if self.model_hash:
            conditions["the model's source"] = self.model_hash
        return conditions | {"the data": self.data.content_hash, "init_path": self.init_hash}
