"""What each edit of a finished project trains again, and what the verdict then is.

Every row runs twice: under real DVC among the slow tests, and by default with the stages' scripts
called in this process, after deleting their outputs as DVC does.
"""

import os
import re
import runpy
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

from reprotrain import InputError
from reprotrain.project.cleanup import clean, remove_experiments
from reprotrain.project.outcomes import project_outcome, record_reproduction
from reprotrain.project.params import read_params
from reprotrain.project.scaffold import create_project
from reprotrain.project.scratch import request_retraining
from reprotrain.runs.folder import RunFolder
from reprotrain.runs.run_store import damage_in
from tests.processes import DVC, ROOT, run
from tests.projects import append, write_params
from tests.sources import write_idx

NETS = (ROOT / "tests/nets.py").read_text()
RECIPE = """\
tiny:
  model: nets:small
  micro_batch_size: 8
  epochs: 2
  optimiser: momentum
  abs_learning_rate: 0.1
  weight_decay: 0.001
  train_with_valid_preprocessing: true
"""
CLAIM = "tiny: {floor: 50, deviation: 1, statistic: any run, origin: measured, source: a test}\n"
ENTRY = {"recipe": "tiny", "dataset": "tiny", "seeds": [1]}
CLAIM_FILE, RECIPE_FILE = Path("configs/claims/tiny.yml"), Path("configs/recipes/tiny.yml")


class InProcess:
    def __init__(self, capfd):
        self._capfd = capfd

    def repro(self):
        """The output, which ends with the error if a stage failed."""
        params = yaml.safe_load(Path("params.yaml").read_text())
        stages = [("survey", [], [])]
        stages += [("prepare", [n], [f"data/{n}"]) for n in params["datasets"]]
        for name, entry in params["experiments"].items():
            both = [name, entry["dataset"]]
            stages += [("resolve", [name], []), ("train", both, [f"runs/{name}"])]
            stages += [("validate", both, [f"validation/{name}"])]
        for stage, arguments, outputs in stages:
            for output in outputs:
                shutil.rmtree(Path("outputs", output), ignore_errors=True)
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(sys, "argv", [f"stages/{stage}.py", *arguments])
                patch.setattr(sys, "path", [*sys.path])
                patch.setattr(sys, "dont_write_bytecode", True)
                try:
                    runpy.run_path(sys.argv[0])
                except SystemExit:
                    break
                finally:
                    sys.modules.pop("nets", None)
        return "".join(self._capfd.readouterr())

    def clone(self):
        """Only what Git and DVC carry."""
        for folder in ("store", "scratch", "earlier-data"):
            shutil.rmtree(Path("outputs", folder), ignore_errors=True)


class UnderDvc:
    def __init__(self, capfd):
        pass

    def repro(self):
        return run([*DVC, "repro"], Path.cwd(), status=None)

    def clone(self):
        here, git = Path.cwd(), ["git", "-c", "user.name=test", "-c", "user.email="]
        run([*DVC, "remote", "add", "--default", "shared", here.with_name("remote")], here)
        for command in ([*DVC, "push"], [*git, "add", "."], [*git, "commit", "--message", "Run"]):
            run(command, here)
        run([*git, "clone", here, clone := here.with_name("clone")], here)
        run([*DVC, "pull"], clone)
        os.chdir(clone)


def replace(file, old, new):
    text = Path(file).read_text()
    assert old in text
    Path(file).write_text(text.replace(old, new))


def entry(name="first", **changes):
    write_params(Path(), experiments={name: ENTRY | changes})


def overrides(**options):
    return lambda _: entry(overrides=options)


def patch_training(target, replacement):
    """Change the training code: `real` is the function that was there."""
    module, _, name = target.rpartition(".")
    replace(
        "stages/train.py",
        'run_stage("train")',
        f"from unittest.mock import patch\nfrom {module} import {name} as real\n"
        f'with patch("{target}", {replacement}):\n    run_stage("train")',
    )


def edit_a_shipped_recipe(_):
    replace("configs/recipes/quickstart.yml", "epochs: 3", "epochs: 0.02")
    write_params(Path(), datasets={"fashion-mnist-sample": {}})
    entry(recipe="fashion_resnet8", dataset="fashion-mnist-sample")


def lose_the_data(_):
    write_params(Path(), datasets={"tiny": {"data_dir": "nowhere"}})


