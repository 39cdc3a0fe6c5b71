"""The optimisers' update rules, each a pure function of one weight.

In the formulas, w is the weight, g its mean gradient and lr the learning rate. A slot is a tensor
of optimiser state, such as the velocity v.

The defaults are TensorFlow 1's or CNTK's, and options select the other frameworks' forms. To add a
rule, write its function and its formula, give it a line in `OPTIMISERS`, and add that name to
`OPTIMISER_NAMES`.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import tensorflow as tf

from reprotrain.models.piece import Tensors
from reprotrain.models.piece_graph import PieceGraph
from reprotrain.recipes.options import Options
from reprotrain.recipes.plug_ins.plug_in import PlugIn, is_plug_in

_FSADAGRAD_LARGEST_FACTOR = 10
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_MUON_EPSILON = 1e-7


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
    # The number of updates before this one.
    done: tf.Tensor | int = 0
    # The momentum, where a schedule sets it.
    momentum: tf.Tensor | None = None

    def momentum_or(self, stated: float) -> tf.Tensor | float:
        """The scheduled momentum if there is one, and otherwise the `stated` one."""
        return stated if self.momentum is None else self.momentum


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
    # The rule as `reprotrain plan` shows it, in the form that the options select.
    formula: Callable[[Options], str] = lambda options: f"w = {options.optimiser}(w, g, lr)"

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
    """SGD with momentum mu, or with Nesterov's form of it.

    v = mu v + g
    w -= lr v, or lr (g + mu v) under `nesterov`

    Under `folded_momentum`, lr multiplies g instead, so a change of rate takes effect gradually.
    """
    mu, folded = inputs.momentum_or(options.momentum), options.folded_momentum
    increment = inputs.rate * inputs.gradient if folded else inputs.gradient
    velocity = mu * inputs.slots["velocity"] + increment
    step = increment + mu * velocity if options.nesterov else velocity
    return step if folded else inputs.rate * step, {"velocity": velocity}


def _momentum_formula(options: Options) -> str:
    mu = _shown_momentum(options, options.momentum)
    if options.folded_momentum:
        return f"v = {mu} v + lr g; w -= " + (f"lr g + {mu} v" if options.nesterov else "v")
    return f"v = {mu} v + g; w -= lr " + (f"(g + {mu} v)" if options.nesterov else "v")


def _shown_momentum(options: Options, stated: float) -> str:
    cycles = options.one_cycle_momentum and not options.unmet_need("one_cycle_momentum")
    return "mu" if cycles else f"{stated:g}"


def _rmsprop(options: Options, inputs: RuleInputs) -> tuple[tf.Tensor, Tensors]:
    """RMSprop with momentum mu and decay rho, by default as TensorFlow 1's `RMSPropOptimizer`.

    s = rho s + (1 - rho) g^2, starting from `rmsprop_start`
    v = mu v + lr g / sqrt(s + epsilon), or with sqrt(s) + epsilon
    w -= v, or lr v where the rate is not folded into v
    """
    rho, epsilon = options.rmsprop_decay, options.rmsprop_epsilon
    assert rho is not None  # Resolving the options fills it in.
    mean_square = rho * inputs.slots["mean_square"] + (1 - rho) * tf.square(inputs.gradient)
    inside, folded = options.rmsprop_epsilon_place == "inside_root", options.folded_momentum
    root = tf.sqrt(mean_square + epsilon) if inside else tf.sqrt(mean_square) + epsilon
    scaled = (inputs.gradient if folded is False else inputs.rate * inputs.gradient) / root
    velocity = inputs.momentum_or(options.momentum) * inputs.slots["velocity"] + scaled
    step = inputs.rate * velocity if folded is False else velocity
    return step, {"velocity": velocity, "mean_square": mean_square}


def _rmsprop_formula(options: Options) -> str:
    rho, epsilon = options.rmsprop_decay or 0, options.rmsprop_epsilon
    inside = options.rmsprop_epsilon_place == "inside_root"
    root = f"sqrt(s + {epsilon:g})" if inside else f"(sqrt(s) + {epsilon:g})"
    inner, outer = ("", "lr ") if options.folded_momentum is False else ("lr ", "")
    return (
        f"s = {rho:g} s + {1 - rho:g} g^2, from {options.rmsprop_start:g}; "
        f"v = {_shown_momentum(options, options.momentum)} v + {inner}g / {root}; w -= {outer}v"
    )


def _muon(options: Options, inputs: RuleInputs) -> tuple[tf.Tensor, Tensors]:
    """Muon: Nesterov's momentum, orthogonalised as a matrix with a row for each output.

    v = mu v + g
    X = U / (|U| + 1e-7), where U = g + mu v
    X = a X + (b A + c A^2) X, where A = X X^T, `muon_steps` times
    w -= lr X, scaled as `muon_scaling` says

    Jordan et al., "Muon: An optimizer for hidden layers in neural networks" (2024).
    """
    mu, outputs = inputs.momentum_or(options.momentum), inputs.weight.shape[-1]
    velocity = mu * inputs.slots["velocity"] + inputs.gradient
    x = tf.reshape(inputs.gradient + mu * velocity, (-1, outputs))
    # The iteration commutes with transposing, and is cheaper with the short side first.
    is_tall = x.shape[0] > outputs
    x = (tf.transpose(x) if is_tall else x) / (tf.norm(x) + _MUON_EPSILON)
    a, b, c = _NEWTON_SCHULZ
    for _ in range(options.muon_steps):
        gram = tf.matmul(x, x, transpose_b=True)
        x = a * x + (b * gram + c * gram @ gram) @ x
    step = inputs.rate * tf.reshape(tf.transpose(x) if is_tall else x, inputs.weight.shape)
    if options.muon_scaling == "aspect":
        step *= math.sqrt(max(1, outputs**2 / inputs.weight.shape.num_elements()))
    else:
        step += inputs.weight * (1 - math.sqrt(outputs) / tf.norm(inputs.weight))
    return step, {"velocity": velocity}


def _muon_formula(options: Options) -> str:
    mu = _shown_momentum(options, options.momentum)
    step = "w -= lr sqrt(max(1, outputs / inputs)) X"
    if options.muon_scaling == "weight_norm":
        step = "w = sqrt(outputs) w / |w| - lr X"
    return f"v = {mu} v + g; X = {options.muon_steps} Newton-Schulz steps on g + {mu} v; {step}"


def _lars(options: Options, inputs: RuleInputs) -> tuple[tf.Tensor, Tensors]:
    """Layer-wise adaptive rate scaling, with momentum mu and its own weight decay d.

    trust = eeta |w| / (|g| + d |w| + epsilon), or 1 where either norm is 0
    v = mu v + lr trust (g + d w), or mu v + lr g for a weight in `lars_skip_list`
    w -= v

    As in Graphcore's trainer, a `weight_decay` is already in g, so it acts beside d.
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


