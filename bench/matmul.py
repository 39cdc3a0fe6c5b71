"""The machine's peak: one large matrix product on all cores."""

import importlib

from bench import workload

importlib.import_module("reprotrain.engine")  # With the engine's own settings.
import tensorflow as tf  # noqa: E402

matrix = tf.random.normal([workload.job()["side"]] * 2)
workload.serve_rounds(lambda: tf.matmul(matrix, matrix))
