"""What each edit of a finished project trains again, and what the verdict then is.

Every row runs twice: by default with the stages in this process, and under real DVC as a slow test.
"""

import hashlib
import os
import re
import shutil
import signal
import sys
from collections.abc import Callable
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path

import pytest
from safetensors.numpy import load_file

from reprotrain import InputError
from reprotrain.api.project import Project
from reprotrain.engine import loop
from reprotrain.project.cleanup import clean, remove_experiments
from reprotrain.project.outcomes import project_outcome
from reprotrain.project.params import read_params
from reprotrain.project.run_store import damage_in
from reprotrain.project.scratch import request_retraining
from reprotrain.runs.folder import RunFolder
from tests.processes import DVC, GIT, run
from tests.project.in_process import (
    CLAIM_FILE,
    ENTRY,
    RECIPE_FILE,
    own_model_project,
    repro_in_process,
    run_script,
)
from tests.projects import append, write_params
from tests.sources import replace_in, write_idx

PUBLISHED = Path("outputs/runs/first/seed-1")


class InProcess:
    def repro(self):
        return repro_in_process()

    def clone(self):
        """Leave only what Git and DVC carry."""
        for folder in ("store", "scratch", "earlier-data"):
            shutil.rmtree(Path("outputs", folder), ignore_errors=True)


class UnderDvc:
    def repro(self):
        return run([*DVC, "repro"], Path.cwd(), status=None)

    def clone(self):
        here = Path.cwd()
        run([*DVC, "remote", "add", "--default", "shared", here.with_name("remote")], here)
        run([*DVC, "push"], here)
        commit()
        run([*GIT, "clone", here, clone := here.with_name("clone")], here)
        run([*DVC, "pull"], clone)
        os.chdir(clone)


def commit():
    for arguments in (["add", "."], ["commit", "--message", "Run"]):
        run([*GIT, *arguments], Path.cwd())


def entry(name="first", **changes):
    write_params(Path(), experiments={name: ENTRY | changes})


def overrides(**options):
    return lambda _: entry(overrides=options)


def patch_training(target, replacement):
    """Change the training code: `real` is the function that was there."""
    module, _, name = target.rpartition(".")
    replace_in(
        "stages/train.py",
        'run_stage("train")',
        f"from unittest.mock import patch\nfrom {module} import {name} as real\n"
        f'with patch("{target}", {replacement}):\n    run_stage("train")',
    )


def edit_a_shipped_recipe(_):
    replace_in("configs/recipes/quickstart.yml", "epochs: 3", "epochs: 0.02")
    write_params(Path(), datasets={"fashion-mnist-sample": {}})
    entry(recipe="fashion_resnet8", dataset="fashion-mnist-sample")


def lose_the_data(_):
    write_params(Path(), datasets={"tiny": {"data_dir": "nowhere"}})


def claim(stated):
    return lambda _: replace_in(CLAIM_FILE, "floor: 50", stated)


def force():
    """Run the train stage as the flow's --force does, without deleting its outputs."""
    request_retraining("first")
    return run_script("stages/train.py", "first", "tiny")[0]


def stop_a_forced_run(_):
    def stopping(options, counts, updates, real=loop.learning_rates):
        if 15 in updates:
            signal.raise_signal(signal.SIGTERM)
        return real(options, counts, updates)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loop, "learning_rates", stopping)
        assert "stopped and saved" in force()


def truncate(file):
    """Damage the file, and with it all its hard links. DVC's cache stays read-only."""
    file.chmod(0o644)
    os.truncate(file, 1000)
    file.chmod(0o444)


def damage_the_stored_copy(_):
    (file,) = Path().glob("outputs/store/*/*/weights.*")
    file.unlink()
    truncate(shutil.copyfile(PUBLISHED / file.name, file))
    entry(overrides={"snapshot_seconds": 60})


def damage_a_scratch_folder(_):
    """Release 0.1.0 left finished runs there."""
    scratch = shutil.copytree(PUBLISHED, Path("outputs/scratch/first/seed-1-0123456789ab"))
    truncate(scratch / "weights.safetensors")
    entry(overrides={"snapshot_seconds": 60})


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
    replace_in("nets.py", '"relu"', '"tanh"')
    assert seeds_trained(project.repro()) == (1,)
    replace_in("nets.py", '"tanh"', '"relu"')


def remove_and_add_again(_):
    remove_experiments(["first"])
    assert not PUBLISHED.exists()
    entry("again")


