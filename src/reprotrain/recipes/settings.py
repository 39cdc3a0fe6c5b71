"""Settings: the options that somebody stated, checked one by one and laid over each other."""

import logging
import os
from collections.abc import Callable, Mapping
from functools import cache
from types import UnionType
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin

from pydantic import ConfigDict, TypeAdapter, ValidationError

from reprotrain.base.documents import first_problem
from reprotrain.base.errors import InputError, quoted, unknown_name
from reprotrain.base.hub import canonical_source
from reprotrain.base.yaml_files import as_in_yaml
from reprotrain.recipes.nested import is_path, option_of, path_parts, with_value
from reprotrain.recipes.options import PRETRAINED_SOURCE_OPTIONS, Options
from reprotrain.recipes.schema.learning_rate_options import LearningRateOptions
from reprotrain.recipes.schema.optimiser_options import OptimiserOptions
from reprotrain.recipes.schema.parts import WeightGroup
from reprotrain.recipes.schema.plug_in_options import PLUG_IN_OPTIONS

logger = logging.getLogger(__name__)

# Option key -> its typed value, for just the options that were stated. Until they are laid over
# others, they may have paths as keys too.
Settings = dict[str, Any]


class OptionAlias(NamedTuple):
    """What a name stands for: an option's key, and any other settings that the name implies."""

    key: str
    # Values that come with the old name, unless the user states them.
    implies: tuple[tuple[str, Any], ...] = ()
    # The name is that of a switch, and means the opposite of the key.
    opposite: bool = False


# Until SDK 1.4 the polynomial schedule was linear, from 0.0012 to 0.0001, with no warm-up.
_OLD_POLYNOMIAL = (
    ("abs_learning_rate", 0.0012),
    ("abs_end_learning_rate", 0.0001),
    ("poly_lr_decay_power", 1.0),
    ("warmup_epochs", 0.0),
)

# Switches that also take a word, which means on unless it is one of YAML's words for off.
SWITCH_WORDS = {"stochastic_rounding": ("on_prng_stable", "ri_prng_stable")}

# Graphcore's earlier names for options. They work as keys and as flags.
OLD_OPTION_NAMES = {
    "batch_size": OptionAlias("micro_batch_size"),
    "base_learning_rate": OptionAlias("base_learning_rate_exponent"),
    "device_iterations": OptionAlias("batches_per_step"),
    "gradients_to_accumulate": OptionAlias("gradient_accumulation_count"),
    "pipeline_depth": OptionAlias("gradient_accumulation_count", (("pipeline", True),)),
    "poly_lr_initial_lr": OptionAlias("abs_learning_rate", _OLD_POLYNOMIAL),
    "poly_lr_end_lr": OptionAlias("abs_end_learning_rate", _OLD_POLYNOMIAL),
    "synthetic_data": OptionAlias("generated_data"),
    "xla_recompute": OptionAlias("enable_recomputation"),
}


# What other tools call the very same thing. These too work as keys and as flags.
COMMON_NAMES = {
    "lr": OptionAlias("abs_learning_rate"),
    "learning_rate": OptionAlias("abs_learning_rate"),
    "optimizer": OptionAlias("optimiser"),
    "optimizer_arguments": OptionAlias("optimiser_arguments"),
    "initializer": OptionAlias("initialiser"),
    "initializer_arguments": OptionAlias("initialiser_arguments"),
    "num_epochs": OptionAlias("epochs"),
    "augment": OptionAlias("train_with_valid_preprocessing", opposite=True),
}
OTHER_NAMES = OLD_OPTION_NAMES | COMMON_NAMES

_ALIASES = {key.casefold(): OptionAlias(key) for key in Options.model_fields} | OTHER_NAMES