def _lars_formula(options: Options) -> str:
    decay = f"{options.lars_weight_decay or options.weight_decay:g}"
    trust = f"{options.lars_eeta:g} |w| / (|g| + {decay} |w| + {options.lars_epsilon:g})"
    return f"v = {options.momentum:g} v + lr (g + {decay} w) {trust}; w -= v"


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


def _cntk_formula(options: Options) -> str:
    mu = "mu" if options.momentum_time_constants else f"{options.momentum:g}"
    gain = f"(1 - {mu}) " if options.unit_gain else ""
    if options.optimiser == "FSAdaGrad":
        return f"v = {mu} v + {gain}g min(10, 1 / the recent root mean square of g); w -= lr v"
    return f"a = {gain}lr g; v = {mu} v + a; w -= " + (f"{mu} v + a" if options.nesterov else "v")


def _adam(options: Options, inputs: RuleInputs) -> tuple[tf.Tensor, Tensors]:
    """Adam at its step t. Under AdamW the caller applies the decay, w *= 1 - lr weight_decay.

    m = beta1 m + (1 - beta1) g
    s = beta2 s + (1 - beta2) g^2
    w -= lr (m / (1 - beta1^t)) / (sqrt(s / (1 - beta2^t)) + epsilon)

    With epsilon before the correction, the divisor is (sqrt(s) + epsilon) / sqrt(1 - beta2^t).

    Kingma and Ba, "Adam: A Method for Stochastic Optimization" (arXiv:1412.6980); Loshchilov and
    Hutter, "Decoupled Weight Decay Regularization" (arXiv:1711.05101).
    """
    beta1, beta2 = inputs.momentum_or(options.adam_betas[0]), options.adam_betas[1]
    steps = inputs.slots["steps"] + 1
    mean = beta1 * inputs.slots["mean"] + (1 - beta1) * inputs.gradient
    mean_square = beta2 * inputs.slots["mean_square"] + (1 - beta2) * tf.square(inputs.gradient)
    rate = inputs.rate / (1 - beta1**steps)
    if options.adam_epsilon_place == "after_correction":
        root = tf.sqrt(mean_square / (1 - beta2**steps))
    else:
        rate, root = rate * tf.sqrt(1 - beta2**steps), tf.sqrt(mean_square)
    slots = {"mean": mean, "mean_square": mean_square, "steps": steps}
    return rate * mean / (root + options.adam_epsilon), slots


