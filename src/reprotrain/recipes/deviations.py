"""How a plan differs from its recipe, and whether their results can still be compared."""

from typing import Any

from reprotrain.base.documents import Record
from reprotrain.recipes.options import Options
from reprotrain.recipes.schema.fields import Effect

# Only their product matters, which `global_batch_size` carries.
_FOLDABLE = ("replicas", "gradient_accumulation_count")
_CADENCE = {"ckpts_per_epoch", "epochs_per_ckpt", "ckpt_epochs_offset"}


class Deviation(Record):
    option: str
    recipe: Any
    actual: Any
    comparable: bool
    reference: str = "recipe"

    def __str__(self) -> str:
        actual, recipe = ("unset" if side is None else side for side in (self.actual, self.recipe))
        return f"{self.option} is {actual} where the {self.reference} has {recipe}"


def option_deviations(recipe: Options, actual: Options) -> list[Deviation]:
    # Averages are taken over checkpoints, so there the cadence decides the weights.
    cadence = _CADENCE if recipe.weight_avg_exp or recipe.weight_avg_N else set()
    wanted, found = (
        options.values(Effect.MATHS, Effect.ROUNDING) | options.model_dump(include=cadence)
        for options in (recipe, actual)
    )
    return [
        Deviation(
            option=key,
            recipe=wanted[key],
            actual=value,
            comparable=_is_comparable(key, recipe, actual),
        )
        for key, value in found.items()
        # An option that only one side uses follows from a difference that is listed already.
        if key in wanted and value != wanted[key]
    ]


def _is_comparable(key: str, recipe: Options, actual: Options) -> bool:
    if key in _FOLDABLE:
        same_batch = recipe.global_batch_size == actual.global_batch_size
        return same_batch and not actual.workers_are_maths
    if key == "precision":
        return actual.precision > recipe.precision
    if key in ("stochastic_rounding", "offload_fp32_weight_copy"):
        return bool(getattr(actual, key))
    return key in actual.values(Effect.ROUNDING)
