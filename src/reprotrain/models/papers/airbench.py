"""The network and the whitening of Jordan, "94% on CIFAR-10 in 3.29 Seconds" (arXiv:2404.00498)."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import PositiveFloat, PositiveInt

from reprotrain.base.arrays import Arrays
from reprotrain.models import layers
from reprotrain.models.layers import GELU, Apply, Chain, Conv, layer_piece, torch_uniform
from reprotrain.models.piece import Layer, Model, Role

_WHITENING = "whiten/kernel"


def net(
    input_shape: tuple[int, ...],
    classes: int,
    widths: tuple[PositiveInt, PositiveInt, PositiveInt] = (64, 256, 256),
    logit_divisor: PositiveFloat = 9,
    unit_head: bool = False,
    random_whitening_bias: bool = False,
) -> Model:
    """A frozen 2x2 convolution, three groups of two convolutions, and a linear head.

    With `unit_head`, the head's first weights are rescaled to a standard deviation of 1.
    """
    patch = 4 * input_shape[-1]
    whiten = Conv("whiten", input_shape[-1], 2 * patch, 2, torch_uniform, padding="VALID")
    whiten.weights = (replace(whiten.weights[0], role=Role.FIXED),)
    bias = layers.Bias("whiten", 2 * patch)
    if random_whitening_bias:
        bias.weights = (replace(bias.weights[0], initialiser=layers.uniform(patch**-0.5)),)
    parts: dict[str, Layer] = {"whiten": Chain(whiten, bias, GELU)}
    for number, (before, width) in enumerate(zip((2 * patch, *widths), widths, strict=False), 1):
        name = f"group{number}"
        parts[name] = Chain(
            Conv(f"{name}/conv1", before, width, 3, _partly_identity),
            layers.max_pool("VALID", size=2),
            _norm(f"{name}/norm1", width),
            Conv(f"{name}/conv2", width, width, 3, _partly_identity),
            _norm(f"{name}/norm2", width),
        )
    features = widths[-1] * math.prod((side - 1) // 24 for side in input_shape[:2])
    start = _of_unit_deviation if unit_head else torch_uniform
    head = layers.Dense("head", features, classes, start, bias=None)
    pool, scaled = layers.max_pool("VALID", size=3, stride=3), Apply(lambda x: x / logit_divisor)
    parts["head"] = Chain(pool, layers.FLATTEN, head, scaled)
    return Model(tuple(layer_piece(*part) for part in parts.items()))


def _norm(name: str, width: int) -> Layer:
    return Chain(layers.BatchNorm(layers.Affine(name, width, scale=False), 1e-12), GELU)


def _partly_identity(seed: int) -> Callable[[tuple[int, ...]], Any]:
    """PyTorch's initialiser, after which the first filters each hand on one input channel."""

    def initialise(shape: tuple[int, ...]) -> Any:
        kernel, count = np.array(torch_uniform(seed)(shape)), min(shape[2:])
        kernel[..., :count] = 0
        kernel[1, 1, range(count), range(count)] = 1
        return tf.constant(kernel)

    return initialise


def _of_unit_deviation(seed: int) -> Callable[[tuple[int, ...]], Any]:
    def initialise(shape: tuple[int, ...]) -> Any:
        kernel = np.array(torch_uniform(seed)(shape))
        return tf.constant(kernel / kernel.std(ddof=1))

    return initialise


def whitening(
    training_images: Callable[[int], tuple[Any, Any]],
    images: PositiveInt = 5000,
    epsilon: PositiveFloat = 5e-4,
) -> Arrays:
    """The first kernel: the patches' eigenvectors, over their root eigenvalues, in both signs."""
    pixels, _ = training_images(images)
    channels = pixels.shape[-1]
    patches = sliding_window_view(pixels, (2, 2, channels), (1, 2, 3)).reshape(-1, 4 * channels)
    patches = patches.astype(np.float64)
    values, vectors = np.linalg.eigh(patches.T @ patches / len(patches))
    # An eigenvector's sign is the library's choice, and must not be.
    vectors *= np.sign(vectors[0])
    filters = (vectors / np.sqrt(values + epsilon))[:, ::-1].reshape(2, 2, channels, -1)
    return {_WHITENING: np.concatenate([filters, -filters], -1).astype(np.float32)}
