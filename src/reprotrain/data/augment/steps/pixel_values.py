"""Steps that scale and standardise pixels, and that change their colours at random.

Brightness, contrast, saturation and hue follow `tf.image`, and clip nothing. `colour_jitter`
follows torchvision.
"""

from collections.abc import Mapping
from functools import partial
from typing import Annotated

import tensorflow as tf
from pydantic import Field

from reprotrain.data.augment.steps.arguments import (
    Amount,
    Channels,
    Number,
    PositiveChannels,
    Probability,
    Range,
    between,
    divided,
    either,
    for_channels,
    per_image,
    sides,
    uniform,
)

Statistics = Mapping[str, tf.Tensor]
_Turn = Annotated[Amount, Field(le=0.5)]
_LUMA = (0.2989, 0.587, 0.114)


def scale(image: tf.Tensor, factor: Number, offset: Number = 0) -> tf.Tensor:
    """Multiplies each value by `factor`, such as 1/255, and then adds `offset`."""
    return image * factor + offset


def standardise(image: tf.Tensor, mean: Channels, deviation: PositiveChannels = (1,)) -> tf.Tensor:
    """Subtracts `mean` and divides by `deviation`, each given once or for each channel."""
    return _standardised(image, for_channels(mean, image), for_channels(deviation, image))


def standardise_channels(image: tf.Tensor, statistics: Statistics) -> tf.Tensor:
    """Standardises by the training set's mean and standard deviation for each channel."""
    deviation = statistics["deviation"]
    return _standardised(image, statistics["mean"], tf.where(deviation > 0, deviation, 1.0))


def _standardised(image: tf.Tensor, mean: tf.Tensor, deviation: tf.Tensor) -> tf.Tensor:
    # A CPU broadcasts a whole row three times as fast as a pixel.
    mean, deviation = (tf.tile(each[None], (sides(image)[1], 1)) for each in (mean, deviation))
    return divided(image - mean, deviation)


def subtract_mean_image(image: tf.Tensor, statistics: Statistics) -> tf.Tensor:
    """Subtracts the training set's mean at each pixel."""
    if "mean_image" not in statistics:
        raise ValueError("the images differ in size; resize or crop them first")
    return image - statistics["mean_image"]


def standardise_each_pixel(image: tf.Tensor, statistics: Statistics) -> tf.Tensor:
    """Standardises by the training set's mean and standard deviation at each pixel."""
    centred, deviation = subtract_mean_image(image, statistics), statistics["deviation_image"]
    return divided(centred, tf.where(deviation > 0, deviation, 1.0))


def standardise_each_image(image: tf.Tensor) -> tf.Tensor:
    """Subtracts the image's own mean, and divides by its deviation or at least 1 / sqrt(values)."""
    return tf.image.per_image_standardization(image)


def clip(image: tf.Tensor, low: Number = 0, high: Number = 255) -> tf.Tensor:
    """Limits each value to the range from `low` to `high`."""
    return tf.clip_by_value(image, low, high)


def grey(image: tf.Tensor) -> tf.Tensor:
    """Turns red, green and blue into one channel, as 0.2989 R + 0.587 G + 0.114 B."""
    if image.shape[-1] == 1:
        return image
    return tf.reduce_sum(image * for_channels(_LUMA, image), -1, keepdims=True)


def rgb(image: tf.Tensor) -> tf.Tensor:
    """Repeats the one channel of a grey image three times."""
    return tf.tile(image, [1, 1, 1, 3][-image.shape.rank :]) if image.shape[-1] == 1 else image


def random_brightness(image: tf.Tensor, key: tf.Tensor, most: Amount) -> tf.Tensor:
    """Adds one amount from -`most` to `most` to all values, on the scale that they have here."""
    return image + per_image(between((-most, most), uniform(key)))


def random_contrast(image: tf.Tensor, key: tf.Tensor, factors: Range) -> tf.Tensor:
    """Scales the distances from each channel's mean by a factor from the range `factors`."""
    means = tf.image.adjust_contrast(image, 0)  # It takes one factor for a whole batch.
    return _blend(image, means, per_image(between(factors, uniform(key))))