def remove_clean_and_add_again(_):
    remove_experiments(["first"])
    assert clean().freed_bytes > 0
    entry("again")


def rename_the_recipe(_):
    for file in (RECIPE_FILE, CLAIM_FILE):
        replace_in(file, "tiny:", "small:")
    entry(recipe="small")


def rename_and_clean(_):
    entry("renamed")
    assert "renamed has no current plan" in clean().notes[0]
    assert not PUBLISHED.exists()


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
FROM_THE_STORE = "Seed 1 was trained before, and is taken from the store"
LAYOUT = {
    "validation_micro_batch_size": 3,
    "device": "cpu",
    "batches_per_step": 2,
    "enable_recomputation": True,
    "pipeline_schedule": "Grouped",
    "shards": 2,
    "wandb": True,
}
RATE = "reprotrain.engine.replay.replaying.learning_rates"
LATE_RATE = "lambda o, c, ns: [r * (1 + (n > 20)) for r, n in zip(real(o, c, ns), ns)]"
EDITS = {
    # Verdicts
    "a shipped recipe": Edit(edit_a_shipped_recipe, (1,), "not comparable", says="epochs is 0.02"),
    "a floor as a fraction": Edit(claim("floor: 0.95"), (), REFUSED, says="percent"),
    "a value as a fraction": Edit(claim("value: 0.86"), (), REFUSED, says="percent"),
    "a band as fractions": Edit(claim("band: [0.8, 0.87]"), (), REFUSED, says="percent"),
    "a claim past 100": Edit(claim("value: 860"), (), REFUSED, says="percent"),
    "a misspelt claim": Edit(
        lambda _: replace_in(CLAIM_FILE, "tiny:", "tinny:"), (), REFUSED, says="tinny"
    ),
    "a dataset's entry": Edit(lose_the_data, (), "failed", "failed", says="nowhere"),
    "other data": Edit(lambda _: write_idx(Path("source"), seed=1), (1,)),
    "an override of the maths": Edit(overrides(epochs=1), (1,), "not comparable", "failed"),
    "an option that cannot be honoured": Edit(
        lambda _: append(RECIPE_FILE, "  block_survival_prob: 0.8\n"),
        (),
        "not comparable",
        "failed",
    ),
    "a model's width": Edit(lambda _: replace_in("nets.py", "(16,", "(32,"), (1,), before="failed"),
    # Lost work
    "a forced run that is stopped": Edit(stop_a_forced_run, before="reproduced"),
    "a damaged file in scratch": Edit(damage_a_scratch_folder, says="checksum"),
    "a damaged file in the store": Edit(damage_the_stored_copy),
    "damaged weights everywhere": Edit(
        lambda _: truncate(PUBLISHED / "weights.safetensors"), (1,), says="checksum"
    ),
    "a damaged checkpoint everywhere": Edit(
        lambda _: truncate(PUBLISHED / "ckpt-12.safetensors"), (1,), says="checksum"
    ),
    "one more seed in a clone": Edit(add_a_seed_in_a_clone, (2,)),
    "one more seed without scratch": Edit(add_a_seed_without_scratch, (2,)),
    "an earlier setting": Edit(try_a_setting_and_go_back, (2,)),
    "an earlier model": Edit(try_a_model_and_go_back, before="failed"),
    "the layout": Edit(overrides(**LAYOUT), says=FROM_THE_STORE),
    "what is logged": Edit(overrides(logs_per_epoch=2, ckpts_per_epoch=0), says="keeps its rows"),
    "more checkpoints": Edit(overrides(ckpts_per_epoch=2), (1,)),
    "an experiment's name": Edit(rename_and_clean, before="not run"),
    "a recipe's name": Edit(rename_the_recipe, before="failed", says=FROM_THE_STORE),
    "remove": Edit(remove_and_add_again, says=FROM_THE_STORE),
    "remove and clean": Edit(remove_clean_and_add_again, (1,)),
    "comments": Edit(add_comments, before="reproduced"),
    "an unrelated function": Edit(
        lambda _: append(Path("nets.py"), "def other():\n    pass\n"), before="reproduced"
    ),
    "code with the same maths": Edit(
        lambda _: patch_training(RATE, "lambda *given: real(*given)"), says="The replay agrees"
    ),
    "code with another late rate": Edit(
        lambda _: patch_training(RATE, LATE_RATE),
        (1,),
        says="the learning rate of update 22",
    ),
}


