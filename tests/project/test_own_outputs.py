"""What `init`, the survey, `clean` and `remove` take for theirs, in a project that DVC has run."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import yaml

from reprotrain import InputError, Project
from reprotrain.data.request import DataRequest
from reprotrain.project.cluster.cluster_file import ClusterSettings
from reprotrain.project.cluster.remote_runs import open_exchange, send_project_files
from reprotrain.project.entries.adding import write_entries
from reprotrain.project.lock import ProjectBusyError, claim_project
from reprotrain.project.ownership.own_outputs import OwnOutputs
from reprotrain.project.params import Experiment, read_params
from reprotrain.project.prepared_data import prepared_from, source_stamp, stamp_of_missing_source
from reprotrain.project.scaffold import create_project
from reprotrain.project.stages.survey import survey
from reprotrain.project.stored_runs import STORE
from reprotrain.recipes.plan import Plan
from reprotrain.recipes.plug_ins.user_functions import plug_in_hashes
from tests.processes import DVC, run
from tests.projects import append, write_params
from tests.release.archive import unpack


def plant(*names):
    for file in map(Path, names):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"my {file}")
    return names


def assert_unchanged(names):
    assert [Path(name).read_text() for name in names] == [f"my {name}" for name in names]


def in_the_way():
    params = read_params()
    return set(map(str, OwnOutputs().in_the_way(params.experiments, params.datasets)))


def save_as_an_editor_does(file, text):
    file.unlink(missing_ok=True)
    file.write_text(text)


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The project of the first release, whose outputs only DVC has a record of."""
    monkeypatch.chdir(unpack(tmp_path))
    Project().upgrade().require_merged()
    return Project()


@pytest.fixture
def new_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Project.init(".")


