"""A run stands only while the user's code, the files that it read and its data are the same."""

import os
import shutil
import sys
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest

import reprotrain
from reprotrain.base.errors import InputError
from reprotrain.project.cluster.cluster_file import ClusterSettings
from reprotrain.project.cluster.remote_runs import open_exchange, pack_runs
from reprotrain.project.outcomes import project_outcome
from reprotrain.project.params import read_params
from reprotrain.runs.engine_files.freshness import require_same_user_code
from reprotrain.runs.folder import RunFolder
from tests.project.in_process import ENTRY, RECIPE_FILE, own_model_project, repro_in_process
from tests.projects import append, seeds_trained, stages_run, write_params
from tests.sources import idx_bytes, replace_in

RUN = RunFolder(Path("outputs/runs/first/seed-1"))
NETS = """\
import sys

import keras
import numpy as np

sys.path.insert(0, "src")
import blocks


def small(input_shape, classes):
    scale = keras.layers.Rescaling(float(np.load("backbone.npy")))
    return keras.Sequential([scale, keras.layers.Flatten(), blocks.head(classes)])
"""
BLOCKS = "import keras\n\n\ndef head(classes):\n    return keras.layers.Dense(classes)\n"
PARTS = """\
import numpy as np
import yaml


def flat(done):
    return 1.0


def rate(done, peak, shape="flat"):
    late = float(np.loadtxt("late.txt")) if done == 20 else 1
    return peak * globals()[shape](done) * late
"""
METRICS = "def level(labels, probabilities):\n    return float(open('level.txt').read())\n"
OPTIONS = """\
  lr_schedule: parts:rate
  metrics:
    level: {function: 'scoring:level', unit: number, better: higher}
"""


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    with chdir(folder := own_model_project(tmp_path_factory.mktemp("fresh") / "project")):
        Path("src").mkdir()
        files = {"nets.py": NETS, "src/blocks.py": BLOCKS, "parts.py": PARTS, "scoring.py": METRICS}
        for name, text in (files | {"late.txt": "1", "level.txt": "3"}).items():
            Path(name).write_text(text)
        np.save("backbone.npy", 1.0)
        append(RECIPE_FILE, OPTIONS)
        assert seeds_trained(output := repro_in_process()), output
    return folder


@pytest.fixture
def project(finished, tmp_path, monkeypatch):
    """A moved copy of the finished project, which is the current folder."""
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.chdir(shutil.copytree(finished, tmp_path / "project"))


def failure():
    return project_outcome(read_params(), "first").failure


CONSTRAINED = "classes, kernel_constraint=keras.constraints.MaxNorm(2))"
EDITS = {
    "the file backbone.npy": lambda: np.save("backbone.npy", 0.5),
    "the file late.txt": lambda: Path("late.txt").write_text("0.5"),
    "the code of src/blocks.py": lambda: replace_in(
        "src/blocks.py", "classes)\n", f"{CONSTRAINED}\n"
    ),
    "the code of parts": lambda: replace_in("parts.py", "1.0", "0.5"),
    "the code of nets": lambda: replace_in("nets.py", "float(", "2 * float("),
}


@pytest.mark.parametrize("what", EDITS)
def test_an_edit_voids_the_result_and_the_weights(project, what):
    before = read_params().entry_hash("first")
    assert failure() is None
    EDITS[what]()
    assert read_params().entry_hash("first") != before
    assert "has changed since it ran" in failure()
    with pytest.raises(InputError, match=f"{what} has changed"):
        require_same_user_code(RUN)
    with pytest.raises(InputError, match="only in the model that trained them"):
        reprotrain.validate(RUN.path)


@pytest.mark.parametrize(
    "what",
    [w if "late" in w else pytest.param(w, marks=pytest.mark.slow) for w in EDITS],
)
def test_an_edit_trains_again_once_and_undoing_it_does_not(project, finished, what):
    EDITS[what]()
    assert seeds_trained(output := repro_in_process()), output
    assert failure() is None
    assert not stages_run(repro_in_process())
    for name in ("backbone.npy", "late.txt", "src/blocks.py", "parts.py", "nets.py"):
        shutil.copyfile(finished / name, name)
    assert "taken from the store" in repro_in_process()
    assert RUN.weights.read_bytes() == (finished / RUN.weights).read_bytes()


def test_another_version_of_a_library_has_the_run_replayed_once(project, monkeypatch, tmp_path):
    (newer := tmp_path / "site-packages/PyYAML-99.dist-info").mkdir(parents=True)
    (newer / "METADATA").write_text("Name: PyYAML\nVersion: 99\n")
    monkeypatch.syspath_prepend(newer.parent)
    require_same_user_code(RUN)
    assert "The replay agrees" in (output := repro_in_process()), output
    assert (RUN.record().user_code.libraries, failure()) == ({"PyYAML": "99"}, None)
    assert not stages_run(repro_in_process())


def test_comments_and_touched_files_change_nothing(project):
    before = read_params().entry_hash("first")
    assert before == Path("outputs/entries/first").read_text()
    append(Path("src/blocks.py"), "# A comment.\n")
    for file in (Path("backbone.npy"), *Path("source").iterdir()):
        os.utime(file)
    assert (read_params().entry_hash("first"), failure()) == (before, None)
    stored = [*Path("outputs/plans").rglob("*.json"), RUN.record_file]
    assert not [file for file in stored if '"/' in file.read_text()]


def test_a_metrics_file_is_scored_again_and_not_trained_again(project):
    Path("level.txt").write_text("4")
    assert failure()
    assert not seeds_trained(output := repro_in_process()), output
    assert reprotrain.load_run(RUN.path).validation.val_level.iloc[-1] == 4


def test_changed_data_voids_the_result(project):
    Path("source/t10k-labels-idx1-ubyte").write_bytes(idx_bytes(3 - np.arange(10) % 4))
    assert failure().startswith("Its dataset, tiny, has changed since it ran.")


def test_workers_get_the_files_even_before_a_first_run(project):
    shutil.rmtree(RUN.path)
    shutil.rmtree("outputs/store")
    Path(".env").touch()
    append(Path("nets.py"), "LOGINS = '.env'\n")
    settings = ClusterSettings(scheduler="127.0.0.1:1")
    (run,) = pack_runs(["first"], settings, open_exchange(settings))
    assert list(run.files.files) == ["backbone.npy", "late.txt", "level.txt", "src/blocks.py"]


def test_a_diverged_seed_is_a_failure(project):
    replace_in("parts.py", "1.0", "1e38")
    assert "error: " in repro_in_process()
    outcome = project_outcome(read_params(), "first")
    assert (outcome.verdict, outcome.failure[:25]) == ("failed", "It stopped at train@first")


def test_a_long_chain_of_starts_has_a_hash(tmp_path, monkeypatch):
    monkeypatch.chdir(own_model_project(tmp_path / "project"))
    names, entry = [f"e{number}" for number in range(1500)], ENTRY | {"recipe": None}
    start_from = dict(zip(names[1:], names, strict=False))
    write_params(Path(), experiments=dict.fromkeys(names, entry), start_from=start_from)
    hashes = read_params().entry_hashes(names)
    assert len(set(hashes.values())) == 1500
