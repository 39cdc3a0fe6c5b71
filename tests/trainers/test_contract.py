"""What a project promises of every trainer. Each test runs for the engine and for a command."""

import json
import shutil
import signal
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import pandas as pd
import pytest

from reprotrain import InputError, Project, RunError
from reprotrain.cli.main import main
from tests.cluster.servers import dask_cluster
from tests.processes import DVC, GIT, assert_all_end, descendants, eventually, run, started
from tests.project.in_process import CLAIM_FILE, repro_in_process
from tests.projects import FLOW, flow_log, repro, stages_run, verdicts
from tests.trainers.subjects import SUBJECTS, trainings

slow_for_the_engine = pytest.mark.parametrize(
    "subject", [pytest.param("builtin", marks=pytest.mark.slow), "command"], indirect=True
)


@pytest.fixture(scope="module", params=SUBJECTS)
def subject(request):
    return SUBJECTS[request.param]


def add(subject, flags):
    main(f"add tiny {subject.flags} {flags}".split())


@pytest.fixture(scope="module")
def finished(subject, tmp_path_factory):
    with chdir(folder := subject.make(tmp_path_factory.mktemp("finished") / "project")):
        add(subject, "--seeds 1 2")
        assert "tiny: reproduced" in repro_in_process(report=True)
    return folder


@pytest.fixture
def project(finished, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(finished, tmp_path / "my project", symlinks=True))
    monkeypatch.setattr("reprotrain.project.cleanup._collect_dvc_garbage", lambda _: [])
    yield Project()
    sys.modules.pop("nets", None)


def test_each_seed_is_a_run_of_its_own_and_the_report_has_them_all(project):
    (outcome,) = project.check()
    first, second = project.runs("tiny")
    assert (first.seed, second.seed) == (1, 2)
    assert first.record.identity != second.record.identity
    assert first.record.checksums["training.csv"] != second.record.checksums["training.csv"]
    scores = [each.validation[outcome.metric].iloc[-1] for each in (first, second)]
    assert list(outcome.values.values()) == pytest.approx(scores)
    (row,) = pd.read_csv("reports/summary.csv").itertuples()
    assert (row.verdict, row.measured) == ("reproduced", pytest.approx(sum(scores) / 2, abs=0.01))
    assert outcome.format(outcome.mean) in Path("reports/report.html").read_text()


def test_a_run_is_trained_once_whatever_its_name(subject, project):
    before = trainings(project.root)
    add(subject, "--name twin --seeds 2 3")
    repro_in_process()
    assert [seed for seed, _ in trainings(project.root) - before] == [3]
    assert project.outcome("twin").values[2] == project.outcome("tiny").values[2]


@slow_for_the_engine
def test_an_edit_to_the_users_code_voids_the_result_and_trains_again(subject, project):
    before, code = trainings(project.root), Path(subject.code)
    code.write_text(code.read_text().replace("16", "17"))
    with pytest.raises(RunError, match="tiny: failed"):
        project.check()
    repro_in_process()
    assert len(trainings(project.root) - before) == 2
    assert project.outcome("tiny").finished


@slow_for_the_engine
def test_a_study_is_answered_recorded_and_freed(subject, project):
    before, key = trainings(project.root), subject.option
    add(subject, f"--name s --vary {key}=0.9,0.1 --seeds 1 2")
    with pytest.raises(InputError, match="has no result to record"):
        project.record("s")
    assert not Path("reports/reproductions").exists()
    repro_in_process()
    assert len(trainings(project.root) - before) == 2
    means = [project.outcome(f"s-{key}_{word}").mean for word in ("0p9", "0p1")]
    comparison = project.compare(f"s-{key}_0p9", f"s-{key}_0p1")
    assert comparison.difference == pytest.approx(means[0] - means[1])
    assert len(project.check()) == 3

    answer = project.study("s").answer
    project.record("s")
    assert not project.clean().paths
    project.remove("s")
    project.clean()
    assert trainings(project.root) == before
    page = project.record().table.read_text()
    assert f"**{answer}**" in page
    assert "](s/seeds.svg)" in page
    assert "Other recorded runs" not in page


