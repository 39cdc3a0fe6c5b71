"""Batch norm and group norm. Their statistics are float32 at every precision."""

import tensorflow as tf

from reprotrain.errors import InputError
from reprotrain.models.layers import constant
from reprotrain.models.piece import Call, Role, Weight


def _scale_and_offset(name: str, channels: int, initial_scale: float) -> tuple[Weight, Weight]:
    return (
        Weight(f"{name}/gamma", (channels,), Role.NORM, constant(initial_scale)),
        Weight(f"{name}/beta", (channels,), Role.NORM, constant(0)),
    )


class BatchNorm:
    def __init__(self, name: str, channels: int, epsilon: float, initial_scale: float = 1) -> None:
        self.weights = (
            *_scale_and_offset(name, channels, initial_scale),
            Weight(f"{name}/moving_mean", (channels,), Role.STATISTIC, constant(0)),
            Weight(f"{name}/moving_variance", (channels,), Role.STATISTIC, constant(1)),
        )
        self._epsilon = epsilon

    def __call__(self, x: tf.Tensor, call: Call) -> tf.Tensor:
        gamma, beta, moving_mean, moving_variance = self.weights
        moving = () if call.training else (call.read(moving_mean), call.read(moving_variance))
        y, mean, unbiased_variance = tf.compat.v1.nn.fused_batch_norm(
            x,
            call.read(gamma),
            call.read(beta),
            *moving,
            epsilon=self._epsilon,
            is_training=call.training,
        )
        if call.training:
            call.statistics[moving_mean.name] = mean
            call.statistics[moving_variance.name] = unbiased_variance
        return y


class GroupNorm:
    """Groups are strided, as on an IPU: channel c is in group c mod `groups`."""

    def __init__(
        self, name: str, channels: int, groups: int, epsilon: float, initial_scale: float = 1
    ) -> None:
        if channels % groups:
            raise InputError(f"groups = {groups} does not divide the {channels} channels of {name}")
        self.weights = _scale_and_offset(name, channels, initial_scale)
        self._groups, self._epsilon = groups, epsilon

    def __call__(self, x: tf.Tensor, call: Call) -> tf.Tensor:
        gamma, beta = map(call.read, self.weights)
        wide = tf.cast(x, tf.float32)
        centred = wide - self._group_mean(wide)
        scale = gamma * tf.math.rsqrt(self._group_mean(tf.square(centred)) + self._epsilon)
        return tf.cast(centred * scale + beta, x.dtype)

    def _group_mean(self, x: tf.Tensor) -> tf.Tensor:
        """Each channel's group mean. Reducing space first leaves only a small tensor to regroup."""
        channels = x.shape[-1]
        members = channels // self._groups
        by_group = tf.reshape(tf.reduce_mean(x, [1, 2]), [-1, members, self._groups])
        means = tf.tile(tf.reduce_mean(by_group, 1), [1, members])
        return tf.reshape(means, [-1, 1, 1, channels])