# For some of our options, what other tools call something like it. No spelling check finds these.
_LIKE_NAMES = {
    "abs_learning_rate": ("the learning rate is set by", "base_lr max_lr init_lr initial_lr eta"),
    "train_steps": ("augmentation is stated in", "augmentation augmentations transform transforms"),
    "epochs": ("the length in epochs is set by", "n_epochs nb_epoch max_epochs num_train_epochs"),
    "iterations": ("the length in updates is set by", "steps max_steps num_steps max_iter"),
    "lr_schedule": ("the schedule is chosen by", "scheduler lr_scheduler schedule lr_policy"),
    "lr_points": ("the times of the rate's changes are given by", "milestones boundaries"),
    "weight_decay": ("weight decay is set by", "wd l2"),
    "gradient_clip_norm": ("clipping by norm is set by", "clipnorm clip_grad_norm max_grad_norm"),
    "weight_avg_ema": ("a moving average of the weights is set by", "ema ema_decay model_ema"),
    "weight_groups": ("groups of weights are listed in", "param_groups lr_mult freeze"),
    "last_batch": ("a short last batch is dropped by", "drop_last drop_remainder"),
    "held_out": ("a part of the training set is held out by", "validation_split val_split"),
    "adam_betas": ("Adam's decay rates are set by", "betas beta1 beta2 beta_1 beta_2"),
    "dropout_rate": ("dropout is set by", "dropout"),
    "validation_views": ("test-time augmentation is stated in", "tta"),
}
_FOREIGN_NAMES = {
    name: (purpose, key) for key, (purpose, names) in _LIKE_NAMES.items() for name in names.split()
}

# Pairs of options that set the same thing. Stating the first drops an inherited value of the
# second, which could otherwise override it.
_RIVALS = {
    "batch_norm": "group_norm",
    "group_norm": "batch_norm",
    "global_batch_size": "gradient_accumulation_count",
    "gradient_accumulation_count": "global_batch_size",
    "epochs": "iterations",
    "momentum": "momentum_time_constants",
    "base_learning_rate_exponent": "abs_learning_rate",
    "poly_lr_end_ratio": "abs_end_learning_rate",
    "rmsprop_base_decay_exp": "rmsprop_decay",
    "ckpts_per_epoch": "epochs_per_ckpt",
    "epochs_per_ckpt": "ckpts_per_epoch",
}

_OF_THE_WHOLE_RUN = (
    "label_",
    "layer_",
    "lookahead_",
    "gradient_clip_norm",
    "weight_groups",
    "variable_",
    "init_",
)
# The options that a group of weights may state for itself: those of its rate, and of its rule.
RATE_OPTIONS = (*LearningRateOptions.model_fields, "lr_schedule_arguments")
GROUP_OPTIONS = (
    *RATE_OPTIONS,
    *(key for key in OptimiserOptions.model_fields if not key.startswith(_OF_THE_WHOLE_RUN)),
    "optimiser_arguments",
)


@cache
def _adapter(key: str) -> TypeAdapter[Any]:
    field = Options.model_fields[key]
    annotated: Any = Annotated[field.annotation, *field.metadata]
    return TypeAdapter(annotated, config=ConfigDict(allow_inf_nan=False))


def is_switch(key: str) -> bool:
    """Whether the option `key` is either on or off."""
    return Options.model_fields[key].annotation is bool


def _is_mapping(annotation: Any) -> bool:
    if get_origin(annotation) in (Annotated, Union, UnionType):
        return any(map(_is_mapping, get_args(annotation)))
    return get_origin(annotation) is dict


def foreign_name_hint(name: str, spell: Callable[[str], str] = str) -> str | None:
    """Which option to use for `name`, if it is what other tools call one of ours.

    `spell` writes the option's key as the user would, such as in the form of a flag.
    """
    purpose, key = _FOREIGN_NAMES.get(_normalised(name).removeprefix("no_"), (None, None))
    return f"{purpose} {spell(key)}" if key else None


def _normalised(name: str) -> str:
    return name.replace("-", "_").casefold()


