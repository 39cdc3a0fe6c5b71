"""Steps that pad, crop, resize, mirror, move and turn an image, or hide a part of it.

Beyond the edge, a `mode` gives what NumPy's `pad` would: a `constant` value, a `reflect`ion without
the edge pixel, a `symmetric` one with it, the `edge` pixel, or the far side by `wrap`ping.
"""

import math
from typing import Annotated, Any, Literal

import tensorflow as tf
from pydantic import Field

from reprotrain.data.augment.steps.arguments import (
    Amount,
    Amounts,
    Border,
    Channels,
    Direction,
    Interpolation,
    Margins,
    Number,
    PositiveRange,
    Probability,
    Side,
    Size,
    between,
    either,
    for_channels,
    per_image,
    sides,
    uniform,
    whole_below,
)
from reprotrain.recipes.schema.fields import LOWER_CASE

_Place = Annotated[
    Literal["centre", "top_left", "top_right", "bottom_left", "bottom_right"], LOWER_CASE
]
_TRIES = 10


def pad(
    image: tf.Tensor, pixels: Margins, mode: Border = "constant", value: Channels = (0,)
) -> tf.Tensor:
    """Adds `pixels` on every side."""
    lengths = [side + 2 * more for side, more in zip(sides(image), pixels, strict=True)]
    if mode == "constant" and len(value) == 1:  # The same, several times faster.
        channels = image.shape[-1]
        rows = tf.reshape(image, (-1, sides(image)[0], sides(image)[1] * channels))
        margins = [(more, more) for more in (0, pixels[0], pixels[1] * channels)]
        padded = tf.pad(rows, margins, constant_values=value[0])
        return tf.reshape(padded, (-1, *lengths, channels)[-image.shape.rank :])
    return _window(image, [-more for more in pixels], lengths, mode, value)


def crop(image: tf.Tensor, size: Size, place: _Place = "centre") -> tf.Tensor:
    """Keeps a window of `size` at the centre or in a corner."""
    rows, columns = _room(image, size)
    top = rows // 2 if place == "centre" else rows * ("bottom" in place)
    left = columns // 2 if place == "centre" else columns * ("right" in place)
    return _cropped(image, tf.stack([top, left]), size)


def random_crop(image: tf.Tensor, key: tf.Tensor, size: Size) -> tf.Tensor:
    """Keeps a window of `size` at a random place."""
    room = tf.stack(_room(image, size))
    start = whole_below(tf.abs(room) + 1, uniform(key, 2)) + tf.minimum(room, 0)
    return _cropped(image, start, size)


def resize(
    image: tf.Tensor, size: Size, method: Interpolation = "bilinear", antialias: bool = True
) -> tf.Tensor:
    """Resizes to `size`, whatever the image's proportions."""
    return tf.image.resize(image, size, method, antialias=antialias)


