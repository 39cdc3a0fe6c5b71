"""Batch, group, layer and proxy norm. Their statistics are float32 at every precision."""

from collections.abc import Callable
from functools import partial
from statistics import NormalDist

import tensorflow as tf

from reprotrain.base.errors import InputError
from reprotrain.models.layers.activations import in_one_pass
from reprotrain.models.layers.initialisers import constant
from reprotrain.models.piece import Call, Role, Weight

_PROXY_POINTS = 200
_NORMAL_QUANTILES = [
    [NormalDist().inv_cdf((k + 0.5) / _PROXY_POINTS)] for k in range(_PROXY_POINTS)
]


class Affine:
    """A norm's scale and offset for each channel. Without `scale`, that stays 1."""

    def __init__(
        self,
        name: str,
        channels: int,
        *,
        initial_scale: float = 1,
        offset: bool = True,
        scale: bool = True,
    ) -> None:
        self.name, self.channels = name, channels
        gamma = Weight(f"{name}/gamma", (channels,), Role.NORM, constant(initial_scale))
        beta = Weight(f"{name}/beta", (channels,), Role.NORM, constant(0))
        self._gamma, self._beta = gamma if scale else None, beta if offset else None
        self.weights = tuple(filter(None, (self._gamma, self._beta)))

    def read(self, call: Call) -> tuple[tf.Tensor, tf.Tensor]:
        """The scale gamma and the offset beta, which are ones and zeros where it has none."""
        gamma = call.read(self._gamma) if self._gamma else tf.ones(self.channels)
        return gamma, call.read(self._beta) if self._beta else tf.zeros(self.channels)


class BatchNorm:
    """Batch norm of images: by the batch's statistics in training, and by moving ones otherwise."""

    def __init__(self, affine: Affine, epsilon: float) -> None:
        self._affine, self._epsilon = affine, epsilon
        self._moving = tuple(
            Weight(f"{affine.name}/{name}", (affine.channels,), Role.STATISTIC, constant(start))
            for name, start in (("moving_mean", 0), ("moving_variance", 1))
        )
        self.weights = (*affine.weights, *self._moving)

    def __call__(self, x: tf.Tensor, call: Call) -> tf.Tensor:
        gamma, beta = self._affine.read(call)
        normalise = partial(
            tf.compat.v1.nn.fused_batch_norm, scale=gamma, offset=beta, epsilon=self._epsilon
        )
        if not call.training:
            mean, variance = map(call.read, self._moving)
            return normalise(x, mean=mean, variance=variance, is_training=False)[0]
        if call.fused == 1:
            y, *statistics = normalise(x)
        elif call.plain:
            y, *statistics = self._by_micro_batch(x, gamma, beta, call.fused)
        else:  # On a CPU, the kernel on each slice is faster than plain ops on the whole.
            parts, *each = zip(*map(normalise, tf.split(x, call.fused)), strict=True)
            y, statistics = tf.concat(parts, 0), [tf.add_n(s) / call.fused for s in each]
        for moving, statistic in zip(self._moving, statistics, strict=True):
            call.statistics[moving.name] = statistic
        return y

    def _by_micro_batch(
        self, x: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor, count: int
    ) -> tuple[tf.Tensor, ...]:
        """The norm of each of `count` micro-batches, and their mean and unbiased variance."""
        values = tf.reshape(tf.cast(x, tf.float32), (count, -1, x.shape[-1]))
        mean, variance = tf.nn.moments(values, [1], keepdims=True)
        y = (values - mean) * (gamma * tf.math.rsqrt(variance + self._epsilon)) + beta
        size = values.shape[1]
        return (
            tf.cast(tf.reshape(y, x.shape), x.dtype),
            tf.reduce_mean(mean, [0, 1]),
            tf.reduce_mean(variance, [0, 1]) * (size / max(size - 1, 1)),
        )


