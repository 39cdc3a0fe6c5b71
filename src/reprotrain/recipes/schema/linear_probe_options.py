"""Options of a linear probe: a logistic regression on the features of a frozen model."""

from typing import Annotated

from pydantic import Field

from reprotrain.recipes.schema.fields import IMAGES, MATHS, Count, Only, OptionGroup
from reprotrain.recipes.schema.learning_options import BatchOptions, PrecisionOptions
from reprotrain.recipes.schema.learning_rate_options import LearningRateOptions
from reprotrain.recipes.schema.optimiser_options import OptimiserOptions

_PROBING = Only(linear_probe=(True,), kind=IMAGES)


class LinearProbeOptions(OptionGroup):
    """The options that fit only the model's last layer, by logistic regression."""

    linear_probe: Annotated[bool, MATHS, Only(kind=IMAGES)] = False
    """Freezes the model, and fits its last layer by logistic regression on cached features. The
    options of updates and of augmentation are then unused."""

    linear_probe_c: Annotated[
        Annotated[float, Field(ge=1e-12, le=1e12)] | None, MATHS, _PROBING
    ] = None
    """Sets scikit-learn's C, the inverse of the penalty's strength. Without it, C is chosen on
    held-out training images."""

    linear_probe_iterations: Annotated[Count | None, MATHS, _PROBING] = None
    """Fits by L-BFGS with at most this many iterations, as published protocols do. Without it,
    Newton's method finds the optimum."""


# A linear probe lacks what these ask for, so that to state one is a departure.
BEYOND_A_LINEAR_PROBE = frozenset(
    (
        *("label_smoothing", "mixup_alpha", "cutmix_lambda", "dropout_rate", "mirror"),
        *("loss", "initialiser", "validation_views", "validation_last_batch"),
    )
)
# All that it does not read. In the rest, it has nothing to act on.
UNREAD_BY_A_LINEAR_PROBE = BEYOND_A_LINEAR_PROBE | {
    *BatchOptions.model_fields,
    *LearningRateOptions.model_fields,
    *OptimiserOptions.model_fields.keys() - {"init_path"},
    *PrecisionOptions.model_fields.keys() - {"strict_precision"},
    *(f"{key}_arguments" for key in ("optimiser", "lr_schedule", "loss", "initialiser")),
    *("BN_decay", "BN_span", "block_survival_prob", "auxiliary_loss_weight", "view_average"),
    *("train_with_valid_preprocessing", "crop_range", "colour_jitter", "cutmix_version"),
    *("shuffle", "shuffle_buffer", "last_batch"),
    *("executor", "streams", "fused_micro_batches", "batches_per_step", "snapshot_seconds"),
    *("shards", "pipeline", "pipeline_splits", "pipeline_schedule", "enable_recomputation"),
    *("ckpts_per_epoch", "epochs_per_ckpt", "ckpt_epochs_offset", "keep_ckpts"),
    *("weight_avg_exp", "weight_avg_N", "weight_avg_ema", "logs_per_epoch", "log_freq"),
}
# The options that it reads and that change no features, given the backbone's weights.
OF_THE_FIT_ALONE = frozenset(
    (
        *LinearProbeOptions.model_fields,
        "balanced_sampling",
        "held_out",
        "held_out_from",
        "init_path",
    )
)
# What it has in place of a model's defaults for those.
OF_EVERY_LINEAR_PROBE = {
    "epochs": 1,
    "micro_batch_size": 1,
    "precision": "32.32",
    "train_with_valid_preprocessing": True,
    "weight_avg_exp": (),
}
