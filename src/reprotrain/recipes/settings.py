"""Settings: the options that somebody stated, checked one by one and laid over each other."""

import logging
import os
from collections.abc import Callable, Mapping
from functools import cache
from typing import Annotated, Any, NamedTuple

from pydantic import ConfigDict, TypeAdapter, ValidationError

from reprotrain.base.documents import first_problem
from reprotrain.errors import InputError, quoted, unknown_name
from reprotrain.recipes.options import Options

logger = logging.getLogger(__name__)

# Option key -> its typed value, for just the options that were stated.
Settings = dict[str, Any]


class OptionAlias(NamedTuple):
    """What a name stands for: an option's key, and any other settings that the name implies."""

    key: str
    # Values that come with the old name, unless the user states them.
    implies: tuple[tuple[str, Any], ...] = ()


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


_ALIASES = {key.casefold(): OptionAlias(key) for key in Options.model_fields} | OLD_OPTION_NAMES

# What other tools call an option, and which of ours does that. No spelling check finds these.
_RATE_HINT = ("the learning rate is set by", "abs_learning_rate")
_AUGMENTATION_HINT = ("augmentation is switched off by", "train_with_valid_preprocessing")
_FOREIGN_NAMES = {
    "lr": _RATE_HINT,
    "learning_rate": _RATE_HINT,
    "augment": _AUGMENTATION_HINT,
    "augmentation": _AUGMENTATION_HINT,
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


@cache
def _adapter(key: str) -> TypeAdapter[Any]:
    field = Options.model_fields[key]
    annotated: Any = Annotated[field.annotation, *field.metadata]
    return TypeAdapter(annotated, config=ConfigDict(allow_inf_nan=False))


def is_switch(key: str) -> bool:
    """Whether the option `key` is either on or off."""
    return Options.model_fields[key].annotation is bool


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
        normalised = _normalised(name)
        alias, negated = _ALIASES.get(normalised.removeprefix("no_")), normalised.startswith("no_")
        if alias is None or (negated and not is_switch(alias.key)):
            if hint := foreign_name_hint(name):
                raise InputError(f"{origin}: unknown option {quoted(name)}; {hint}")
            raise InputError(f"{origin}: {unknown_name('option', name, Options.model_fields)}")
        if alias.key in settings:
            raise InputError(f"{origin}: {name} repeats {alias.key} under another spelling")
        means_on = str(value).casefold() in SWITCH_WORDS.get(alias.key, ())
        try:
            typed = _adapter(alias.key).validate_python(means_on or value)
        except ValidationError as error:
            problem = first_problem(error)
            raise InputError(f"{origin}: {name} = {quoted(value)}: {problem}") from None
        if alias.key == "base_learning_rate_exponent" and typed is not None and 0 < typed < 1:
            logger.warning(
                "%s: %s = %g is an exponent, which gives a rate above the global batch size; "
                "abs_learning_rate sets the rate itself",
                origin,
                name,
                typed,
            )
        settings[alias.key] = not typed if negated else typed
        implied.update(alias.implies)
    return implied | settings


def overlay(lower: Settings, upper: Settings) -> Settings:
    """The settings of `lower` with those of `upper` laid over them."""
    withdrawn = {_RIVALS.get(key) for key in upper}
    layered = {key: value for key, value in lower.items() if key not in withdrawn} | upper
    # Another shard count outdates what was chosen for each of the old shards.
    if layered.get("shards", 1) != lower.get("shards", 1):
        for key in {"pipeline_splits", "available_memory_proportion"} - set(upper):
            layered.pop(key, None)
    return layered
