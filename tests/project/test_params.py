import pytest

from reprotrain import InputError, RunError
from reprotrain.project.params import read_params
from reprotrain.project.stages.process import stage
from reprotrain.user_code.fingerprint import script_modules, syntax_hash, used_files
from tests.processes import ROOT

GOOD = """\
start_from: {}
datasets: {mnist: {}}
experiments:
  a: {dataset: mnist, seeds: [1, 2], overrides: {epochs: 1}}
"""


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("epochs", "epocs", r"experiments\.a\.overrides: unknown option 'epocs'.*'epochs'"),
        ("seeds", "seed", r"experiments\.a: unknown key 'seed'.*'seeds'"),
        ("1, 2", "1, 1", "repeated seed"),
        ("1, 2", "-1", "seeds"),
        ("epochs: 1", "data_dir: x", "goes under datasets"),
        ("dataset: mnist", "dataset: mnst", "unknown dataset 'mnst'"),
        ("{mnist: {}}", "{mnist: {}, mine: {}}", r"datasets\.mine: unknown dataset"),
        ("  a:", "  a; b:", "cannot be a name"),
        ("start_from: {}", "start_from: {a: a}", "circular"),
        ("start_from: {}", "start_from: {a: b}", "unknown experiment 'b'"),
        ("start_from: {}", "", "start_from: field required"),
    ],
)
def test_bad_params_are_named(tmp_path, monkeypatch, old, new, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "params.yaml").write_text(GOOD.replace(old, new))
    with pytest.raises(InputError, match=f"params.yaml: .*{message}"):
        read_params()


def test_a_stage_fails_if_its_input_is_edited_meanwhile(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plan = tmp_path / "plan.json"
    plan.write_text("old")
    with pytest.raises(SystemExit) as stop, stage(plan, surveyed=False):
        plan.write_text("new")
    assert stop.value.code == RunError.exit_status
    assert "plan.json changed while the stage ran" in capsys.readouterr().err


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
