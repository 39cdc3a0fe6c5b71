import subprocess
import sys

import psutil
import pytest

from reprotrain.project import paths
from reprotrain.project.lock import ProjectBusyError, holding_project
from reprotrain.project.scratch import scratch_runs
from reprotrain.project.stages.process import ChangedInputError, unchanged
from tests.processes import run, started

HOLD = """
import time
from reprotrain.project.lock import holding_project
with holding_project():
    print("held", flush=True)
    time.sleep({})
"""


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_project_is_busy_until_its_holder_dies(tmp_path):
    with started([sys.executable, "-c", HOLD.format(600)], tmp_path, subprocess.PIPE) as holder:
        assert holder.stdout.readline() == "held\n"
        with pytest.raises(ProjectBusyError, match=str(holder.pid)), holding_project():
            pass
    with holding_project():
        assert paths.LOCK.read_text().split()[0] == str(psutil.Process().pid)


def test_only_the_outermost_holder_releases_it(tmp_path):
    with holding_project():
        with holding_project():
            run([sys.executable, "-c", HOLD.format(0)], tmp_path)
        assert paths.LOCK.read_text().split()[0] == str(psutil.Process().pid)
    assert not paths.LOCK.read_text()


@pytest.mark.parametrize("content", [b"\xff\0", b"-1 0", b"1 -5.00"])
def test_a_damaged_lock_or_a_reused_process_id_holds_nothing(content):
    paths.LOCK.parent.mkdir(parents=True)
    paths.LOCK.write_bytes(content)
    with holding_project():
        assert paths.LOCK.read_text().split()[0] == str(psutil.Process().pid)


def test_runs_on_data_that_changed_under_them_are_dropped(tmp_path):
    def train():
        with scratch_runs("a", {0: "identity"}) as folders, unchanged(data):
            folders[0].path.mkdir()
            data.write_bytes(bytes(2**21 + 1))

    (data := tmp_path / "train.arrow").write_bytes(bytes(2**21))
    with pytest.raises(ChangedInputError, match=r"train\.arrow"):
        train()
    assert not list(tmp_path.glob("outputs/*/*"))
