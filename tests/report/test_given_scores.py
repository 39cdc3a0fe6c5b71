"""Verdicts and comparisons on scores that users already have."""

import json
import math
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import reprotrain
from reprotrain import InputError
from reprotrain.cli.main import main
from reprotrain.project.waves import next_wave
from reprotrain.recipes.metrics import Metric
from reprotrain.report.given.score_tables import read_scores

PERCENT = {"unit": "percent", "better": "higher"}
LOSS = {"unit": "number", "better": "lower"}
SEEDS = [85.95, 85.6, 86.65]
CLAIM = {"claim": 86.01, "runs": 10, "deviation": 0.55, "examples": 2000}
FLAGS = ["--metric", "acc", "--unit", "percent", "--better", "higher"]


def read(folder, text, unit="percent"):
    (file := folder / "scores.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_scores(file, Metric(name="acc", unit=unit, better="higher"))


@pytest.mark.parametrize("kind", [list, np.array, pd.Series, iter, lambda v: dict(enumerate(v))])
def test_any_sequence_gives_the_worked_example(kind):
    outcome = reprotrain.judge(kind(SEEDS), **CLAIM, **PERCENT)
    assert isinstance(outcome, reprotrain.Outcome)
    assert outcome.verdict == "reproduced"
    assert outcome.interval == pytest.approx((86.01 - 0.93, 86.01 + 1.04), abs=0.006)
    assert "The test set and leakage were not checked." in str(outcome)


def test_fractions_are_claimed_in_percent():
    fractions = {"values": [v / 100 for v in SEEDS], "unit": "fraction", "better": "higher"}
    assert reprotrain.judge(**fractions, **CLAIM).mean == pytest.approx(np.mean(SEEDS))
    with pytest.raises(InputError, match=r"write 86\.01 for 0\.8601"):
        reprotrain.judge(**fractions, claim=0.8601)
    with pytest.raises(InputError, match=r"deviation = 0\.0055 looks like a fraction"):
        reprotrain.judge(**fractions, claim="86.01%", deviation=0.0055)
    small = reprotrain.judge([0.009, 0.0091, 0.0089], claim="0.9%", unit="fraction", better="lower")
    assert (small.claim.value, small.verdict) == (0.9, "reproduced")


@pytest.mark.parametrize(
    ("values", "keys", "words"),
    [
        ([], PERCENT, "from 1 to 1,000 values"),
        ([[1, 2], [3, 4]], PERCENT, "one number for each seed"),
        (["85.9"], PERCENT, "one number for each seed"),
        (85.9, PERCENT, "expected a list"),
        (pd.DataFrame({"a": SEEDS}), PERCENT, "one column"),
        (pd.Series(SEEDS, pd.Index([1, 1, 2], name="seed")), PERCENT, "seed 1 is repeated"),
        (SEEDS, PERCENT | {"unit": "fraction"}, "85.95 cannot be of the unit fraction"),
        (SEEDS, PERCENT | {"better": "more"}, "better = 'more'"),
        (SEEDS, PERCENT | {"margn": 1}, "nearest known one is 'margin'"),
        ([1e200, 1, 2], LOSS, "cannot be"),
    ],
)
def test_bad_values_are_refused(values, keys, words):
    with pytest.raises(InputError, match=words):
        reprotrain.judge(values, claim=86, **keys)


@pytest.mark.parametrize("missing", [None, math.nan, math.inf, pd.NA])
def test_a_failed_seed_is_never_dropped(missing):
    outcome = reprotrain.judge([*SEEDS, missing], **CLAIM, **PERCENT)
    assert (outcome.verdict, outcome.mean) == ("failed", None)
    assert outcome.as_dict()["values"]["4"] is None


def test_equal_values_are_one_run_unless_others_differ():
    one, five = (reprotrain.judge([89.9] * n, claim=90.5, **PERCENT) for n in (1, 5))
    assert (five.verdict, five.interval) == ("inconclusive", one.interval)
    assert "identical seeds" in five.marks
    assert next_wave(five.judgement, 5).seeds == 5
    assert reprotrain.judge([1.88] * 9, claim=1.88, **LOSS).verdict == "inconclusive"
    assert reprotrain.judge([1.88], claim=1.88, deterministic=True, **LOSS).verdict == "reproduced"
    assert reprotrain.judge([96, 96, 96, 98], claim=96, **PERCENT).mean == 96.5
    varying = reprotrain.judge([1.88, 1.89], claim=1.88, deterministic=True, **LOSS)
    assert varying.verdict_text == "inconclusive (not deterministic)"


@pytest.mark.parametrize(
    ("values", "claim", "better", "verdict", "words"),
    [
        ([0.81, 0.80, 0.82], 81.0, "higher", "not reproduced", "a hundredfold"),
        ([0.083, 0.082, 0.084], 8.27, "lower", "inconclusive", "a hundredfold"),
        ([91.7, 91.8, 91.6], 8.27, "higher", "inconclusive", "add up to about 100"),
    ],
)
def test_a_unit_mistake_is_suggested_and_never_reproduces(values, claim, better, verdict, words):
    outcome = reprotrain.judge(values, claim=claim, unit="percent", better=better)
    assert outcome.verdict == verdict
    assert words in str(outcome)


@pytest.mark.parametrize(
    ("kind", "over", "deviation", "runs"),
    [
        ("deviation", "runs", 0.5, 4),
        ("standard_error", "seeds", 1, 4),
        ("interval", "runs", 0.510204, 4),
        ("unknown", "runs", None, 4),
        ("deviation", "episodes", None, 1),
    ],
)
def test_a_plus_minus_is_converted_only_over_runs(kind, over, deviation, runs):
    spread = {"value": 0.5, "kind": kind, "over": over, "count": 4}
    outcome = reprotrain.judge(SEEDS, claim=86.01, plus_minus=spread, **PERCENT)
    assert (outcome.claim.deviation, outcome.claim.runs) == (deviation, runs)
    assert ("Assumed: a run-to-run deviation" in str(outcome)) == (deviation is None)


@pytest.mark.parametrize("keys", [{"claim": "86 ± 1"}, {"claim": 86, "plus_minus": 1}])
def test_a_plus_minus_needs_its_meaning(keys):
    with pytest.raises(InputError, match="needs its meaning"):
        reprotrain.judge(SEEDS, **keys, **PERCENT)


def test_seeds_settle_what_one_noisy_published_run_cannot():
    values = np.random.default_rng(0).normal(80, 2, 27)
    outcome = reprotrain.judge(values, claim="80.0", margin=2, deviation=2, **PERCENT)
    standing, lead = outcome.judgement.standing, 80 - values.mean()
    assert (outcome.verdict, standing.reaches_figure, standing.is_ordinary) == (
        *("inconclusive", True, True),
    )
    expected = stats.t(26).sf(lead / (values.std(ddof=1) * math.sqrt(1 + 1 / 27)))
    assert standing.share_as_good == pytest.approx(expected, abs=1e-3)
    assert f"{(values >= 80).sum()} of the 27 seeds did as well" in str(outcome)
    assert next_wave(outcome.judgement, 27, 100).seeds == 27
    few = reprotrain.judge(values[:3], claim="80.0", margin=2, deviation=2, **PERCENT)
    assert next_wave(few.judgement, 3).seeds == 5
    assert "More seeds may settle" in str(few)
    assert "for more seeds to help" not in str(few)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("epoch,acc\n1,50\n2,80", "history of one run"),
        ("Wall time,Step,acc\n1.7e9,900,50\n1.8e9,1000,80", "column Step"),  # TensorBoard
        (",epoch,acc\n0,0,50\n1,1,80", "column epoch"),  # pandas
        ("acc,_step\n50,0\n80,1", "column _step"),  # Weights & Biases
        (b"PK\3\4\0\0\0x", "not text"),
    ],
)
def test_a_training_log_or_a_workbook_is_no_table_of_seeds(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, text)


