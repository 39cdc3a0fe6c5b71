"""Initialisers: each turns a weight's seed into the Keras initialiser of its first value."""

import keras

from reprotrain.models.piece import Initialiser


def constant(value: float) -> Initialiser:
    """An initialiser that sets every value to `value`."""
    return lambda _: keras.initializers.Constant(value)


def variance_scaling(scale: float, mode: str) -> Initialiser:
    """A truncated normal of variance `scale` over the "fan_in", "fan_out" or "fan_avg"."""
    return lambda seed: keras.initializers.VarianceScaling(scale, mode, seed=seed)


def truncated_normal(deviation: float) -> Initialiser:
    """A normal initialiser of this standard deviation, truncated at twice that."""
    return lambda seed: keras.initializers.TruncatedNormal(stddev=deviation, seed=seed)


def normal(deviation: float) -> Initialiser:
    """A normal initialiser of this standard deviation."""
    return lambda seed: keras.initializers.RandomNormal(stddev=deviation, seed=seed)


def uniform(bound: float) -> Initialiser:
    """A uniform initialiser from -`bound` to `bound`."""
    return lambda seed: keras.initializers.RandomUniform(-bound, bound, seed=seed)


def torch_uniform(seed: int) -> keras.Initializer:
    """PyTorch's default for a kernel: uniform within 1 / sqrt(fan-in)."""
    return keras.initializers.VarianceScaling(1 / 3, "fan_in", "uniform", seed)


def he_normal(seed: int) -> keras.Initializer:
    """He's normal initialiser, of variance 2 / fan-in. Unlike Keras's, it is not truncated."""
    return keras.initializers.VarianceScaling(2, "fan_in", "untruncated_normal", seed)


def glorot_uniform(seed: int) -> keras.Initializer:
    """Glorot's uniform initialiser, of variance 2 / (fan-in + fan-out)."""
    return keras.initializers.GlorotUniform(seed=seed)
