"""The option schema. A flag, its help and its line in the reference come from one field here."""

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from reprotrain.documents import Record
from reprotrain.recipes.batch import BatchConfig
from reprotrain.recipes.fields import LISTED, LOWER_CASE, NUMBER_OR_NAME, About, Effect, any_case

MATHS, ROUNDING, LAYOUT, RECORDS, RUN, HINT, NOTHING = Effect

# What a user's own data is called: pixels of one size, or image files of any size.
OWN_PIXELS, OWN_IMAGES = "custom", "images"
# Datasets that get the ImageNet models, defaults and transforms.
LARGE_IMAGES = ("imagenet", OWN_IMAGES)

Count = Annotated[int, Field(gt=0, lt=2**31)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]
Share = Annotated[float, Field(ge=0, le=1)]
Probability = Annotated[float, Field(ge=0, lt=1)]
Exponent = Annotated[float, Field(ge=-64, le=16)]
Width = Annotated[int, Field(gt=0, le=2**16)]
Multiplier = Annotated[float, Field(gt=0, le=16)]
HeldOut = Annotated[float, Field(gt=0, lt=1)]
Names = Annotated[tuple[str, ...], LISTED]

UNQUANTISED = 32
MAX_WORKERS = 1024

_GRAPHCORE_CROP = ("graphcore",)
_CNTK_CROP = ("side", "area")
_CNTK_MOMENTUM = ("cntk_momentum",)
_BY_EPOCH = ("by_epoch",)
_RESNEXT = ("resnext",)
_EFFICIENTNET = ("efficientnet",)
_REAL_DATA = (False,)
_LARS = ("LARS",)
_RMSPROP = ("RMSprop",)
_STEPPED = ("stepped",)
_EXPONENTIAL = ("exponential",)
_POLYNOMIAL = ("polynomial_decay_lr",)


