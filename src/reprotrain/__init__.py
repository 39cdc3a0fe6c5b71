"""Rerun published training recipes and say whether their accuracy was reproduced."""

from reprotrain.base import moved

moved.install()

from reprotrain.errors import InputError, RunError
from reprotrain.recipes.batch import BatchConfig

__all__ = ["BatchConfig", "InputError", "RunError"]
