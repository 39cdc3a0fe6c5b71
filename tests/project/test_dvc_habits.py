"""Experiments, remotes and archives, as a DVC user expects them to work."""

import json
import shutil
import sys

import pytest

from tests.processes import CLI, DVC, ROOT, run
from tests.projects import (
    FLOW,
    experiments,
    flow_log,
    repro,
    results,
    seeds_trained,
    stages_run,
    tiny_project,
    verdicts,
    write_params,
)

pytestmark = pytest.mark.slow


def git(folder, *arguments):
    return run(["git", *arguments], folder)


def dvc(folder, *arguments):
    return run([*DVC, *arguments], folder)


@pytest.fixture(autouse=True, scope="module")
def _git_identity():
    with pytest.MonkeyPatch.context() as patch:
        for role in ("AUTHOR", "COMMITTER"):
            patch.setenv(f"GIT_{role}_NAME", "test")
            patch.setenv(f"GIT_{role}_EMAIL", "test@example.invalid")
        yield


@pytest.fixture(scope="module")
def committed(tmp_path_factory):
    """Git has everything but the source images."""
    folder = tiny_project(tmp_path_factory.mktemp("project"))
    write_params(folder, experiments={"first": experiments()["first"]})
    (folder / "source/.gitignore").write_text("*")
    repro(folder)
    git(folder, "add", "--all")
    git(folder, "commit", "--message", "Run it")
    return folder


@pytest.fixture
def project(committed, tmp_path):
    return shutil.copytree(committed, tmp_path / "project")


def test_experiments_in_the_workspace_and_in_the_queue(project):
    output = dvc(
        project, "exp", "run", "-S", "+experiments.first.overrides.epochs=2", "-n", "longer"
    )
    assert seeds_trained(output) == ["first/seed-1"]
    changes = json.loads(dvc(project, "metrics", "diff", "--json"))["reports/metrics.json"]
    assert changes["first.verdict"] == {"old": "reproduced", "new": "not comparable"}
    plots = json.loads(dvc(project, "plots", "diff", "--json"))
    assert not plots.get("errors")
    assert [{*plot["revisions"]} for (plot,) in plots["data"].values()] == [
        {"HEAD", "workspace"}
    ] * 2

    dvc(project, "exp", "run", "--queue", "-S", "experiments.first.seeds=[5]", "-n", "queued")
    assert seeds_trained(dvc(project, "exp", "run", "--run-all")) == ["first/seed-5"]
    rows = {line.split(",")[0]: line for line in dvc(project, "exp", "show", "--csv").splitlines()}
    assert all("not comparable" in rows[name] for name in ("longer", "queued"))


def test_a_clone_pulls_the_results_and_needs_no_source(project, tmp_path):
    dvc(project, "remote", "add", "--default", "shared", tmp_path / "remote")
    git(project, "commit", "--all", "--message", "Add a remote")
    dvc(project, "push")
    git(tmp_path, "clone", project, clone := tmp_path / "clone")
    dvc(clone, "pull")
    assert {".safetensors", ".csv"} <= {path.suffix for path in results(clone)}
    assert results(clone) == results(project)
    assert not json.loads(dvc(clone, "plots", "show", "--json")).get("errors")
    assert stages_run(repro(clone)) == set()

    # Through the remote alone, with no commit of dvc.lock in between.
    for folder in (project, clone):
        write_params(folder, experiments={"first": experiments(first={"seeds": [2]})["first"]})
        run(FLOW, folder)
    assert seeds_trained(flow_log(project)) == ["first/seed-2"]
    assert seeds_trained(flow_log(clone)) == []
    assert results(clone) == results(project)
    assert verdicts(clone) == ["reproduced"]


def test_a_source_archive_works_and_a_bare_copy_says_what_to_run(project, tmp_path):
    git(project, "archive", "--output", tmp_path / "source.tar", "HEAD")
    shutil.unpack_archive(tmp_path / "source.tar", unpacked := tmp_path / "unpacked")
    shutil.copytree(project / "source", unpacked / "source")
    assert "first: reproduced" in repro(unpacked)
    shutil.rmtree(project / ".git")
    assert "dvc config --local core.no_scm true" in run(FLOW, project, status=2)


def test_the_wheel_makes_a_project_that_runs(tmp_path):
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--target"]
    run([*pip, tmp_path / "library", ROOT], tmp_path)
    run([*CLI, "init", "."], tmp_path)
    assert (tmp_path / "library/reprotrain/project_files/prefect.yaml").is_file()
    assert "up to date" in run([*CLI, "init", ".", "--upgrade"], tmp_path)
    dvc(tmp_path, "exp", "run", "-S", "+experiments.quickstart.overrides.iterations=2")
    assert verdicts(tmp_path) == ["not comparable"]
