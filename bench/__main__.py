"""The benchmarks' command line: `python -m bench [SUITE...]`."""

import argparse
import os
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path

from bench import (
    features,
    host,
    input_speed,
    memory,
    networks,
    probes,
    scripts,
    seeds,
    study,
    workers,
)
from bench.sources import CLASSES, cifar_source, cifar_store, write_jpegs
from reprotrain.base.errors import exit_on_error


def _cifar(folder: Path) -> Path:
    return cifar_store(arguments.data_dir, folder)


def _networks(folder: Path) -> None:
    @cache
    def source(jpegs: bool) -> Path:
        if jpegs:
            return write_jpegs(folder / "jpegs", 2 * CLASSES)
        return cifar_source(arguments.data_dir, folder)

    networks.compare(arguments.networks, source, arguments.rounds, arguments.release)


SUITES: dict[str, Callable[[Path], None]] = {
    "networks": _networks,
    "input": lambda at: input_speed.compare(
        cifar_source(arguments.data_dir, at), arguments.rounds, arguments.release
    ),
    "features": lambda at: features.compare(_cifar(at), arguments.rounds),
    "second-probe": probes.second_probe,
    "probe-memory": probes.memory_by_images,
    "workers": lambda at: workers.compare(cifar_source(arguments.data_dir, at), at),
    "seeds": lambda at: seeds.compare(arguments.release, at),
    "study": study.training_share,
    "scripts": scripts.overhead,
    "host": host.host_times,
    "scaling": lambda at: memory.accumulation_scaling(_cifar(at)),
    "streams": lambda at: memory.streams(_cifar(at)),
    "recomputation": lambda _: memory.recomputation(),
    "epochs": lambda _: memory.over_epochs(),
    "preparation": memory.preparation,
}

parser = argparse.ArgumentParser(prog="python -m bench")
parser.add_argument("suites", nargs="*", help=f"{', '.join(SUITES)} [all]")
parser.add_argument("--data-dir", help="CIFAR-10; without it, random pixels in its format")
parser.add_argument("--rounds", type=int, default=11, help="Rounds of a speed comparison")
parser.add_argument("--networks", nargs="+", choices=networks.NETWORKS, help="[all]")
parser.add_argument(
    "--release",
    type=lambda text: Path(text).resolve(),
    help="A checkout of an earlier release, to compare with",
)
arguments: argparse.Namespace = parser.parse_args()
if unknown := set(arguments.suites) - set(SUITES):
    parser.error(f"unknown suite {unknown.pop()!r}")

for name in arguments.suites or SUITES:
    with exit_on_error(), tempfile.TemporaryDirectory() as folder:
        os.environ["REPROTRAIN_CACHE"] = str(Path(folder, "cache"))
        SUITES[name](Path(folder))