def test_init_names_the_files_that_the_dag_would_land_on(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    safe = plant("outputs/runs/old_resnet/plan.json", "outputs/data/raw/a.png", "reports/a.pdf")
    exposed = plant(
        *("reports/results/table1.csv", "reports/plots/fig1.png", "reports/report.md"),
        "outputs/runs/quickstart/seed-1/training.csv",
    )
    before = set(Path().rglob("*"))
    with pytest.raises(InputError) as refusal:
        create_project(Path())
    assert [name for name in (*safe, *exposed) if name in str(refusal.value)] == [*exposed]
    assert set(Path().rglob("*")) == before
    for name in exposed:
        Path(name).unlink()
    assert not Project.init(".").clean(dry_run=True).paths


@pytest.mark.parametrize("lost", [None, ".dvc/cache"])
def test_what_an_earlier_release_wrote_is_ours(project, lost):
    if lost:
        shutil.rmtree(lost)
    assert in_the_way() == set()
    create_project(Path())


def test_the_survey_stops_at_the_users_files_in_any_output(project):
    (scratch,) = Path().glob("outputs/scratch/killed/seed-2-*")
    mine = plant(
        *("reports/plots/loss/mine.csv", "outputs/runs/own/seed-1/ckpt-best.safetensors"),
        *("outputs/runs/own/seed-9/training.csv", "outputs/validation/own/a", f"{scratch}/a"),
        *("outputs/data/stripes/extra.arrow", "outputs/fingerprints/a", "outputs/plans/own/a"),
    )
    plant("reports/plots/.DS_Store", "reports/paper.tex")
    save_as_an_editor_does(Path("reports/report.md"), "edited")
    assert in_the_way() == {*mine, "reports/report.md"}
    with pytest.raises(InputError, match=r"reports/report\.md.* would be lost"):
        survey(read_params())
    assert_unchanged(mine)


def test_all_that_the_survey_writes_is_ours_without_dvcs_record(project):
    studies = {"s": {"experiments": ["own", "finished"]}}
    write_params(Path(), studies=studies, tracking={"mlflow": "http://127.0.0.1:1"})
    survey(read_params())
    assert in_the_way() == set()


def test_edited_outputs_are_copied_before_they_are_written_again(project):
    edited = {"validation/own/seed-1/validation.csv", "runs/own/seed-1/log.txt"}
    for name in edited:
        save_as_an_editor_does(Path("outputs", name), name)
    survey(read_params())
    assert {file.read_text() for file in Path("outputs/edited").rglob("*.*")} == edited


def test_clean_and_remove_delete_only_ours_and_no_input(project, monkeypatch):
    monkeypatch.setattr("reprotrain.project.cleanup._collect_dvc_garbage", lambda _: [])
    mine = plant(
        *("outputs/runs/old/seed-1/run.json", "outputs/data/photos/cat/1.png", "outputs/store/a/b"),
        *("outputs/runs/own/seed-1/NOTES.md", "outputs/sources/a.json", "outputs/entries/a"),
    )
    for name in ("named", "unnamed", "my-copy"):
        shutil.copytree("outputs/data/stripes", f"outputs/data/{name}")
    for name in ("named", "unnamed"):
        shutil.copyfile("outputs/sources/stripes.json", f"outputs/sources/{name}.json")
    shutil.copytree("outputs/runs/own", "outputs/runs/my-copy")
    project.remove("own")
    experiments = {"heir": {"dataset": "d", "overrides": {"init_path": "outputs/runs/finished"}}}
    datasets = {"d": {"data_dir": "outputs/data/named"}}
    write_params(Path(), datasets=datasets, experiments=experiments)
    project.clean()
    assert_unchanged(mine)
    assert [file.name for file in Path("outputs/runs/own").rglob("*.*")] == ["NOTES.md"]
    assert {path.name for path in Path("outputs/data").iterdir()} == {"named", "photos", "my-copy"}
    assert Path("outputs/runs/my-copy/seed-1/weights.safetensors").is_file()
    assert Path("outputs/runs/finished/seed-1/weights.safetensors").is_file()
    assert not Path("outputs/validation/finished").exists()
    assert not [*Path("outputs/store").rglob("NOTES.md")]


def test_clean_frees_the_files_that_were_sent_to_workers(new_project, monkeypatch):
    monkeypatch.setattr("reprotrain.project.cleanup._collect_dvc_garbage", lambda _: [])
    mine = plant("code/train.py", "outputs/reprotrain-exchange/files/mine.txt")
    send_project_files(open_exchange(ClusterSettings(scheduler="127.0.0.1:1")), [Path("code")])
    new_project.clean()
    assert [*Path("outputs/reprotrain-exchange/files").iterdir()] == [Path(mine[1])]
    assert_unchanged(mine)


def test_clean_keeps_a_run_that_is_stored_under_an_earlier_identity(tmp_path, monkeypatch):
    monkeypatch.chdir(unpack(tmp_path, version=2))
    Project().upgrade().require_merged()
    plan = Plan.load(Path("outputs/plans/parts/plan.json"))
    # For code as plain as this, the first release had the same hash as we have.
    monkeypatch.setattr(
        "reprotrain.recipes.plug_ins.user_functions.first_source_hash", lambda *_: "another"
    )
    (first_hash,) = plug_in_hashes(plan.options) - {plan.plug_in_hash}
    (stored,) = STORE.runs(plan.identity(1))
    # As after an upgrade, between the resolve stage and the train stage, which would take that run.
    shutil.rmtree("outputs/runs/parts")
    earlier = plan.model_copy(update={"plug_in_hash": first_hash}).identity(1)
    stored.path.parent.rename(STORE.root / earlier[:16])
    (usable,) = STORE.whole_runs(plan, 1)
    cleanup = Project().clean(dry_run=True)
    assert not cleanup.notes
    assert usable.path not in cleanup.paths


@pytest.mark.slow
def test_clean_leaves_a_cache_that_has_the_users_data(new_project):
    for version in ("one", "two"):
        save_as_an_editor_does(Path("mine.txt"), version)
        run([*DVC, "add", "mine.txt"], Path.cwd())
    assert "your own files" in new_project.clean().notes[-1]
    assert {file.read_text() for file in Path().glob(".dvc/cache/files/md5/*/*")} == {"one", "two"}


def test_clean_keeps_the_checkpoints_of_a_run_that_left_no_snapshot(project):
    (diverged,) = Path().glob("outputs/scratch/killed/seed-2-*")
    shutil.rmtree(diverged / "scratch")  # As a seed that diverges before its first snapshot.
    cleanup = project.clean(dry_run=True)
    assert not cleanup.notes
    assert diverged not in cleanup.paths
    project.remove("killed")
    assert diverged in project.clean(dry_run=True).paths


@pytest.mark.parametrize("in_recipe", [False, True])
def test_remove_refuses_an_experiment_whose_weights_another_reads(project, in_recipe):
    start = {"init_path": str(Path("outputs/runs/own/seed-1").absolute())}
    Path("configs/recipes/heir.yml").write_text(json.dumps({"heir": start if in_recipe else {}}))
    heir = {"recipe": "heir", "dataset": "stripes", "overrides": {} if in_recipe else start}
    present = yaml.safe_load(Path("params.yaml").read_text())["experiments"]
    write_params(Path(), experiments=present | {"heir": heir})
    with pytest.raises(InputError, match=r"heir reads .*seed-1, which would go with own"):
        project.remove("own")
    assert "own" in project.experiments
    assert project.remove("own", "heir") == ["own", "heir"]


def test_a_dataset_goes_with_its_last_experiment_unless_the_user_wrote_it(new_project):
    for name in ("a", "b"):
        write_entries({name: Experiment(dataset="added")}, DataRequest(data_dir="photos"))
    text = Path("params.yaml").read_text()
    Path("params.yaml").write_text(text.replace("datasets:", "datasets:\n  mine: {data_dir: x}"))
    append(Path("params.yaml"), "  c: {dataset: mine}\n")
    new_project.remove("quickstart", "a", "c")
    assert list(read_params().datasets) == ["mine", "added"]
    new_project.remove("b")
    assert list(read_params().datasets) == ["mine"]


def test_edits_at_the_same_time_lose_none(new_project):
    def add(number):
        entries = {f"e{number}{side}": Experiment(dataset="mnist") for side in "ab"}
        write_entries(
            entries, DataRequest(dataset="mnist"), None, {"s": {"experiments": [*entries]}}
        )

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, range(12)))
    assert len(new_project.experiments) == 25
    assert len(read_params().study("s").experiments) == 24
    with pytest.raises(InputError, match="already has an experiment 'e0a'"):
        add(0)


def test_an_edit_is_refused_while_the_project_runs(new_project):
    with psutil.Popen(["sleep", "60"]) as other:
        claim_project(psutil.Process(other.pid))
        try:
            with pytest.raises(ProjectBusyError):
                write_entries({"e": Experiment(dataset="mnist")}, DataRequest(dataset="mnist"))
        finally:
            other.kill()
    assert new_project.experiments == ["quickstart"]


def test_prepared_data_stands_in_for_a_source_that_is_gone(project):
    request, prepared = read_params().datasets["stripes"], prepared_from("stripes")
    shutil.rmtree(request.path)
    assert source_stamp("stripes", request) == prepared.stamp
    assert not stamp_of_missing_source("stripes", DataRequest(data_dir="elsewhere"))
