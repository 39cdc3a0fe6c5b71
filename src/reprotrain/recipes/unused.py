"""Stated options that a run does not read, and which of those it thereby fails to honour.

`lars_eeta` under SGD has nothing to act on, and is merely unused. `nesterov: true` under Adam
is unused too, but the run has plain momentum, which is not what it states. That is a departure.
"""

from collections.abc import Callable, Collection, Mapping
from enum import Enum, auto
from typing import Any

from pydantic_core import to_jsonable_python

from reprotrain.recipes.counts import Counts
from reprotrain.recipes.datasets import DataKind
from reprotrain.recipes.departures import Departure, as_written
from reprotrain.recipes.options import OPTION_INFO, Options
from reprotrain.recipes.reference import describe_need
from reprotrain.recipes.resolver import group_options
from reprotrain.recipes.schema.fields import Effect
from reprotrain.recipes.schema.input_options import InputOptions
from reprotrain.recipes.schema.linear_probe_options import (
    BEYOND_A_LINEAR_PROBE,
    UNREAD_BY_A_LINEAR_PROBE,
)
from reprotrain.recipes.schema.parts import OWN_VALIDATION
from reprotrain.recipes.settings import Settings, check_settings


class NoValue(Enum):
    """What a run has in place of an unread option, where no value of the option describes it."""

    NOTHING_TO_ACT_ON = auto()
    # The run has what the option is about, but in a form that the option cannot set.
    NOT_SETTABLE = auto()


_NOTHING, _NOT_SETTABLE = NoValue.NOTHING_TO_ACT_ON, NoValue.NOT_SETTABLE
_ADAM, _FOLDING = ("Adam", "AdamW"), ("LARS", "cntk_momentum")
_NEUTRAL_BY_DEFAULT = (
    "cutmix_lambda",
    "quantization_bits",
    "pixel_scale",
    "input_mean",
    "input_deviation",
    "keep_proportions",
    "layer_decay",
    "lr_changes",
    "validation_last_batch",
    "replicas",
    "gradient_accumulation_count",
)


def _has_pixels(options: Options) -> bool:
    return options.kind in (DataKind.IMAGES, DataKind.VIDEO)


def _augments(options: Options) -> bool:
    return _has_pixels(options) and not options.train_with_valid_preprocessing


def _if_set(key: str) -> Callable[[Options], Any]:
    """For an option that asks for something which the run then lacks: the value that does not."""
    return lambda _: Options.model_fields[key].get_default(call_default_factory=True)


def _mirrors(options: Options) -> bool:
    names = {step.name for step in options.acting_train_steps}
    return _augments(options) and bool(names & {"random_mirror", "alternating_mirror"})


def _resizes(options: Options) -> bool:
    return options.kind is DataKind.VIDEO or (_has_pixels(options) and options.crop != "graphcore")


def _has_momentum(options: Options) -> bool:
    return options.optimiser != "SGD"


def _momentum(options: Options) -> Any:
    # PyTorch's and Keras's SGD take a momentum, and ours has none.
    plain = 0 if options.optimiser == "SGD" else _NOTHING
    return options.adam_betas[0] if options.optimiser in _ADAM else plain


def _final_rate(options: Options) -> Any:
    return 0 if options.lr_schedule == "cosine" else _NOT_SETTABLE


