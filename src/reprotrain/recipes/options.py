"""Every option of a training, and the values that follow from several of them."""

from typing import Any

from reprotrain.recipes.datasets import LARGE_IMAGES, DataKind, kind_of
from reprotrain.recipes.schema.data_options import DataOptions
from reprotrain.recipes.schema.fields import Effect, OptionInfo
from reprotrain.recipes.schema.graphcore_options import GraphcoreOptions
from reprotrain.recipes.schema.input_options import InputOptions
from reprotrain.recipes.schema.learning_options import UNQUANTISED, BatchOptions, PrecisionOptions
from reprotrain.recipes.schema.learning_rate_options import LearningRateOptions
from reprotrain.recipes.schema.linear_probe_options import (
    UNREAD_BY_A_LINEAR_PROBE,
    LinearProbeOptions,
)
from reprotrain.recipes.schema.metric_options import MetricOptions
from reprotrain.recipes.schema.model_options import ModelOptions
from reprotrain.recipes.schema.optimiser_options import OptimiserOptions
from reprotrain.recipes.schema.parts import PRESET, InputStep
from reprotrain.recipes.schema.plug_in_options import PlugInOptions
from reprotrain.recipes.schema.running_options import RunningOptions

# The options that name weights to start from: a file, a folder or a model on Hugging Face.
PRETRAINED_SOURCE_OPTIONS = ("init_path", "text_model", "video_model")
_ONLY_THE_PRESET = (InputStep.model_validate(PRESET),)


