"""Every option of a training, and what follows from several of them."""

from typing import Any

from reprotrain.recipes.batch import BatchConfig
from reprotrain.recipes.datasets import LARGE_IMAGES, Kind, kind_of
from reprotrain.recipes.fields import About, Effect
from reprotrain.recipes.schema.data import DataOptions
from reprotrain.recipes.schema.graphcore import GraphcoreOptions
from reprotrain.recipes.schema.learning import UNQUANTISED, LearningOptions
from reprotrain.recipes.schema.model import ModelOptions
from reprotrain.recipes.schema.running import RunningOptions


# Pydantic lists the fields of the last base first.
class Options(GraphcoreOptions, RunningOptions, LearningOptions, DataOptions, ModelOptions):
    """Fields without a default take the model's."""

    @property
    def kind(self) -> Kind:
        return kind_of(self.dataset)

    @property
    def source(self) -> str:
        """CIFAR's and MNIST's formats are whole datasets. All others are loose files."""
        return "files" if self.large_images or self.kind is not Kind.IMAGES else "pixel arrays"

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
    def lanes(self) -> int:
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
        return self.workers_are_maths and self.workers < self.lanes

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
        for other, wanted in ABOUT[key].needs:
            if getattr(self, other) not in wanted:
                return f"{other} is {getattr(self, other)}"
        return None

    def values(self, *effects: Effect) -> dict[str, Any]:
        """The options that have one of these effects here, as plain data."""
        return {
            key: value
            for key, value in self.model_dump(mode="json").items()
            if ABOUT[key].effect in effects and not self.unmet_need(key)
        }


ABOUT: dict[str, About] = {
    key: next(item for item in field.metadata if isinstance(item, About))
    for key, field in Options.model_fields.items()
}
