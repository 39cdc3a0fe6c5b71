"""The share of a study's time in which it trains: three variants, each with three seeds.

Each timing is of a new project, from the start of its command to the report.
"""

from pathlib import Path

import pandas as pd

from bench.flow import COMMANDS, timed
from reprotrain import Project
from reprotrain.project.environment import child_environment


def seconds_covered(spans: list[tuple[float, float]]) -> float:
    """The length of the union of these spans, each a start and an end."""
    total, reached = 0.0, 0.0
    for start, end in sorted(spans):
        total, reached = total + max(end - max(start, reached), 0), max(reached, end)
    return total


def training_share(scratch: Path) -> None:
    """Print each command's time, and the part of it in which any run was making updates."""
    settings = child_environment() | {"PREFECT_HOME": str(scratch)}
    settings.pop("PYTHONDONTWRITEBYTECODE", None)  # Or each stage compiles the package anew.
    rows = {}
    for number, (name, command) in enumerate(COMMANDS.items()):
        project = Project.init(scratch / str(number))
        project.remove("quickstart")
        project.add_study("fashion_resnet8", {"label_smoothing": [0, 0.1, 0.2]})
        seconds, _ = timed(command, project.root, settings)
        runs = pd.read_csv(project.root / "reports/runs.csv", parse_dates=["finished_at"])
        ends = runs["finished_at"].map(pd.Timestamp.timestamp)
        training = seconds_covered(list(zip(ends - runs["training_seconds"], ends, strict=True)))
        rows[name] = {
            "seconds": seconds,
            "training": training,
            "share in %": 100 * training / seconds,
            "median run": runs["training_seconds"].median(),
        }
    print(f"\nA study of nine runs\n{pd.DataFrame(rows).T.round(1).to_string()}", flush=True)
