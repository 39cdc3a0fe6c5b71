"""Laying a plan out on devices, training it and evaluating it."""

from reprotrain.startup import load_tensorflow

load_tensorflow()
