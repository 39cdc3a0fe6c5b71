"""The types of the steps' arguments, and what several steps share, for one image or a batch."""

import math
from collections.abc import Sequence
from contextlib import suppress
from fractions import Fraction
from typing import Annotated, Any, Literal

import tensorflow as tf
from pydantic import AfterValidator, BeforeValidator, Field

from reprotrain.recipes.schema.fields import LOWER_CASE

MAX_SIDE = 4096


def _fraction(value: Any) -> Any:
    if isinstance(value, str) and value.count("/") == 1:
        with suppress(ValueError, ZeroDivisionError, OverflowError):
            above, below = map(float, value.split("/"))
            return float(Fraction(above) / Fraction(below))
    return value


def _repeated(times: int) -> BeforeValidator:
    return BeforeValidator(lambda v: v if isinstance(v, list | tuple) else [v] * times)


def _rising(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError("a range goes from low to high")
    return bounds


# A number, which may be written as a fraction such as 1/255.
Number = Annotated[float, BeforeValidator(_fraction)]
Positive = Annotated[Number, Field(gt=0)]
Amount = Annotated[Number, Field(ge=0)]
Probability = Annotated[Number, Field(ge=0, le=1)]
# One value for each channel, or one for all.
Channels = Annotated[tuple[Number, ...], _repeated(1), Field(min_length=1)]
PositiveChannels = Annotated[tuple[Positive, ...], _repeated(1), Field(min_length=1)]
Side = Annotated[int, Field(gt=0, le=MAX_SIDE)]
_Margin = Annotated[int, Field(ge=0, le=MAX_SIDE)]
# Rows and columns, or one number for both.
Size = Annotated[tuple[Side, Side], _repeated(2)]
Margins = Annotated[tuple[_Margin, _Margin], _repeated(2)]
Amounts = Annotated[tuple[Amount, Amount], _repeated(2)]
Range = Annotated[tuple[Amount, Amount], AfterValidator(_rising)]
PositiveRange = Annotated[tuple[Positive, Positive], AfterValidator(_rising)]
# What lies beyond an image's edge, by NumPy's names.
Border = Annotated[Literal["constant", "reflect", "symmetric", "edge", "wrap"], LOWER_CASE]
Interpolation = Annotated[Literal["bilinear", "bicubic", "nearest", "area", "lanczos3"], LOWER_CASE]
Direction = Annotated[Literal["horizontal", "vertical"], LOWER_CASE]


def uniform(key: tf.Tensor, *shape: int) -> tf.Tensor:
    """Uniform numbers in [0, 1) of this shape for each image. A batch's come ready drawn."""
    if key.dtype.is_floating:
        return tf.reshape(tf.slice(key, (0, 0), (-1, math.prod(shape))), (-1, *shape))
    return tf.raw_ops.StatelessRandomUniform(shape=tf.constant(shape, tf.int32), seed=key)


def between(bounds: Sequence[float], fraction: tf.Tensor) -> tf.Tensor:
    """The number that lies `fraction` of the way through `bounds`."""
    return bounds[0] + (bounds[1] - bounds[0]) * fraction


def whole_below(limit: tf.Tensor | int, fraction: tf.Tensor) -> tf.Tensor:
    """The whole number from 0 to `limit` - 1 that a uniform `fraction` selects."""
    return tf.minimum(tf.cast(fraction * tf.cast(limit, tf.float32), tf.int32), limit - 1)


def sides(image: tf.Tensor) -> tuple[Any, Any]:
    """An image's rows and columns: as numbers where those are fixed, and otherwise as tensors."""
    rows, columns = (image.shape[axis] or tf.shape(image)[axis] for axis in (-3, -2))
    return rows, columns


def per_image(values: tf.Tensor, axes: int = 3) -> tf.Tensor:
    """A value for each image, shaped to broadcast over so many further `axes`."""
    return tf.reshape(values, (-1, *(1,) * axes)) if values.shape.rank else values


def either(condition: tf.Tensor, chosen: tf.Tensor, other: tf.Tensor) -> tf.Tensor:
    """For each image, `chosen` if its `condition` holds, and otherwise `other`."""
    # On a CPU, this op takes a tenth of the time of `tf.where` with broadcasting.
    return tf.raw_ops.Select(condition=condition, x=chosen, y=other)


def divided(above: tf.Tensor, below: Any) -> tf.Tensor:
    """The quotient, for a positive divisor, rounded alike in every graph."""
    # The maximum is always `below`. If TensorFlow or XLA could tell that it is one number for many
    # values, they would multiply by its reciprocal.
    return above / tf.maximum(tf.minimum(above, 0), below)


def for_channels(values: tuple[float, ...], image: tf.Tensor) -> tf.Tensor:
    """The values as a tensor, once they are known to fit the image's channels."""
    if len(values) not in (1, image.shape[-1]):
        raise ValueError(f"{list(values)} does not fit an image of {image.shape[-1]} channels")
    return tf.constant(values, tf.float32)
