"""Update rules as pure functions of one weight, with TensorFlow 1's conventions or CNTK's.

Keras's optimisers differ: they fold the rate into the momentum, start RMSprop's mean square at 0
and decouple weight decay.
"""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import tensorflow as tf

from reprotrain.models.piece import Tensors
from reprotrain.recipes.options import Options


class Point(NamedTuple):
    """One weight at one update. The gradient includes any weight decay."""

    name: str
    weight: tf.Tensor
    gradient: tf.Tensor
    slots: Tensors
    rate: tf.Tensor
    epochs_done: tf.Tensor | int = 0


class Optimiser(NamedTuple):
    initial_slots: Mapping[str, float]
    # Returns what to subtract from the weight, and the new slots.
    step: Callable[[Options, Point], tuple[tf.Tensor, Tensors]]


def _sgd(options: Options, at: Point) -> tuple[tf.Tensor, Tensors]:
    """w -= lr g"""
    return at.rate * at.gradient, {}


def _momentum(options: Options, at: Point) -> tuple[tf.Tensor, Tensors]:
    """v = mu v + g;  w -= lr v"""
    velocity = options.momentum * at.slots["velocity"] + at.gradient
    return at.rate * velocity, {"velocity": velocity}


def _rmsprop(options: Options, at: Point) -> tuple[tf.Tensor, Tensors]:
    """s = rho s + (1 - rho) g^2;  v = mu v + lr g / sqrt(s + eps);  w -= v"""
    rho = options.rmsprop_decay
    assert rho is not None  # Resolving fills it in.
    mean_square = rho * at.slots["mean_square"] + (1 - rho) * tf.square(at.gradient)
    scaled = at.rate * at.gradient / tf.sqrt(mean_square + options.rmsprop_epsilon)
    velocity = options.momentum * at.slots["velocity"] + scaled
    return velocity, {"velocity": velocity, "mean_square": mean_square}


def _lars(options: Options, at: Point) -> tuple[tf.Tensor, Tensors]:
    """q = eeta |w| / (|g| + lw |w| + eps);  v = mu v + lr q (g + lw w);  w -= v"""
    direction = at.gradient
    if not any(skipped in at.name for skipped in options.lars_skip_list):
        decay = options.lars_weight_decay or options.weight_decay
        weight_norm, gradient_norm = tf.norm(at.weight), tf.norm(at.gradient)
        divisor = gradient_norm + decay * weight_norm + options.lars_epsilon
        trust = tf.where(
            (weight_norm > 0) & (gradient_norm > 0), options.lars_eeta * weight_norm / divisor, 1.0
        )
        direction = trust * (at.gradient + decay * at.weight)
    velocity = options.momentum * at.slots["velocity"] + at.rate * direction
    return velocity, {"velocity": velocity}


def _cntk_momentum(options: Options, at: Point) -> tuple[tf.Tensor, Tensors]:
    """a = lr g, times 1 - mu at unit gain;  v = mu v + a;  w -= v, or mu v + a with Nesterov"""
    mu = options.momentum
    if constants := options.momentum_time_constants:
        in_turn = [math.exp(-options.step_samples / c) if c else 0.0 for c in constants]
        turn = sum(tf.cast(at.epochs_done >= end, tf.int32) for end in options.momentum_epochs)
        mu = tf.constant(in_turn)[turn]
    push = at.rate * (1 - mu if options.unit_gain else 1) * at.gradient
    velocity = mu * at.slots["velocity"] + push
    return mu * velocity + push if options.nesterov else velocity, {"velocity": velocity}


OPTIMISERS = {
    "SGD": Optimiser({}, _sgd),
    "momentum": Optimiser({"velocity": 0}, _momentum),
    "RMSprop": Optimiser({"velocity": 0, "mean_square": 1}, _rmsprop),
    "LARS": Optimiser({"velocity": 0}, _lars),
    "cntk_momentum": Optimiser({"velocity": 0}, _cntk_momentum),
}