def plain_values(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Keyword arguments with paths as text, and NumPy's arrays and numbers as Python's."""

    def plain(value: Any) -> Any:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        return value.tolist() if hasattr(value, "tolist") else value

    return {key: plain(value) for key, value in keywords.items()}


def check_settings(written: Mapping[str, Any], origin: str) -> Settings:
    """The options that a user wrote, as typed values under their present keys.

    `origin` names the file and entry in errors.
    """
    settings: Settings = {}
    implied: Settings = {}
    for name, value in written.items():
        option, *keys = path_parts(name)
        normalised = _normalised(option)
        alias, negated = _ALIASES.get(normalised.removeprefix("no_")), normalised.startswith("no_")
        if alias is None or (negated and not is_switch(alias.key)):
            if hint := foreign_name_hint(name):
                raise InputError(f"{origin}: unknown option {quoted(name)}; {hint}")
            raise InputError(f"{origin}: {unknown_name('option', option, Options.model_fields)}")
        if (key := ".".join([alias.key, *keys])) in settings:
            raise InputError(f"{origin}: {name} repeats {key} under another spelling")
        if keys:
            if not _is_mapping(Options.model_fields[alias.key].annotation):
                raise InputError(f"{origin}: {name}: {alias.key} is no mapping; give it whole")
            settings[key] = as_in_yaml(value)  # It is checked once it is in its mapping.
            continue
        means_on = str(value).casefold() in SWITCH_WORDS.get(alias.key, ())
        typed = _typed(alias.key, means_on or value, f"{origin}: {name} = {quoted(value)}")
        if normalised == "base_learning_rate" and typed is not None and typed > 0:
            raise InputError(
                f"{origin}: {name} = {typed:g} looks like a rate, but is the exponent x in "
                f"global batch size * 2^x. For a rate of {typed:g}, give abs_learning_rate"
            )
        if alias.key in PRETRAINED_SOURCE_OPTIONS and typed:
            typed = canonical_source(typed)
        if alias.key == "weight_groups":
            typed = tuple(_checked_group(group, origin) for group in typed)
        if alias.key == "base_learning_rate_exponent" and typed is not None and 0 < typed < 1:
            logger.warning(
                "%s: %s = %g is an exponent, which gives a rate above the global batch size; "
                "abs_learning_rate sets the rate itself",
                origin,
                name,
                typed,
            )
        settings[alias.key] = not typed if negated != alias.opposite else typed
        implied.update(alias.implies)
    return implied | settings


def _typed(key: str, value: Any, subject: str) -> Any:
    try:
        return _adapter(key).validate_python(value)
    except ValidationError as error:
        raise InputError(f"{subject}: {first_problem(error)}") from None


def _checked_group(group: WeightGroup, origin: str) -> WeightGroup:
    """The group with its options typed, under their present keys, as plain data."""
    origin = f"{origin}: weight_groups: {group.name}"
    for name in group.settings:
        alias = _ALIASES.get(_normalised(name).removeprefix("no_"))
        if not alias and not foreign_name_hint(name):
            keys = [*(WeightGroup.model_fields.keys() - {"settings"}), *GROUP_OPTIONS]
            raise InputError(f"{origin}: {unknown_name('key', name, keys)}")
        if alias and alias.key not in GROUP_OPTIONS:
            raise InputError(f"{origin}: {name} holds for the whole run, and not for a group")
    typed = check_settings(group.settings, origin)
    plain = {key: _adapter(key).dump_python(value, mode="json") for key, value in typed.items()}
    return group.model_copy(update={"settings": plain})


def overlay(lower: Settings, upper: Settings) -> Settings:
    """The settings of `lower` with those of `upper` laid over them.

    A path of `upper` changes one value of its option's mapping, and keeps the others.
    """
    withdrawn = {_RIVALS.get(key) for key in upper}
    # Arguments belong to the function that they were written for.
    withdrawn |= {
        f"{k}_arguments" for k in PLUG_IN_OPTIONS if k in upper and upper[k] != lower.get(k)
    }
    withdrawn |= {key for key in lower if is_path(key) and option_of(key) in (*upper, *withdrawn)}
    layered = {key: value for key, value in lower.items() if key not in withdrawn} | upper
    # Another shard count outdates what was chosen for each of the old shards.
    if layered.get("shards", 1) != lower.get("shards", 1):
        for key in {"pipeline_splits", "available_memory_proportion"} - set(upper):
            layered.pop(key, None)
    for path in filter(is_path, upper):
        key, value = option_of(path), layered.pop(path)
        whole = _adapter(key).dump_python(layered.get(key) or {}, mode="json")
        whole = with_value(whole, path_parts(path), value)
        layered[key] = _typed(key, whole, f"{path} = {quoted(value)}")
    return layered
