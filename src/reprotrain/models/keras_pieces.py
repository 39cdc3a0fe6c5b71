"""An ordinary Keras model as pure pieces, by calling its layers without their state."""

import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from reprotrain.errors import InputError
from reprotrain.models.keras_cuts import segments
from reprotrain.models.layers import constant, never_alone
from reprotrain.models.piece import PENALTY, Call, Piece, Role, Tensors, Weight, fold_name
from reprotrain.recipes.options import Options

logger = logging.getLogger(__name__)

_ROLES = {"bias": Role.BIAS, "gamma": Role.NORM, "beta": Role.NORM}
_CONVOLUTIONS = (keras.layers.Conv2D, keras.layers.SeparableConv2D, keras.layers.Conv2DTranspose)


@dataclass(frozen=True)
class _KerasWeight(Weight):
    """Its first value is the one that the user's function gives it, which may be a loaded one."""

    under_seed: Callable[[int], Any] = field(default=int, compare=False)

    def initial_value(self, seed: int) -> tf.Tensor:
        return tf.constant(self.under_seed(seed), tf.float32)


def keras_pieces(
    seeded: Callable[[int], keras.Model], shape: tuple[int, ...], options: Options
) -> tuple[Piece, ...]:
    """`seeded` builds the model afresh under a seed."""
    model = seeded(0)
    _check(model, shape, options)
    weights = _declared_weights(model, seeded)
    parts, unique = list(segments(model)), _numbering()
    return tuple(
        _piece(unique(name), segment, weights, last=segment is parts[-1][1])
        for name, segment in parts
    )


def _check(model: keras.Model, shape: tuple[int, ...], options: Options) -> None:
    inputs, outputs = (getattr(model, side, None) or [None] for side in ("inputs", "outputs"))
    if len(inputs) > 1 or len(outputs) > 1:
        raise InputError(f"{options.model} must have one input and one output")
    if inputs[0] is not None and not tf.TensorShape(inputs[0].shape[1:]).is_compatible_with(shape):
        raise InputError(
            f"{options.model} takes images of {inputs[0].shape[1:]}, and these are {shape}. "
            "Give the function an input_shape parameter, or set image_size"
        )
    if getattr(model.layers[-1], "activation", None) is keras.activations.sigmoid:
        raise InputError(
            f"{options.model} ends in a sigmoid; give a logit or a softmax for each class"
        )
    if not options.raw_pixels and (found := list(filter(_takes_pixels, model._flatten_layers()))):
        logger.warning(
            "%s of %s expects pixels from 0 to 255, but they are standardised; set raw_pixels",
            found[0].name,
            options.model,
        )


def _takes_pixels(layer: keras.Layer) -> bool:
    scales = isinstance(layer, keras.layers.Rescaling | keras.layers.Normalization)
    return scales or tuple(getattr(layer, "value_range", None) or ()) == (0, 255)


def _numbering() -> Callable[[str], str]:
    """Nested models may repeat a name."""
    seen: Counter[str] = Counter()

    def unique(name: str) -> str:
        seen[name] += 1
        return name if seen[name] == 1 else f"{name}#{seen[name]}"

    return unique


def _declared_weights(
    model: keras.Model, seeded: Callable[[int], keras.Model]
) -> dict[int, Weight]:
    """By the id of their variable."""
    momenta = {
        id(variable): layer.momentum
        for layer in model._flatten_layers()
        if isinstance(layer, keras.layers.BatchNormalization)
        and layer.trainable
        and layer.momentum < 1
        for variable in (layer.moving_mean, layer.moving_variance)
    }
    trainable, unique = set(map(id, model.trainable_variables)), _numbering()

    def declared(number: int, variable: keras.Variable) -> Weight:
        role = Role.STATISTIC if id(variable) in momenta else Role.FIXED
        if id(variable) in trainable:
            role = _ROLES.get(variable.name, Role.KERNEL)
        return _KerasWeight(
            unique(variable.path),
            tuple(variable.shape),
            role,
            constant(0),
            momentum=momenta.get(id(variable)),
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
        for layer in segment._flatten_layers():
            if type(layer) in _CONVOLUTIONS:  # A subclass might mix its samples.
                own = partial(type(layer).call, layer)
                layer.call = partial(never_alone, own, plain=call.plain)
        trainable, others = (
            [value(number, variable, call) for number, variable in enumerate(variables)]
            for variables in (segment.trainable_variables, segment.non_trainable_variables)
        )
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
        # The loss takes logits, which Keras keeps beside a softmax's result.
        result = tensors | {"x": getattr(x, "_keras_logits", x) if last else x}
        if losses and call.training:
            penalty = sum(tf.reduce_sum(tf.cast(loss, tf.float32)) for loss in losses)
            result[PENALTY] = tensors.get(PENALTY, 0) + penalty
        return result

    return Piece(name, tuple(weights[id(variable)] for variable in segment.weights), compute)