def stop_a_forced_run(project):
    request_retraining("first")
    script = Path("stages/train.py").read_text()
    patch_training(
        "reprotrain.engine.loop.learning_rate",
        "lambda options, counts, n, os=__import__('os'): "
        "[n == 15 and os.kill(os.getpid(), 15), real(options, counts, n)][1]",
    )
    assert "stopped and saved" in project.repro()
    Path("stages/train.py").write_text(script)
    assert len(list(Path("outputs/store").glob("[!.]*/*"))) == 1
    request_retraining("first")


def stop_a_forced_run_and_give_it_up(project):
    stop_a_forced_run(project)
    shutil.rmtree("outputs/scratch")


def truncate(pattern, in_place):
    def edit(_):
        (file,) = Path().glob(pattern)
        if not in_place:
            content = file.read_bytes()
            file.unlink()
            file.write_bytes(content)
        file.chmod(0o644)
        os.truncate(file, 1000)
        file.chmod(0o444)
        if not in_place:
            entry(overrides={"snapshot_seconds": 60})

    return edit


def add_a_seed_in_a_clone(project):
    project.clone()
    entry(seeds=[1, 2])


def add_a_seed_without_scratch(_):
    for folder in ("scratch", "store"):
        shutil.rmtree(Path("outputs", folder))
    entry(seeds=[1, 2])


def try_a_setting_and_go_back(project):
    entry(overrides={"epochs": 1})
    project.repro()
    entry(seeds=[1, 2])


def try_a_model_and_go_back(project):
    replace("nets.py", '"relu"', '"tanh"')
    assert "The replay disagrees" in project.repro()
    replace("nets.py", '"tanh"', '"relu"')


def remove_and_add_again(_):
    remove_experiments(["first"])
    assert not Path("outputs/runs/first").exists()
    entry("again")


def remove_clean_and_add_again(_):
    remove_experiments(["first"])
    assert clean().freed_bytes > 0
    entry("again")


def rename_and_clean(_):
    entry("renamed")
    assert "renamed has no current plan" in clean().notes[0]


def add_comments(_):
    for file in ("nets.py", RECIPE_FILE, "params.yaml", "stages/train.py"):
        append(Path(file), "# A comment.\n")


@dataclass
class Edit:
    make: Callable
    # The seeds that are trained from their start.
    trains: tuple[int, ...] = ()
    # What `check` says after `dvc repro`, and before it where that is not None.
    verdict: str = "reproduced"
    before: str | None = None
    says: str = ""


REFUSED = "refused"
LAYOUT = {
    "validation_micro_batch_size": 3,
    "device": "cpu",
    "batches_per_step": 2,
    "enable_recomputation": True,
    "pipeline_schedule": "Grouped",
    "shards": 2,
    "wandb": True,
}
RATE = "reprotrain.engine.replay.learning_rate"
EDITS = {
    # Verdicts
    "a shipped recipe": Edit(edit_a_shipped_recipe, (1,), "not comparable", says="epochs is 0.02"),
    "a claim as a fraction": Edit(
        lambda _: replace(CLAIM_FILE, "floor: 50", "floor: 0.95"), (), REFUSED, says="percent"
    ),
    "a claim past 100": Edit(
        lambda _: replace(CLAIM_FILE, "floor: 50", "value: 860"), (), REFUSED, says="percent"
    ),
    "a misspelt claim": Edit(
        lambda _: replace(CLAIM_FILE, "tiny:", "tinny:"), (), REFUSED, says="tinny"
    ),
    "a dataset's entry": Edit(lose_the_data, (), "failed", "failed", says="nowhere"),
    "other data": Edit(lambda _: write_idx(Path("source"), seed=1), (1,)),
    "an override of the maths": Edit(overrides(epochs=1), (1,), "not comparable", "failed"),
    "an option that cannot be honoured": Edit(
        lambda _: append(RECIPE_FILE, "  shuffle: false\n"), (), "not comparable", "failed"
    ),
    "a model's width": Edit(
        lambda _: replace("nets.py", "(16,", "(32,"), (1,), before="failed", says="disagrees"
    ),
    # Lost work
    "a forced run that is stopped": Edit(stop_a_forced_run, says="Restoring training"),
    "a forced run that is left behind": Edit(stop_a_forced_run_and_give_it_up),
    "a damaged file in the store": Edit(truncate("outputs/store/*/*/weights.*", in_place=False)),
    "a damaged file everywhere": Edit(
        truncate("outputs/runs/*/*/weights.*", in_place=True), (1,), says="checksum"
    ),
    "one more seed in a clone": Edit(add_a_seed_in_a_clone, (2,)),
    "one more seed without scratch": Edit(add_a_seed_without_scratch, (2,)),
    "an earlier setting": Edit(try_a_setting_and_go_back, (2,)),
    "an earlier model": Edit(try_a_model_and_go_back, before="failed"),
    "the layout": Edit(overrides(**LAYOUT)),
    "what is logged": Edit(overrides(logs_per_epoch=2, ckpts_per_epoch=0), says="keeps its rows"),
    "more checkpoints": Edit(overrides(ckpts_per_epoch=2), (1,)),
    "an experiment's name": Edit(rename_and_clean, before="not run"),
    "remove": Edit(remove_and_add_again),
    "remove and clean": Edit(remove_clean_and_add_again, (1,)),
    "comments": Edit(add_comments, before="reproduced"),
    "an unrelated function": Edit(
        lambda _: append(Path("nets.py"), "def other():\n    pass\n"), says="The replay agrees"
    ),
    "code with the same maths": Edit(
        lambda _: patch_training(RATE, "lambda *given: real(*given)"), says="The replay agrees"
    ),
    "code with another late rate": Edit(
        lambda _: patch_training(RATE, "lambda o, c, n: real(o, c, n) * (1 + (n > 20))"),
        (1,),
        says="the learning rate of update 22",
    ),
}


