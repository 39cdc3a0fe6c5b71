import pytest

from reprotrain import InputError
from reprotrain.project.params import read_params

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
