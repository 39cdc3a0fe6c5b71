"""`python -m bench [SUITE...]`"""

import argparse
import tempfile
from pathlib import Path

from bench import memory, speed
from bench.workload import prepare_data
from reprotrain.errors import exit_on_error

parser = argparse.ArgumentParser(prog="python -m bench")
parser.add_argument("suites", nargs="*", help="speed, scaling, recomputation or epochs [all]")
parser.add_argument("--data-dir", help="CIFAR-10; without it, random pixels in its format")
parser.add_argument("--rounds", type=int, default=11, help="Rounds of the speed comparison")
arguments = parser.parse_args()

with exit_on_error(), tempfile.TemporaryDirectory() as folder:
    store = prepare_data(arguments.data_dir, Path(folder))
    suites = {
        "speed": lambda: speed.compare(store, arguments.rounds),
        "scaling": lambda: memory.accumulation_scaling(store),
        "recomputation": memory.recomputation,
        "epochs": memory.over_epochs,
    }
    if unknown := set(arguments.suites) - set(suites):
        parser.error(f"unknown suite {unknown.pop()!r}")
    for name in arguments.suites or suites:
        suites[name]()
