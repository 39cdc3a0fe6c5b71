"""Every option of a training, and the values that follow from several of them."""

from typing import Any

from reprotrain.recipes.batch import BatchConfig
from reprotrain.recipes.datasets import LARGE_IMAGES, DataKind, kind_of
from reprotrain.recipes.schema.data_options import DataOptions
from reprotrain.recipes.schema.fields import Effect, OptionInfo
from reprotrain.recipes.schema.graphcore_options import GraphcoreOptions
from reprotrain.recipes.schema.learning_options import UNQUANTISED, LearningOptions
from reprotrain.recipes.schema.model_options import ModelOptions
from reprotrain.recipes.schema.running_options import RunningOptions


# Pydantic lists the fields of the last base first.
class Options(GraphcoreOptions, RunningOptions, LearningOptions, DataOptions, ModelOptions):
    """Fields without a default take the model's."""

    @property
    def kind(self) -> DataKind:
        return kind_of(self.dataset)

    @property
    def source(self) -> str:
        """CIFAR's and MNIST's formats are whole datasets. All others are loose files."""
        return "files" if self.large_images or self.kind is not DataKind.IMAGES else "pixel arrays"

    @property
    def large_images(self) -> bool:
        return self.dataset in LARGE_IMAGES

    @property
    def mixes_images(self) -> bool:
        return not self.generated_data and (self.mixup_alpha > 0 or self.cutmix_lambda < 1)

    @property
    def padding_channels(self) -> int:
        return int(self.fused_preprocessing and not self.unmet_need("fused_preprocessing"))

    @property
    def replica_groups(self) -> int:
        """Replicas, with those that pool their batch statistics counted as one."""
        return self.replicas // (self.BN_span if self.batch_norm else 1)

    @property
    def combining(self) -> str:
        if self.block_size:
            return "block momentum"
        bits = self.quantization_bits
        return "all-reduce" if bits == UNQUANTISED else f"{bits}-bit SGD"

    @property
    def workers_are_maths(self) -> bool:
        """All-reduce alone gives the same weights with any number of workers."""
        return bool(self.block_size) or self.quantization_bits != UNQUANTISED

    @property
    def lacks_workers(self) -> bool:
        return self.workers_are_maths and self.workers < self.replica_groups

    @property
    def step_samples(self) -> int:
        """Samples behind one step of the optimiser. Under block momentum, workers step alone."""
        return self.global_batch_size // (self.workers if self.block_size else 1)

    @property
    def batch(self) -> BatchConfig:
        return BatchConfig(self.micro_batch_size, self.replicas, self.gradient_accumulation_count)

    @property
    def stated_splits(self) -> tuple[str, ...]:
        """The splits that the user chose; none where they are to be chosen."""
        automatic = [split.lower() for split in self.pipeline_splits] == ["auto"]
        return () if automatic else self.pipeline_splits

    def unmet_need(self, key: str) -> str | None:
        """Why option `key` has no effect here, if it has none."""
        for other, wanted in OPTION_INFO[key].needs:
            if getattr(self, other) not in wanted:
                return f"{other} is {getattr(self, other)}"
        return None

    def values(self, *effects: Effect) -> dict[str, Any]:
        """The options that have one of these effects here, as plain data."""
        return {
            key: value
            for key, value in self.model_dump(mode="json").items()
            if OPTION_INFO[key].effect in effects and not self.unmet_need(key)
        }


OPTION_INFO: dict[str, OptionInfo] = {
    key: next(item for item in field.metadata if isinstance(item, OptionInfo))
    for key, field in Options.model_fields.items()
}
