"""The record: edits to its evidence are found, moved claims are told, and users' files stay."""

import json
import shutil
from pathlib import Path

import pytest

from reprotrain import InputError, Project
from reprotrain.api.verification import verify_runs
from reprotrain.base.written import RECORD_NAME
from reprotrain.cli.main import main
from reprotrain.project.paths import HERE
from reprotrain.report.claims import read_claims
from reprotrain.report.reproductions.evidence import judge_again, recorded_outcome
from tests.project.in_process import CLAIM_FILE, own_model_project, repro_in_process
from tests.report.outcomes import RECORD
from tests.sources import replace_in

ENTRY, PAGE = HERE.reproductions / "first", HERE.reproductions / "README.md"
CLAIM = "tiny: {value: 99, deviation: 1, statistic: any run, origin: measured, source: a test%s}\n"


def difference(target):
    return next(verify_runs(target, {}))[1].difference


@pytest.mark.parametrize("has_checksums", [True, False])
@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("seed-0/validation.csv", "11.0,93.1,", "11.0,95.1,"),
        ("seed-0/validation.csv", "354.58698,10000", "354.58698,1000"),
        ("seed-0/training.csv", "\n", "\n\n"),
        ("seed-0/run.json", '"seed": 0', '"seed": 1'),
        ("plan.json", '"epochs": 11.0', '"epochs": 12.0'),
        ("verdict.json", '"0": 93.1', '"0": 95.1'),
        ("verdict.json", '"value": 93', '"value": 83'),
    ],
)
def test_an_edited_entry_differs_and_is_not_judged_again(tmp_path, has_checksums, file, old, new):
    entry = shutil.copytree(RECORD / "airbench93", tmp_path / "entry")
    if not has_checksums:
        (entry / RECORD_NAME).unlink()
    assert judge_again(shutil.copytree(tmp_path, tmp_path / ".copy"), read_claims()) == {}
    replace_in(entry / file, old, new)
    verdict = (entry / "verdict.json").read_bytes()
    assert difference(entry)
    with pytest.raises(InputError):
        judge_again(tmp_path, read_claims())
    assert (entry / "verdict.json").read_bytes() == verdict


def test_an_older_entry_is_judged_by_todays_rule_and_then_has_checksums(tmp_path):
    entry = shutil.copytree(RECORD / "cifar10_resnet20_50_epochs", tmp_path / "entry")
    (entry / RECORD_NAME).unlink()
    replace_in(entry / "verdict.json", '"verdict": "reproduced"', '"verdict": "inconclusive"')
    assert "says inconclusive, and by today's rule its files give reproduced" in difference(entry)
    assert judge_again(tmp_path, read_claims()) == {"entry": ("inconclusive", "reproduced")}
    (entry / "seed-0/training.csv").unlink()
    with pytest.raises(InputError, match=r"training\.csv is missing"):
        recorded_outcome(entry, read_claims())


@pytest.fixture(scope="module")
def _trained(tmp_path_factory):
    folder = own_model_project(tmp_path_factory.mktemp("trained"))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        CLAIM_FILE.write_text(CLAIM % "")
        repro_in_process()
    return folder


@pytest.fixture
def project(_trained, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(_trained, tmp_path / "project"))
    return Project()


def edit_json(file, change):
    change(content := json.loads(Path(file).read_text()))
    Path(file).write_text(json.dumps(content))


@pytest.mark.parametrize(
    ("file", "change"),
    [
        ("validation/first/seed-1/validation.json", lambda c: c["rows"][0].update(samples=1)),
        ("runs/first/seed-1/plan.json", lambda c: c.update(recipe="another")),
        ("runs/first/seed-1/run.json", lambda c: c.update(checksums={})),
        ("plans/first/plan.json", lambda c: c.update(recipe="another")),
    ],
)
def test_an_edited_file_of_a_run_differs_and_is_not_recorded(project, file, change):
    edit_json(HERE.outputs / file, change)
    assert f"{file} is not the file that reprotrain wrote" in difference("first")
    with pytest.raises(InputError):
        project.record("first")
    assert not ENTRY.exists()


def test_edited_scores_get_no_verdict(project):
    file = HERE.validation_folder("first", 1) / "validation.json"
    edit_json(file, lambda content: content["rows"][-1]["metrics"].update(val_acc=99))
    assert project.outcome("first").failure == f"The scores in {file} were edited"


def test_an_edited_score_of_an_earlier_checkpoint_differs(project):
    file = HERE.validation_folder("first", 1) / "validation.csv"
    header, first, *rest = (line.split(",") for line in file.read_text().splitlines())
    first[3] = "12.345"
    file.write_text("".join(",".join(row) + "\n" for row in (header, first, *rest)))
    assert f"at {first[0]}, val_acc is 12.345" in difference("first")


@pytest.mark.parametrize("recorded_before", [True, False])
def test_a_margin_that_was_set_after_the_run_is_told(project, recorded_before):
    if recorded_before:
        shutil.rmtree("reports/history/claims")  # As for a run of an earlier release.
        assert "changed" not in project.record("first").table.read_text()
    CLAIM_FILE.write_text(CLAIM % ", margin: 90")
    change = "margin was not stated and is 90"
    if recorded_before:
        assert f"changed after it was recorded: {change}" in project.record().table.read_text()
    repro_in_process()
    for name in ("first", None, "first"):
        page = project.record(name).table.read_text()
        assert "**reproduced** (stated margin of 90, claim changed after the run)" in page
        assert f"The claim changed after the run: {change}\n" in page


def test_a_claim_that_was_removed_is_told_and_new_wording_is_not(project):
    replace_in(CLAIM_FILE, "any run", "one run")
    assert "changed" not in project.record("first").table.read_text()
    CLAIM_FILE.unlink()
    assert "a claim with value 99 was removed" in project.record("first").table.read_text()


def test_recording_again_keeps_the_users_notes_and_their_edits_to_the_page(project, capsys):
    project.record("first")
    notes = {ENTRY / "NOTES.md": "Mine", ENTRY / "seed-1/why.txt": "Mine too"}
    notes[PAGE] = PAGE.read_text() + "\nRun on my laptop.\n"
    for file, text in notes.items():
        file.write_text(text)
    main(["record", "first"])
    assert {file: file.read_text() for file in notes} == notes
    assert "README.md has your text, and is kept" in capsys.readouterr().out
    assert "### first" in PAGE.with_name("RECORD.md").read_text()
    PAGE.unlink()
    assert project.record().table == PAGE.absolute()
    assert not PAGE.with_name("RECORD.md").exists()


def test_the_page_of_an_earlier_release_is_kept_in_case_it_was_edited(project):
    project.record("first")
    (HERE.reproductions / RECORD_NAME).unlink()
    PAGE.write_text(earlier := PAGE.read_text() + "\nRun on my laptop.\n")
    project.record()
    assert PAGE.with_name("README.earlier.md").read_text() == earlier


def test_an_entry_keeps_the_splits_and_scores_of_its_runs(project):
    project.record("first")
    live, recorded = project.outcome("first"), recorded_outcome(ENTRY, read_claims())
    assert live.scores[1].splits == recorded.scores[1].splits != {}
    assert (recorded.split, recorded.marks) == (live.split, live.marks)
    assert f"| {live.split} |" in PAGE.read_text()
