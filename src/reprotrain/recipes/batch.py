"""How micro-batches, replicas and accumulation make up one weight update."""

import logging
from dataclasses import dataclass, field

logger = logging.getLogger(__name__)


def _require_positive(name: str, value: int) -> None:
    # Graphcore's callers catch AssertionError; raising it outright survives `python -O`.
    if value <= 0:
        raise AssertionError(f"{name} must be positive, got {value}")


@dataclass(frozen=True, init=False)
class BatchConfig:
    """Batch sizes, from either the accumulation count or the global batch size.

    A global batch that `micro_batch_size * num_replicas` does not divide is rounded to the
    nearest one that it does (halves to the even count), with a warning.
    """

    micro_batch_size: int
    num_replicas: int
    gradient_accumulation_count: int
    global_batch_size: int
    num_micro_batches_per_weight_update: int = field(init=False)

    def __init__(
        self,
        micro_batch_size: int = 1,
        num_replicas: int = 1,
        gradient_accumulation_count: int | None = None,
        global_batch_size: int | None = None,
    ) -> None:
        _require_positive("micro_batch_size", micro_batch_size)
        _require_positive("num_replicas", num_replicas)
        samples_per_step = micro_batch_size * num_replicas
        if gradient_accumulation_count is not None and global_batch_size is None:
            _require_positive("gradient_accumulation_count", gradient_accumulation_count)
            count = gradient_accumulation_count
        elif global_batch_size is not None and gradient_accumulation_count is None:
            count = _nearest_count(global_batch_size, samples_per_step)
        else:
            raise ValueError(
                "give exactly one of gradient_accumulation_count and global_batch_size, "
                f"got {gradient_accumulation_count} and {global_batch_size}"
            )
        vars(self).update(
            micro_batch_size=micro_batch_size,
            num_replicas=num_replicas,
            gradient_accumulation_count=count,
            global_batch_size=samples_per_step * count,
            num_micro_batches_per_weight_update=count * num_replicas,
        )

    def get_num_micro_batches_per_epoch(self, dataset_size: int) -> int:
        """The micro-batches, over all replicas, in the whole updates that fit in the dataset."""
        return dataset_size // self.global_batch_size * self.num_micro_batches_per_weight_update

    def get_num_discarded_samples(self, dataset_size: int, num_instances: int) -> int:
        """The samples left over when `num_instances` hosts each take a part of every batch."""
        return dataset_size % (self.global_batch_size // num_instances)

    def get_num_padding_samples(self, num_discarded_samples: int, num_instances: int) -> int:
        """The samples to add so that the left-over ones fill a host's part of a batch."""
        return -num_discarded_samples % (self.global_batch_size // num_instances)


def _nearest_count(global_batch_size: int, samples_per_step: int) -> int:
    _require_positive("global_batch_size", global_batch_size)
    count = round(global_batch_size / samples_per_step)
    if count == 0:
        raise ValueError(
            f"global_batch_size {global_batch_size} is too small: one micro-batch on every "
            f"replica is already {samples_per_step} samples"
        )
    if count * samples_per_step != global_batch_size:
        logger.warning(
            "global_batch_size %d is not a multiple of micro-batch x replicas (%d); using %d",
            global_batch_size,
            samples_per_step,
            count * samples_per_step,
        )
    return count
