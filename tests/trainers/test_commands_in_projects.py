"""What only a command recipe brings to a project: its parameters, source and held-out metric."""

import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from reprotrain import Project
from reprotrain.cli.main import main
from reprotrain.project.params import read_params
from tests.cluster.servers import one_node_slurm
from tests.command.test_sources import publish
from tests.processes import CLI, GIT, run
from tests.project.in_process import CLAIM_FILE, RECIPE_FILE, repro_in_process
from tests.projects import FLOW, append, repro, stages_run, verdicts
from tests.release.archive import unpack
from tests.sources import replace_in
from tests.trainers.subjects import command_project, trainings


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    return command_project(tmp_path_factory.mktemp("template") / "project")


@pytest.fixture
def project(template, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(template, tmp_path / "project", symlinks=True))
    return Project()


@pytest.fixture
def command(project, capsys):
    """Runs a command line, and returns what it prints once it has ended with `status`."""

    def call(line, status=0):
        capsys.readouterr()
        try:
            main(line.split())
        except SystemExit as ending:
            status -= ending.code
        printed = "".join(capsys.readouterr())
        assert status == 0, printed
        return printed

    return call


def test_parameters_are_flags_even_with_the_name_of_an_engines_option(project, command):
    assert "rate is 0.5 where the recipe has 0.9" in command("add --rate 0.5 tiny --dataset pubmed")
    assert read_params().experiment("tiny").overrides == {"rate": "0.5", "dataset": "pubmed"}
    assert "already" in str(project.add("tiny", rate=0.5, dataset="pubmed", exist_ok=True))
    assert "dataset: pubmed}, not" in command("add tiny --rate 0.5 --exist-ok", 2)
    assert "--rate 0.2 --pause 0 --dataset cora" in command("plan --config tiny --rate 0.2")
    plan = json.loads(command("plan --config tiny --json --time-limit 2min"))
    assert plan["stated"]["time_limit"] == 120


