import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psutil
import pytest

from reprotrain.base.project_root import rooted_at
from reprotrain.project import lock
from reprotrain.project.lock import ProjectBusyError, holding_project, project_holder
from reprotrain.project.paths import HERE
from tests.processes import environment, run, started

HOLD = """
import time
from reprotrain.project.lock import holding_project
with holding_project():
    print("held", flush=True)
    time.sleep({})
"""
STAGE = """
from reprotrain.project.stages.process import stage
with stage(surveyed=False):
    pass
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
        assert HERE.lock.read_text().split()[0] == str(psutil.Process().pid)


def test_only_the_outermost_holder_releases_it(tmp_path):
    with holding_project():
        with holding_project():
            run([sys.executable, "-c", HOLD.format(0)], tmp_path)
        assert HERE.lock.read_text().split()[0] == str(psutil.Process().pid)
    assert not HERE.lock.read_text()


def test_a_thread_keeps_other_threads_out_of_its_own_project_only(tmp_path):
    def hold(root):
        with rooted_at(root), holding_project():
            return project_holder()

    (tmp_path / "link").symlink_to(tmp_path)
    with ThreadPoolExecutor(1) as other:
        with holding_project():
            for root in (tmp_path, tmp_path / "link"):
                assert isinstance(other.submit(hold, root).exception(), ProjectBusyError)
            assert other.submit(hold, tmp_path / "another").result() == psutil.Process()
            assert project_holder() == psutil.Process()
        assert other.submit(hold, tmp_path).result() == psutil.Process()
    assert project_holder() is None


@pytest.mark.parametrize("content", [b"\xff\0", b"-1 0", b"1 -5.00"])
def test_a_damaged_lock_or_a_reused_process_id_holds_nothing(content):
    HERE.lock.parent.mkdir(parents=True)
    HERE.lock.write_bytes(content)
    with holding_project():
        assert HERE.lock.read_text().split()[0] == str(psutil.Process().pid)


def test_a_stage_holds_the_project_for_dvc_whatever_wraps_it(tmp_path):
    script = tmp_path / "stage.py"
    script.write_text(STAGE)
    # As DVC starts a stage, with a wrapper and a second shell that both stay in between.
    command = f"sh -c 'timeout 300 {sys.executable} {script}; true'; true"
    variables = environment(tmp_path) | {"DVC_STAGE": "train@a"}
    subprocess.run(["sh", "-c", command], env=variables, check=True)
    assert project_holder() == psutil.Process()


@pytest.mark.skipif(not shutil.which("ps"), reason="needs ps")
def test_where_a_clock_change_moves_the_boot_time_the_lock_still_holds(monkeypatch):
    monkeypatch.setattr(lock, "psutil", SimpleNamespace(**vars(psutil) | {"LINUX": False}))
    with holding_project():
        lock.psutil.boot_time = lambda: psutil.boot_time() + 3600
        monkeypatch.setenv("TZ", "Asia/Tokyo")
        assert project_holder() == psutil.Process()
        HERE.lock.write_text(f"{psutil.Process().pid} Thu Jan  1 00:00:00 1970")
        assert project_holder() is None
