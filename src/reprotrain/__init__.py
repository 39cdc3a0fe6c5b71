"""Rerun published training recipes and say whether their accuracy was reproduced.

Example:
    >>> import reprotrain
    >>> run = reprotrain.train("fashion_resnet8", seed=1)
    >>> print(run.outcome)

Each name is imported at its first use, so importing the package loads no large library.
"""

import importlib
from itertools import chain
from typing import TYPE_CHECKING, Any

from reprotrain.base.errors import InputError as InputError
from reprotrain.base.errors import RunError as RunError

if TYPE_CHECKING:
    from reprotrain import events as events
    from reprotrain import layers as layers
    from reprotrain.api.comparing import compare as compare
    from reprotrain.api.evaluating import evaluate as evaluate
    from reprotrain.api.functions import load_run as load_run
    from reprotrain.api.functions import make_plan as make_plan
    from reprotrain.api.functions import train as train
    from reprotrain.api.functions import validate as validate
    from reprotrain.api.judging import judge as judge
    from reprotrain.api.project import Project as Project
    from reprotrain.api.run import Run as Run
    from reprotrain.models.piece import Call as Call
    from reprotrain.models.piece import Model as Model
    from reprotrain.models.piece import Piece as Piece
    from reprotrain.models.piece import Role as Role
    from reprotrain.models.piece import Weight as Weight
    from reprotrain.recipes.batch import BatchConfig as BatchConfig
    from reprotrain.recipes.plan import Plan as Plan
    from reprotrain.report.outcome import Outcome as Outcome
    from reprotrain.report.predictions import Predictions as Predictions
    from reprotrain.report.studies.comparison import Comparison as Comparison
    from reprotrain.report.studies.study import Study as Study
    from reprotrain.report.verdict import Verdict as Verdict

_NAMES_BY_MODULE = {
    "api.functions": ("load_run", "make_plan", "train", "validate"),
    "api.comparing": ("compare",),
    "api.judging": ("judge",),
    "api.evaluating": ("evaluate",),
    "models.piece": ("Call", "Model", "Piece", "Role", "Weight"),
    "api.project": ("Project",),
    "recipes.batch": ("BatchConfig",),
    "recipes.plan": ("Plan",),
    "report.outcome": ("Outcome",),
    "report.predictions": ("Predictions",),
    "report.studies.comparison": ("Comparison",),
    "report.studies.study": ("Study",),
    "report.verdict": ("Verdict",),
    "api.run": ("Run",),
}

if not TYPE_CHECKING:  # A type checker would then take any misspelt name for a real one.
    __all__ = ["InputError", "RunError", "events", "layers", *chain(*_NAMES_BY_MODULE.values())]

    def __getattr__(name: str) -> Any:
        if name in ("events", "layers"):
            return importlib.import_module(f"{__name__}.{name}")
        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                return getattr(importlib.import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