# For an option that a run does not read, the value that describes what the run does instead.
# An option that is not listed tunes a part that such a run lacks, and has nothing to act on.
_IN_EFFECT: dict[str, Callable[[Options], Any]] = {
    # The data
    "shuffle": lambda o: True,
    "mirror": lambda o: _mirrors(o) if _has_pixels(o) else _NOTHING,
    "crop": lambda o: _NOT_SETTABLE if _augments(o) else _NOTHING,
    "crop_range": lambda o: _NOT_SETTABLE if _augments(o) else _NOTHING,
    "least_crop_area": lambda o: _NOT_SETTABLE if _augments(o) else _NOTHING,
    "colour_jitter": lambda o: False if _augments(o) else _NOTHING,
    "mixup_alpha": lambda o: _NOTHING if o.generated_data else 0,
    "cutmix_lambda": lambda o: _NOTHING if o.generated_data else 1,
    "validation_crop_share": lambda o: 1 if _has_pixels(o) else _NOTHING,
    "resize_method": lambda o: "bilinear" if _resizes(o) else _NOTHING,
    "eight_bit_io": lambda o: o.kind is DataKind.VIDEO if _resizes(o) else _NOTHING,
    "normalise_input": lambda o: o.kind is DataKind.VIDEO if _has_pixels(o) else _NOTHING,
    "raw_pixels": lambda o: False if _has_pixels(o) else _NOTHING,
    "resize_arrays": lambda o: _NOTHING if o.source == "files" else False,
    "input_mean": lambda o: _NOT_SETTABLE if _has_pixels(o) else _NOTHING,
    "input_deviation": lambda o: _NOT_SETTABLE if _has_pixels(o) else _NOTHING,
    "pixel_mean": lambda o: _NOT_SETTABLE if _has_pixels(o) else _NOTHING,
    "pixel_scale": lambda o: 1 if _has_pixels(o) else _NOTHING,
    "fused_preprocessing": lambda o: False if _has_pixels(o) else _NOTHING,
    "standardise_features": lambda o: _NOTHING if o.kind is DataKind.SPELLING else False,
    "truncation_length": lambda o: _NOT_SETTABLE if o.kind is DataKind.SPELLING else _NOTHING,
    # The model
    "model_size": lambda o: o.model_size,
    "batch_norm": lambda o: o.batch_norm,
    "group_norm": lambda o: o.group_norm,
    "norm_epsilon": lambda o: _NOT_SETTABLE if o.batch_norm or o.group_norm else _NOTHING,
    "proxy_norm": lambda o: False,
    "layer_scale": lambda o: False,
    "dropout_rate": lambda o: 0,
    "block_survival_prob": lambda o: 1,
    "se": lambda o: False,
    "width_coefficient": lambda o: 1,
    "depth_coefficient": lambda o: 1,
    "widenet": lambda o: _NOTHING if o.large_images else False,
    "convolution_groups": lambda o: _NOTHING if o.unmet_need("group_dim") else _NOT_SETTABLE,
    "resnet_variant": lambda o: "graphcore" if o.kind is DataKind.IMAGES else _NOTHING,
    # The optimisation
    "global_batch_size": lambda o: o.global_batch_size,
    "label_smoothing": lambda o: 0,
    "momentum": _momentum,
    "momentum_time_constants": lambda o: () if _has_momentum(o) else _NOTHING,
    "nesterov": lambda o: o.optimiser == "Muon" if _has_momentum(o) else _NOTHING,
    "unit_gain": lambda o: o.optimiser in _ADAM if _has_momentum(o) else _NOTHING,
    "learning_rates": lambda o: (),
    "abs_end_learning_rate": _final_rate,
    "poly_lr_end_ratio": _final_rate,
    "folded_momentum": lambda o: o.optimiser in _FOLDING if _has_momentum(o) else _NOTHING,
    "one_cycle_momentum": lambda o: (
        None if o.lr_schedule == "one_cycle" and _has_momentum(o) else _NOTHING
    ),
} | {
    key: _if_set(key)
    for key in (
        *InputOptions.model_fields.keys()
        - {"view_average", "held_out_from", "shuffle_buffer", "score_test_set"},
        *("lr_points", "inverse_time_decay", "loss", "initialiser"),
    )
}


def unused_settings(settings: Settings, options: Options) -> dict[str, str]:
    """The stated options that have no effect, each with a clause that says why."""
    idle = _idle_options(settings, options)
    idle = {key: reason for key, reason in idle.items() if settings.get(key) is not None}
    reasons = {key: _why_unread(key, settings[key], options) or idle.get(key) for key in settings}
    return {key: reason for key, reason in sorted(reasons.items()) if reason}


def unused_group_settings(options: Options) -> dict[str, str]:
    """The options that a group of weights states and that have no effect, each with the reason."""
    return {
        f"{key} of the group {group.name}": reason
        for group in options.weight_groups
        for key, reason in unused_settings(
            check_settings(group.settings, group.name), group_options(options, group)
        ).items()
    }


def acting_options(options: Options, unread: Collection[str]) -> dict[str, Any]:
    """The options of the maths that act on a run, as plain data.

    One that only says that a feature is off, such as `mixup_alpha: 0`, does not.
    """
    values = options.values(Effect.MATHS)
    hidden = {*unread, *_idle_options(values | {"rmsprop_decay": True}, options)}
    if not options.uses_preset or (options.kind is DataKind.IMAGES and not options.large_images):
        hidden.add("image_size")
    if options.batch_norm:
        hidden.add("group_norm")
    if "batch_norm" in unread or options.replicas == 1:
        hidden.add("BN_span")
    if options.has_steps:
        hidden.add("train_with_valid_preprocessing")
    for key, value in values.items():
        default = Options.model_fields[key].get_default(call_default_factory=True)
        is_default = value == to_jsonable_python(default, fallback=repr)
        if value is None or (is_default and (not value or key in _NEUTRAL_BY_DEFAULT)):
            hidden.add(key)
    return {key: value for key, value in values.items() if key not in hidden}


def unreached_options(options: Options, counts: Counts) -> dict[str, str]:
    """The options of combining workers that the run is too short for, each with the reason."""
    samples = counts.iterations * options.global_batch_size
    if options.workers_are_maths and options.warm_start_samples >= samples:
        key = "block_size" if options.block_size else "quantization_bits"
        return {key: "the run ends within its warm start"}
    if options.block_size and options.warm_start_samples + options.block_size > samples:
        return {"block_size": "the run ends within its first block, so the workers train apart"}
    return {}