def test_the_record_outlives_the_outputs_and_an_edit_to_it_is_found(project, capsys):
    update = project.record("tiny")
    assert set(json.loads((update.entry / "verdict.json").read_text())["values"]) == {"1", "2"}
    assert "tiny" in update.table.read_text()
    shutil.rmtree("outputs")  # As in a clone.
    with pytest.raises(RunError, match="not run here, though reports/reproductions/tiny records"):
        project.check()
    (update.entry / "seed-1/training.csv").write_text("iteration\n")
    with pytest.raises(SystemExit, match="1"):
        main(["verify", "tiny"])
    assert "training.csv" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["term", "kill"])
def test_a_kill_leaves_no_process_and_no_result(subject, project, number):
    before = trainings(project.root)
    add(subject, f"--name long --seeds 1 2 {subject.endless}")
    with started([*DVC, "repro", "train@long"], project.root, subprocess.PIPE) as dvc:

        def is_training():
            assert dvc.poll() is None, dvc.communicate()[0]
            logs = project.root.glob("outputs/scratch/long/*/training.csv")
            return any(logs) or any(each.name() == "sleep" for each in descendants(dvc))

        eventually(is_training)
        children = descendants(dvc)
        dvc.send_signal(number)
        assert_all_end(children)
    assert trainings(project.root) == before
    assert project.outcome("long").mean is None


@pytest.mark.slow
def test_a_clone_pulls_the_results_and_runs_nothing_again(project, tmp_path, monkeypatch):
    root, clone = project.root, tmp_path / "clone"
    repro(root)
    run([*DVC, "remote", "add", "--default", "shared", tmp_path / "remote"], root)
    for command in ([*GIT, "add", "--all"], [*GIT, "commit", "-m", "Run it"], [*DVC, "push"]):
        run(command, root)
    run([*GIT, "clone", root, clone], tmp_path)
    monkeypatch.setenv("REPROTRAIN_CACHE", str(tmp_path / "its cache"))
    run([*DVC, "pull"], clone)
    assert not [stage for stage in stages_run(repro(clone)) if stage.startswith("train")]
    assert trainings(clone) == trainings(root)
    assert Project(clone).check()[0].values == project.outcome("tiny").values


@pytest.mark.slow
def test_decide_adds_seeds_to_those_that_have_run(project):
    before, value = trainings(project.root), project.outcome("tiny").mean
    claim = f"value: {value:.2f}, runs: 100, deviation: 5, margin: 0.5"
    CLAIM_FILE.write_text(f"tiny: {{{claim}, statistic: mean, source: a test}}")
    assert project.outcome("tiny").verdict == "inconclusive"
    assert project.decide("tiny", max_seeds=3).seeds == (1, 2, 3)
    assert [seed for seed, _ in trainings(project.root) - before] == [3]


@pytest.mark.slow
def test_a_dask_worker_trains_what_the_store_lacks(subject, project, tmp_path, monkeypatch):
    before, root = trainings(project.root), project.root
    add(subject, "--seeds 3 --exist-ok")
    with monkeypatch.context() as patch:
        patch.setenv("REPROTRAIN_CACHE", str(tmp_path / "its cache"))
        with dask_cluster(tmp_path / "dask", workers=1) as (address, _):
            patch.undo()
            (root / "cluster.yaml").write_text(f"scheduler: {address}")
            assert run(FLOW, root).count(" is back from ") == 1
    assert "Training tiny seed 3" in (tmp_path / "dask/worker-0.log").read_text()
    assert "Seed 3 was trained before" in flow_log(root)
    assert [seed for seed, _ in trainings(root) - before] == [3]
    assert verdicts(root) == ["reproduced"]
