"""Recipes and run folders of a trainer that has no weights, layout or data."""

import json
from typing import Literal

import pytest

from reprotrain import InputError
from reprotrain.recipes.catalogue import MARKED_RECIPES, Catalogue
from reprotrain.recipes.run_plan import RunPlan
from reprotrain.runs.folder import RunFolder
from reprotrain.runs.integrity import edited_evidence
from reprotrain.runs.run_json import Provenance, RunRecord, Traffic
from reprotrain.trainers.option_rules import OptionRules


class PrintingPlan(RunPlan):
    trainer: Literal["printing"] = "printing"
    text: str

    def maths(self):
        return {"text": self.text}

    def settings(self):
        return self.maths()

    @property
    def metrics(self):
        return {}


PLAN = PrintingPlan(recipe=None, text="hello")


@pytest.fixture
def run(tmp_path):
    folder = RunFolder(tmp_path / "run")
    record = RunRecord(identity=PLAN.identity(1), seed=1, provenance=Provenance.gather("code", 1))
    with folder.claimed():
        folder.begin(PLAN, record)
        (folder.path / "output.log").write_text(PLAN.text)
        folder.finish(record.changed(files=("output.log",)), 1, Traffic())
    return folder


def test_a_run_without_weights_is_whole_and_is_kept(run):
    assert run.plan() == PLAN
    assert list(run.record().checksums) == ["output.log"]
    assert list(run.candidates(PLAN, 1, "other code")) == [run]
    assert edited_evidence(run, run.path) is None
    with pytest.raises(InputError, match="text is hello, not bye"):
        next(run.candidates(PrintingPlan(recipe=None, text="bye"), 1, "code"))


def test_the_files_that_its_record_names_are_checked_and_removed_and_no_others(run):
    (run.path / "output.log").write_text("edited")
    assert "output.log is not the file that the run wrote" in edited_evidence(run, run.path)
    (notes := run.path / "notes.log").touch()
    run.remove()
    assert list(run.path.iterdir()) == [notes]


def test_a_record_cannot_name_a_file_outside_its_folder(run, tmp_path):
    (outside := tmp_path / "notes.log").touch()
    content = json.loads(run.record_file.read_text()) | {"files": ["../notes.log"]}
    run.record_file.write_text(json.dumps(content))
    run.remove()
    assert outside.exists()


def test_the_first_releases_hardware_is_migrated(run):
    run.record_file.write_text(run.record_file.read_text().replace("1 core,", "1 cores,"))
    assert ", 1 core, " in run.record().provenance.hardware


class PrintingOptions(OptionRules):
    def check(self, written, origin):
        return dict(written)

    def metrics(self, settings):
        return {}


def test_a_recipe_is_read_by_the_rules_of_the_key_that_it_has_or_inherits(tmp_path, monkeypatch):
    monkeypatch.setitem(MARKED_RECIPES, "text", PrintingOptions())
    (file := tmp_path / "recipes.yml").write_text(
        "base: {text: hello}\nloud: {extends: base, volume: 11}\nother: {volume: 11}\n"
    )
    recipe = Catalogue(file).recipe("loud")
    assert (recipe.settings, recipe.metrics) == ({"text": "hello", "volume": "11"}, {})
    with pytest.raises(InputError, match="unknown option"):
        Catalogue(file).recipe("other")
