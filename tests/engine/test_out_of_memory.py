"""Running out of memory ends in advice, and no other failure is taken for it."""

import numpy as np
import pytest
import tensorflow as tf

from reprotrain.base.errors import InputError
from reprotrain.engine.placement.device_use import using_devices
from tests.processes import run
from tests.training import known_options
from tests.workers import command


def failing(kind, message):
    def fail():
        raise kind(None, None, message)

    return fail


@pytest.mark.parametrize(
    "allocate",
    [
        # TensorFlow waits ten seconds for memory to be freed.
        pytest.param(lambda: tf.fill([2**30, 2**28], 1.0), marks=pytest.mark.slow),
        lambda: np.empty(2**60, np.uint8),
        failing(tf.errors.ResourceExhaustedError, "Out of memory while trying to allocate 9 bytes"),
        failing(tf.errors.InternalError, "Failed copying input: Dst tensor is not initialized."),
    ],
)
def test_lack_of_memory_becomes_advice(allocate):
    advice = r"^memory ran out \(.+\)\. .*a smaller --micro-batch-size"
    with pytest.raises(InputError, match=advice), using_devices(known_options(micro_batch_size=8)):
        allocate()


def test_a_full_disk_is_not_taken_for_lack_of_memory():
    with pytest.raises(tf.errors.ResourceExhaustedError), using_devices(known_options()):
        failing(tf.errors.ResourceExhaustedError, "events; No space left on device")()


@pytest.mark.slow
def test_a_training_that_runs_out_of_memory_exits_as_bad_input(tiny_source, tmp_path):
    (tmp_path / "greedy.py").write_text("""
import keras, tensorflow as tf

def build(classes):
    def greedy(x):
        side = tf.cast(tf.reduce_sum(tf.abs(x)) > 0, tf.int64) * 2**29 + 1
        return x + tf.reduce_mean(tf.random.stateless_uniform([side, side], [1, 2]))

    last = keras.layers.Lambda(greedy, (classes,))
    return keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(classes), last])
""")
    output = run(command(tiny_source, model="greedy:build", model_size=None), tmp_path, status=2)
    assert "error: memory ran out (OOM when allocating" in output
    assert "Traceback" not in output
