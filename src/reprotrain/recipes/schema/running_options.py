"""Options that change where a run happens and what it records, and the run's seed."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt

from reprotrain.base.documents import Record
from reprotrain.recipes.datasets import LARGE_IMAGES
from reprotrain.recipes.schema.fields import (
    LAYOUT,
    LISTED,
    LOWER_CASE,
    RECORDS,
    RUN,
    Count,
    Names,
    OptionInfo,
    Probability,
    Seed,
    any_case,
)

MAX_WORKERS = 1024


class RunningOptions(Record):
    # Layout
    workers: Annotated[
        int, Field(gt=0, le=MAX_WORKERS), OptionInfo(LAYOUT, "Processes that share the replicas")
    ] = 1
    worker_timeout: Annotated[
        float,
        Field(ge=1, le=86400),
        OptionInfo(LAYOUT, "Seconds that a worker may take to arrive or answer"),
    ] = 120.0
    shards: Annotated[Count, OptionInfo(LAYOUT, "Devices per replica in the recipe")] = 1
    pipeline: Annotated[bool, OptionInfo(LAYOUT, "Implied by shards or splits")] = False
    pipeline_splits: Annotated[Names, OptionInfo(LAYOUT, "Pieces to cut before, or 'auto'")] = ()
    pipeline_schedule: Annotated[
        Literal["Interleaved", "Grouped", "Sequential"],
        any_case("Interleaved", "Grouped", "Sequential"),
        OptionInfo(LAYOUT, "Order of forward and backward steps"),
    ] = "Interleaved"
    enable_recomputation: Annotated[
        bool, OptionInfo(LAYOUT, "Keep only the tensors at splits, and recompute the rest")
    ] = False
    batches_per_step: Annotated[Count, OptionInfo(LAYOUT, "Most updates in one executor call")] = (
        1000
    )
    pipeline_num_parallel: Annotated[
        Count, OptionInfo(LAYOUT, "Most images decoded at once", dataset=LARGE_IMAGES)
    ] = 48
    validation_micro_batch_size: Annotated[
        Count | None, OptionInfo(LAYOUT, "Samples in one validation pass")
    ] = None

    # Records
    validation: Annotated[bool, OptionInfo(RECORDS, "Validate every checkpoint")] = True
    ckpts_per_epoch: Annotated[NonNegativeInt, OptionInfo(RECORDS, "Checkpoints in an epoch")] = 1
    epochs_per_ckpt: Annotated[
        NonNegativeInt, OptionInfo(RECORDS, "Epochs between checkpoints")
    ] = 0
    ckpt_epochs_offset: Annotated[
        NonNegativeInt, OptionInfo(RECORDS, "Epoch from which checkpoints are counted")
    ] = 0
    keep_ckpts: Annotated[
        Count | None,
        OptionInfo(RECORDS, "Keep this many checkpoints; older ones are validated first"),
    ] = None
    weight_avg_exp: Annotated[
        tuple[Probability, ...], LISTED, OptionInfo(RECORDS, "Decays of checkpoint averages")
    ] = ()
    weight_avg_N: Annotated[
        tuple[Count, ...],
        LISTED,
        OptionInfo(RECORDS, "Average the checkpoints of the last N epochs"),
    ] = ()
    logs_per_epoch: Annotated[Count, OptionInfo(RECORDS, "Rows of training.csv in an epoch")] = 16
    log_freq: Annotated[Count, OptionInfo(RECORDS, "Updates between rows, given iterations")] = 500

    # One run on one machine
    seed: Annotated[Seed, OptionInfo(RUN, "Seed of weights, order, augmentation and dropout")] = 0
    device: Annotated[
        Literal["auto", "cpu", "gpu", "ipu"],
        LOWER_CASE,
        OptionInfo(LAYOUT, "Kind of device to run on"),
    ] = "auto"
    ipus: Annotated[
        Count | None,
        OptionInfo(LAYOUT, "Most IPUs to use; further replicas fold", device=("ipu",)),
    ] = None
    ipu_python: Annotated[
        str | None,
        OptionInfo(RUN, "The Poplar SDK's Python ($REPROTRAIN_IPU_PYTHON)", device=("ipu",)),
    ] = None
    logs: Annotated[bool, OptionInfo(RUN, "Keep the run folder")] = True
    log_dir: Annotated[str, OptionInfo(RUN, "Where new run folders go")] = "logs"
    name_suffix: Annotated[
        Annotated[str, Field(pattern=r"^[^/\\]*$", max_length=100)] | None,
        OptionInfo(RUN, "Added to a new run folder's name"),
    ] = None
    logs_path: Annotated[
        str | None, OptionInfo(RUN, "The run folder; resumed if it holds a run")
    ] = None
    restore_path: Annotated[str | None, OptionInfo(RUN, "Resume this run, with its options")] = None
    tensorboard_logdir: Annotated[str | None, OptionInfo(RUN, "Write TensorBoard's file here")] = (
        None
    )
    restart: Annotated[bool, OptionInfo(RUN, "Discard the run in logs_path and begin again")] = (
        False
    )
    snapshot_seconds: Annotated[
        NonNegativeFloat, OptionInfo(LAYOUT, "Longest time between resume snapshots")
    ] = 180.0
