"""Plug-ins: functions that a recipe names, with arguments that are checked by their signatures.

A function takes those of the values on offer that it has parameters for, such as `image` or
`gradient`. Its other parameters are its arguments, which the recipe gives. Our own input steps are
called in the same way.
"""

import inspect
import pickle
import random
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from pydantic import ConfigDict, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from reprotrain.base.documents import first_problem
from reprotrain.base.errors import InputError, quoted, unknown_name
from reprotrain.recipes.options import Options
from reprotrain.recipes.schema.parts import FIRST_ARGUMENT
from reprotrain.recipes.schema.plug_in_options import PLUG_IN_OPTIONS
from reprotrain.user_code.locating import blamed_on
from reprotrain.user_code.modules import load_function

# What each kind of plug-in is offered, by the option that names it.
OFFERED = {
    "model": ("input_shape", "classes", "options"),
    "optimiser": ("weight", "gradient", "slots", "rate", "update", "name"),
    "lr_schedule": ("done", "total", "epoch", "peak"),
    "loss": ("logits", "targets", "labels"),
    "initialiser": ("weights", "training_images", "seed"),
    "task": ("options", "data"),
    "metrics": ("labels", "probabilities"),
}
_TYPES = ConfigDict(allow_inf_nan=False, arbitrary_types_allowed=True)
_NOT_GIVEN = inspect.Parameter.empty
_DRAWS = re.compile("Random|Stateful[A-OQ-Z]|Rng|TruncatedNormal|Multinomial|SampleDistorted")


class PlugIn:
    """A function with its checked arguments. `key` and `name` say in errors where it was named.

    Attributes:
        wanted: The values on offer that it takes.
        arguments: The typed value of each argument that differs from its default.
    """

    def __init__(
        self,
        key: str,
        name: str,
        function: Callable[..., Any],
        offered: Collection[str],
        written: Mapping[str, Any],
    ) -> None:
        self.key, self.name, self._function = key, name, function
        with blamed_on(name, key):
            parameters = inspect.signature(function).parameters.values()
        named = {p.name: p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
        # A Keras class passes its other keywords on to Keras, which refuses ours.
        takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters)
        takes_all &= not inspect.isclass(function)
        self.wanted = tuple(value for value in offered if takes_all or value in named)
        own = {name: parameter for name, parameter in named.items() if name not in offered}
        given = dict(written)
        if FIRST_ARGUMENT in given and own:
            given[next(iter(own))] = given.pop(FIRST_ARGUMENT)
        for argument in given:
            if not own and not takes_all:
                raise InputError(f"{key}: {name} takes no arguments")
            if argument not in own and (not takes_all or argument in (*offered, FIRST_ARGUMENT)):
                raise InputError(f"{key}: {name}: {unknown_name('argument', argument, own)}")
        if missing := [n for n, p in own.items() if p.default is _NOT_GIVEN and n not in given]:
            raise InputError(
                f"{key}: {name} needs {missing[0]}, but gets only "
                f"{', '.join([*offered, *given])}; give it as an argument"
            )
        typed = {n: self._typed(n, own.get(n), value) for n, value in given.items()}
        defaults = {name: parameter.default for name, parameter in own.items()}
        self.arguments = {
            n: v for n, v in typed.items() if not _same(v, defaults.get(n, _NOT_GIVEN))
        }

    @classmethod
    def of(cls, key: str, settings: Options | Mapping[str, Any]) -> "PlugIn":
        """The user's function that the option `key` names, with the arguments stated for it."""
        values = dict(settings)
        name, written = values[key], values.get(f"{key}_arguments", {})
        return cls(key, name, load_function(name, key), OFFERED[key], written)

    @property
    def plain_arguments(self) -> dict[str, Any]:
        """The arguments as a plan stores them, however they were written."""
        return {name: to_jsonable_python(value) for name, value in sorted(self.arguments.items())}

    def __call__(self, **offered: Any) -> Any:
        """The function's result. Whatever it raises becomes an `InputError` that names it."""
        with blamed_on(self.name, self.key):
            return self._function(**{name: offered[name] for name in self.wanted}, **self.arguments)

    @contextmanager
    def on_trial(self, graph: Any) -> Iterator[None]:
        """A block that traces it into a TensorFlow `graph`, and refuses it if it draws by itself.

        Such numbers could not be drawn again on resuming, and Python's would be drawn only once.
        """
        before = _global_random_state()
        with graph.as_default():
            yield
        definition = graph.as_graph_def()
        inner = (node for function in definition.library.function for node in function.node_def)
        drawing = [node.op for node in (*definition.node, *inner) if _DRAWS.match(node.op)]
        if drawing or _global_random_state() != before:
            raise self.misuse(
                f"draws from a shared generator ({drawing[0] if drawing else 'in Python'}), so a "
                "run could not be repeated or resumed. Only a step may draw, by giving its `key` "
                "to TensorFlow's stateless ops"
            )

    def misuse(self, problem: str) -> InputError:
        """The error for a result that breaks the contract. `problem` follows its name."""
        return InputError(f"{self.key}: {self.name} {problem}")

    def _typed(self, name: str, parameter: inspect.Parameter | None, value: Any) -> Any:
        annotation = parameter.annotation if parameter else _NOT_GIVEN
        if isinstance(annotation, str):
            with blamed_on(self.name, self.key):
                annotation = inspect.signature(self._function, eval_str=True).parameters[name]
            annotation = annotation.annotation
        if annotation is _NOT_GIVEN:
            default = parameter.default if parameter else None
            # A default of 1 does not rule out 0.5.
            kinds: dict[type, Any] = {bool: bool, int: int | float, float: float, str: str}
            annotation = kinds.get(type(default), Any)
        adapter = TypeAdapter(tuple[annotation], config=_TYPES)  # type: ignore[valid-type]
        # YAML's scalars come as text. They are numbers wherever the annotation allows one.
        with suppress(ValidationError):
            return adapter.validate_python([_literal(value)])[0]
        try:
            return adapter.validate_python([value])[0]
        except ValidationError as error:
            raise InputError(
                f"{self.key}: {self.name}: {name} = {quoted(value)}: {first_problem(error)}"
            ) from None