class Options(Record):
    """Every option of a training. Fields without a default take the model's."""

    # Model
    model: Annotated[str, LOWER_CASE, About(MATHS, "Model family")] = "resnet"
    model_size: Annotated[int | str, NUMBER_OR_NAME, About(MATHS, "Depth, or the size's name")]
    batch_norm: Annotated[bool, About(MATHS, "Use batch norm")]
    group_norm: Annotated[bool, About(MATHS, "Use group norm")]
    groups: Annotated[Count, About(MATHS, "Groups of a group norm", group_norm=(True,))]
    BN_decay: Annotated[
        Share, About(MATHS, "Momentum of the moving statistics", batch_norm=(True,))
    ] = 0.97
    BN_span: Annotated[
        Count, About(MATHS, "Replicas that pool their batch statistics", batch_norm=(True,))
    ] = 1
    dropout_rate: Annotated[Probability, About(MATHS, "Dropout before the classifier")] = 0.0
    group_dim: Annotated[
        Width, About(MATHS, "Channels in a convolution group", model=_RESNEXT + _EFFICIENTNET)
    ] = 1
    convolution_groups: Annotated[Width, About(MATHS, "Cardinality", model=_RESNEXT)] = 32
    widenet: Annotated[
        bool, About(MATHS, "Four times the outer widths on small images", model=_RESNEXT)
    ] = False
    use_bypass: Annotated[bool, About(MATHS, "Residual links", model=("squeezenet",))] = False
    expand_ratio: Annotated[
        int, Field(gt=0, le=64), About(MATHS, "Expansion in stages 2 to 7", model=_EFFICIENTNET)
    ] = 6
    use_relu: Annotated[bool, About(MATHS, "ReLU in place of swish", model=_EFFICIENTNET)] = False
    se: Annotated[bool, About(MATHS, "Squeeze and excite", model=_EFFICIENTNET)] = True
    proxy_norm: Annotated[
        bool, About(MATHS, "Normalise activations by a Gaussian proxy", model=_EFFICIENTNET)
    ] = False
    proxy_epsilon: Annotated[
        PositiveFloat,
        About(MATHS, "Added to the proxy's variance", model=_EFFICIENTNET, proxy_norm=(True,)),
    ] = 0.03
    norm_epsilon: Annotated[
        PositiveFloat, About(MATHS, "Added to a norm's variance", model=_EFFICIENTNET)
    ] = 1e-3
    block_survival_prob: Annotated[
        Share, About(MATHS, "Stochastic depth: survival at the far end", model=_EFFICIENTNET)
    ] = 0.8
    width_coefficient: Annotated[
        Multiplier | None, About(MATHS, "Scales widths; by size", model=_EFFICIENTNET)
    ] = None
    depth_coefficient: Annotated[
        Multiplier | None, About(MATHS, "Scales repeats; by size", model=_EFFICIENTNET)
    ] = None
    depth_divisor: Annotated[
        Width, About(MATHS, "Widths are multiples of this", model=_EFFICIENTNET)
    ] = 8
    top_width: Annotated[
        Width, About(MATHS, "Last convolution's width before scaling", model=_EFFICIENTNET)
    ] = 1280
    auxiliary_loss_weight: Annotated[
        NonNegativeFloat, About(MATHS, "Weight of the second head's loss", model=("inception_v3",))
    ] = 0.3

    # Data
    dataset: Annotated[str, LOWER_CASE, About(MATHS, "A known dataset, else read off the data")]
    data_dir: Annotated[str | None, About(RUN, "Folder, archive or CSV ($DATA_DIR)")] = None
    generated_data: Annotated[bool, About(MATHS, "Repeat one random example")] = False
    validation_share: Annotated[
        HeldOut | None,
        About(RUN, "Held out where there is no validation set; else 0.1", dataset=LARGE_IMAGES),
    ] = None
    split_seed: Annotated[Seed, About(RUN, "Seed of that split", dataset=LARGE_IMAGES)] = 0
    skip_broken: Annotated[
        bool, About(RUN, "Leave out and count unreadable images", dataset=LARGE_IMAGES)
    ] = False
    label_offset: Annotated[
        NonNegativeInt | None,
        About(RUN, "First class's number; else 1 in TFRecords, 0 in text", dataset=LARGE_IMAGES),
    ] = None
    image_size: Annotated[
        int, Field(gt=0, le=4096), About(MATHS, "Side that image files are resized to")
    ]
    normalise_input: Annotated[
        bool,
        About(
            MATHS,
            "Divide by the channel deviations too",
            dataset=LARGE_IMAGES,
            crop=_GRAPHCORE_CROP,
        ),
    ] = False
    eight_bit_io: Annotated[
        bool, About(MATHS, "Truncate resized pixels to 8 bits", dataset=LARGE_IMAGES)
    ] = False
    train_with_valid_preprocessing: Annotated[bool, About(MATHS, "Do not augment")] = False
    fused_preprocessing: Annotated[
        bool,
        About(
            MATHS, "Add a fourth input channel of zeros", dataset=LARGE_IMAGES, crop=_GRAPHCORE_CROP
        ),
    ] = False
    validation_crop_share: Annotated[
        float,
        Field(ge=0.25, le=1),
        About(MATHS, "Share of the short side that evaluation keeps", dataset=LARGE_IMAGES),
    ] = 0.875
    resize_method: Annotated[
        Literal["tf1_bilinear", "bilinear", "bicubic"],
        LOWER_CASE,
        About(
            MATHS,
            "Interpolation; all but the first antialias",
            dataset=LARGE_IMAGES,
            crop=_GRAPHCORE_CROP,
        ),
    ] = "tf1_bilinear"
    crop: Annotated[
        Literal["graphcore", "side", "area"],
        LOWER_CASE,
        About(MATHS, "Graphcore's transforms, or CNTK's with this kind of crop"),
    ] = "graphcore"
    crop_range: Annotated[
        tuple[Share, ...],
        LISTED,
        About(MATHS, "Least and most of the side or area", crop=_CNTK_CROP),
    ] = (0.8, 0.8)
    colour_jitter: Annotated[
        bool,
        About(
            MATHS, "Vary contrast, brightness and saturation", dataset=LARGE_IMAGES, crop=_CNTK_CROP
        ),
    ] = False
    pixel_mean: Annotated[
        tuple[NonNegativeFloat, ...],
        LISTED,
        About(MATHS, "Subtracted from R, G and B", dataset=LARGE_IMAGES, crop=_CNTK_CROP),
    ] = (124, 117, 104)
    pixel_scale: Annotated[
        PositiveFloat, About(MATHS, "Factor on pixels after the mean", crop=_CNTK_CROP)
    ] = 1.0
    mixup_alpha: Annotated[
        NonNegativeFloat,
        About(MATHS, "Mixup's Beta parameter; 0 is off", generated_data=_REAL_DATA),
    ] = 0.0
    cutmix_lambda: Annotated[
        Share, About(MATHS, "Share that cutmix keeps; 1 is off", generated_data=_REAL_DATA)
    ] = 1.0
    cutmix_version: Annotated[
        int,
        Field(ge=1, le=2),
        About(MATHS, "1 draws the box's size, 2 fixes it", generated_data=_REAL_DATA),
    ] = 1

    # Batch and length
    micro_batch_size: Annotated[Count, About(MATHS, "Samples in one forward pass of a replica")]
    gradient_accumulation_count: Annotated[
        Count, About(MATHS, "Micro-batches per replica in one update")
    ] = 1
    replicas: Annotated[Count, About(MATHS, "Data-parallel copies in the recipe")] = 1
    global_batch_size: Annotated[
        Count, About(MATHS, "Samples in one update; sets the accumulation count")
    ]
    epochs: Annotated[PositiveFloat | None, About(MATHS, "Length in epochs")]
    iterations: Annotated[Count | None, About(MATHS, "Length in updates; beats epochs")] = None
    epoch_size: Annotated[
        Count | None, About(MATHS, "Samples in an epoch; else a pass over the data")
    ] = None

    # Combining replicas
    quantization_bits: Annotated[
        Literal[1, 2, 4, 8, 16, 32],
        NUMBER_OR_NAME,
        About(MATHS, "Bits of a gradient between workers"),
    ] = 32
    block_size: Annotated[
        Count | None,
        About(MATHS, "Block momentum: samples of all workers between synchronisations"),
    ] = None
    block_nesterov: Annotated[
        bool, About(MATHS, "Start each block a step ahead", combining=("block momentum",))
    ] = True
    block_reset: Annotated[
        bool, About(MATHS, "Clear the optimiser after a block", combining=("block momentum",))
    ] = True
    warm_start_samples: Annotated[
        NonNegativeInt, About(MATHS, "Samples under plain all-reduce before either of these")
    ] = 0

    # Loss and optimiser
    label_smoothing: Annotated[Probability, About(MATHS, "Target mass on the wrong classes")] = 0.0
    weight_decay: Annotated[NonNegativeFloat, About(MATHS, "Coupled L2 decay")]
    optimiser: Annotated[
        Literal["SGD", "momentum", "RMSprop", "LARS", "cntk_momentum"],
        any_case("SGD", "momentum", "RMSprop", "LARS", "cntk_momentum"),
        About(MATHS, "Update rule"),
    ] = "SGD"
    momentum: Annotated[
        Probability,
        About(MATHS, "Momentum", optimiser=("momentum", "RMSprop", "LARS", *_CNTK_MOMENTUM)),
    ] = 0.9
    momentum_time_constants: Annotated[
        tuple[NonNegativeFloat, ...],
        LISTED,
        About(MATHS, "Momentum is exp(-batch / this); beats momentum", optimiser=_CNTK_MOMENTUM),
    ] = ()
    momentum_epochs: Annotated[
        tuple[Count, ...],
        LISTED,
        About(MATHS, "Epochs after which the next of those holds", optimiser=_CNTK_MOMENTUM),
    ] = ()
    unit_gain: Annotated[
        bool, About(MATHS, "Multiply the gradient by 1 - momentum", optimiser=_CNTK_MOMENTUM)
    ] = True
    nesterov: Annotated[bool, About(MATHS, "Nesterov's momentum", optimiser=_CNTK_MOMENTUM)] = False
    rmsprop_decay: Annotated[
        Probability | None, About(MATHS, "Decay of the mean square", optimiser=_RMSPROP)
    ] = None
    rmsprop_base_decay_exp: Annotated[
        Exponent | None, About(MATHS, "Decay is 1 - global batch x 2^this", optimiser=_RMSPROP)
    ] = None
    rmsprop_epsilon: Annotated[
        PositiveFloat, About(MATHS, "Added under the root", optimiser=_RMSPROP)
    ] = 1e-3
    lars_eeta: Annotated[PositiveFloat, About(MATHS, "Trust coefficient", optimiser=_LARS)] = 1e-3
    lars_epsilon: Annotated[
        NonNegativeFloat, About(MATHS, "Added to the trust ratio's divisor", optimiser=_LARS)
    ] = 0.0
    lars_weight_decay: Annotated[
        NonNegativeFloat, About(MATHS, "Decay inside LARS; 0 takes weight_decay", optimiser=_LARS)
    ] = 0.0
    lars_skip_list: Annotated[
        Names, About(MATHS, "Weights with these in their name get plain momentum", optimiser=_LARS)
    ] = ("beta", "gamma", "bias")
    variable_filter: Annotated[
        Names, About(MATHS, "Train only weights with one of these in their name")
    ] = ()
    init_path: Annotated[str | None, About(MATHS, "Start from this weights file or run folder")] = (
        None
    )

    # Learning rate
    base_learning_rate_exponent: Annotated[
        Exponent | None, About(MATHS, "The rate is global batch x 2^this")
    ]
    abs_learning_rate: Annotated[
        PositiveFloat | None, About(MATHS, "The rate itself; beats the exponent")
    ] = None
    lr_schedule: Annotated[
        Literal["stepped", "cosine", "exponential", "polynomial_decay_lr", "by_epoch"],
        LOWER_CASE,
        About(MATHS, "Shape of the rate over time"),
    ] = "stepped"
    warmup_epochs: Annotated[NonNegativeFloat, About(MATHS, "Epochs of linear warm-up")] = 5.0
    learning_rate_decay: Annotated[
        Share, About(MATHS, "Factor at each drop", lr_schedule=_STEPPED)
    ] = 0.1
    learning_rate_schedule: Annotated[
        tuple[Share, ...], LISTED, About(MATHS, "Drops, as shares of the run", lr_schedule=_STEPPED)
    ]
    lr_decay_rate: Annotated[
        Share, About(MATHS, "Factor at each drop", lr_schedule=_EXPONENTIAL + _BY_EPOCH)
    ] = 0.97
    lr_drops: Annotated[Count, About(MATHS, "Drops in the run", lr_schedule=_EXPONENTIAL)] = 146
    poly_lr_decay_power: Annotated[
        PositiveFloat, About(MATHS, "Power of the polynomial", lr_schedule=_POLYNOMIAL)
    ] = 2.0
    poly_lr_end_ratio: Annotated[
        Share, About(MATHS, "Last rate as a share of the first", lr_schedule=_POLYNOMIAL)
    ] = 1e-5
    abs_end_learning_rate: Annotated[
        NonNegativeFloat | None, About(MATHS, "Last rate; beats the ratio", lr_schedule=_POLYNOMIAL)
    ] = None
    learning_rates: Annotated[
        tuple[PositiveFloat, ...], LISTED, About(MATHS, "The rates in turn", lr_schedule=_BY_EPOCH)
    ] = ()
    learning_rate_epochs: Annotated[
        tuple[Count, ...],
        LISTED,
        About(MATHS, "Epochs after which the next of those holds", lr_schedule=_BY_EPOCH),
    ] = ()
    learning_rate_samples: Annotated[
        Count | None,
        About(MATHS, "The batch that they are for; they grow with it", lr_schedule=_BY_EPOCH),
    ] = None
    lr_decay_epochs: Annotated[
        Count | None, About(MATHS, "Epochs between drops by lr_decay_rate", lr_schedule=_BY_EPOCH)
    ] = None

    # Precision
    precision: Annotated[
        Literal["16.16", "16.32", "32.32"],
        any_case(),
        About(ROUNDING, "Bits of activations, then of stored weights"),
    ] = "16.16"
    strict_precision: Annotated[
        bool, About(ROUNDING, "Compute in float16 even where that is slow")
    ] = False
    loss_scaling: Annotated[
        PositiveFloat, About(ROUNDING, "Factor on the loss while computing in float16")
    ] = 128.0
    dynamic_loss_scaling: Annotated[
        bool, About(ROUNDING, "Halve the factor on overflow; double it when there is room")
    ] = False
    stochastic_rounding: Annotated[
        bool, About(ROUNDING, "Round float16 weights up or down at random")
    ] = True
    offload_fp32_weight_copy: Annotated[
        bool, About(ROUNDING, "Update a float32 copy of float16 weights", precision=("16.16",))
    ] = False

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
        Literal["auto", "cpu", "gpu"], LOWER_CASE, About(LAYOUT, "Kind of device to run on")
    ] = "auto"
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

    # Accepted and recorded, but of use to an IPU only
    available_memory_proportion: Annotated[
        tuple[Share, ...], LISTED, About(HINT, "Tile memory for temporary values")
    ] = ()
    internal_exchange_optimisation_target: Annotated[
        Literal["balanced", "cycles", "memory"] | None, LOWER_CASE, About(HINT, "Compiler target")
    ] = None
    enable_half_partials: Annotated[bool, About(HINT, "float16 partial sums")] = False
    enable_conv_dithering: Annotated[bool, About(HINT, "Spread convolutions over tiles")] = False
    stable_norm: Annotated[bool, About(HINT, "Two-pass variance in norms")] = False
    disable_variable_offloading: Annotated[bool, About(HINT, "Keep state on the chip")] = False
    saturate_on_overflow: Annotated[bool, About(HINT, "Clamp float16 overflows")] = False
    force_unstable_norm: Annotated[bool, About(HINT, "One-pass variance in norms")] = False
    force_weight_to_fp32: Annotated[Names, About(HINT, "Weights kept in float32")] = ()
    gradient_mean_reduce_re: Annotated[
        str | None, About(HINT, "Gradients that are averaged rather than summed")
    ] = None
    proxy_recompute: Annotated[bool, About(HINT, "Recompute proxy norm's activation")] = True
    gather_conv_output: Annotated[bool, About(HINT, "Rearrange convolution outputs")] = False
    only_use_slic_vmac_16: Annotated[bool, About(HINT, "Restrict convolution methods")] = False
    on_demand: Annotated[bool, About(HINT, "Attach to IPUs only after compiling")] = False
    executable_cache_path: Annotated[str | None, About(HINT, "Cache of compiled programs")] = None
    epochs_per_sync: Annotated[NonNegativeInt, About(HINT, "Epochs between replica syncs")] = 0
    syncs_per_epoch: Annotated[NonNegativeInt, About(HINT, "Replica syncs in an epoch")] = 0
    identical_replica_seeding: Annotated[bool, About(HINT, "Replicas round alike")] = False
    max_cross_replica_buffer_size: Annotated[
        NonNegativeInt, About(HINT, "Bytes merged into one all-reduce")
    ] = 10 * 2**20
    max_reduce_many_buffer_size: Annotated[
        NonNegativeInt, About(HINT, "Bytes merged into one reduction")
    ] = 0
    min_remote_tensor_size: Annotated[
        NonNegativeInt, About(HINT, "Bytes below which nothing is offloaded")
    ] = 128
    gcl_max_broadcast_size: Annotated[
        NonNegativeInt | None, About(HINT, "Largest broadcast in bytes")
    ] = None

    # Accepted so that Graphcore's command lines run
    standard_imagenet: Annotated[bool, About(NOTHING, "Every pass is fully shuffled")] = False
    dataset_cache: Annotated[bool, About(NOTHING, "Prepared data is memory-mapped")] = True
    hostside_norm: Annotated[bool, About(NOTHING, "The first shard normalises")] = False
    hostside_image_mixing: Annotated[bool, About(NOTHING, "The first shard mixes")] = False
    mlperf_logging: Annotated[bool, About(NOTHING, "There is no MLPerf log")] = False
    wandb: Annotated[bool, About(NOTHING, "Nothing is sent to Weights & Biases")] = False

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
