"""Cutting a Keras model into smaller ones, wherever a single tensor crosses."""

from collections.abc import Iterator
from graphlib import TopologicalSorter
from typing import Any

import keras


def segments(model: keras.Model) -> Iterator[tuple[str, keras.Model]]:
    """In order, each with its first layer's name. A subclassed model shows no graph, so is one."""
    if not _has_graph(model):
        yield model.name, model
        return
    calls = _calls_in_order(model)
    last_read = {id(tensor): n for n, call in enumerate(calls) for tensor in call.input_tensors}
    last_read[id(model.outputs[0])] = len(calls)
    last_use = {id(w): n for n, call in enumerate(calls) for w in _weights(call)}
    entry, first, shared_until = model.inputs[0], 0, 0
    crossing = [entry]
    for number, call in enumerate(calls):
        crossing = [t for t in (*crossing, *call.outputs) if last_read.get(id(t), 0) > number]
        shared_until = max([shared_until, *(last_use[id(weight)] for weight in _weights(call))])
        if len(crossing) > 1 or shared_until > number:
            continue
        # An argument such as `training=False` would be lost on the way in.
        plain = all(value is None for value in call.arguments.kwargs.values())
        if first == number and plain and _has_graph(call.operation):
            yield from segments(call.operation)
        else:
            yield calls[first].operation.name, keras.Model(entry, crossing[0])
        entry, first = crossing[0], number + 1


def _has_graph(layer: Any) -> bool:
    sides = [getattr(layer, side, None) or () for side in ("inputs", "outputs")]
    return isinstance(layer, keras.Model) and [*map(len, sides)] == [1, 1]


def _weights(call: Any) -> list[Any]:
    return list(getattr(call.operation, "weights", ()))


def _calls_in_order(model: keras.Model) -> list[Any]:
    def maker(tensor: keras.KerasTensor) -> Any:
        operation, index, _ = tensor._keras_history
        return operation._inbound_nodes[index]

    needs: dict[Any, list[Any]] = {}
    waiting = [maker(model.outputs[0])]
    while waiting:
        if (call := waiting.pop()) not in needs:
            needs[call] = [maker(t) for t in call.input_tensors if t is not model.inputs[0]]
            waiting += needs[call]
    return list(TopologicalSorter(needs).static_order())
