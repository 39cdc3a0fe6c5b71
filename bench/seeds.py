"""Four seeds through `dvc repro`, here and in the release.

Each timing is of a new project, from the start of `dvc repro` to its report.
"""

import os
import shutil
import sys
from pathlib import Path
from statistics import median

import pandas as pd
import yaml

from bench.flow import timed
from reprotrain.base.machine.children import search_path
from reprotrain.project.environment import NO_USAGE_REPORTING
from reprotrain.project.paths import HERE

_PAIRS = 3
_EXPERIMENT = {
    "recipe": "fashion_resnet8",
    "dataset": "fashion-mnist-sample",
    "seeds": [1, 2, 3, 4],
    "overrides": {"shards": 1, "micro_batch_size": 32, "gradient_accumulation_count": 1},
}


def timed_repro(python: Path, project: Path, environment: dict[str, str]) -> dict[str, float]:
    """Make a project with the install that `python` is of, and time its first `dvc repro`."""
    environment = environment | NO_USAGE_REPORTING | {"PATH": search_path(python)}
    timed([str(python), "-m", "reprotrain", "init", str(project)], project.parent, environment)
    params = yaml.safe_load((project / HERE.params).read_text())
    (project / HERE.params).write_text(yaml.safe_dump(params | {"experiments": {"a": _EXPERIMENT}}))
    seconds, cpu = timed([str(python), "-m", "dvc", "repro"], project, environment)
    accuracy = pd.read_csv(project / HERE.reports / "summary.csv")["measured"].item()
    shutil.rmtree(project)
    return {"seconds": seconds, "CPU seconds": cpu, "accuracy": accuracy}


def compare(release: Path | None, scratch: Path, pairs: int = _PAIRS) -> None:
    """Print each pair's times, and the median ratio. `release` is an installed checkout."""
    if release is None:
        print("\nThe seeds are not timed: that needs --release, an install to compare with")
        return
    if not (python := release / ".venv" / "bin" / "python").is_file():
        sys.exit(f"{release} has no .venv/bin/python; run `make install` there")
    installs = {
        "this": (Path(sys.executable), dict(os.environ)),
        "release": (python, {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}),
    }
    ratios = []
    for number in range(pairs):
        turns = list(installs.items())[:: -1 if number % 2 else 1]
        pair = {name: timed_repro(at, scratch / name, env) for name, (at, env) in turns}
        print(pd.DataFrame(pair).T.round(1).to_string(), flush=True)
        ratios.append(pair["release"]["seconds"] / pair["this"]["seconds"])
    print(
        f"Four seeds go through `dvc repro` {median(ratios):.2f} times as fast as in the release "
        f"({min(ratios):.2f} to {max(ratios):.2f} in {pairs} pairs)"
    )
