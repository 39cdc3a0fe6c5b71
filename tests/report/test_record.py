import json

import pytest

from reprotrain.report.claims import read_claims
from reprotrain.report.record import Costs, record_page
from tests.processes import ROOT
from tests.sources import write_files

FOLDER = ROOT / "reports/reproductions"


def test_the_committed_record_is_current_and_has_every_claim():
    claims = read_claims()
    page = record_page(FOLDER, claims)
    assert page == (FOLDER / "README.md").read_text(), "run `reprotrain record`"
    assert all(name in page for name in claims)
    assert "unknown" not in page, "run `reprotrain record --costs`"


def test_resnet50_costs_what_its_model_card_says():
    """4.1 billion multiply-adds for each of 50,000 images."""
    assert Costs.load(FOLDER / Costs.FILE).flops["timm_resnet50"] == 2 * 4.1e9 * 50_000


def test_a_shortened_run_leaves_its_claim_untried(tmp_path):
    verdict = json.loads((FOLDER / "cifar10_resnet20_10_epochs/verdict.json").read_text())
    (tmp_path / "short").mkdir()
    (tmp_path / "short/verdict.json").write_text(
        json.dumps(verdict | {"verdict": "not comparable"})
    )
    rows = [
        row for row in record_page(tmp_path, read_claims()).splitlines() if verdict["recipe"] in row
    ]
    assert ["not run" in row for row in rows] == [True, False]


@pytest.mark.parametrize("change", [{"origin": "baseline"}, {"band": [70, 87]}])
def test_a_verdict_on_another_claim_is_not_the_recipes(tmp_path, change):
    verdict = json.loads((FOLDER / "cifar10_resnet20_10_epochs/verdict.json").read_text())
    verdict["claim"] |= change
    write_files(tmp_path, {"other/verdict.json": json.dumps(verdict)})
    page = record_page(tmp_path, read_claims())
    untried, other = (row for row in page.splitlines() if verdict["recipe"] in row)
    assert "not run" in untried
    assert f"reproduced, against {verdict['claim']['band'][0]:g} to 87" in other