def unhonoured_settings(
    settings: Settings, options: Options, unread: Mapping[str, str], in_model: Settings
) -> list[Departure]:
    """A departure for each stated option that the run does not read, and does not abide by.

    `unread` names the options that this model ignores, each with the reason, and `in_model` gives
    what the model has in place of some of them.
    """
    departures = []
    for key, stated in settings.items():
        obstacle = unread.get(key) or _why_unread(key, stated, options)
        if stated is None or not obstacle or key not in {*in_model, *_IN_EFFECT}:
            continue
        if options.linear_probe and key in UNREAD_BY_A_LINEAR_PROBE - BEYOND_A_LINEAR_PROBE:
            continue
        in_effect = in_model[key] if key in in_model else _IN_EFFECT[key](options)
        if in_effect not in (stated, _NOTHING):
            # As a stored plan reads back.
            value = to_jsonable_python(stated)
            departures.append(
                Departure(
                    option=key,
                    recipe=value,
                    actual="not honoured",
                    comparable=False,
                    obstacle=obstacle,
                )
            )
    return departures


def _why_unread(key: str, stated: Any, options: Options) -> str | None:
    info, resolved = OPTION_INFO[key], getattr(options, key)
    if info.ignored_because:
        return info.ignored_because
    if options.linear_probe and key in UNREAD_BY_A_LINEAR_PROBE:
        return "a linear probe is one logistic regression on fixed features"
    for other, wanted in info.needs:
        if getattr(options, other) not in wanted:
            return _unmet_need(other, wanted, getattr(options, other))
    if stated is not None and resolved is None:
        return "another option overrides it"
    if stated != resolved:
        return f"the model and the other options make it {as_written(resolved)}"
    return None


def _unmet_need(other: str, wanted: tuple[Any, ...], actual: Any) -> str:
    if other == "uses_preset":
        return "it is an option of the preset, and train_steps takes the preset's place"
    if other == "large_images":
        return "it applies only to data that is read from image files, or has resize_arrays"
    if other == "dataset":
        return f"it applies only to data that is read from image files, which {actual} is not"
    verbs = {"kind": "run learns from", "source": "comes as", "combining": "run uses"}
    here = "" if isinstance(actual, bool) else f", and this {verbs.get(other, 'run has')} {actual}"
    return f"it applies only {describe_need(other, wanted)}{here}"


def _idle_options(settings: Settings, options: Options) -> dict[str, str]:
    """The options that the run would read, if others did not override them or switch them off."""
    o, idle = options, dict[str, str]()
    conditions: list[tuple[str, object, str]] = [
        (
            "crop_range colour_jitter least_crop_area mirror",
            o.train_with_valid_preprocessing,
            "train_with_valid_preprocessing switches augmentation off",
        ),
        (
            "precision loss_scaling dynamic_loss_scaling stochastic_rounding "
            "offload_fp32_weight_copy",
            o.bfloat16,
            "bfloat16 overrides it",
        ),
        (
            "train_steps",
            o.train_with_valid_preprocessing and o.validation_steps is not None,
            "train_with_valid_preprocessing switches augmentation off",
        ),
        ("view_average", len(o.validation_views) < 2, "there are no validation_views to average"),
        ("shuffle_buffer", o.balanced_sampling, "balanced_sampling overrides it"),
        ("held_out_from", o.held_out in (None, OWN_VALIDATION), "nothing is held_out of training"),
        ("label_smoothing_over", not o.label_smoothing, "label_smoothing is 0"),
        ("lookahead_keep lookahead_power", not o.lookahead_every, "lookahead_every is not set"),
        ("decoupled_decay", not (o.weight_decay or o.weight_groups), "weight_decay is 0"),
        ("normalise_input input_mean input_deviation", o.raw_pixels, "raw_pixels overrides it"),
        ("cutmix_version", o.cutmix_lambda == 1, "cutmix is off while cutmix_lambda is 1"),
        (
            "load_temporal_fix position_offset",
            not o.init_path,
            "there is no init_path to load from",
        ),
        ("video_model", o.init_path, "init_path overrides it"),
        ("epochs", o.iterations and not o.warmup_epochs, "iterations overrides it"),
        (
            "momentum",
            o.momentum_time_constants and not o.unmet_need("momentum_time_constants"),
            "momentum_time_constants overrides it",
        ),
        ("momentum_epochs", not o.momentum_time_constants, "there are no momentum_time_constants"),
        ("rmsprop_base_decay_exp", settings.get("rmsprop_decay"), "rmsprop_decay overrides it"),
        ("learning_rate_decay", not o.learning_rate_schedule, "learning_rate_schedule is empty"),
        (
            "poly_lr_end_ratio",
            o.abs_end_learning_rate is not None,
            "abs_end_learning_rate overrides it",
        ),
        (
            "lr_decay_rate",
            o.lr_schedule == "by_epoch" and not o.lr_decay_epochs,
            "the rate decays by it only with lr_decay_epochs",
        ),
        (
            "pipeline_splits",
            o.shards == 1 and o.stated_splits and not o.enable_recomputation,
            "on one shard they only serve enable_recomputation",
        ),
        (
            "quantization_bits block_size warm_start_samples",
            o.replica_groups == 1,
            "there is one replica, so nothing is combined",
        ),
        (
            "warm_start_samples",
            not o.workers_are_maths,
            "it applies only under quantisation or block momentum",
        ),
    ]
    for keys, applies, reason in conditions:
        if applies:
            idle |= dict.fromkeys(keys.split(), reason)
    return idle
