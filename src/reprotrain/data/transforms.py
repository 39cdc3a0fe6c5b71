"""From stored pixels to a model's input, partly on the host and partly on the device."""

from dataclasses import dataclass
from typing import Protocol

import tensorflow as tf

from reprotrain.recipes.options import Options

_PADDING = 4
_IMAGENET_PIXEL_MEAN = (123.68, 116.78, 103.94)
_IMAGENET_MEAN, _IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Transform(Protocol):
    def on_host(self, pixels: tf.Tensor) -> tf.Tensor:
        """What travels to the device."""

    def on_device(self, pixels: tf.Tensor, draws: tf.Tensor | None) -> tf.Tensor:
        """float32 model input. `draws` has four random integers a sample; None in evaluation."""


@dataclass(frozen=True)
class SmallImageTransform:
    """Standardise each image; to augment, mirror it, pad it with zeros and crop it.

    Pixels travel as uint8 and are standardised afterwards, so 8-bit input loses nothing.
    """

    standardise: bool

    def on_host(self, pixels: tf.Tensor) -> tf.Tensor:
        return pixels

    def on_device(self, pixels: tf.Tensor, draws: tf.Tensor | None) -> tf.Tensor:
        images = tf.cast(pixels, tf.float32)
        if self.standardise:
            images = tf.image.per_image_standardization(images)
        if draws is None:
            return images
        _, height, width, _ = images.shape
        offsets = 2 * _PADDING + 1
        rows = draws[:, 0:1] % offsets + tf.range(height)
        columns = draws[:, 1:2] % offsets + tf.range(width)
        # The padding is symmetric, so mirroring is reading the padded columns backwards.
        columns = tf.where(draws[:, 2:3] % 2 == 1, width + 2 * _PADDING - 1 - columns, columns)
        padded = tf.pad(images, [[0, 0], [_PADDING] * 2, [_PADDING] * 2, [0, 0]])
        return tf.gather(
            tf.gather(padded, rows, axis=1, batch_dims=1), columns, axis=2, batch_dims=1
        )


@dataclass(frozen=True)
class ImageNetTransform:
    """Resize and centre. It serves generated data, so there is nothing to augment."""

    image_size: int
    eight_bit: bool
    normalise: bool

    def on_host(self, pixels: tf.Tensor) -> tf.Tensor:
        # The recipes resize as TensorFlow 1 did: no half-pixel centres and no antialiasing.
        resized = tf.compat.v1.image.resize_bilinear(pixels, [self.image_size] * 2)
        return tf.cast(resized, tf.uint8) if self.eight_bit else resized

    def on_device(self, pixels: tf.Tensor, draws: tf.Tensor | None) -> tf.Tensor:
        images = tf.cast(pixels, tf.float32)
        if self.normalise:
            return (images / 255 - _IMAGENET_MEAN) / _IMAGENET_DEVIATION
        return images - _IMAGENET_PIXEL_MEAN


def transform_for(options: Options) -> Transform:
    if options.dataset == "imagenet":
        return ImageNetTransform(options.image_size, options.eight_bit_io, options.normalise_input)
    return SmallImageTransform(standardise=not options.generated_data)
