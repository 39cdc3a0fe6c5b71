"""The stand-ins under ONNX Runtime, against TensorFlow's own kernels and Python's arithmetic."""

from functools import partial

import numpy as np
import pytest
import tensorflow as tf

from reprotrain.base.machine.startup import load_onnx_runtime
from reprotrain.engine.to_onnx.onnx_export import converted

SIZE = (23, 31)
EXACT = {
    "bicubic": partial(tf.image.resize, method="bicubic", antialias=True),
    "bilinear": partial(tf.image.resize, antialias=True),
    "aliased_bilinear": tf.image.resize,
    "tf1_bilinear": tf.compat.v1.image.resize_bilinear,
    "nearest": partial(tf.image.resize, method="nearest"),
}
CLOSE = {
    "aliased_bicubic": partial(tf.image.resize, method="bicubic"),
    "lanczos3": partial(tf.image.resize, method="lanczos3", antialias=True),
    "aliased_lanczos3": partial(tf.image.resize, method="lanczos3"),
    "area": partial(tf.image.resize, method="area"),
}


def in_onnx(function, spec):
    model = converted(lambda x, _: {"result": function(x)}, spec, {})
    session = load_onnx_runtime().InferenceSession(model.SerializeToString())
    return lambda x: session.run(None, {"images": x})[0]


@pytest.mark.parametrize(
    "method", [*EXACT, *(pytest.param(name, marks=pytest.mark.slow) for name in CLOSE)]
)
def test_a_resize_is_tensorflows(method):
    resize = partial((EXACT | CLOSE)[method], size=SIZE)
    theirs = in_onnx(resize, tf.TensorSpec((None, None, None, 3)))
    for sides in (SIZE, (1, 1), (7, 9), (46, 93), (100, 17), (375, 500)):
        images = np.float32(np.random.default_rng(0).integers(256, size=(2, *sides, 3)))
        allowed = 0 if method in EXACT else 0.01  # Of a grey level.
        np.testing.assert_allclose(theirs(images), resize(images), rtol=0, atol=allowed)


def test_negative_integers_are_divided_as_in_python():
    numbers = np.arange(-9, 10, dtype=np.int32)
    spec = tf.TensorSpec((None,), tf.int32)
    divide = in_onnx(lambda x: tf.stack([x // 4, x % 4, x // -3, x % -3]), spec)
    assert divide(numbers).T.tolist() == [[*divmod(n, 4), *divmod(n, -3)] for n in range(-9, 10)]