@pytest.fixture(scope="module", params=[InProcess, pytest.param(UnderDvc, marks=pytest.mark.slow)])
def finished(request, tmp_path_factory):
    driver, folder = request.param(), tmp_path_factory.mktemp("finished") / "project"
    with chdir(own_model_project(folder)):
        assert seeds_trained(driver.repro()) == (1,)
    return driver, folder


@pytest.fixture
def project(finished, tmp_path, monkeypatch):
    """What runs the stages, in a copy of the finished project that is the current folder."""
    driver, folder = finished
    monkeypatch.setattr(sys, "path", [*sys.path])
    run(["cp", "--archive", folder, tmp_path], tmp_path)  # With its hard links.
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
            Project().record("first")
    output = project.repro()
    assert seeds_trained(output) == edit.trains, output
    assert verdict() == edit.verdict, output
    assert edit.says in output + ("" if edit.verdict == REFUSED else str(outcome()))
    assert not any(damage_in(RunFolder(path)) for path in Path().glob("outputs/runs/*/seed-*"))
    assert Path("outputs/data/tiny/train.arrow").is_file()


def assert_on_disk_once():
    """Each file of weights is one file on the disk, whether in the outputs, store or cache."""
    for published in PUBLISHED.glob("*.safetensors"):
        md5 = hashlib.md5(published.read_bytes()).hexdigest()
        cached = Path().glob(f".dvc/cache/files/md5/{md5[:2]}/{md5[2:]}")
        copies = [*Path("outputs").rglob(published.name), *cached]
        assert len(copies) >= 2
        assert all(copy.samefile(published) for copy in copies), copies


def test_a_kept_run_lists_both_codes_and_is_on_disk_once(project):
    assert_on_disk_once()
    append(Path("stages/train.py"), "edited = True\n")
    project.repro()
    (kept,) = outcome().runs
    began, replayed = kept.record.provenances
    assert (began.role, replayed.role) == ("began", "replayed")
    assert began.code != replayed.code
    assert_on_disk_once()


def test_a_forced_run_resumes_and_replaces_the_good_one_only_when_whole(project):
    def stored():
        return [*Path("outputs/store").glob("[!.]*/*")]

    good, files = stored(), {file: file.read_bytes() for file in PUBLISHED.iterdir()}
    stop_a_forced_run(project)
    assert not clean(dry_run=True).paths
    assert stored() == good
    assert {file: file.read_bytes() for file in PUBLISHED.iterdir()} == files
    output = force()
    assert "Restoring training" in output
    assert seeds_trained(output) == ()
    assert len(stored()) == 1
    assert stored() != good
    assert not [*Path("outputs/scratch/first").iterdir()]


def test_an_entry_that_cannot_be_resolved_leaves_the_outputs_whole(project):
    def outputs():
        parts = ("data", "plans", "runs", "validation")
        return {f: f.read_bytes() for part in parts for f in Path("outputs", part).rglob("*.*")}

    before = outputs()
    entry(overrides={"pipeline_splits": ["b7"]})
    assert re.search(r"experiments\.first: .*unknown piece 'b7'", project.repro())
    assert outputs() == before


def test_an_experiment_starts_from_anothers_weights_and_follows_them(project):
    both = {"first": ENTRY, "heir": ENTRY}
    write_params(Path(), experiments=both, start_from={"heir": "first"})
    assert seeds_trained(project.repro()) == (1,)
    earlier = load_file(PUBLISHED / "weights.safetensors")
    start = load_file("outputs/runs/heir/seed-1/ckpt-0.safetensors")
    assert all((earlier[name] == start[name]).all() for name in earlier)
    write_params(Path(), experiments=both | {"first": ENTRY | {"seeds": [2]}})
    assert project_outcome(read_params(), "heir").verdict == "failed"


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
    shutil.rmtree("outputs/runs")
    assert seeds_trained(project.repro()) == ()
    assert outcome().finished


@pytest.mark.slow
def test_clean_keeps_in_dvcs_cache_what_a_commit_refers_to(tmp_path, monkeypatch):
    monkeypatch.chdir(own_model_project(tmp_path))
    run([*DVC, "repro", "train@first"], tmp_path)
    weights = (PUBLISHED / "weights.safetensors").read_bytes()
    commit()
    remove_experiments(["first"])
    commit()
    assert not clean().notes
    assert not [*Path("outputs/store").glob("[!.]*")]
    run([*GIT, "checkout", "HEAD~"], tmp_path)
    run([*DVC, "checkout", "train@first"], tmp_path)
    assert (PUBLISHED / "weights.safetensors").read_bytes() == weights
