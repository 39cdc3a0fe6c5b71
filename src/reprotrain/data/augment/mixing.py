"""Mixup and cutmix. The host draws their random numbers, and the device blends the images."""

import math

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from scipy.special import betaincinv

from reprotrain.base.randomness import random_uniforms
from reprotrain.recipes.options import Options

DRAWS = 4  # Random numbers for each sample.


def mixing_draws(options: Options, seed: int, start: int, count: int) -> NDArray[np.float32]:
    """The random numbers that mix `count` samples from the stream position `start`.

    A sample's row holds its own weight in mixup, the fraction that cutmix keeps, and the row and
    column of the cutmix box's centre. A micro-batch uses only the box of its first sample.
    """
    own_weight = np.ones(count)
    if alpha := options.mixup_alpha:
        beta = betaincinv(alpha, alpha, random_uniforms(seed, "mixup", start, count)[:, 0])
        own_weight = np.maximum(beta, 1 - beta)
    skip, size, row, column = random_uniforms(seed, "cutmix", start, count).T
    kept = np.full(count, options.cutmix_lambda)
    if options.cutmix_version == 1 and options.cutmix_lambda < 1:
        random_kept = 1 + np.log(math.exp(-4) + (1 - math.exp(-4)) * size) / 4
        kept = np.where(skip < 1.55 * options.cutmix_lambda - 0.96, 1, random_kept)
    return np.stack([own_weight, kept, row, column], axis=1).astype(np.float32)


def mix(options: Options, images: tf.Tensor, draws: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The mixed images, and the matrix that mixes their targets in the same proportions.

    Each of the recipe's micro-batches is mixed within itself, however many `images` holds.
    """
    samples, height, width, _ = images.shape
    size = min(options.micro_batch_size, samples)  # An epoch's last may be short.
    first = np.arange(samples) // size * size
    blend = tf.eye(samples)

    def blended(x: tf.Tensor, own_weight: tf.Tensor, distance: int) -> tf.Tensor:
        partners = tf.gather(x, first + (np.arange(samples) - distance) % size)
        return own_weight * x + (1 - own_weight) * partners

    if options.mixup_alpha:
        own_weight = draws[:, 0:1]
        images = blended(images, own_weight[..., None, None], 1)
        blend = blended(blend, own_weight, 1)
    if options.cutmix_lambda < 1:
        _, kept, row, column = tf.split(tf.gather(draws, first), DRAWS, axis=1)
        side = tf.sqrt(tf.maximum(1 - kept, 0))
        outside = (
            1
            - _box_mask(height, side, row)[:, :, None] * _box_mask(width, side, column)[:, None, :]
        )
        distance = 1 if size == 2 else 2
        images = blended(images, outside[..., None], distance)
        blend = blended(blend, tf.reduce_mean(outside, [1, 2])[:, None], distance)
    return images, blend


def _box_mask(pixels: int, side: tf.Tensor, centre: tf.Tensor) -> tf.Tensor:
    """A mask of the pixels on one axis that the box covers, once it is moved inside the image."""
    centre = tf.minimum(tf.maximum(centre, side / 2), 1 - side / 2)
    low, high = (tf.round(pixels * (centre + sign * side / 2)) for sign in (-1, 1))
    positions = tf.range(pixels, dtype=tf.float32)
    return tf.cast((low <= positions) & (positions < high), tf.float32)
