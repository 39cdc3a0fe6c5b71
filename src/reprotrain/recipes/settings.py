"""Settings: the options that somebody stated, checked one by one and laid over each other."""

from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, NamedTuple

from pydantic import ConfigDict, TypeAdapter, ValidationError

from reprotrain.base.documents import first_problem
from reprotrain.errors import InputError, quoted, unknown_name
from reprotrain.recipes.options import Options

Settings = dict[str, Any]

_ALIASES = {
    name.casefold(): spelling
    for name, spelling in (
        {key: OptionAlias(key) for key in Options.model_fields} | OLD_OPTION_NAMES
    ).items()
}

# Stating a key withdraws what a lower layer said of its rival, which could otherwise beat it.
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


class OptionAlias(NamedTuple):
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


@cache
def _adapter(key: str) -> TypeAdapter[Any]:
    field = Options.model_fields[key]
    annotated: Any = Annotated[field.annotation, *field.metadata]
    return TypeAdapter(annotated, config=ConfigDict(allow_inf_nan=False))


def is_switch(key: str) -> bool:
    return Options.model_fields[key].annotation is bool


def check_settings(written: Mapping[str, Any], origin: str) -> Settings:
    """Typed values under the newest spellings. `origin` names the file and entry in errors."""
    settings: Settings = {}
    implied: Settings = {}
    for name, value in written.items():
        folded = name.replace("-", "_").casefold()
        spelling, negated = _ALIASES.get(folded.removeprefix("no_")), folded.startswith("no_")
        if spelling is None or (negated and not is_switch(spelling.key)):
            raise InputError(f"{origin}: {unknown_name('option', name, Options.model_fields)}")
        if spelling.key in settings:
            raise InputError(f"{origin}: {name} repeats {spelling.key} under another spelling")
        means_on = str(value).casefold() in SWITCH_WORDS.get(spelling.key, ())
        try:
            typed = _adapter(spelling.key).validate_python(means_on or value)
        except ValidationError as error:
            problem = first_problem(error)
            raise InputError(f"{origin}: {name} = {quoted(value)}: {problem}") from None
        settings[spelling.key] = not typed if negated else typed
        implied.update(spelling.implies)
    return implied | settings


def overlay(lower: Settings, upper: Settings) -> Settings:
    """`upper` beats `lower`."""
    withdrawn = {_RIVALS.get(key) for key in upper}
    layered = {key: value for key, value in lower.items() if key not in withdrawn} | upper
    # Another shard count outdates what was chosen for each of the old shards.
    if layered.get("shards", 1) != lower.get("shards", 1):
        for key in {"pipeline_splits", "available_memory_proportion"} - set(upper):
            layered.pop(key, None)
    return layered
