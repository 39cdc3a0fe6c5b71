"""An ordinary Keras model as pure pieces, by calling its layers without their state."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from reprotrain.base.internals import (
    keras_layers_within,
    keras_logits,
    keras_seed_generators,
    replaced_attribute,
)
from reprotrain.errors import InputError
from reprotrain.models.keras.cuts import segments
from reprotrain.models.layers import constant
from reprotrain.models.layers.core import with_padded_batch
from reprotrain.models.piece import PENALTY, Call, Piece, Role, Tensors, Weight, fold_name
from reprotrain.recipes.options import Options

_ROLES = {"bias": Role.BIAS, "gamma": Role.NORM, "beta": Role.NORM}
_CONVOLUTIONS = (keras.layers.Conv2D, keras.layers.SeparableConv2D, keras.layers.Conv2DTranspose)


@dataclass(frozen=True)
class KerasWeight(Weight):
    """A weight whose first value is the one that the user's function gives it, or loads."""

    under_seed: Callable[[int], Any] = field(default=int, compare=False)
    # Its place among the Keras model's weights.
    number: int = 0

    def initial_value(self, seed: int) -> tf.Tensor:
        return tf.constant(self.under_seed(seed), tf.float32)


def keras_pieces(
    seeded: Callable[[int], keras.Model], shape: tuple[int, ...], options: Options
) -> tuple[Piece, ...]:
    """A Keras model as pieces, for images of `shape`. `seeded` builds it afresh under a seed."""
    model = seeded(0)
    _check_fits(model, shape, options)
    weights = _declared_weights(model, seeded)
    parts, unique = list(segments(model)), _numbering()
    return tuple(
        _piece(unique(name), segment, weights, last=segment is parts[-1][1])
        for name, segment in parts
    )


def _check_fits(model: keras.Model, shape: tuple[int, ...], options: Options) -> None:
    inputs, outputs = (getattr(model, side, None) or [None] for side in ("inputs", "outputs"))
    if len(inputs) > 1 or len(outputs) > 1:
        raise InputError(f"{options.model} must have one input and one output")
    if inputs[0] is not None and not tf.TensorShape(inputs[0].shape[1:]).is_compatible_with(shape):
        raise InputError(
            f"{options.model} takes images of {inputs[0].shape[1:]}, and these are {shape}. "
            "Give the function an input_shape parameter, or set image_size"
        )


def _numbering() -> Callable[[str], str]:
    """A function that makes names unique by numbering repeats, which nested models may have."""
    seen: Counter[str] = Counter()

    def unique(name: str) -> str:
        seen[name] += 1
        return name if seen[name] == 1 else f"{name}#{seen[name]}"

    return unique


def weight_names(model: keras.Model) -> list[str]:
    """Our name for each of `model.weights`: its path, numbered where that is repeated."""
    return list(map(_numbering(), (variable.path for variable in model.weights)))


def _declared_weights(
    model: keras.Model, seeded: Callable[[int], keras.Model]
) -> dict[int, Weight]:
    """The declaration of each of the model's weights, by the id of its variable."""
    momenta = {
        id(variable): layer.momentum
        for layer in keras_layers_within(model)
        if isinstance(layer, keras.layers.BatchNormalization)
        and layer.trainable
        and layer.momentum < 1
        for variable in (layer.moving_mean, layer.moving_variance)
    }
    trainable, names = set(map(id, model.trainable_variables)), weight_names(model)

    def declared(number: int, variable: keras.Variable) -> Weight:
        role = Role.STATISTIC if id(variable) in momenta else Role.FIXED
        if id(variable) in trainable:
            role = _ROLES.get(variable.name, Role.KERNEL)
        return KerasWeight(
            names[number],
            tuple(variable.shape),
            role,
            constant(0),
            momentum=momenta.get(id(variable)),
            constraint=variable.constraint,
            number=number,
            under_seed=lambda seed: seeded(seed).weights[number].numpy().astype("float32"),
        )

    return {id(variable): declared(n, variable) for n, variable in enumerate(model.weights)}


def _piece(name: str, segment: keras.Model, weights: dict[int, Weight], last: bool) -> Piece:
    def value(number: int, variable: keras.Variable, call: Call) -> tf.Tensor:
        if id(variable) in weights:
            return call.read(weights[id(variable)], variable.dtype)
        # The only other variables are the states of seed generators.
        key = fold_name(call.keys, str(number))[0] if call.training else tf.zeros(2)
        return tf.cast(key, variable.dtype)

    def compute(tensors: Tensors, call: Call) -> Tensors:
        trainable, others = (
            [value(number, variable, call) for number, variable in enumerate(variables)]
            for variables in (segment.trainable_variables, segment.non_trainable_variables)
        )
        with _adapted_layers(segment, call.plain):
            x, updated, losses = segment.stateless_call(
                trainable, others, tensors["x"], training=call.training, return_losses=True
            )
        for variable, old, new in zip(
            segment.non_trainable_variables, others, updated, strict=True
        ):
            if not (call.training and (weight := weights.get(id(variable)))):
                continue
            if weight.momentum is not None:  # The engine moves the average, once for each update.
                call.statistics[weight.name] = old + (new - old) / (1 - weight.momentum)
            elif new is not old:
                raise InputError(f"{weight.name} changes in training, which only batch norm's may")
        # The loss takes logits, which Keras keeps beside the result of a softmax or a sigmoid.
        result = tensors | {"x": keras_logits(x) if last else x}
        if losses and call.training:
            penalty = sum(tf.reduce_sum(tf.cast(loss, tf.float32)) for loss in losses)
            result[PENALTY] = tensors.get(PENALTY, 0) + penalty
        return result

    return Piece(name, tuple(weights[id(variable)] for variable in segment.weights), compute)


@contextmanager
def _adapted_layers(segment: keras.Model, plain: bool) -> Iterator[None]:
    """For one call, keep convolutions off oneDNN's slow path, and random draws apart."""
    with ExitStack() as undo:
        for layer in keras_layers_within(segment):
            if type(layer) in _CONVOLUTIONS:  # A subclass might mix its samples.
                padded = partial(with_padded_batch, layer.call, plain=plain)
                undo.enter_context(replaced_attribute(layer, "call", padded))
            for generator in keras_seed_generators(layer):
                undo.enter_context(
                    replaced_attribute(generator, "next", partial(_next_seed, generator))
                )
        yield


def _next_seed(generator: keras.random.SeedGenerator, ordered: bool = True) -> tf.Tensor:
    """The generator's key, which then moves on in its first word.

    Keras would add 1 to the second word. That is the micro-batch's number, so a layer's second
    draw would be its first in the next micro-batch.
    """
    key = tf.identity(generator.state.value)
    generator.state.assign(fold_name(key, "next draw"))
    return key