@pytest.fixture(scope="module", params=[InProcess, pytest.param(UnderDvc, marks=pytest.mark.slow)])
def finished(request, tmp_path_factory):
    """The folder is filled by the first test, since running a stage needs its `capfd`."""
    return request.param, tmp_path_factory.mktemp("finished") / "project"


@pytest.fixture
def project(finished, tmp_path, monkeypatch, capfd):
    driver, template = finished[0](capfd), finished[1]
    monkeypatch.setattr(sys, "path", [*sys.path])
    if not template.exists():
        create_project(template)
        monkeypatch.chdir(template)
        write_idx(Path("source"))
        for file, text in ((Path("nets.py"), NETS), (RECIPE_FILE, RECIPE), (CLAIM_FILE, CLAIM)):
            file.write_text(text)
        write_params(Path(), datasets={"tiny": {"data_dir": "source"}})
        entry()
        assert seeds_trained(driver.repro()) == (1,)
    run(["cp", "--archive", template, tmp_path], tmp_path)  # With its hard links.
    monkeypatch.chdir(tmp_path / "project")
    return driver


def seeds_trained(output):
    return tuple(map(int, re.findall(r"Saved initial checkpoint to .*/seed-(\d+)", output)))


def outcome():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", [*sys.path])
        (name,) = (params := read_params()).experiments
        return project_outcome(params, name)


def verdict():
    try:
        return outcome().judgement.verdict
    except InputError:
        return REFUSED


@pytest.mark.parametrize("name", EDITS)
def test_an_edit(project, name):
    edit = EDITS[name]
    edit.make(project)
    assert edit.before in (None, verdict())
    if edit.before == "failed":
        with pytest.raises(InputError, match="no result to record"):
            record_reproduction(read_params(), "first")
    output = project.repro()
    assert seeds_trained(output) == edit.trains, output
    assert verdict() == edit.verdict, output
    assert edit.says in output + ("" if edit.verdict == REFUSED else str(outcome()))
    assert not any(damage_in(RunFolder(path)) for path in Path().glob("outputs/runs/*/seed-*"))
    assert Path("outputs/data/tiny/train.arrow").is_file()


def test_a_kept_run_lists_both_codes_and_is_on_disk_once(project):
    append(Path("stages/train.py"), "edited = True\n")
    project.repro()
    (kept,) = outcome().runs
    began, replayed = kept.record.provenances
    assert (began.role, replayed.role) == ("began", "replayed")
    assert began.code != replayed.code
    copies = list(Path("outputs").rglob("weights.safetensors"))
    assert len(copies) == 2
    assert copies[0].samefile(copies[1])


def test_clean_frees_only_what_nothing_refers_to(project):
    first = set(Path().glob("outputs/store/[!.]*/*"))
    entry("other", overrides={"epochs": 1})
    project.repro()
    unused = {Path("outputs", part, "first") for part in ("runs", "plans", "validation")} | first
    assert unused <= clean(dry_run=True).paths.keys()
    assert all(path.exists() for path in unused)
    assert clean().freed_bytes > 0
    assert not any(path.exists() for path in unused)
    assert not clean(dry_run=True).paths
    assert seeds_trained(project.repro()) == ()
