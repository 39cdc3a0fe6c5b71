"""The machine as a contender: what it is, and its peak, which is one large matrix product."""

import sys

from bench import workload
from reprotrain.engine.placement.devices import find_machine

import tensorflow as tf  # isort: skip  # After the engine, which gives it its settings.

machine = find_machine("auto")
sys.stdin.readline()
workload.answer(
    {"device": f"{machine.kind} x {machine.capacity}", "bfloat16": machine.bfloat16_is_fast}
)
matrix = tf.random.normal([workload.job()["side"]] * 2)
# Reading a value makes a GPU finish.
workload.serve_rounds(lambda: float(tf.matmul(matrix, matrix)[0, 0]))
