"""Pillow's resize in TensorFlow's ops, with its fixed-point arithmetic and so with its very bytes.

In floats, a sum that is close to a half would round one way here and the other way in an export.
"""

import tensorflow as tf

_BITS = 22  # After Pillow's fixed point.
_ONE = 2**_BITS
_SUPPORTS = {"bilinear": 1, "bicubic": 2}


def pillow_resized(image: tf.Tensor, sides: tf.Tensor, method: str) -> tf.Tensor:
    """An RGB image of bytes at `sides` rows and columns.

    Its width changes first. Recent versions of Pillow turn that round where the height shrinks far
    more, which rounds differently.
    """
    for length in (sides[1], sides[0]):
        image = _with_rows(tf.transpose(image, (1, 0, 2)), length, method)
    return image


def _with_rows(image: tf.Tensor, length: tf.Tensor, method: str) -> tf.Tensor:
    shape = tf.shape(image)
    rows, weights = _taps(shape[0], length, method)
    flat = tf.reshape(image, (shape[0], -1))

    def add_tap(tap: tf.Tensor, total: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        pixels = tf.cast(tf.gather(flat, tf.gather(rows, tap)), tf.int32)
        return tap + 1, total + pixels * tf.gather(weights, tap)[:, tf.newaxis]

    # One tap at a time, since all at once would take sixteen times the memory of the image.
    _, total = tf.while_loop(
        lambda tap, _: tap < tf.shape(rows)[0],
        add_tap,
        (0, tf.fill((length, shape[1] * 3), _ONE // 2)),
        (tf.TensorShape(()), tf.TensorShape((None, None))),
        parallel_iterations=1,
    )
    rounded = tf.bitwise.right_shift(tf.clip_by_value(total, 0, 255 * _ONE), _BITS)
    return tf.reshape(tf.cast(rounded, tf.uint8), (length, shape[1], 3))


def _taps(held: tf.Tensor, length: tf.Tensor, method: str) -> tuple[tf.Tensor, tf.Tensor]:
    """Which of `held` rows make each of `length` new ones, and their weights: (tap, new row)."""
    step = tf.cast(held, tf.float64) / tf.cast(length, tf.float64)
    stretch = tf.maximum(step, 1)
    support = _SUPPORTS[method] * stretch
    centres = (tf.cast(tf.range(length), tf.float64) + 0.5) * step
    first = tf.maximum(tf.cast(centres - support + 0.5, tf.int32), 0)
    rows = first + tf.range(tf.cast(tf.math.ceil(2 * support), tf.int32))[:, tf.newaxis]
    d = tf.abs((tf.cast(rows, tf.float64) - centres + 0.5) * (1 / stretch))
    weights = 1 - d
    if method == "bicubic":
        near, far = (1.5 * d - 2.5) * d * d + 1, (((d - 5) * d + 8) * d - 4) * -0.5
        weights = tf.where(d < 1, near, far)
    weights *= tf.cast((d < _SUPPORTS[method]) & (rows < held), tf.float64)
    weights = weights / tf.reduce_sum(weights, 0) * _ONE
    return tf.minimum(rows, held - 1), tf.cast(weights + 0.5 * tf.sign(weights), tf.int32)
