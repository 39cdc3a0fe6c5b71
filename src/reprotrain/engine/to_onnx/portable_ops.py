"""Stand-ins for the TensorFlow ops that tf2onnx lacks, or converts to other arithmetic.

The usual resizes follow TensorFlow's kernels to the last bit. Preprocessing may round pixels
afterwards, and would turn any smaller difference into a whole grey level.
"""

import math
from collections.abc import Callable

import tensorflow as tf

_Filter = Callable[[tf.Tensor], tf.Tensor]
_AXES = (1, 2)
# Without antialiasing, TensorFlow's bicubic resize tells so many places apart within a pixel.
_CUBIC_PLACES = 1024


def _triangle(x: tf.Tensor) -> tf.Tensor:
    return tf.maximum(1 - tf.abs(x), 0)


def _cubic(x: tf.Tensor) -> tf.Tensor:
    x = tf.abs(x)
    near, far = (1.5 * x - 2.5) * x * x + 1, ((-0.5 * x + 2.5) * x - 4) * x + 2
    return tf.where(x < 1, near, tf.where(x < 2, far, 0))


def _lanczos3(x: tf.Tensor) -> tf.Tensor:
    angle = math.pi * tf.maximum(tf.abs(x), 1e-4)
    return tf.where(tf.abs(x) < 3, 3 * tf.sin(angle) * tf.sin(angle / 3) / tf.square(angle), 0)


# Each filter and its radius, by TensorFlow's name.
_FILTERS = {b"triangle": (_triangle, 1), b"keyscubic": (_cubic, 2), b"lanczos3": (_lanczos3, 3)}


def _filtered_resize(op: tf.Operation) -> tf.Tensor | None:
    images, sides, scales, translations = op.inputs
    if op.get_attr("kernel_type") not in _FILTERS:
        return None
    weigh, radius = _FILTERS[op.get_attr("kernel_type")]
    for axis in _AXES:
        step = 1 / scales[axis - 1]
        centres = _centres(sides[axis - 1]) * step - step * translations[axis - 1]
        width = tf.maximum(step, 1) if op.get_attr("antialias") else tf.constant(1.0)
        images = _resampled(images, axis, centres, radius * width, _widened(weigh, width))
    return images


def _widened(weigh: _Filter, width: tf.Tensor) -> _Filter:
    # ONNX Runtime would turn the product with a quotient of 1 into a division.
    return lambda distances: weigh(distances * tf.math.reciprocal(width))


def _bicubic_resize(op: tf.Operation) -> tf.Tensor | None:
    if not op.get_attr("half_pixel_centers"):
        return None
    images = op.inputs[0]
    for axis in _AXES:
        centres, step = _grid(op, axis)
        centres = tf.round((centres * step - 0.5) * _CUBIC_PLACES) / _CUBIC_PLACES + 0.5
        images = _resampled(images, axis, centres, 2.0, _cubic)
    return images


def _area_resize(op: tf.Operation) -> tf.Tensor | None:
    if op.get_attr("align_corners"):
        return None
    images = op.inputs[0]
    for axis in _AXES:
        centres, step = _grid(op, axis)
        images = _resampled(images, axis, centres * step, (step + 1) / 2, _overlap(step / 2))
    return images


def _overlap(reach: tf.Tensor) -> _Filter:
    return lambda x: tf.maximum(tf.minimum(x + 0.5, reach) - tf.maximum(x - 0.5, -reach), 0)


def _bilinear_resize(op: tf.Operation) -> tf.Tensor | None:
    if op.get_attr("align_corners"):
        return None
    images = tf.cast(op.inputs[0], tf.float32)
    for axis in reversed(_AXES):
        centres, step = _grid(op, axis)
        is_centred = op.get_attr("half_pixel_centers")
        places = centres * step - 0.5 if is_centred else tf.floor(centres) * step
        before, after = (_taken(images, axis, edge(places)) for edge in (tf.floor, tf.math.ceil))
        images = before + (after - before) * _along(axis, places - tf.floor(places))
    return images


