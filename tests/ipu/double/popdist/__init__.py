"""PopDist as far as Graphcore's examples show it, for the `poprun` beside it."""

import itertools
import os
import time
from pathlib import Path

import numpy as np

_rounds = itertools.count()


def setting(name):
    return int(os.environ[f"POPRUN_{name}"])


def init():
    assert setting("NUM_REPLICAS") % setting("NUM_INSTANCES") == 0


def getInstanceIndex():
    return setting("INSTANCE")


def summed_over_instances(arrays):
    """Not PopDist's. It stands in for the links between IPUs, with files in the shared folder."""
    number = next(_rounds)
    files = [Path(f"sums-{number}-{index}.npz") for index in range(setting("NUM_INSTANCES"))]
    np.savez(partial := f"partial-{getInstanceIndex()}.npz", *arrays)
    Path(partial).rename(files[getInstanceIndex()])
    while not all(file.exists() for file in files):
        time.sleep(0.01)
    return [sum(parts) for parts in zip(*(np.load(file).values() for file in files))]
