"""A stand-in for `dvc repro` that runs a project's stage scripts in this process.

That saves importing TensorFlow for each stage. Like DVC, it reads dvc.yaml, skips a stage whose
inputs and outputs are as it left them, and deletes the outputs of any other before running it.
It has no cache, so it never restores an output.
"""

import hashlib
import io
import json
import runpy
import shlex
import shutil
import sys
from contextlib import redirect_stderr, redirect_stdout
from functools import reduce
from pathlib import Path

import pytest
import yaml

from reprotrain.project.scaffold import create_project
from tests.processes import ROOT
from tests.projects import write_params
from tests.sources import write_idx

RECIPE_FILE, CLAIM_FILE = Path("configs/recipes/tiny.yml"), Path("configs/claims/tiny.yml")
ENTRY = {"recipe": "tiny", "dataset": "tiny", "seeds": [1]}
_RECIPE = """\
tiny:
  model: nets:small
  micro_batch_size: 8
  epochs: 2
  optimiser: momentum
  abs_learning_rate: 0.1
  weight_decay: 0.001
  train_with_valid_preprocessing: true
"""
_CLAIM = "tiny: {floor: 50, deviation: 1, statistic: any run, origin: measured, source: a test}\n"
_LOCK = Path(".dvc/tmp/in-process.json")


def own_model_project(folder):
    """Make a project whose one experiment, `first`, trains a small model of its own."""
    create_project(folder)
    for file in folder.glob("configs/*/*.yml"):  # Every stage would parse them.
        if file.name != "quickstart.yml":
            file.unlink()
    write_idx(folder / "source")
    shutil.copyfile(ROOT / "tests/nets.py", folder / "nets.py")
    (folder / RECIPE_FILE).write_text(_RECIPE)
    (folder / CLAIM_FILE).write_text(_CLAIM)
    write_params(folder, datasets={"tiny": {"data_dir": "source"}}, experiments={"first": ENTRY})
    return folder


def run_script(script, *arguments):
    """Run a stage's script in the current folder. Return its output, and whether it succeeded."""
    output, succeeded = io.StringIO(), True
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(output), redirect_stderr(output):
        patch.setattr(sys, "argv", [script, *arguments])
        patch.setattr(sys, "path", [*sys.path])
        patch.setattr(sys, "dont_write_bytecode", True)
        sys.modules.pop("nets", None)
        try:
            runpy.run_path(script)
        except SystemExit:
            succeeded = False
        finally:
            sys.modules.pop("nets", None)
    return output.getvalue(), succeeded


def repro_in_process(report=False):
    """Run the current folder's stale stages. The output ends with the error if one failed."""
    params, output = yaml.safe_load(Path("params.yaml").read_text()), ""
    lock = json.loads(_LOCK.read_text()) if _LOCK.is_file() else {}
    for name, stage in _stages(params, report):
        if not stage.get("always_changed") and lock.get(name) == _state(stage, params):
            continue
        for path in (Path(out) for out in stage["outs"] if isinstance(out, str)):
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        printed, succeeded = run_script(*shlex.split(stage["cmd"])[1:])
        output += f"Running stage '{name}'\n{printed}"
        if not succeeded:
            break
        lock[name] = _state(stage, params)
    _LOCK.write_text(json.dumps(lock))
    return output


def _stages(params, report):
    """Yield each stage's name and definition. An experiment must follow the one it starts from."""
    stages = yaml.safe_load(Path("dvc.yaml").read_text())["stages"]

    def filled(kind, key, item=""):
        text = json.dumps(stages[kind]["do"]).replace("${key}", key)
        text = text.replace("${item}", item).replace("${item.dataset}", item)
        return f"{kind}@{key}", json.loads(text)

    yield "survey", stages["survey"]
    yield from (filled("prepare", name) for name in params["datasets"])
    for name, entry in params["experiments"].items():
        if name in params["start_from"]:
            yield filled("start", name, params["start_from"][name])
        for kind in ("resolve", "train", "validate"):
            yield filled(kind, name, entry["dataset"])
    if report:
        yield "report", stages["report"]


def _state(stage, params):
    outs = [out if isinstance(out, str) else next(iter(out)) for out in stage["outs"]]
    roots = map(Path, [*stage.get("deps", []), *outs])
    files = sorted(file for root in roots for file in (root, *root.rglob("*")) if file.is_file())
    values = [reduce(dict.get, key.split("."), params) for key in stage.get("params", [])]
    hashes = {str(file): hashlib.sha256(file.read_bytes()).hexdigest() for file in files}
    return json.dumps([values, hashes])
