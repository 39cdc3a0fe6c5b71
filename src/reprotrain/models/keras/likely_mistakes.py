"""Warnings for a Keras model that would train, but not as its author expects."""

import logging

import keras
import numpy as np
import tensorflow as tf

from reprotrain.base.internals import keras_layers_within
from reprotrain.models.piece import Model, run_pieces
from reprotrain.recipes.options import Options

logger = logging.getLogger(__name__)

_SCALING_STEPS = {"scale", "standardise_channels", "standardise_each_image"}
_OPS_WITH_A_KERNEL = ("Conv", "DepthwiseConv", "MatMul", "BatchMatMul", "Einsum")
# Dividing by 255 and then by ImageNet's deviations is a gain of 0.017, and its means are over 100.
_LEAST_GAIN, _LARGEST_SHIFT = 0.05, 50


def warn_of_compile(made: keras.Model, options: Options) -> None:
    """Warn if the model was compiled, since the recipe and not `compile()` says how it trains."""
    if optimiser := getattr(made, "compiled", False) and made.optimizer:
        rate = f" at a rate of {options.abs_learning_rate:g}" if options.abs_learning_rate else ""
        logger.warning(
            f"the {type(optimiser).__name__} and the loss that {options.model} gives to compile() "
            f"are unused: {options.optimiser} runs{rate}. State optimiser, abs_learning_rate and "
            "loss in the recipe"
        )


def warn_of_double_scaling(
    made: keras.Model, model: Model, shape: tuple[int, ...], options: Options
) -> None:
    """Warn if the model expects pixels from 0 to 255, and the recipe has scaled them already.

    `model` is the Keras model `made` as pieces, and takes images of `shape`.
    """
    if not (remedy := _how_to_stop_scaling(options)):
        return
    for layer in keras_layers_within(made):
        if tuple(getattr(layer, "value_range", None) or ()) == (0, 255):
            logger.warning(
                f"{layer.name} of {options.model} expects pixels from 0 to 255, but they are "
                f"standardised; {remedy}"
            )
            return
    noise = np.random.default_rng(0).standard_normal((2, 2, *shape), np.float32)
    light, dark = noise[0] + 1, noise[1] - 1
    with tf.device("CPU:0"):  # The default device may be another worker's GPU.
        seen = _input_of_first_kernel(model, [light, dark])
    gain = np.abs(seen[0] - seen[1]).max() / np.abs(light - dark).max()
    if gain < _LEAST_GAIN or abs(seen.mean()) > _LARGEST_SHIFT:
        logger.warning(
            f"{options.model} expects pixels from 0 to 255, but they are standardised, so its "
            f"first layer with weights sees only {seen.min():.4g} to {seen.max():.4g}; {remedy}"
        )


def _how_to_stop_scaling(options: Options) -> str | None:
    """Advice on giving the model raw pixels, or None if the recipe does not scale them."""
    if options.uses_preset and not options.raw_pixels:
        return "set raw_pixels"
    for step in options.acting_validation_steps:
        if step.name in _SCALING_STEPS or "deviation" in step.arguments:
            return f"leave out the step {step.name}"
    return None


def _input_of_first_kernel(model: Model, batches: list[np.ndarray]) -> np.ndarray:
    """What the first convolution or matrix product gets for each batch.

    Looking at values finds a scaling however it is written: as a layer, a Lambda or arithmetic.
    """
    has_kernel = [any(len(w.shape) > 1 for w in piece.weights) for piece in model.pieces]
    pieces = model.pieces[: has_kernel.index(True) + 1 if any(has_kernel) else 0]
    weights = {w.name: w.initial_value(0) for piece in pieces for w in piece.weights}

    def front(x: tf.Tensor) -> tf.Tensor:
        run_pieces(pieces, weights, {"x": x}, plain=True)
        found = (op for op in x.graph.get_operations() if op.type.startswith(_OPS_WITH_A_KERNEL))
        return next((op.inputs[0] for op in found if _follows_from(op.inputs[0], x)), x)

    traced = tf.function(front, autograph=False)
    return np.stack([np.asarray(traced(batch), np.float32) for batch in batches])


def _follows_from(tensor: tf.Tensor, source: tf.Tensor) -> bool:
    waiting, seen = [tensor.op], set()
    while waiting and source.op not in seen:
        if (op := waiting.pop()) not in seen:
            seen.add(op)
            waiting += [each.op for each in op.inputs]
    return source.op in seen