def test_lists_are_compared_by_welchs_test():
    a, b = [0.912, 0.915, 0.909], pd.Series([0.901, 0.904, 0.9])
    found = reprotrain.compare(a, b, unit="fraction", better="higher")
    welch = stats.ttest_ind(a, b, equal_var=False).confidence_interval()
    assert (found.reading, *found.interval) == pytest.approx(("better", *(100 * e for e in welch)))
    assert reprotrain.compare(a, a, **LOSS).reading == "changed nothing"
    assert reprotrain.compare([1, 1, 1], a, **LOSS).reading == "inconclusive"
    with pytest.raises(InputError, match="need their unit"):
        reprotrain.compare(a, b)
    with pytest.raises(InputError, match="not finite for seed 2"):
        reprotrain.compare(a, [1, None, 2], **LOSS)


@pytest.mark.parametrize(
    "text",
    [
        "seed,acc\n1,91.5\n2,90.25\n",
        "\ufeffResults, by seed\r\n\r\nSeed, ACC\r\n1, 91.5\r\n,\r\n2, 90.25\r\n",
        "Acc\nseed;acc;\n1;91,5;\n2;90,25;\nMean;90,9;\nstd. dev;0,9\n\nSource: a paper\n",
        'run,acc\nfirst,"91,5 %"\nsecond,"90,25 %"\nmean ± std,90.9 ± 0.9\n',
        "acc\n91,5\n90,25\n\n",
        "loss,acc\n1.0,91.5\n0.9,90.25\n",
        "run,epoch,acc\na,30,91.5\nb,30,90.25\n",
        "seed,epoch,acc\n1,28,91.5\n2,30,90.25\n",
        "acc\r\r\n91.5%\r\r\n90.25%\r\r\n",
        "seed\tacc\n1.0\t9.15E+01\n2.0\t90.25\n".encode("utf-16"),
        "sep=;\nacc;seed\n91.5;1\nacc;seed\n90.25;2\n90.9;average\n",
    ],
)
def test_tables_read_as_spreadsheets_save_them(tmp_path, text):
    assert read(tmp_path, text) == {1: 91.5, 2: 90.25}


