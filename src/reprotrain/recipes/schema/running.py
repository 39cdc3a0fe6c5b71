"""Options that change where a run happens and what it records, and never its maths."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt

from reprotrain.documents import Record
from reprotrain.recipes.datasets import LARGE_IMAGES
from reprotrain.recipes.fields import (
    LAYOUT,
    LISTED,
    LOWER_CASE,
    RECORDS,
    RUN,
    About,
    Count,
    Names,
    Probability,
    Seed,
    any_case,
)

MAX_WORKERS = 1024


class RunningOptions(Record):
    # Layout
    workers: Annotated[
        int, Field(gt=0, le=MAX_WORKERS), About(LAYOUT, "Processes that share the replicas")
    ] = 1
    worker_timeout: Annotated[
        float,
        Field(ge=1, le=86400),
        About(LAYOUT, "Seconds that a worker may take to arrive or answer"),
    ] = 120.0
    shards: Annotated[Count, About(LAYOUT, "Devices per replica in the recipe")] = 1
    pipeline: Annotated[bool, About(LAYOUT, "Implied by shards or splits")] = False
    pipeline_splits: Annotated[Names, About(LAYOUT, "Pieces to cut before, or 'auto'")] = ()
    pipeline_schedule: Annotated[
        Literal["Interleaved", "Grouped", "Sequential"],
        any_case("Interleaved", "Grouped", "Sequential"),
        About(LAYOUT, "Order of forward and backward steps"),
    ] = "Interleaved"
    enable_recomputation: Annotated[
        bool, About(LAYOUT, "Keep only the tensors at splits, and recompute the rest")
    ] = False
    batches_per_step: Annotated[Count, About(LAYOUT, "Most updates in one executor call")] = 1000
    pipeline_num_parallel: Annotated[
        Count, About(LAYOUT, "Most images decoded at once", dataset=LARGE_IMAGES)
    ] = 48
    validation_micro_batch_size: Annotated[
        Count | None, About(LAYOUT, "Samples in one validation pass")
    ] = None

    # Records
    validation: Annotated[bool, About(RECORDS, "Validate every checkpoint")] = True
    ckpts_per_epoch: Annotated[NonNegativeInt, About(RECORDS, "Checkpoints in an epoch")] = 1
    epochs_per_ckpt: Annotated[NonNegativeInt, About(RECORDS, "Epochs between checkpoints")] = 0
    ckpt_epochs_offset: Annotated[
        NonNegativeInt, About(RECORDS, "Epoch from which checkpoints are counted")
    ] = 0
    keep_ckpts: Annotated[
        Count | None, About(RECORDS, "Keep this many checkpoints; older ones are validated first")
    ] = None
    weight_avg_exp: Annotated[
        tuple[Probability, ...], LISTED, About(RECORDS, "Decays of checkpoint averages")
    ] = ()
    weight_avg_N: Annotated[
        tuple[Count, ...], LISTED, About(RECORDS, "Average the checkpoints of the last N epochs")
    ] = ()
    logs_per_epoch: Annotated[Count, About(RECORDS, "Rows of training.csv in an epoch")] = 16
    log_freq: Annotated[Count, About(RECORDS, "Updates between rows, given iterations")] = 500

    # One run on one machine
    seed: Annotated[Seed, About(RUN, "Seed of weights, order, augmentation and dropout")] = 0
    device: Annotated[
        Literal["auto", "cpu", "gpu", "ipu"], LOWER_CASE, About(LAYOUT, "Kind of device to run on")
    ] = "auto"
    ipus: Annotated[
        Count | None,
        About(LAYOUT, "Most IPUs to use; further replicas fold", device=("ipu",)),
    ] = None
    ipu_python: Annotated[
        str | None, About(RUN, "The Poplar SDK's Python ($REPROTRAIN_IPU_PYTHON)", device=("ipu",))
    ] = None
    logs: Annotated[bool, About(RUN, "Keep the run folder")] = True
    log_dir: Annotated[str, About(RUN, "Where new run folders go")] = "logs"
    name_suffix: Annotated[
        Annotated[str, Field(pattern=r"^[^/\\]*$", max_length=100)] | None,
        About(RUN, "Added to a new run folder's name"),
    ] = None
    logs_path: Annotated[str | None, About(RUN, "The run folder; resumed if it holds a run")] = None
    restore_path: Annotated[str | None, About(RUN, "Resume this run, with its options")] = None
    tensorboard_logdir: Annotated[str | None, About(RUN, "Write TensorBoard's file here")] = None
    restart: Annotated[bool, About(RUN, "Discard the run in logs_path and begin again")] = False
    snapshot_seconds: Annotated[
        NonNegativeFloat, About(LAYOUT, "Longest time between resume snapshots")
    ] = 180.0