def random_saturation(image: tf.Tensor, key: tf.Tensor, factors: Range) -> tf.Tensor:
    """Scales the saturation, in HSV, by a factor from the range `factors`."""
    hue, span, value = _hue_span_value(image)
    saturation = tf.math.divide_no_nan(span, tf.maximum(value, 0))
    saturation = clip(saturation * per_image(between(factors, uniform(key)), 2), 0, 1)
    return _coloured(hue, saturation * value, value)


def random_hue(image: tf.Tensor, key: tf.Tensor, most: _Turn) -> tf.Tensor:
    """Turns the hue by up to `most` of a whole turn, either way."""
    hue, span, value = _hue_span_value(image)
    hue += per_image(between((-most, most), uniform(key)), 2)
    return _coloured(hue - tf.floor(hue), span, value)


def random_grey(image: tf.Tensor, key: tf.Tensor, probability: Probability = 0.1) -> tf.Tensor:
    """Takes the colour out of an image with this `probability`, and keeps its channels."""
    return either(uniform(key) < probability, tf.broadcast_to(grey(image), tf.shape(image)), image)


def colour_jitter(
    image: tf.Tensor,
    key: tf.Tensor,
    brightness: Amount = 0,
    contrast: Amount = 0,
    saturation: Amount = 0,
    hue: _Turn = 0,
) -> tf.Tensor:
    """Scales each by 1 plus or minus its amount, in a random order, as torchvision does."""
    ranks, fractions = tf.unstack(uniform(key, 2, 4))

    def changed(x: tf.Tensor, which: int) -> tf.Tensor:
        amount = (brightness, contrast, saturation, hue)[which]
        if which == 3:
            return tf.image.adjust_hue(x, between((-amount, amount), fractions[which]))
        towards = (0.0, tf.reduce_mean(grey(x)), grey(x))[which]
        return clip(_blend(x, towards, between((max(1 - amount, 0), 1 + amount), fractions[which])))

    amounts = (brightness, contrast, saturation, hue if image.shape[-1] == 3 else 0)
    acting = [which for which, amount in enumerate(amounts) if amount]
    if not acting:
        return image
    for turn in tf.unstack(tf.argsort(tf.gather(ranks, acting)), len(acting)):
        image = tf.switch_case(turn, [partial(changed, image, which) for which in acting])
    return image


def _blend(image: tf.Tensor, other: tf.Tensor | float, factor: tf.Tensor) -> tf.Tensor:
    return (image - other) * factor + other


def _hue_span_value(image: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Each pixel's hue from 0 to 1, its largest channel less its smallest, and its largest.

    `tf.image` changes a whole batch by one amount. This and `_coloured` round as the CPU kernel of
    its `adjust_saturation` does, down to the one sum in float64.
    """
    if image.shape[-1] != 3:
        raise ValueError("the images are not in colour")
    red, green, blue = tf.unstack(image, axis=-1)
    value = tf.maximum(tf.maximum(red, green), blue)
    span = value - tf.minimum(tf.minimum(red, green), blue)
    is_red, is_green = tf.equal(red, value), tf.equal(green, value)
    lean = tf.where(is_red, green - blue, tf.where(is_green, blue - red, red - green))
    thirds = tf.cast(~is_red, tf.float32) * (2 - tf.cast(is_green, tf.float32))
    lean *= tf.math.divide_no_nan(1.0, 6 * span)
    hue = tf.cast(tf.cast(lean, tf.float64) + tf.cast(thirds, tf.float64) / 3, tf.float32)
    return hue - tf.floor(hue), span, value


def _coloured(hue: tf.Tensor, span: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
    """The image for which `_hue_span_value` gives these."""
    sixths, least = 6 * hue, value - span
    shares = [
        tf.maximum(2 - sixths, sixths - 4),
        1 - tf.maximum(1 - sixths, sixths - 3),
        1 - tf.maximum(3 - sixths, sixths - 5),
    ]
    planes = tf.stack([span * clip(share, 0, 1) + least for share in shares])
    # On a CPU, stacking along the last axis takes three times as long.
    return tf.transpose(planes, [*range(1, planes.shape.rank), 0])
