import shutil

import pytest

from tests.processes import ROOT


@pytest.fixture
def configs(tmp_path, monkeypatch):
    """The `configs/` of a project in the current folder, as shipped."""
    (tmp_path / "dvc.yaml").touch()
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(ROOT / "configs", tmp_path / "configs")
