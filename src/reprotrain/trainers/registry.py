"""Every trainer, and how a recipe or a plan finds its own."""

from typing import Any

from reprotrain.recipes.catalogue import MARKED_RECIPES, Recipe
from reprotrain.recipes.run_plan import RunPlan
from reprotrain.trainers.builtin.builtin_trainer import BuiltinTrainer
from reprotrain.trainers.command.command_trainer import CommandTrainer
from reprotrain.trainers.protocol import Trainer

# By the name that their plans have for them.
TRAINERS: dict[str, Trainer[Any]] = {
    "builtin": BuiltinTrainer(),
    "command": CommandTrainer(),
}
MARKED_RECIPES.update({t.recipe_key: t.options for t in TRAINERS.values() if t.recipe_key})


def trainer_of(recipe: Recipe | None) -> Trainer[RunPlan]:
    """The trainer whose key a recipe has, or else the built-in one."""
    keys = recipe.settings if recipe else {}
    return next((t for t in TRAINERS.values() if t.recipe_key in keys), TRAINERS["builtin"])


def trainer_for(plan: RunPlan) -> Trainer[RunPlan]:
    """The trainer that runs a plan."""
    return TRAINERS[plan.trainer]