def resize_short_side(
    image: tf.Tensor, side: Side, method: Interpolation = "bilinear", antialias: bool = True
) -> tf.Tensor:
    """Resizes so that the shorter side is `side`, and keeps the proportions."""
    rows, columns = sides(image)
    shorter = min(rows, columns) if image.shape.is_fully_defined() else tf.minimum(rows, columns)
    return resize(image, (rows * side // shorter, columns * side // shorter), method, antialias)


def random_resized_crop(
    image: tf.Tensor,
    key: tf.Tensor,
    size: Size,
    area: PositiveRange = (0.08, 1),
    aspect: PositiveRange = (0.75, 4 / 3),
    method: Interpolation = "bilinear",
    antialias: bool = True,
) -> tf.Tensor:
    """Resizes a random window, by its share of the `area` and its `aspect`, as torchvision does."""
    start, extent, fits = _random_box(image, key, area, aspect)
    whole = tf.cast(tf.stack(sides(image)), tf.float32)
    # If no try fits, it is the largest central window that has an allowed aspect.
    allowed = tf.stack([whole[1] / aspect[0], whole[0] * aspect[1]])
    largest = tf.cast(tf.maximum(tf.round(tf.minimum(whole, allowed)), 1), tf.int32)
    start = tf.where(fits, start, (tf.cast(whole, tf.int32) - largest) // 2)
    (top, left), (rows, columns) = tf.unstack(start), tf.unstack(tf.where(fits, extent, largest))
    return resize(image[top : top + rows, left : left + columns], size, method, antialias)


def _random_box(
    image: tf.Tensor, key: tf.Tensor, area: tuple[float, float], aspect: tuple[float, float]
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The start and extent of the first of ten random boxes that fits, and whether any does.

    Its share of the area is uniform, and its columns over its rows are log-uniform.
    """
    draws, whole = uniform(key, _TRIES + 1, 2), tf.stack(sides(image))
    pixels = between(area, draws[1:, 0]) * tf.cast(tf.reduce_prod(whole), tf.float32)
    ratio = tf.exp(between((math.log(aspect[0]), math.log(aspect[1])), draws[1:, 1]))
    tries = tf.cast(tf.round(tf.sqrt(tf.stack([pixels / ratio, pixels * ratio], 1))), tf.int32)
    fits = tf.reduce_all((tries > 0) & (tries <= whole), 1)
    extent = tries[tf.argmax(tf.cast(fits, tf.int32) * tf.range(_TRIES, 0, -1))]
    return whole_below(whole - extent + 1, draws[0]), extent, tf.reduce_any(fits)


def mirror(image: tf.Tensor, direction: Direction = "horizontal") -> tf.Tensor:
    """Mirrors every image."""
    if direction == "vertical":
        return tf.reverse(image, [-3])
    # With three axes, a CPU reverses three times as fast.
    rows = tf.reshape(image, (-1, sides(image)[1], image.shape[-1]))
    return tf.reshape(tf.reverse(rows, [1]), tf.shape(image))


def random_mirror(
    image: tf.Tensor,
    key: tf.Tensor,
    probability: Probability = 0.5,
    direction: Direction = "horizontal",
) -> tf.Tensor:
    """Mirrors an image with this `probability`."""
    return either(uniform(key) < probability, mirror(image, direction), image)


def alternating_mirror(
    image: tf.Tensor, image_key: tf.Tensor, epoch: tf.Tensor, direction: Direction = "horizontal"
) -> tf.Tensor:
    """Mirrors a random half of the images in even epochs, and the other half in odd ones."""
    bit = tf.cast(uniform(image_key) < 0.5, tf.int32)
    return either(tf.equal((bit + epoch) % 2, 1), mirror(image, direction), image)


def shift(
    image: tf.Tensor,
    down: Number = 0,
    right: Number = 0,
    mode: Border = "constant",
    value: Channels = (0,),
) -> tf.Tensor:
    """Moves the content `down` and `right` by so many pixels. Fractions are interpolated."""
    return _shifted(image, tf.constant([down, right], tf.float32), mode, value)


def random_shift(
    image: tf.Tensor,
    key: tf.Tensor,
    pixels: Amounts,
    fractional: bool = False,
    mode: Border = "constant",
    value: Channels = (0,),
) -> tf.Tensor:
    """Moves the content by up to `pixels` each way: by whole ones, or by `fractional` amounts."""
    most = tf.constant(pixels, tf.float32)
    if fractional:
        return _shifted(image, most * (2 * uniform(key, 2) - 1), mode, value)
    if any(each % 1 for each in pixels):
        raise ValueError("pixels is no whole number, which needs fractional: true")
    most = tf.cast(most, tf.int32)
    start = whole_below(2 * most + 1, uniform(key, 2)) - most
    return _window(image, tf.unstack(start, axis=-1), sides(image), mode, value)


def random_affine(
    image: tf.Tensor,
    key: tf.Tensor,
    degrees: Amount = 0,
    zoom: PositiveRange = (1, 1),
    shear: Annotated[Amount, Field(lt=90)] = 0,
    mode: Border = "constant",
    value: Channels = (0,),
) -> tf.Tensor:
    """Turns by up to `degrees`, magnifies by `zoom`, and slants by up to `shear` degrees."""
    turn, size, slant = (per_image(each, 2) for each in tf.unstack(uniform(key, 3), axis=-1))
    angle = between((-degrees, degrees), turn) * math.pi / 180
    slope = tf.tan(between((-shear, shear), slant) * math.pi / 180)
    rows, columns = (tf.cast(side, tf.float32) for side in sides(image))
    # For each pixel of the result, from the centre, the place in the image that it shows.
    y, x = tf.meshgrid(
        tf.range(rows) - (rows - 1) / 2, tf.range(columns) - (columns - 1) / 2, indexing="ij"
    )
    y, x = tf.cos(angle) * y + tf.sin(angle) * x, tf.cos(angle) * x - tf.sin(angle) * y
    factor = between(zoom, size)
    y, x = y / factor + (rows - 1) / 2, (x + slope * y) / factor + (columns - 1) / 2

    def at(down: int, right: int) -> tf.Tensor:
        places = [tf.cast(tf.floor(y), tf.int32) + down, tf.cast(tf.floor(x), tf.int32) + right]
        return _pixels_at(image, places, mode, value)

    shares = [(place - tf.floor(place))[..., None] for place in (y, x)]
    return tf.ensure_shape(_bilinear(at, *shares), image.shape)


def cutout(
    image: tf.Tensor,
    key: tf.Tensor,
    size: Size,
    inside: bool = False,
    probability: Probability = 1,
    value: Channels = (0,),
) -> tf.Tensor:
    """Fills a box of `size` with `value`. Its centre is anywhere, unless it must stay `inside`.

    DeVries and Taylor, "Improved Regularization of Convolutional Neural Networks with Cutout"
    (arXiv:1708.04552).
    """
    draws, whole, extent = uniform(key, 3), tf.stack(sides(image)), tf.constant(size)
    if inside:
        start = whole_below(tf.maximum(whole - extent, 0) + 1, draws[..., :2])
    else:
        start = whole_below(whole, draws[..., :2]) - extent // 2
    hidden = _box(image, start, extent) & per_image(draws[..., 2] < probability)
    return tf.where(hidden, for_channels(value, image), image)


def random_erasing(
    image: tf.Tensor,
    key: tf.Tensor,
    probability: Probability = 0.5,
    area: PositiveRange = (0.02, 0.33),
    aspect: PositiveRange = (0.3, 3.3),
    value: Channels = (0,),
    noise: bool = False,
) -> tf.Tensor:
    """Fills a random box with `value`, or with standard normal `noise`, as torchvision does.

    Zhong et al., "Random Erasing Data Augmentation" (arXiv:1708.04896).
    """
    box_key, chance_key, noise_key = tf.unstack(tf.random.split(key, 3))
    # Here the aspect is rows over columns.
    start, extent, fits = _random_box(image, box_key, area, (1 / aspect[1], 1 / aspect[0]))
    hidden = _box(image, start, extent) & fits & (uniform(chance_key) < probability)
    if noise:
        return tf.where(hidden, tf.random.stateless_normal(tf.shape(image), noise_key), image)
    return tf.where(hidden, for_channels(value, image), image)


def _box(image: tf.Tensor, start: tf.Tensor, extent: tf.Tensor) -> tf.Tensor:
    offsets = (tf.range(side) - start[..., axis, None] for axis, side in enumerate(sides(image)))
    rows, columns = ((each >= 0) & (each < extent[axis]) for axis, each in enumerate(offsets))
    return (rows[..., None] & columns[..., None, :])[..., None]


def _shifted(image: tf.Tensor, by: tf.Tensor, mode: str, value: tuple[float, ...]) -> tf.Tensor:
    rows, columns = sides(image)
    start = tf.floor(-by)
    corner = tf.unstack(tf.cast(start, tf.int32), axis=-1)
    wider = _window(image, corner, (rows + 1, columns + 1), mode, value)
    shares = map(per_image, tf.unstack(-by - start, axis=-1))
    return _bilinear(lambda y, x: wider[..., y : y + rows, x : x + columns, :], *shares)


def _bilinear(at: Any, down: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
    """The mix of the four neighbours `at(0, 0)` to `at(1, 1)`, so far `down` and `right`."""
    upper, lower = ((1 - right) * at(y, 0) + right * at(y, 1) for y in (0, 1))
    return (1 - down) * upper + down * lower


def _room(image: tf.Tensor, size: tuple[int, int]) -> list[Any]:
    """How far a window can move within the image. A file that is too small gets black edges."""
    room = [side - wanted for side, wanted in zip(sides(image), size, strict=True)]
    if any(isinstance(each, int) and each < 0 for each in room):
        raise ValueError(f"{list(size)} is larger than the image, {list(image.shape[-3:-1])}")
    return room


def _cropped(image: tf.Tensor, start: tf.Tensor, size: tuple[int, int]) -> tf.Tensor:
    if not image.shape[-3:].is_fully_defined():
        return _window(image, tf.unstack(start), size)
    if image.shape.rank == 3:
        return tf.slice(image, tf.concat([start, [0]], 0), (*size, image.shape[-1]))
    return _window(image, tf.unstack(start, axis=-1), size, "edge")


def _window(
    image: tf.Tensor, start: Any, size: Any, mode: str = "constant", value: tuple[float, ...] = (0,)
) -> tf.Tensor:
    """The rows and columns of `size` from `start`, which may reach beyond the edges."""
    top, left = (per_image(tf.convert_to_tensor(first), 2) for first in start)
    places = [top + tf.range(size[0])[:, None], left + tf.range(size[1])]
    known = [length if isinstance(length, int) else None for length in size]
    shape = [*image.shape[:-3], *known, image.shape[-1]]
    return tf.ensure_shape(_pixels_at(image, places, mode, value), shape)


def _pixels_at(
    image: tf.Tensor, places: list[tf.Tensor], mode: str, value: tuple[float, ...]
) -> tf.Tensor:
    """The pixels at the rows and columns in `places`, which may lie beyond the edges."""
    height, width = sides(image)
    rows, columns = _folded(places[0], height, mode), _folded(places[1], width, mode)
    first = per_image(tf.range(tf.shape(image)[0]) * height, 2) if image.shape.rank == 4 else 0
    numbers = (first + rows) * width + columns
    pixels = tf.gather_nd(tf.reshape(image, (-1, image.shape[-1])), numbers[..., None])
    if mode != "constant":
        return pixels
    inside = tf.equal(places[0], rows) & tf.equal(places[1], columns)
    return tf.where(inside[..., None], pixels, for_channels(value, pixels))


def _folded(places: tf.Tensor, length: Any, mode: str) -> tf.Tensor:
    """The places within an axis of `length` that stand for these, which may lie outside it."""
    if mode == "wrap":
        return places % length
    if mode in ("constant", "edge"):
        return tf.clip_by_value(places, 0, length - 1)
    period = tf.maximum(2 * length - 2, 1) if mode == "reflect" else 2 * length
    places %= period
    return tf.minimum(places, period - places - int(mode == "symmetric"))
