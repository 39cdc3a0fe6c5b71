"""The optimisers' update rules, each a pure function of one weight.

In the formulas, w is the weight, g its mean gradient and lr the learning rate. A slot is a tensor
of optimiser state, such as the velocity v.

The rules follow TensorFlow 1 or CNTK, as the published recipes do. Keras's optimisers differ: they
fold the rate into the momentum, start RMSprop's mean square at 0 and decouple weight decay.

To add a rule, write its function, give it a line in `OPTIMISERS`, and add that name to the
`optimiser` option.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import tensorflow as tf

from reprotrain.models.piece import Tensors
from reprotrain.recipes.options import Options

_FSADAGRAD_LARGEST_FACTOR = 10


@dataclass(frozen=True)
class RuleInputs:
    """What an update rule is given for one weight at one update, all in float32."""

    name: str
    weight: tf.Tensor
    # The mean gradient, already clipped and with any L2 weight decay added.
    gradient: tf.Tensor
    slots: Tensors
    # The learning rate.
    rate: tf.Tensor
    epochs_done: tf.Tensor | int = 0
    # How many terms the gradient is the mean of: images, frames or label tokens.
    count: tf.Tensor | float = 1.0


class Optimiser(NamedTuple):
    """An update rule, with the state that it keeps for each weight."""

    # The slots that have the weight's shape, with the value that each starts from.
    initial_slots: Mapping[str, float]
    # The rule. It returns what to subtract from the weight, and the new slots.
    step: Callable[[Options, RuleInputs], tuple[tf.Tensor, Tensors]]
    # The slots that hold a single number, which starts from 0.
    counters: tuple[str, ...] = ()
    # Keep the slots in float32 beside float16 weights, since squared gradients leave that range.
    float32_slots: bool = False
    # Weight decay shrinks the weight directly, and is not added to the gradient.
    decouples_decay: bool = False

    def first_slots(self, shape: tuple[int, ...], storage: tf.DType) -> Tensors:
        """The slots before the first update, for a weight of this shape and stored type."""
        dtype = tf.float32 if self.float32_slots else storage
        slots = {name: tf.constant(v, dtype, shape) for name, v in self.initial_slots.items()}
        return slots | {name: tf.zeros(1) for name in self.counters}


def _sgd(options: Options, inputs: RuleInputs) -> tuple[tf.Tensor, Tensors]:
    """Stochastic gradient descent, as TensorFlow 1's `GradientDescentOptimizer`.

    w -= lr g
    """
    return inputs.rate * inputs.gradient, {}


def _momentum(options: Options, inputs: RuleInputs) -> tuple[tf.Tensor, Tensors]:
    """SGD with momentum mu, as TensorFlow 1's `MomentumOptimizer`.

    v = mu v + g
    w -= lr v
    """
    velocity = options.momentum * inputs.slots["velocity"] + inputs.gradient
    return inputs.rate * velocity, {"velocity": velocity}


def _rmsprop(options: Options, inputs: RuleInputs) -> tuple[tf.Tensor, Tensors]:
    """RMSprop with momentum mu and decay rho, as TensorFlow 1's `RMSPropOptimizer`.

    s = rho s + (1 - rho) g^2, starting from 1
    v = mu v + lr g / sqrt(s + epsilon)
    w -= v
    """
    rho = options.rmsprop_decay
    assert rho is not None  # Resolving the options fills it in.
    mean_square = rho * inputs.slots["mean_square"] + (1 - rho) * tf.square(inputs.gradient)
    scaled = inputs.rate * inputs.gradient / tf.sqrt(mean_square + options.rmsprop_epsilon)
    velocity = options.momentum * inputs.slots["velocity"] + scaled
    return velocity, {"velocity": velocity, "mean_square": mean_square}


def _lars(options: Options, inputs: RuleInputs) -> tuple[tf.Tensor, Tensors]:
    """Layer-wise adaptive rate scaling, with momentum mu and its own weight decay d.

    trust = eeta |w| / (|g| + d |w| + epsilon), or 1 where either norm is 0
    v = mu v + lr trust (g + d w), or mu v + lr g for a weight in `lars_skip_list`
    w -= v

    You, Gitman and Ginsburg, "Large Batch Training of Convolutional Networks" (2017).
    """
    direction = inputs.gradient
    if not any(skipped in inputs.name for skipped in options.lars_skip_list):
        decay = options.lars_weight_decay or options.weight_decay
        weight_norm, gradient_norm = tf.norm(inputs.weight), tf.norm(inputs.gradient)
        divisor = gradient_norm + decay * weight_norm + options.lars_epsilon
        trust = tf.where(
            (weight_norm > 0) & (gradient_norm > 0), options.lars_eeta * weight_norm / divisor, 1.0
        )
        direction = trust * (inputs.gradient + decay * inputs.weight)
    velocity = options.momentum * inputs.slots["velocity"] + inputs.rate * direction
    return velocity, {"velocity": velocity}


def _momentum_for_batch(
    options: Options, inputs: RuleInputs, samples: tf.Tensor | float
) -> tf.Tensor | float:
    """CNTK's momentum: exp(-samples / T) for this epoch's time constant T, if any is stated."""
    if not (constants := options.momentum_time_constants):
        return options.momentum
    index = sum(tf.cast(inputs.epochs_done >= end, tf.int32) for end in options.momentum_epochs)
    return tf.exp(-samples * tf.constant([1 / c if c else math.inf for c in constants])[index])


def _cntk_momentum(options: Options, inputs: RuleInputs) -> tuple[tf.Tensor, Tensors]:
    """SGD with momentum mu, as CNTK's `momentum_sgd` and `nesterov`.

    a = (1 - mu) lr g, or lr g without `unit_gain`
    v = mu v + a
    w -= v, or mu v + a under `nesterov`
    """
    mu = _momentum_for_batch(options, inputs, options.step_samples)
    increment = inputs.rate * (1 - mu if options.unit_gain else 1) * inputs.gradient
    velocity = mu * inputs.slots["velocity"] + increment
    step = mu * velocity + increment if options.nesterov else velocity
    return step, {"velocity": velocity}


def _fsadagrad(options: Options, inputs: RuleInputs) -> tuple[tf.Tensor, Tensors]:
    """CNTK's `fsadagrad`: AdaGrad over a fading window of samples, with momentum mu.

    Here g is the sum over the update's n terms, and lr is a rate per sample.

    q = exp(-n / variance_time_constant)
    c = q c + (1 - q) n
    s = q s + (1 - q) g^2
    v = mu v + (1 - mu) g min(10, sqrt(c / s)), where 1 - mu is 1 without `unit_gain`
    w -= lr v
    """
    gradient = inputs.count * inputs.gradient
    mu = _momentum_for_batch(options, inputs, inputs.count)
    one_minus_q = -tf.math.expm1(-inputs.count / options.variance_time_constant)
    samples = (1 - one_minus_q) * inputs.slots["samples"] + one_minus_q * inputs.count
    kept_mean_square = (1 - one_minus_q) * inputs.slots["mean_square"]
    mean_square = kept_mean_square + one_minus_q * tf.square(gradient)
    factor = tf.minimum(tf.sqrt(samples) * tf.math.rsqrt(mean_square), _FSADAGRAD_LARGEST_FACTOR)
    scaled = gradient * factor
    velocity = mu * inputs.slots["velocity"] + (1 - mu if options.unit_gain else 1) * scaled
    slots = {"velocity": velocity, "mean_square": mean_square, "samples": samples}
    return inputs.rate * velocity, slots


def _adamw(options: Options, inputs: RuleInputs) -> tuple[tf.Tensor, Tensors]:
    """Adam at its step t. The caller applies the decoupled decay, w *= 1 - lr weight_decay.

    m = beta1 m + (1 - beta1) g
    s = beta2 s + (1 - beta2) g^2
    w -= lr (m / (1 - beta1^t)) / (sqrt(s / (1 - beta2^t)) + epsilon)

    Loshchilov and Hutter, "Decoupled Weight Decay Regularization" (arXiv:1711.05101).
    """
    beta1, beta2 = options.adam_betas
    steps = inputs.slots["steps"] + 1
    mean = beta1 * inputs.slots["mean"] + (1 - beta1) * inputs.gradient
    mean_square = beta2 * inputs.slots["mean_square"] + (1 - beta2) * tf.square(inputs.gradient)
    root = tf.sqrt(mean_square / (1 - beta2**steps)) + options.adam_epsilon
    slots = {"mean": mean, "mean_square": mean_square, "steps": steps}
    return inputs.rate / (1 - beta1**steps) * mean / root, slots


# By the value of the `optimiser` option. Snapshots store the slots under these names.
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


def optimiser_for(options: Options) -> Optimiser:
    """The optimiser that the options name."""
    return OPTIMISERS[options.optimiser]
