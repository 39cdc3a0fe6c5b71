"""The input's speed: the host's part alone, and training a model that takes almost no time."""

from contextlib import ExitStack
from pathlib import Path

import pandas as pd

from bench.workload import Contender, ask_in_turns

_RECIPES = ("airbench94", "deepobs_cifar10_3c3d_sgd", "he_resnet20", "cntk_convnet")


def compare(source: Path, rounds: int, release: Path | None) -> None:
    """Print this checkout's speeds, and those of `release`, on the CIFAR-10 in `source`."""
    source = source.resolve()
    title = "The host's part of the input, in images per CPU-second"
    _race(title, rounds, release, source=source, recipes=_RECIPES)
    title = "One dense layer after scale, pad, random_crop and random_mirror, in images per second"
    for accumulation in (1, 8):
        _race(title, rounds, release, source=source, accumulation=accumulation)


def _race(title: str, rounds: int, release: Path | None, **job: object) -> None:
    checkouts = {"ours": None} | ({"release": release} if release else {})
    with ExitStack() as stack:
        contenders = {}
        for name, checkout in checkouts.items():
            # One at a time, so that each sets itself up and warms up on an idle machine.
            contenders[name] = stack.enter_context(Contender("input_rounds", checkout, **job))
            contenders[name].ask()
        speeds = pd.concat(pd.DataFrame(each) for each in ask_in_turns(contenders, rounds))
    table = speeds.groupby(level=0, sort=False).median().round().astype(int)
    if release:
        ratios = (speeds["ours"] / speeds["release"]).groupby(level=0)
        for name, share in (("times", 0.5), ("lower quartile", 0.25), ("upper quartile", 0.75)):
            table[name] = ratios.quantile(share).round(1)
    print(f"\n{title}; medians of {rounds} rounds\n{table.to_string()}", flush=True)
