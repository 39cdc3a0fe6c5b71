"""What counts as a change to a stage's files and code."""

import pytest

from reprotrain import RunError
from reprotrain.project.stages.process import ChangedInputError, stage, unchanged
from reprotrain.user_code.fingerprint import script_modules, syntax_hash, used_files
from tests.processes import ROOT


def test_a_stage_fails_if_its_input_is_edited_meanwhile(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plan = tmp_path / "plan.json"
    plan.write_text("old")
    with pytest.raises(SystemExit) as stop, stage(plan, surveyed=False):
        plan.write_text("new")
    assert stop.value.code == RunError.exit_status
    assert "plan.json changed while the stage ran" in capsys.readouterr().err


def test_an_input_that_changes_under_a_stage_fails_it(tmp_path):
    (data := tmp_path / "train.arrow").write_bytes(bytes(2**21))
    with pytest.raises(ChangedInputError, match=r"train\.arrow"), unchanged(tmp_path):
        data.write_bytes(bytes(2**21 + 1))


def test_each_stage_is_fingerprinted_by_only_the_code_that_it_uses():
    def used(name):
        files = used_files(script_modules(ROOT / f"stages/{name}.py"))
        return {file.name for file in files} | {file.parent.name for file in files}

    assert {"resnet.py", "optim", "startup.py", "augment"} <= used("train")
    assert not {"report", "cli", "cifar.py"} & used("train")
    assert not {"loop.py", "report"} & used("validate")
    # Of `models`, they use only the readers of published files, which check recipes and weights.
    networks = {"engine", "families", "papers", "layers", "keras", "piece.py"}
    assert not networks & (used("prepare") | used("report"))
    assert "report.css" in used("report")


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ('"""Module."""', '"""Another docstring."""  # And a comment', True),
        ('        """Method."""\n', "", True),
        ("(x + 1)", "(\n            x+1\n        )", True),
        ("\n", "\r\n", True),
        ("x + 1", "x + 2", False),
        ("'text'", "'other'", False),
    ],
)
def test_only_syntax_counts_as_a_change_of_code(tmp_path, old, new, same):
    source = (
        '"""Module."""\nclass A:\n    def f(self, x):\n        """Method."""\n'
        "        return 'text' * (x + 1)\n"
    )
    assert old in source
    (before := tmp_path / "a.py").write_text(source)
    (after := tmp_path / "b.py").write_bytes(source.replace(old, new).encode())
    assert (syntax_hash(before) == syntax_hash(after)) is same