def _adam_formula(options: Options) -> str:
    beta1, beta2 = _shown_momentum(options, options.adam_betas[0]), f"{options.adam_betas[1]:g}"
    step = f"(m / (1 - {beta1}^n)) / (sqrt(s / (1 - {beta2}^n)) + {options.adam_epsilon:g})"
    if options.adam_epsilon_place == "before_correction":
        step = f"sqrt(1 - {beta2}^n) / (1 - {beta1}^n) m / (sqrt(s) + {options.adam_epsilon:g})"
    means = f"m = {beta1} m + (1 - {beta1}) g; s = {beta2} s + (1 - {beta2}) g^2"
    return f"{means}; n += 1; w -= lr {step}"


_ADAM = Optimiser(
    {"mean": 0, "mean_square": 0}, _adam, ("steps",), float32_slots=True, formula=_adam_formula
)
# By the value of the `optimiser` option. Snapshots store the slots under these names.
OPTIMISERS = {
    "SGD": Optimiser({}, _sgd, formula=lambda _: "w -= lr g"),
    "momentum": Optimiser({"velocity": 0}, _momentum, formula=_momentum_formula),
    "RMSprop": Optimiser({"velocity": 0, "mean_square": 1}, _rmsprop, formula=_rmsprop_formula),
    "Adam": _ADAM,
    "AdamW": _ADAM._replace(decouples_decay=True),
    "Muon": Optimiser({"velocity": 0}, _muon, formula=_muon_formula),
    "LARS": Optimiser({"velocity": 0}, _lars, formula=_lars_formula),
    "cntk_momentum": Optimiser({"velocity": 0}, _cntk_momentum, formula=_cntk_formula),
    "FSAdaGrad": Optimiser(
        {"velocity": 0, "mean_square": 0},
        _fsadagrad,
        ("samples",),
        float32_slots=True,
        formula=_cntk_formula,
    ),
}


def optimiser_for(options: Options, shapes: Iterable[tuple[int, ...]]) -> Optimiser:
    """The optimiser that the options name. A user's own is tried on weights of these `shapes`."""
    if is_plug_in(options.optimiser):
        return _own_optimiser(PlugIn.of("optimiser", options), shapes)
    optimiser = OPTIMISERS[options.optimiser]
    if options.optimiser == "RMSprop":
        start = {"mean_square": options.rmsprop_start}
        return optimiser._replace(initial_slots={**optimiser.initial_slots, **start})
    return optimiser


def _own_optimiser(function: PlugIn, shapes: Iterable[tuple[int, ...]]) -> Optimiser:
    """A user's rule, whose slots are those that it returns. Each starts from zeros."""

    def step(options: Options | None, inputs: RuleInputs) -> tuple[tf.Tensor, Tensors]:
        weight = inputs.weight
        result = function(
            weight=weight,
            gradient=inputs.gradient,
            slots=(offered := defaultdict(lambda: tf.zeros(weight.shape), inputs.slots)),
            rate=inputs.rate,
            update=tf.cast(inputs.done, tf.float32) + 1,
            name=inputs.name,
        )
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
            raise function.misuse("must return the new weight and a dict of its new slots")
        for what, value in {"the weight": result[0], **result[1]}.items():
            if not (tf.is_tensor(value) and value.shape == weight.shape):
                raise function.misuse(f"must return {what} as a tensor of the weight's shape")
        if lost := offered.keys() - inputs.slots.keys() - result[1].keys():
            raise function.misuse(f"reads the slot {min(lost)} and does not return it")
        if inputs.slots and (new := result[1].keys() - inputs.slots.keys()):
            raise function.misuse(f"keeps {min(new)} for {inputs.name} only; keep it for all")
        return weight - result[0], inputs.slots | dict(result[1])

    slots: Tensors = {}
    for shape in dict.fromkeys(shapes):
        with function.on_trial(PieceGraph()):
            value, rate = (tf.compat.v1.placeholder(tf.float32, s) for s in (shape, ()))
            slots |= step(None, RuleInputs("", value, value, {}, rate))[1]
    return Optimiser(dict.fromkeys(slots, 0), step, float32_slots=True)
