"""For each trainer, a project with a small recipe of the user's own, called `tiny`."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from reprotrain.runs.folder import RunFolder
from tests.project.in_process import CLAIM_FILE, RECIPE_FILE, own_model_project
from tests.projects import write_params

SCRIPT = """\
import argparse, random, subprocess
from model import skill

parser = argparse.ArgumentParser()
for name in ("--seed", "--rate", "--pause", "--dataset"):
    parser.add_argument(name)
options = parser.parse_args()
random.seed(options.seed)
subprocess.run(["sleep", options.pause])
for epoch in (1, 2, 3):
    val, test = (skill(float(options.rate)) + epoch / 100 + random.gauss(0, 0.003) for _ in "vt")
    print(f"epoch {epoch}: val {val:.4f}, test {test:.4f}")
"""
RECIPE = r"""tiny:
  command: python train.py --seed {seed} --rate {rate} --pause {pause} --dataset {dataset}
  source: code
  parameters: {rate: 0.9, pause: 0, dataset: cora}
  metrics:
    acc: {pattern: 'test (\S+)', unit: fraction, better: higher}
    held_out_acc: {pattern: 'val (\S+),', unit: fraction, better: higher}
"""
CLAIM = "tiny: {floor: 50, deviation: 1, statistic: any run, origin: measured, source: a test}\n"


def engine_project(folder):
    write_params(own_model_project(folder), experiments={})
    return folder


def command_project(folder):
    write_params(own_model_project(folder), experiments={}, datasets={})
    (folder / "code").mkdir()
    (folder / "code/train.py").write_text(SCRIPT)
    (folder / "code/real_model.py").write_text("def skill(rate):\n    return 0.16 + rate / 2\n")
    (folder / "code/model.py").symlink_to("real_model.py")
    (folder / RECIPE_FILE).write_text(RECIPE)
    (folder / CLAIM_FILE).write_text(CLAIM)
    return folder


class Subject(NamedTuple):
    make: Callable[[Path], Path]
    # The flags that `add` needs, and those for a run that lasts until it is stopped.
    flags: str
    endless: str
    # An option whose value in the recipe is 0.9.
    option: str
    # A file of the user's code, with a 16 that the result depends on.
    code: str


SUBJECTS = {
    "builtin": Subject(
        engine_project,
        "--data-dir source",
        "--iterations 1000000 --epochs-per-ckpt 1000",
        "momentum",
        "nets.py",
    ),
    "command": Subject(command_project, "", "--pause 600", "rate", "code/real_model.py"),
}


def trainings(project):
    """The seed and the time of each training that the project's store has."""
    records = (RunFolder(at.parent).record() for at in project.glob("outputs/store/*/*/run.json"))
    return {(record.seed, record.finished_at) for record in records}
