"""Which of the user's functions a recipe names, and the hashes of their code."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from reprotrain.base.documents import digest
from reprotrain.base.errors import InputError
from reprotrain.recipes.options import Options
from reprotrain.recipes.plug_ins.plug_in import OFFERED, PlugIn, is_plug_in
from reprotrain.recipes.schema.plug_in_options import PLUG_IN_OPTIONS
from reprotrain.user_code.locating import is_ours
from reprotrain.user_code.modules import load_function
from reprotrain.user_code.observer import observing, unobserved
from reprotrain.user_code.source_hashes import first_source_hash, source_hash
from reprotrain.user_code.used import NamedCode

_CLASSES_ON_TRIAL = 2000


def user_functions(settings: Options | Mapping[str, Any]) -> dict[str, str]:
    """Each function of the user's that decides weights, with the option that names it."""
    values = dict(settings)
    is_own = is_plug_in(model := values.get("model", "")) and not is_ours(model)
    return _own_plug_ins(values) | ({model: "model"} if is_own else {})


def metric_functions(settings: Options | Mapping[str, Any]) -> dict[str, str]:
    """Each function of the user's that gives a metric, with the option that names it."""
    names = (declared.function for declared in dict(settings).get("metrics", {}).values())
    return {name: "metrics" for name in names if name and not is_ours(name)}


def function_arguments(options: Options) -> list[Any]:
    """All the arguments that the options give to functions, as plain values."""
    holders = {f"{key}_arguments" for key in PLUG_IN_OPTIONS}
    holders |= {"train_steps", "validation_steps", "validation_views", "weight_groups", "metrics"}
    return list(options.model_dump(mode="json", include=holders).values())


def plug_in_hash(
    settings: Options | Mapping[str, Any], way: Callable[[str, str], str] = source_hash
) -> str | None:
    """The hash of the code of the user's plug-ins, apart from the model. None if there are none."""
    own = _own_plug_ins(dict(settings))
    return digest({name: way(name, key) for name, key in own.items()}) if own else None


def metric_hash(options: Options, classes: int) -> str | None:
    """The hash of a recipe's own metrics, with their code and what it reads. None without any.

    Each function is checked, and is tried on made-up predictions to see what it reads.
    """
    if not options.metrics:
        return None
    labels = np.arange(min(max(classes, 2), _CLASSES_ON_TRIAL))
    with observing() as observation, unobserved():
        for declared in options.metrics.values():
            if name := declared.function:
                function = load_function(name, "metrics")
                metric = PlugIn("metrics", name, function, OFFERED["metrics"], declared.arguments)
                with suppress(InputError), np.errstate(all="ignore"):  # It may need real ones.
                    metric(labels=labels, probabilities=np.eye(len(labels), dtype=np.float32))
        code = NamedCode(metric_functions(options))
        used = code.used(observation.apart, function_arguments(options))
    return digest([options.metrics, used])


def plug_in_hashes(options: Options) -> set[str | None]:
    """The values of `plug_in_hash` that a plan of any release would have for the present code."""
    return {plug_in_hash(options, way) for way in (source_hash, first_source_hash)}


def _own_plug_ins(settings: Mapping[str, Any]) -> dict[str, str]:
    return {name: key for key, name in _named_functions(settings) if not is_ours(name)}


def _named_functions(settings: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for key in PLUG_IN_OPTIONS:
        if key != "model" and is_plug_in(settings.get(key)):
            yield key, settings[key]
    lists = [(key, settings.get(key) or ()) for key in ("train_steps", "validation_steps")]
    lists += [("validation_views", view.steps) for view in settings.get("validation_views", ())]
    for key, steps in lists:
        yield from ((key, step.name) for step in steps if is_plug_in(step.name))
    for group in settings.get("weight_groups", ()):
        yield from _named_functions(group.settings)