@pytest.mark.parametrize(
    "text",
    ["seed,acc\n1,9\n2,\n", "seed,acc\n1,9\n2\n", 'acc\n9\n""\n', "run,acc\na,9\nb,#DIV/0!\n"],
)
def test_an_empty_cell_is_a_failed_seed(tmp_path, text):
    assert math.isnan(read(tmp_path, text)[2])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("seed,acc\n1,9\n1,8\n", "seed '1' is on lines 2 and 3"),
        ("acc\n9\n\n8\n7\n", "line 3 is empty"),
        ("seed,acc\n1,91,5\n", "more cells than the header"),
        ("seed,acc\n1,9\n2,8\n,8.5\n", "line 4 may be a run or a summary"),
        ("seed,acc\n1,9\n2,8\nMittelwert,8.5\n", "line 4 may be a run or a summary"),
        ("run,acc\na,9\nmean,9\nb,8\n", "line 3 may be a run or a summary"),
        ("seed,acc\n-,-\n1,9\n", "line 2 may be a run or a summary"),
        ("seed;acc\n1;1,234\n", "what its comma means"),
        ("seed,acc\n1,crashed\n", "'crashed' is not a number"),
        ("seed,acc\n1,9%\n", "a number cannot have a % sign"),
        ("acc,acc\n1,2\n", "2 columns"),
        ("seed,accuracy\n1,2\n", "accuracy"),
        ("seed,acc\n", "no value"),
    ],
)
def test_what_could_be_misread_is_refused(tmp_path, text, words):
    with pytest.raises(InputError, match=words):
        read(tmp_path, text, "number")


@given(st.lists(st.floats(-1e9, 1e9) | st.just(math.nan), min_size=1), st.booleans())
def test_what_pandas_writes_is_read_back(tmp_path_factory, values, index):
    text = pd.DataFrame({"acc": values}).to_csv(index=index)
    found = read(tmp_path_factory.getbasetemp(), text, "number")
    assert list(found.values()) == pytest.approx(values, nan_ok=True)


def test_the_commands_print_json_and_exit_as_check_does(tmp_path, capsys):
    a, b = tmp_path / "a.csv", tmp_path / "b.csv"
    pd.DataFrame({"seed": [4, 5, 6], "acc": SEEDS}).to_csv(a, index=False)
    pd.DataFrame({"acc": [70, 71, 72]}).to_csv(b)
    main(["judge", str(a), *FLAGS, *(f"--{key}={value}" for key, value in CLAIM.items()), "--json"])
    printed = json.loads(capsys.readouterr().out)
    assert (printed["verdict"], printed["values"]["4"]) == ("reproduced", 85.95)
    assert printed["interval"][0] < printed["measured"] < printed["interval"][1]
    main(["compare", str(a), str(b), *FLAGS, "--json"])
    assert json.loads(capsys.readouterr().out)["reading"] == "better"
    for claim, status in (("99.5", 1), ("0.86", 2)):
        with pytest.raises(SystemExit) as ended:
            main(["judge", str(a), *FLAGS, "--claim", claim])
        assert ended.value.code == status


def test_judging_loads_no_slow_library():
    code = (
        "import sys, reprotrain.cli.main; reprotrain.judge([1, 2], claim=1, unit='number', "
        "better='lower').verdict; "
        "print(*{'tensorflow', 'matplotlib', 'scipy.stats'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