def _nearest_resize(op: tf.Operation) -> tf.Tensor | None:
    if not op.get_attr("half_pixel_centers"):
        return None
    images = op.inputs[0]
    for axis in _AXES:
        centres, step = _grid(op, axis)
        images = _taken(images, axis, tf.floor(centres * step))
    return images


def _grid(op: tf.Operation, axis: int) -> tuple[tf.Tensor, tf.Tensor]:
    """The centres of a resize's new pixels along an axis, and their size in old pixels."""
    images, side = op.inputs[0], op.inputs[1][axis - 1]
    # Dividing by a constant becomes multiplying by its inverse, which float32 would round.
    step = tf.cast(tf.shape(images)[axis], tf.float64) / tf.cast(side, tf.float64)
    return _centres(side), tf.cast(step, tf.float32)


def _resampled(
    images: tf.Tensor, axis: int, centres: tf.Tensor, reach: tf.Tensor | float, weigh: _Filter
) -> tf.Tensor:
    """Weighted means of the pixels within `reach` of each of `centres`, along an axis."""
    images, count = tf.cast(images, tf.float32), tf.cast(2 * tf.math.ceil(reach) + 1, tf.int32)
    places = tf.cast(tf.range(count), tf.float32)[:, None] + tf.math.ceil(centres - reach - 0.5)
    is_inside = (places >= 0) & (places < _length(images, axis))
    weights = tf.where(is_inside, weigh(places + 0.5 - centres), 0)
    weights *= tf.math.reciprocal(tf.cumsum(weights)[-1])  # Unlike a sum, it has a fixed order.

    def term(number: tf.Tensor | int) -> tf.Tensor:
        pixels = _taken(images, axis, tf.gather(places, number))
        return pixels * _along(axis, tf.gather(weights, number))

    return tf.while_loop(lambda n, _: n < count, lambda n, x: (n + 1, x + term(n)), (1, term(0)))[1]


def _centres(side: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.range(side), tf.float32) + 0.5


def _length(images: tf.Tensor, axis: int) -> tf.Tensor:
    return tf.cast(tf.shape(images)[axis], tf.float32)


def _taken(images: tf.Tensor, axis: int, places: tf.Tensor) -> tf.Tensor:
    """The rows or columns at `places`, or the nearest that there are."""
    places = tf.maximum(tf.minimum(places, _length(images, axis) - 1), 0)
    return tf.gather(images, tf.cast(places, tf.int32), axis=axis)


def _along(axis: int, values: tf.Tensor) -> tf.Tensor:
    return tf.reshape(values, [-1, 1, 1] if axis == 1 else [-1, 1])


def _floor_quotient(op: tf.Operation) -> tf.Tensor | None:
    """Python's `//` on integers. ONNX's division rounds a negative quotient up."""
    x, y = op.inputs
    if not x.dtype.is_integer:
        return None
    return tf.cast(tf.floor(tf.cast(x, tf.float64) / tf.cast(y, tf.float64)), x.dtype)


def _floor_remainder(op: tf.Operation) -> tf.Tensor | None:
    quotient = _floor_quotient(op)
    return None if quotient is None else op.inputs[0] - quotient * op.inputs[1]


# By the type of the op. Each computes that op's result, or returns None to leave it as it is.
STAND_INS: dict[str, Callable[[tf.Operation], tf.Tensor | None]] = {
    "ScaleAndTranslate": _filtered_resize,
    "ResizeArea": _area_resize,
    "ResizeBicubic": _bicubic_resize,
    "ResizeBilinear": _bilinear_resize,
    "ResizeNearestNeighbor": _nearest_resize,
    "FloorDiv": _floor_quotient,
    "FloorMod": _floor_remainder,
    "Erfc": lambda op: 1 - tf.math.erf(op.inputs[0]),
}
