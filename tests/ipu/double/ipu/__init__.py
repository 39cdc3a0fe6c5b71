"""A test double for Graphcore's `tensorflow.python.ipu`, as of SDK 3.4.

It refuses what the published source refuses, and computes each update on the CPU under XLA. It
knows nothing of tiles, memory or stochastic rounding.
"""

from . import (
    config,
    ipu_infeed_queue,
    ipu_outfeed_queue,
    ipu_strategy,
    optimizers,
    pipelining_ops,
    utils,
)

__all__ = [
    "config",
    "ipu_infeed_queue",
    "ipu_outfeed_queue",
    "ipu_strategy",
    "optimizers",
    "pipelining_ops",
    "utils",
]
