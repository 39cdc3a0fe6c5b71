import subprocess
import tomllib
from pathlib import Path

from reprotrain.base.project_template import TEMPLATE_PARTS
from tests.processes import ROOT


def git(*arguments):
    return subprocess.run(["git", "-C", "p", *arguments], capture_output=True, text=True).stdout


def test_init_commits_its_own_files_and_overwrites_nothing(cli, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", "/dev/null")
    Path("p").mkdir()
    Path("p/params.yaml").write_text("mine")
    assert "Kept your params.yaml" in cli("init p")
    assert {"dvc.yaml", "stages/train.py", ".dvc/config"} <= set(git("ls-files").split())
    Path("p/dvc.yaml").write_text("edited")
    cli("init p")
    assert git("status", "--short").splitlines() == [" M dvc.yaml", "?? params.yaml"]
    assert Path("p/params.yaml").read_text() == "mine"
    assert "is a file" in cli("init p/dvc.yaml", status=2)


def test_the_wheel_carries_every_part_of_a_project():
    build = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]
    parts = (*TEMPLATE_PARTS, "reports/reproductions")
    expected = {part: f"reprotrain/project_files/{part}" for part in parts}
    assert build["targets"]["wheel"]["force-include"] == expected


def test_an_upgrade_names_what_it_could_not_merge(cli):
    Path("p").mkdir()
    Path("p/requirements.txt").write_text("mine")
    cli("init p")
    assert "requirements.txt by hand" in cli("init p --upgrade", status=1)
    assert Path("p/requirements.txt").read_text() == "mine"
    Path("p/requirements.txt.new").unlink()
    assert "up to date" in cli("init p --upgrade")