# Pydantic lists the fields of the last base first.
class Options(
    GraphcoreOptions,
    RunningOptions,
    MetricOptions,
    LinearProbeOptions,
    PlugInOptions,
    PrecisionOptions,
    LearningRateOptions,
    OptimiserOptions,
    BatchOptions,
    InputOptions,
    DataOptions,
    ModelOptions,
):
    """The value of every option of one training.

    A field with no default in the schema takes the model's default when a plan is made.
    """

    @property
    def kind(self) -> DataKind:
        """The kind of data that the dataset holds."""
        return kind_of(self.dataset)

    @property
    def source(self) -> str:
        """How the data comes: as "pixel arrays" in CIFAR's or MNIST's format, or as "files"."""
        is_files = self.dataset in LARGE_IMAGES or self.kind is not DataKind.IMAGES
        return "files" if is_files else "pixel arrays"

    @property
    def large_images(self) -> bool:
        """Whether images get ImageNet's models and transforms: files do, and resized arrays."""
        resized = self.resize_arrays and not self.unmet_need("resize_arrays")
        return self.dataset in LARGE_IMAGES or resized

    @property
    def has_steps(self) -> bool:
        """Whether images pass through a stated list of steps, and not just a preset."""
        stated = self.train_steps is not None or self.validation_steps is not None
        return self.kind is DataKind.IMAGES and (stated or bool(self.validation_views))

    @property
    def acting_train_steps(self) -> tuple[InputStep, ...]:
        """The steps that training images take."""
        if self.train_with_valid_preprocessing:
            return self.acting_validation_steps
        return _ONLY_THE_PRESET if self.train_steps is None else self.train_steps

    @property
    def acting_validation_steps(self) -> tuple[InputStep, ...]:
        """The steps that validation images take, before any of their views'."""
        stated = (self.validation_steps, self.train_steps, _ONLY_THE_PRESET)
        return next(steps for steps in stated if steps is not None)

    @property
    def uses_preset(self) -> bool:
        """Whether any image passes through the chain that `crop` chooses."""
        steps = (*self.acting_train_steps, *self.acting_validation_steps)
        return not self.has_steps or any(step.name == PRESET for step in steps)

    @property
    def mixes_images(self) -> bool:
        """Whether mixup or cutmix acts on the training images."""
        return not self.generated_data and (self.mixup_alpha > 0 or self.cutmix_lambda < 1)

    @property
    def padding_channels(self) -> int:
        """The number of channels of zeros that are appended to each image: 1 or 0."""
        return int(self.fused_preprocessing and not self.unmet_need("fused_preprocessing"))

    @property
    def pooled_replicas(self) -> int:
        """The number of replicas that pool their batch statistics, and so form one group."""
        return self.BN_span if self.batch_norm else 1

    @property
    def pooled_samples(self) -> int:
        """The samples in the micro-batches of a replica group, which run as one."""
        return self.micro_batch_size * self.pooled_replicas

    @property
    def replica_groups(self) -> int:
        """The number of replicas, where those that pool their batch statistics count as one."""
        return self.replicas // self.pooled_replicas

    @property
    def combining(self) -> str:
        """The name of the way in which workers combine their gradients or weights."""
        if self.block_size:
            return "block momentum"
        bits = self.quantization_bits
        return "all-reduce" if bits == UNQUANTISED else f"{bits}-bit SGD"

    @property
    def workers_are_maths(self) -> bool:
        """Whether the number of workers changes the weights, as it does except under all-reduce."""
        return bool(self.block_size) or self.quantization_bits != UNQUANTISED

    @property
    def replicas_fold(self) -> bool:
        """Whether replicas can be traded for gradient accumulation with no change to the maths.

        They cannot where workers quantise or train apart, nor in speech, where each replica reads
        streams of its own and carries the LSTMs' state along them.
        """
        return not self.workers_are_maths and self.kind is not DataKind.SPEECH

    @property
    def lacks_workers(self) -> bool:
        """Whether the recipe's maths needs a worker for each replica group, and there are fewer."""
        return self.workers_are_maths and self.workers < self.replica_groups

    @property
    def step_samples(self) -> int:
        """The samples behind one optimiser step. Under block momentum, each worker steps alone."""
        return self.global_batch_size // (self.workers if self.block_size else 1)

    @property
    def worker_micro_batches(self) -> int:
        """The micro-batches that each worker runs in an update. A replica group's run as one."""
        return self.global_batch_size // (self.pooled_samples * self.workers)

    @property
    def moving_averages(self) -> dict[str, float]:
        """The decay of each average of `weight_avg_ema`, by the name that it is saved under."""
        return {f"weight_avg_ema_{decay}": decay for decay in self.weight_avg_ema}

    @property
    def stated_precision(self) -> str:
        """The types of activations and weights that the options ask for, such as `bf16.32`."""
        return "bf16.32" if self.bfloat16 else self.precision

    @property
    def stated_splits(self) -> tuple[str, ...]:
        """The pieces before which the user cuts the model, or none if the cuts are automatic."""
        automatic = [split.lower() for split in self.pipeline_splits] == ["auto"]
        return () if automatic else self.pipeline_splits

    @property
    def pretrained_sources(self) -> tuple[str, ...]:
        """The values of those `PRETRAINED_SOURCE_OPTIONS` that are set."""
        return tuple(filter(None, (getattr(self, key) for key in PRETRAINED_SOURCE_OPTIONS)))

    def unmet_need(self, key: str) -> str | None:
        """Why the option `key` has no effect beside the other options, or None if it has one."""
        if self.linear_probe and key in UNREAD_BY_A_LINEAR_PROBE:
            return "linear_probe is on"
        for other, wanted in OPTION_INFO[key].needs:
            if getattr(self, other) not in wanted:
                return f"{other} is {getattr(self, other)}"
        return None

    def values(self, *effects: Effect) -> dict[str, Any]:
        """The options that have one of these effects in this training, as plain data."""
        return {
            key: value
            for key, value in self.model_dump(mode="json").items()
            if OPTION_INFO[key].effect in effects and not self.unmet_need(key)
        }


# Option key -> its effect, its help and what it needs.
OPTION_INFO = {key: OptionInfo.of(field) for key, field in Options.model_fields.items()}
