"""The plan: an experiment with every option explicit. It is the same on every machine.

Its maths are the options that decide the trained weights. Its layout is those that only decide
where and when the work is done. A replay repeats parts of a stored run with the present code.
"""

from typing import Literal

from reprotrain.base.documents import Record, StoredRecord, digest
from reprotrain.recipes.counts import Counts
from reprotrain.recipes.datasets import SAMPLE_NAMES, DataKind, kind_of
from reprotrain.recipes.departures import Departure
from reprotrain.recipes.options import Options
from reprotrain.recipes.schema.fields import Effect

_MODEL_SOURCE = "the model's source"


class DataSummary(Record):
    """What a plan needs to know of its data."""

    name: str
    # How the data is known to be `name`. "none" is data that only resembles it, or is custom.
    match: Literal["hash", "counts", "generated", "none"]
    content_hash: str | None
    # The shape of stored pixels. It is None for image files, which have any size and become RGB.
    image_shape: tuple[int, int, int] | None
    class_count: int
    train_samples: int
    validation_samples: int
    # The number of features in one frame of speech.
    feature_count: int | None = None
    # Tokens in the training set's longest word.
    longest_word: int | None = None

    @property
    def kind(self) -> DataKind:
        """What the data holds, which decides the task."""
        return kind_of(self.name)

    @property
    def sample_name(self) -> str:
        """The plural of what batches and epochs count, such as "images" or "frames"."""
        return SAMPLE_NAMES[self.kind]

    @property
    def channels(self) -> int:
        """The number of colour channels in an image."""
        return self.image_shape[2] if self.image_shape else 3


class Plan(StoredRecord):
    """A resolved experiment: its options, data, derived counts and departures from its recipe."""

    # The name of the recipe that it was resolved from, if any.
    recipe: str | None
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
    # Its departures from the recipe, under the name that plan.json has for them.
    deviations: tuple[Departure, ...]
    # Each stated option that has no effect, with the reason.
    unused: dict[str, str]
    # The hash of the weights that it starts from, unless they come from the seed.
    init_hash: str | None = None
    # The hash of the source of a user's own model.
    model_hash: str | None = None
    # The hash of the code of the user's other plug-ins, which is a part of a run's identity.
    plug_in_hash: str | None = None
    # The options that the model does not read, whether or not they are stated.
    unread: tuple[str, ...] = ()
    # What a user would not expect of this plan. Each run says it.
    notices: tuple[str, ...] = ()

    @property
    def model_label(self) -> str:
        """The model's name for a reader: a family and its size, or the user's function."""
        options = self.options
        return options.model if self.model_hash else f"{options.model} {options.model_size}"

    def epoch(self, iteration: int) -> float:
        """The epochs, with their fraction, that are done after `iteration` updates."""
        return self.global_batch_size * iteration / self.counts.train_samples

    def portable(self) -> "Plan":
        """The plan without its paths and seed, which belong to one run on one machine."""
        blank = {key: Options.model_fields[key].default for key in self.options.values(Effect.RUN)}
        return self.model_copy(update={"options": self.options.model_copy(update=blank)})

    def on_device(self, device: str | None) -> "Plan":
        """The plan for another kind of device. With None, a GPU is no longer required."""
        kind = device or ("auto" if self.options.device == "gpu" else self.options.device)
        return self.model_copy(update={"options": self.options.model_copy(update={"device": kind})})

    def identity(self, seed: int) -> str:
        """The hash of a run's maths, data, starting weights and seed.

        Names, layout, what is logged, and our code and the model's are no part of it.
        """
        maths = self._changed_options(Effect.MATHS, Effect.ROUNDING)
        maths.pop("init_path", None)
        data = [self.data.content_hash, self.data.class_count]
        return digest([maths, data, self.init_hash, seed, *filter(None, [self.plug_in_hash])])

    def run_identity(self, seed: int, code: str) -> str:
        """The run's `identity`, for callers of release 0.1.0. `code` is ignored."""
        return self.identity(seed)

    def maths_hash(self) -> str:
        """A hash that is the same for plans whose results can be compared."""
        origins = filter(None, [self.model_hash, self.init_hash, self.plug_in_hash])
        return digest([self._changed_options(Effect.MATHS), self.data.content_hash, *origins])

    def _changed_options(self, *effects: Effect) -> dict[str, object]:
        # Leaving defaults out keeps a hash when a later release adds an option.
        changed = self.options.model_dump(mode="json", exclude_defaults=True)
        acting = {*self.options.values(*effects), *self._workers_as_maths()}
        return {key: value for key, value in changed.items() if key in acting}

    def _workers_as_maths(self) -> dict[str, int]:
        return {"workers": self.options.workers} if self.options.workers_are_maths else {}

    def resume_conditions(self) -> dict[str, object]:
        """All that decides the files of a run, but for its seed. The layout is free."""
        conditions = self.options.values(Effect.MATHS, Effect.ROUNDING, Effect.RECORDS)
        del conditions["init_path"]
        conditions |= self._workers_as_maths()
        if self.model_hash:
            conditions[_MODEL_SOURCE] = self.model_hash
        conditions["the plug-ins' code"] = self.plug_in_hash
        return conditions | {"the data": self.data.content_hash, "init_path": self.init_hash}

    def resume_obstacle(self, saved: "Plan") -> str | None:
        """Why this plan cannot continue a run that `saved` began, if it cannot.

        A changed model file is no obstacle in itself, since a replay decides that.
        """
        before = saved.resume_conditions()
        for key, wanted in self.resume_conditions().items():
            if key not in (_MODEL_SOURCE, "validation") and before.get(key) != wanted:
                return f"{key} is {before.get(key)}, not {wanted}"
        return None
