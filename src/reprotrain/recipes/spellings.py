"""Graphcore's other names for options and their values, as keys and as flags."""

from typing import Any, NamedTuple


class Spelling(NamedTuple):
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

OLD_SPELLINGS = {
    "batch_size": Spelling("micro_batch_size"),
    "base_learning_rate": Spelling("base_learning_rate_exponent"),
    "device_iterations": Spelling("batches_per_step"),
    "gradients_to_accumulate": Spelling("gradient_accumulation_count"),
    "pipeline_depth": Spelling("gradient_accumulation_count", (("pipeline", True),)),
    "poly_lr_initial_lr": Spelling("abs_learning_rate", _OLD_POLYNOMIAL),
    "poly_lr_end_lr": Spelling("abs_end_learning_rate", _OLD_POLYNOMIAL),
    "synthetic_data": Spelling("generated_data"),
    "xla_recompute": Spelling("enable_recomputation"),
}
