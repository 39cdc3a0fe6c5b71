"""Laying a plan out on devices, training it and evaluating it."""

from reprotrain.engine.startup import load_tensorflow

load_tensorflow()