@pytest.mark.parametrize(
    ("line", "change", "cause"),
    [
        ("add tiny --rat 1", None, "the nearest known one is '--rate'"),
        ("add tiny --epochs 1", None, "unknown flag '--epochs'"),
        ("add tiny --vary lr=1,2", None, "unknown parameter or key 'lr'"),
        ("add tiny --vary cores=1,2", None, "reaches no argument"),
        ("add tiny", ("{pause}", "{paws}"), "unknown placeholder 'paws'"),
        ("add tiny", ("--pause {pause}", ""), "pause is never used"),
        ("add tiny --vary rate=1,2", ("train.py", "main.py"), "has no script main.py"),
        ("add tiny --vary rate=1,2 --pick", ("held_out_", "val_"), "must not choose on the test"),
        ("train --config tiny --rate 1", None, "reprotrain add tiny --seeds"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(project, command, line, change, cause):
    if change:
        replace_in(RECIPE_FILE, *change)
    assert cause in command(line, 2)
    assert project.experiments == []


def test_neither_add_nor_plan_runs_the_authors_code(command):
    append(RECIPE_FILE, "  prepare: python -c 'raise SystemExit(1)'\n")
    command("plan --config tiny")
    command("add tiny")
    assert "prepare: python -c" in repro_in_process()


def test_a_claim_pins_parameters_and_may_name_a_metric(project, command):
    replace_in(CLAIM_FILE, "floor:", "metric: held_out_acc, options: {rate: 0.8}, floor:")
    assert "rate is 0.9 where the claim has 0.8" in command("add tiny")
    replace_in(CLAIM_FILE, "rate:", "lr:")
    assert "unknown parameter 'lr'" in command("recipes", 2)


def test_its_runs_verify_and_make_a_baseline_but_have_no_weights(project, command):
    command("add tiny --seeds 1 2 3")
    command("add tiny --name slow --rate 0.5 --seeds 1 2 3")
    repro_in_process()
    assert "the metrics in its stored output" in command("verify tiny")
    for a, b in (("tiny", "slow"), ("outputs/runs/tiny", "outputs/runs/slow")):
        assert json.loads(command(f"compare {a} {b} --json"))["reading"] == "better"
    command("accept slow")
    command("check")
    for line in (
        "predict tiny a.png",
        "export tiny",
        "evaluate tiny",
        "add fashion_resnet8 --start-from tiny",
        "add tiny --name later --start-from tiny",
    ):
        assert "no weights" in command(line, 2)


def test_a_winner_is_picked_without_a_look_at_the_test_metric(project, command):
    command("add tiny --name s --vary rate=0.5,0.9 --pick --seeds 1 2")
    repro_in_process()
    assert {name for o in project.outcomes() for name in o.first_score.metrics} == {"held_out_acc"}
    assert "rate=0.9 on the fresh seeds 3, 4" in command("pick s")
    assert "the winner rate=0.9 scores acc 6" in repro_in_process(report=True)
    assert project.outcome("s-winner").verdict == "reproduced"


def test_a_search_without_results_is_checked_and_reported(project, command):
    command("add tiny --name s --vary rate=0.5,0.9 --pick --seeds 1")
    assert "s-rate_0p5: not run" in command("check", 1)
    repro_in_process()
    assert project.outcome("s-rate_0p9").differences[0] == "metrics lacks the recipe's acc"
    append(Path("code/real_model.py"), "print()\n")
    printed = command("check", 1)
    assert "recipe or code, or what it starts from, has changed" in printed
    assert "It needs another `dvc repro`." in printed
    assert project.outcome("s-rate_0p9").as_dict()["metric"] == "held_out_acc"


def test_data_inside_the_source_is_read_in_place_and_an_edit_runs_again(project, command):
    Path("code/.gitignore").write_text("data/\n")
    Path("code/data").mkdir()
    (data := Path("code/data/skill")).write_text("0.6")
    replace_in("code/real_model.py", "0.16 + rate / 2", "float(open('data/' + 'skill').read())")
    append(RECIPE_FILE, "  data: code/data\n")
    command("add tiny")
    repro_in_process()
    data.write_text("0.7")
    assert "has changed since it ran" in command("check", 1)
    repro_in_process()
    assert project.outcome("tiny").mean == pytest.approx(73, abs=1)


@pytest.mark.slow
def test_another_patch_requirement_or_version_runs_again(project, command, monkeypatch, tmp_path):
    for name, value in {"PIP_FIND_LINKS": tmp_path / "wheels", "PIP_NO_INDEX": 1}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setenv("UV_NO_CACHE", "1")
    publish(tmp_path / "wheels", "0.1")
    publish(tmp_path / "wheels", "0.2")
    paper = Path("code").rename(tmp_path / "paper")
    (paper / "needs.txt").write_text("drift\n")
    for words in (["init"], ["add", "."], ["commit", "-m", "Publish"]):
        run([*GIT, *words], paper)
    replace_in(paper / "real_model.py", "0.16", "__import__('drift').VERSION + 0.01")
    Path("fix.patch").write_text(run([*GIT, "diff"], paper))
    source = {"git": str(paper), "commit": run([*GIT, "rev-parse", "HEAD"], paper).strip()}
    replace_in(
        RECIPE_FILE, "source: code", f"source: {json.dumps(source | {'patch': 'fix.patch'})}"
    )
    append(RECIPE_FILE, "  environment: {requirements: [needs.txt, drift<0.2]}\n")
    command("add tiny")
    repro_in_process()
    first = project.outcome("tiny").mean

    def gain():
        assert "has changed since it ran" in command("check", 1)
        repro_in_process()
        return round(project.outcome("tiny").mean - first, 3)

    replace_in("fix.patch", "0.01", "0.02")
    assert gain() == 1
    replace_in(RECIPE_FILE, "drift<0.2", "drift")
    assert gain() == 11
    publish(tmp_path / "wheels", "0.3")
    command("check")
    shutil.rmtree("configs/environments")
    assert gain() == 21


@pytest.mark.slow
def test_a_project_of_the_last_release_runs_it_without_tensorflow(template, tmp_path):
    old = unpack(tmp_path, version=2)
    (old / "params.yaml").write_text("datasets: {}\nexperiments: {}\nstart_from: {}\n")
    shutil.copytree(template / "code", old / "code", symlinks=True)
    for file in (RECIPE_FILE, CLAIM_FILE):
        text = (template / file).read_text().replace("tiny:", "paper:")
        (old / file).with_name("paper.yml").write_text(text)
    (old / "library").mkdir()
    (old / "library/sitecustomize.py").write_text("import sys; sys.modules['tensorflow'] = None")
    run([*CLI, "add", "paper", "--seeds", 1, 2], old)
    assert "paper: reproduced" in repro(old)
    assert stages_run(repro(old)) == set()
    run([*CLI, "check"], old)


@pytest.mark.slow
def test_slurm_runs_its_seeds(project, command, monkeypatch):
    command("add tiny --seeds 1 2")
    Path("cluster.yaml").write_text("slurm: {partition: main}\nresources: {memory: 2GiB}")
    # The path of munge's socket must be short.
    with TemporaryDirectory() as folder, one_node_slurm(Path(folder), monkeypatch):
        assert run(FLOW, project.root).count(" is back from ") == 2
    assert len(trainings(project.root)) == 2
    assert verdicts(project.root) == ["reproduced"]
