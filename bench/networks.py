"""The shipped networks' images per second, beside PyTorch and an earlier release.

The contenders take turns, so that the machine's noise falls on all alike. Each uses a GPU if it
finds one.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from bench.workload import Contender, ask_in_turns

_MATRIX_SIDE = 4096
_OURS, _RELEASE, _TORCH = "reprotrain", "release", ["eager", "torch.compile"]


class Network(NamedTuple):
    """A shipped recipe, and the same work for PyTorch."""

    recipe: str
    # The name of its twin in `torch_models`.
    twin: str
    # PyTorch's batch and accumulation. A model without norms takes a whole update at once.
    micro_batch: int
    accumulation: int
    # The updates in a round, which takes two cores a few seconds.
    updates: int
    changes: Mapping[str, object] = {}
    on_jpegs: bool = False


NETWORKS = {
    "resnet20": Network("cifar10_resnet20", "resnet20", 32, 1, 20),
    "resnet20-8x16": Network(
        "cifar10_resnet20",
        "resnet20",
        8,
        16,
        5,
        {"micro_batch_size": 8, "gradient_accumulation_count": 16},
    ),
    "resnext29": Network("cifar10_resnext29_10_epochs", "resnext29", 8, 1, 8),
    "squeezenet": Network("cifar10_squeezenet_400_epochs", "squeezenet", 128, 1, 15),
    "convnet": Network("cntk_convnet", "convnet", 64, 1, 10),
    "3c3d": Network("deepobs_cifar10_3c3d_momentum", "3c3d", 128, 1, 15),
    "airbench": Network("airbench93", "airbench", 1024, 1, 1),
    # One update of the recipe's 768 images would take half a minute.
    "efficientnet": Network(
        "B0-G16-GN-Half_16IPU_2x8",
        "efficientnet",
        24,
        2,
        1,
        {"replicas": 1, "shards": 1, "global_batch_size": 48, "dataset": "images"},
        on_jpegs=True,
    ),
}


def compare(
    names: Sequence[str], source: Callable[[bool], Path], rounds: int, release: Path | None
) -> None:
    """Print a row for each network, and another in bfloat16 where the machine has it.

    `source` gives the folder of JPEGs or of CIFAR-10, and `release` is an earlier checkout.
    """
    with Contender("matmul", side=_MATRIX_SIDE) as machine:
        found = machine.ask()
        peak = 2 * _MATRIX_SIDE**3 / min(machine.ask() for _ in range(5))
    print(f"\n{found['device']}; a matrix product reaches {peak / 1e9:.0f} GFLOP/s", flush=True)
    rows = {}
    for bfloat16 in (False, True)[: 1 + found["bfloat16"]]:
        for name in names or NETWORKS:
            network, title = NETWORKS[name], name + ", bfloat16" * bfloat16
            row = rows[title] = _race(network, source(network.on_jpegs), bfloat16, rounds, release)
            row["% of peak"] = round(100 * row[_OURS] * row.pop("flops") / peak)
            print(title, row, flush=True)
    print(f"\nImages/s, medians of {rounds} rounds\n{pd.DataFrame(rows).T.to_string()}", flush=True)


def _race(
    network: Network, source: Path, bfloat16: bool, rounds: int, release: Path | None
) -> dict[str, Any]:
    work: dict[str, Any] = network._asdict() | {"data_dir": source.resolve(), "bfloat16": bfloat16}
    with ExitStack() as stack:
        # One at a time, so that each sets itself up and warms up on an idle machine.
        def started(module: str, **job: Any) -> tuple[Contender, dict[str, Any]]:
            contender = stack.enter_context(Contender(module, **work | job))
            return contender, contender.ask()

        found = {_OURS: started("whole_run")}
        found |= {name: started("pytorch", compiled=name != "eager") for name in _TORCH}
        if release:
            found[_RELEASE] = started("whole_run", checkout=release)
        if len({(each["device"], each["parameters"]) for _, each in found.values()}) > 1:
            raise RuntimeError(f"the contenders differ: {[each for _, each in found.values()]}")
        contenders = {name: contender for name, (contender, _) in found.items()}
        seconds = pd.DataFrame(ask_in_turns(contenders, rounds))
        ours = (name for name in contenders if name not in _TORCH)
        megabytes = {name: round(contenders[name].peak_of_a_round() / 1e6) for name in ours}

    def lead_over(name: str) -> str:
        low, median, high = (seconds[name] / seconds[_OURS]).quantile([0.25, 0.5, 0.75])
        return f"{median:.2f} ({low:.2f} to {high:.2f})"

    speeds = network.updates * network.micro_batch * network.accumulation / seconds.median()
    row: dict[Any, Any] = speeds.round(1).to_dict()
    row["times PyTorch"] = lead_over(str(speeds[_TORCH].idxmax()))
    row |= {"peak MB": megabytes[_OURS], "flops": found[_OURS][1]["flops"]}
    if release:
        row |= {"times the release": lead_over(_RELEASE), "its peak MB": megabytes[_RELEASE]}
    return row
