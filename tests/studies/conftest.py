import shutil

import pytest

from reprotrain import Project
from tests.studies.made_up import empty_project


@pytest.fixture(scope="session")
def _template(tmp_path_factory):
    return empty_project(tmp_path_factory.mktemp("template"))


@pytest.fixture
def project(_template, tmp_path, monkeypatch):
    """A project with no experiment and no Git, in the current folder."""
    shutil.copytree(_template, tmp_path, ignore=shutil.ignore_patterns(".git"), dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return Project()