class GroupNorm:
    """Group norm of images. Groups are strided, as on an IPU: channel c is in c mod `groups`."""

    def __init__(self, affine: Affine, groups: int, epsilon: float) -> None:
        if affine.channels % groups:
            raise InputError(
                f"groups = {groups} does not divide the {affine.channels} channels of {affine.name}"
            )
        self.weights = affine.weights
        self._affine, self._groups, self._epsilon = affine, groups, epsilon

    def __call__(self, x: tf.Tensor, call: Call) -> tf.Tensor:
        normalise = tf.custom_gradient(lambda *tensors: self._with_gradient(call, *tensors))
        return tf.cast(normalise(tf.cast(x, tf.float32), *self._affine.read(call)), x.dtype)

    def _with_gradient(
        self, call: Call, x: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor
    ) -> tuple[tf.Tensor, Callable[[tf.Tensor], tuple[tf.Tensor, ...]]]:
        """The norm, and a gradient that makes half as many passes over `x` as the automatic one."""
        mean = self._group_mean(in_one_pass(_spatial_sum, call, x), x)
        # XLA's sums are slow when it has their terms to compute too.
        squares = in_one_pass(_squared_deviations, call, x, mean)
        variance = self._group_mean(in_one_pass(_spatial_sum, call, squares), x)
        inverse = tf.math.rsqrt(variance + self._epsilon)

        def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, ...]:
            beta_gradient = in_one_pass(_spatial_sum, call, upstream)
            products = in_one_pass(_times_deviations, call, x, mean, upstream)
            gamma_gradient = in_one_pass(_spatial_sum, call, products) * inverse
            shift = self._group_mean(beta_gradient * gamma, x) * inverse
            slope = self._group_mean(gamma_gradient * gamma, x) * tf.square(inverse)
            return (
                in_one_pass(
                    _input_gradient, call, x, mean, upstream, gamma * inverse, slope, shift
                ),
                tf.reduce_sum(gamma_gradient, [0, 1, 2]),
                tf.reduce_sum(beta_gradient, [0, 1, 2]),
            )

        return in_one_pass(_normalised, call, x, mean, gamma * inverse, beta), gradient

    def _group_mean(self, sums: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
        """Each channel's group mean, from its sum over space: only a small tensor is regrouped."""
        _, height, width, channels = like.shape
        members = channels // self._groups
        totals = tf.reduce_sum(tf.reshape(sums, [-1, members, self._groups]), 1)
        means = tf.tile(totals / (height * width * members), [1, members])
        return tf.reshape(means, [-1, 1, 1, channels])


def _spatial_sum(x: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(x, [1, 2], keepdims=True)


def _squared_deviations(x: tf.Tensor, mean: tf.Tensor) -> tf.Tensor:
    return tf.square(x - mean)


def _times_deviations(x: tf.Tensor, mean: tf.Tensor, upstream: tf.Tensor) -> tf.Tensor:
    return upstream * (x - mean)


def _normalised(x: tf.Tensor, mean: tf.Tensor, scale: tf.Tensor, beta: tf.Tensor) -> tf.Tensor:
    return (x - mean) * scale + beta


def _input_gradient(
    x: tf.Tensor,
    mean: tf.Tensor,
    upstream: tf.Tensor,
    scale: tf.Tensor,
    slope: tf.Tensor,
    shift: tf.Tensor,
) -> tf.Tensor:
    return upstream * scale - (x - mean) * slope - shift


class LayerNorm:
    """Layer norm over the last axis, with a learnt scale and offset."""

    def __init__(self, name: str, width: int, epsilon: float) -> None:
        self._affine, self._epsilon = Affine(name, width), epsilon
        self.weights = self._affine.weights

    def __call__(self, x: tf.Tensor, call: Call) -> tf.Tensor:
        x_float32, (gamma, beta) = tf.cast(x, tf.float32), self._affine.read(call)
        centred = x_float32 - tf.reduce_mean(x_float32, -1, keepdims=True)
        variance = tf.reduce_mean(tf.square(centred), -1, keepdims=True)
        return tf.cast(centred * tf.math.rsqrt(variance + self._epsilon) * gamma + beta, x.dtype)


class GaussianProxy:
    """What an activation would do to a Gaussian that stands in for a norm's output.

    See Labatie et al., "Proxy-Normalizing Activations to Match Batch Normalization while Removing
    Batch Dependence" (2021).
    """

    def __init__(
        self, affine: Affine, activation: Callable[[tf.Tensor], tf.Tensor], epsilon: float
    ) -> None:
        self._affine, self._activation, self._epsilon = affine, activation, epsilon
        # Unlike the norm's own scale and offset, these two are always decayed.
        self.weights = tuple(
            Weight(f"{affine.name}/proxy_{name}", (affine.channels,), Role.BIAS, constant(0))
            for name in ("gamma", "beta")
        )

    def moments(self, call: Call) -> tuple[tf.Tensor, tf.Tensor]:
        """Each channel's mean after the activation, and 1 over its standard deviation."""
        gamma, beta = self._affine.read(call)
        extra_scale, extra_offset = map(call.read, self.weights)
        points = (1 + extra_scale) * tf.constant(_NORMAL_QUANTILES) + extra_offset
        activated = self._activation(gamma * points + beta)
        mean = tf.reduce_mean(activated, 0)
        variance = tf.reduce_mean(tf.square(activated - mean), 0)
        return mean, tf.math.rsqrt(variance + self._epsilon)
