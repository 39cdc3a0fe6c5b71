"""Update rules as pure functions of one weight, with TensorFlow 1's conventions or CNTK's.

Keras's optimisers differ: they fold the rate into the momentum, start RMSprop's mean square at 0
and decouple weight decay.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import tensorflow as tf

from reprotrain.models.piece import Tensors
from reprotrain.recipes.options import Options


@dataclass(frozen=True)
class Point:
    """One weight at one update. The gradient is clipped, and includes any coupled decay."""

    name: str
    weight: tf.Tensor
    gradient: tf.Tensor
    slots: Tensors
    rate: tf.Tensor
    epochs_done: tf.Tensor | int = 0
    # How many terms the gradient is the mean of: images, frames or label tokens.
    count: tf.Tensor | float = 1.0


class Optimiser(NamedTuple):
    initial_slots: Mapping[str, float]
    # Returns what to subtract from the weight, and the new slots.
    step: Callable[[Options, Point], tuple[tf.Tensor, Tensors]]
    # Slots that hold one number, from 0.
    counters: tuple[str, ...] = ()
    # Squares of gradients leave float16's range.
    float32_slots: bool = False
    decouples_decay: bool = False

    def first_slots(self, shape: tuple[int, ...], storage: tf.DType) -> Tensors:
        dtype = tf.float32 if self.float32_slots else storage
        whole = {name: tf.constant(v, dtype, shape) for name, v in self.initial_slots.items()}
        return whole | {name: tf.zeros(1) for name in self.counters}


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


def _cntk_mu(options: Options, at: Point, samples: tf.Tensor | float) -> tf.Tensor | float:
    if not (constants := options.momentum_time_constants):
        return options.momentum
    turn = sum(tf.cast(at.epochs_done >= end, tf.int32) for end in options.momentum_epochs)
    return tf.exp(-samples * tf.constant([1 / c if c else math.inf for c in constants])[turn])


def _cntk_momentum(options: Options, at: Point) -> tuple[tf.Tensor, Tensors]:
    """a = lr g, times 1 - mu at unit gain;  v = mu v + a;  w -= v, or mu v + a with Nesterov"""
    mu = _cntk_mu(options, at, options.step_samples)
    push = at.rate * (1 - mu if options.unit_gain else 1) * at.gradient
    velocity = mu * at.slots["velocity"] + push
    return mu * velocity + push if options.nesterov else velocity, {"velocity": velocity}


def _fsadagrad(options: Options, at: Point) -> tuple[tf.Tensor, Tensors]:
    """With g summed over n terms, and q = exp(-n / time constant):

    c = q c + (1 - q) n;  s = q s + (1 - q) g^2;  h = g min(10, sqrt(c / s))
    v = mu v + (1 - mu) h;  w -= lr v, where lr is a rate per sample
    """
    gradient, mu = at.count * at.gradient, _cntk_mu(options, at, at.count)
    new_share = -tf.math.expm1(-at.count / options.variance_time_constant)
    samples = (1 - new_share) * at.slots["samples"] + new_share * at.count
    mean_square = (1 - new_share) * at.slots["mean_square"] + new_share * tf.square(gradient)
    scaled = gradient * tf.minimum(tf.sqrt(samples) * tf.math.rsqrt(mean_square), 10)
    velocity = mu * at.slots["velocity"] + (1 - mu if options.unit_gain else 1) * scaled
    slots = {"velocity": velocity, "mean_square": mean_square, "samples": samples}
    return at.rate * velocity, slots


def _adamw(options: Options, at: Point) -> tuple[tf.Tensor, Tensors]:
    """m = b1 m + (1 - b1) g;  s = b2 s + (1 - b2) g^2;  w -= lr m' / (sqrt(s') + eps)

    m' and s' are divided by 1 - b^steps.
    """
    (first, second), steps = options.adam_betas, at.slots["steps"] + 1
    mean = first * at.slots["mean"] + (1 - first) * at.gradient
    mean_square = second * at.slots["mean_square"] + (1 - second) * tf.square(at.gradient)
    root = tf.sqrt(mean_square / (1 - second**steps)) + options.adam_epsilon
    slots = {"mean": mean, "mean_square": mean_square, "steps": steps}
    return at.rate / (1 - first**steps) * mean / root, slots


OPTIMISERS = {
    "SGD": Optimiser({}, _sgd),
    "momentum": Optimiser({"velocity": 0}, _momentum),
    "RMSprop": Optimiser({"velocity": 0, "mean_square": 1}, _rmsprop),
    "LARS": Optimiser({"velocity": 0}, _lars),
    "cntk_momentum": Optimiser({"velocity": 0}, _cntk_momentum),
    "FSAdaGrad": Optimiser(
        {"velocity": 0, "mean_square": 0}, _fsadagrad, ("samples",), float32_slots=True
    ),
    "AdamW": Optimiser(
        {"mean": 0, "mean_square": 0}, _adamw, ("steps",), float32_slots=True, decouples_decay=True
    ),
}
