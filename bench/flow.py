"""`python -m bench.flow`: the flow against `dvc repro`, where neither has anything to do.

One short experiment is trained. Its outputs are copied under the other experiments' names and
committed to DVC, so that the project is built in a minute or two.
"""

import argparse
import copy
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import yaml

from reprotrain.project.environment import child_environment
from reprotrain.project.paths import HERE
from reprotrain.project.scaffold import create_project

COMMANDS = {
    "dvc repro": [sys.executable, "-m", "dvc", "repro"],
    "flow": [sys.executable, "flows/reproduce.py"],
}
_EXPERIMENT = {
    "recipe": "fashion_resnet8",
    "dataset": "fashion-mnist-sample",
    "seeds": [1],
    "overrides": {"iterations": 10},
}


def build_project(project: Path, count: int) -> None:
    """Make a project in which `count` experiments have finished."""
    create_project(project)
    first, *others = names = [f"experiment{number}" for number in range(count)]
    _list_experiments(project, [first])
    _run(project, COMMANDS["dvc repro"])
    _list_experiments(project, names)
    _run(project, [*COMMANDS["dvc repro"], "survey"])
    for name in others:
        for folder in (HERE.plans, HERE.runs, HERE.validation):
            shutil.copytree(project / folder / first, project / folder / name)
        shutil.copyfile(project / HERE.entries / first, project / HERE.entries / name)
    _run(project, [sys.executable, "-m", "dvc", "commit", "--force", "dvc.yaml"])
    _run(project, [*COMMANDS["dvc repro"], "--force", "--single-item", "report"])


def compare(project: Path, pairs: int) -> None:
    """Time both commands in turn, and print each pair's seconds and the median ratios."""
    lock = (project / "dvc.lock").read_bytes()
    ratios = []
    for _ in range(pairs):
        (dvc_wall, dvc_cpu), (wall, cpu) = (_run(project, c) for c in COMMANDS.values())
        print(
            f"dvc repro {dvc_wall:.1f} s ({dvc_cpu:.1f} CPU), flow {wall:.1f} s ({cpu:.1f} CPU)",
            flush=True,
        )
        ratios.append((wall / dvc_wall, cpu / dvc_cpu))
    if (project / "dvc.lock").read_bytes() != lock:
        sys.exit("dvc.lock has changed, so a command had something to do; run this again")
    by_clock, by_cpu = map(median, zip(*ratios, strict=True))
    print(f"The flow takes {by_clock:.2f} times as long, and {by_cpu:.2f} times the CPU time")


def _list_experiments(project: Path, names: list[str]) -> None:
    params = yaml.safe_load((project / HERE.params).read_text())
    params["experiments"] = {name: copy.deepcopy(_EXPERIMENT) for name in names}
    (project / HERE.params).write_text(yaml.safe_dump(params))


def _run(project: Path, command: list[str]) -> tuple[float, float]:
    prefect = {"PREFECT_HOME": str(project / HERE.prefect_home)}
    return timed(command, project, child_environment() | prefect)


def timed(command: list[str], folder: Path, environment: dict[str, str]) -> tuple[float, float]:
    """The seconds that a command takes by the clock, and in CPU time. It must succeed."""
    start, cpu_before = time.perf_counter(), _cpu_seconds_of_children()
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return time.perf_counter() - start, _cpu_seconds_of_children() - cpu_before


def _cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    """Build the project, unless `--project` names one that exists, and time it."""
    parser = argparse.ArgumentParser(prog="python -m bench.flow", description=__doc__)
    parser.add_argument("--experiments", type=int, default=30, help="[30]")
    parser.add_argument("--pairs", type=int, default=5, help="[5]")
    parser.add_argument("--project", type=Path, help="Keep the project here, or use it again")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        project = (arguments.project or Path(temporary, "project")).resolve()
        if not project.exists():
            build_project(project, arguments.experiments)
        compare(project, arguments.pairs)


if __name__ == "__main__":
    main()
