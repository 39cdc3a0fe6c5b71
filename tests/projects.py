"""Small real projects, and what their runs leave behind."""

import re
import shutil
import sys

import pandas as pd
import yaml

from reprotrain.project.scaffold import create_project
from tests.processes import DVC, ROOT, run
from tests.sources import write_idx

FLOW = [sys.executable, "flows/reproduce.py"]
RECIPE = "tiny: {model_size: 8, micro_batch_size: 8, epochs: 1, warmup_epochs: 0}\n"
CLAIM = "tiny: {floor: 0, statistic: any run, origin: measured, source: this test}\n"
# Overrides for a training that lasts until it is stopped.
ENDLESS = {"iterations": 10**6, "log_freq": 5, "epochs_per_ckpt": 1000}


def experiments(**changes):
    plain = {"recipe": "tiny", "dataset": "tiny", "seeds": [1]}
    return {name: plain | changes.get(name, {}) for name in ("first", "second")}


def copy_library(folder):
    """Give the processes that start in `folder` a reprotrain of their own, and return its path."""
    ignored = shutil.ignore_patterns("*.gz")
    return shutil.copytree(ROOT / "src/reprotrain", folder / "library/reprotrain", ignore=ignored)


def make_project(folder, source, experiments):
    create_project(folder)
    copy_library(folder)
    datasets = {"tiny": {"data_dir": str(source)}}
    write_params(folder, datasets=datasets, experiments=experiments, start_from={})
    return folder


def tiny_project(folder, **changes):
    """Two experiments, `first` and `second`, that train for a moment and meet their claim.

    Unless `changes` gives them other maths or seeds, they share one run.
    """
    make_project(folder, "source", experiments(**changes))
    write_idx(folder / "source")
    (folder / "configs/recipes/tiny.yml").write_text(RECIPE)
    (folder / "configs/claims/tiny.yml").write_text(CLAIM)
    return folder


def write_params(folder, **sections):
    path = folder / "params.yaml"
    existing = yaml.safe_load(path.read_text()) if path.exists() else {}
    path.write_text(yaml.safe_dump(existing | sections, sort_keys=False))


def append(path, text):
    path.write_text(path.read_text() + text)


def repro(project, *arguments, status=0):
    return run([*DVC, "repro", *arguments], project, status)


def flow_log(project):
    return (project / "outputs/logs/flow.log").read_text()


def stages_run(output):
    return set(re.findall(r"Running stage '(.*)'", output)) - {"survey"}


def seeds_trained(output):
    return re.findall(r"Saved initial checkpoint to outputs/scratch/([\w-]+/seed-\d+)", output)


def verdicts(project):
    return pd.read_csv(project / "reports/summary.csv").verdict.tolist()


def results(project):
    files = (f for part in ("runs", "validation") for f in project.glob(f"outputs/{part}/*/*/*"))
    return {file.relative_to(project): file.read_bytes() for file in files}


def resumptions(project):
    logs = project.glob("outputs/scratch/*/*/log.txt")
    return sum(log.read_text().count("Restoring training") for log in logs)
