"""Options that change where a run happens and what it records, and the run's seed."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt

from reprotrain.recipes.schema.fields import (
    LAYOUT,
    LISTED,
    LOWER_CASE,
    RECORDS,
    RUN,
    Count,
    Names,
    Only,
    OptionGroup,
    Probability,
    Seed,
    any_case,
)

MAX_WORKERS = MAX_STREAMS = 1024
# Each fused micro-batch adds ops to the graph.
MAX_FUSED = 64


class RunningOptions(OptionGroup):
    """The options of the layout, of what is recorded, and of one run's seed and folders."""

    # Layout
    workers: Annotated[int, Field(gt=0, le=MAX_WORKERS), LAYOUT] = 1
    """Sets the number of processes that share the replicas."""

    worker_timeout: Annotated[float, Field(ge=1, le=86400), LAYOUT] = 120.0
    """Sets how many seconds a worker may take to join or to answer before the run fails."""

    executor: Annotated[
        Literal["auto", "streams", "compiled", "pipeline"],
        LOWER_CASE,
        LAYOUT,
        Only(device=("auto", "cpu", "gpu")),
    ] = "auto"
    """Chooses how updates are run: as streams of micro-batches on CPU cores, compiled by XLA for
    one device, or as a pipeline of the stated shards."""

    streams: Annotated[
        Annotated[int, Field(gt=0, le=MAX_STREAMS)] | None,
        LAYOUT,
        Only(executor=("auto", "streams"), device=("auto", "cpu")),
    ] = None
    """Sets how many batches run side by side on CPU cores. Without it, that is chosen."""

    fused_micro_batches: Annotated[
        Annotated[int, Field(gt=0, le=MAX_FUSED)] | None,
        LAYOUT,
        Only(executor=("auto", "streams", "compiled"), device=("auto", "cpu", "gpu")),
    ] = None
    """Sets how many micro-batches are joined into one device batch, while norms, mixing and dropout
    still act on each alone. Without it, that is chosen."""

    shards: Annotated[Count, LAYOUT] = 1
    """Sets the number of devices over which the recipe pipelines each replica."""

    pipeline: Annotated[bool, LAYOUT] = False
    """Runs the model as a pipeline. More than one shard, or pipeline_splits, implies it."""

    pipeline_splits: Annotated[Names, LAYOUT] = ()
    """Names the pieces of the model before which it is cut into shards. With 'auto', the cuts are
    chosen for you."""

    pipeline_schedule: Annotated[
        Literal["Interleaved", "Grouped", "Sequential"],
        any_case("Interleaved", "Grouped", "Sequential"),
        LAYOUT,
    ] = "Interleaved"
    """Chooses the order of the shards' forward and backward steps."""

    enable_recomputation: Annotated[bool, LAYOUT] = False
    """Saves memory by keeping only the activations at pipeline_splits, and recomputing the rest in
    the backward pass."""

    batches_per_step: Annotated[Count, LAYOUT] = 1000
    """Sets about how many updates the device runs, at most, before it reports back to the training
    loop."""

    pipeline_num_parallel: Annotated[Count, LAYOUT, Only(large_images=(True,))] = 48
    """Sets the most image files that are decoded at once."""

    validation_micro_batch_size: Annotated[Count | None, LAYOUT] = None
    """Sets the number of samples in one forward pass of validation. It changes no score."""

    # Records
    validation: Annotated[bool, RECORDS] = True
    """Scores every checkpoint on the validation data."""

    ckpts_per_epoch: Annotated[NonNegativeInt, RECORDS] = 1
    """Sets how many checkpoints are saved in each epoch. With 0, only the last update gets one."""

    epochs_per_ckpt: Annotated[NonNegativeInt, RECORDS] = 0
    """Sets the number of epochs between checkpoints, in place of ckpts_per_epoch."""

    ckpt_epochs_offset: Annotated[NonNegativeInt, RECORDS] = 0
    """Sets the epoch of the first regular checkpoint, from which the later ones are counted."""

    keep_ckpts: Annotated[Count | None, RECORDS] = None
    """Keeps only this many of the newest checkpoints. Older ones are validated before they are
    deleted."""

    weight_avg_exp: Annotated[tuple[Probability, ...], LISTED, RECORDS] = ()
    """Gives decay rates. For each, an exponential moving average of the checkpoints is saved and
    validated."""

    weight_avg_N: Annotated[tuple[Count, ...], LISTED, RECORDS] = ()
    """Gives numbers of epochs. For each N, the mean of the last N epochs' checkpoints is saved and
    validated."""

    weight_avg_ema: Annotated[tuple[Probability, ...], LISTED, Field(max_length=8), RECORDS] = ()
    """Gives decay rates. For each, an exponential moving average that is taken at every update is
    saved and validated."""

    logs_per_epoch: Annotated[Count, RECORDS] = 16
    """Sets how many rows training.csv gets in each epoch."""

    log_freq: Annotated[Count, RECORDS] = 500
    """Sets the number of updates between rows of training.csv, if the run's length is given in
    iterations. At its default, a short run still gets 20 rows."""

    # One run on one machine
    seed: Annotated[Seed, RUN] = 0
    """Seeds the initial weights, the data order, augmentation and dropout."""

    device: Annotated[Literal["auto", "cpu", "gpu", "ipu"], LOWER_CASE, LAYOUT] = "auto"
    """Chooses the kind of device to run on."""

    ipus: Annotated[Count | None, LAYOUT, Only(device=("ipu",))] = None
    """Sets the most IPUs to use. Replicas that get no IPU of their own are run in turn on the
    others."""

    ipu_python: Annotated[str | None, RUN, Only(device=("ipu",))] = None
    """Gives the Python interpreter that has the Poplar SDK. Without it, $REPROTRAIN_IPU_PYTHON is
    used."""

    logs: Annotated[bool, RUN] = True
    """Keeps the run folder after the run has ended."""

    log_dir: Annotated[str, RUN] = "logs"
    """Gives the folder in which new run folders are made."""

    name_suffix: Annotated[
        Annotated[str, Field(pattern=r"^[^/\\]*$", max_length=100)] | None, RUN
    ] = None
    """Appends this text to the name of a new run folder."""

    logs_path: Annotated[str | None, RUN] = None
    """Gives the run folder, and resumes a run that is there. It overrides log_dir."""

    restore_path: Annotated[str | None, RUN] = None
    """Resumes the run in this folder, with the options that it was started with."""

    tensorboard_logdir: Annotated[str | None, RUN] = None
    """Gives the folder that TensorBoard's event file is written to."""

    restart: Annotated[bool, RUN] = False
    """Discards the run in logs_path and begins again."""

    snapshot_seconds: Annotated[NonNegativeFloat, LAYOUT] = 180.0
    """Sets the most seconds between the snapshots from which an interrupted run resumes."""