def _global_random_state() -> bytes:
    return pickle.dumps([random.getstate(), np.random.get_state()])


def _same(value: Any, default: Any) -> bool:
    plain = isinstance(default, bool | int | float | str | tuple | list | None)
    return plain and bool(value == default)


def _literal(value: Any) -> Any:
    """An argument in which text that spells a number or a truth value is taken for that."""
    if isinstance(value, dict):
        return {key: _literal(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_literal, value))
    if isinstance(value, str):
        for kind in (int, float, bool):
            with suppress(ValidationError):
                if kind is not bool or value.lower() in ("true", "false"):
                    return TypeAdapter(kind, config=_TYPES).validate_python(value)
    return value


def is_plug_in(value: str | None) -> bool:
    """Whether an option's value names a function as module:function."""
    return ":" in (value or "")


def with_checked_arguments(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings with the arguments of every plug-in but the input steps checked and typed."""
    checked = dict(settings)
    for key in PLUG_IN_OPTIONS:
        if is_plug_in(settings.get(key)) and settings.get(f"{key}_arguments"):
            checked[f"{key}_arguments"] = PlugIn.of(key, settings).plain_arguments
    groups = []
    for group in settings.get("weight_groups", ()):
        functions = {key: settings[key] for key in ("optimiser", "lr_schedule") if key in settings}
        typed = with_checked_arguments(functions | group.settings)
        groups.append(group.model_copy(update={"settings": {k: typed[k] for k in group.settings}}))
    return checked | ({"weight_groups": tuple(groups)} if groups else {})
