"""Comparing two experiments: the readings, the refusals, the command and the function."""

import json
from dataclasses import replace

import pytest

import reprotrain
from reprotrain import InputError
from reprotrain.cli.main import main
from tests.report.outcomes import RECORD
from tests.studies.made_up import made_up

# Invented seeds, with the summary figures of DeepOBS's baselines: ten runs on 9,984 test images.
ADAM_3C3D = [84.15, 84.4, 84.48, 84.66, 84.76, 84.77, 84.88, 85.0, 85.14, 85.31]
SGD_3C3D = [81.31, 82.71, 83.19, 83.32, 83.78, 83.86, 84.06, 84.38, 84.62, 85.86]
MOMENTUM_3C3D = [83.06, 83.84, 83.99, 84.24, 84.52, 84.66, 84.77, 84.89, 84.97, 85.18]
ADAM_2C2D = [92.09, 92.14, 92.26, 92.28, 92.29, 92.33, 92.34, 92.43, 92.59, 92.66]
SGD_2C2D = [91.89, 91.98, 92.0, 92.09, 92.21, 92.28, 92.44, 92.44, 92.62, 92.75]


def compared(a, b, metric="val_acc", examples=2000, **keywords):
    sides = (made_up(name, values, metric, examples) for name, values in [("a", a), ("b", b)])
    return reprotrain.compare(*sides, **keywords)


@pytest.mark.parametrize(
    ("a", "b", "figures", "margin", "reading"),
    [
        (ADAM_3C3D, SGD_3C3D, (1.05, 0.16, 1.93, 0.86), 1.1, "better"),
        (ADAM_3C3D, MOMENTUM_3C3D, (0.34, -0.15, 0.84, 0.64), 1.1, "equivalent"),
        (ADAM_2C2D, SGD_2C2D, (0.07, -0.16, 0.30, 0.59), 0.8, "equivalent"),
    ],
)
def test_deepobs_optimisers(a, b, figures, margin, reading):
    found = compared(a, b, examples=9984)
    assert (found.difference, *found.interval, found.win_probability) == pytest.approx(
        figures, abs=0.005
    )
    assert (round(found.criterion.margin, 1), found.reading) == (margin, reading)
    assert compared(b, a, examples=9984).reading == reading.replace("better", "worse")


def test_a_higher_error_is_worse():
    found = compared(ADAM_3C3D, SGD_3C3D, "val_frame_error")
    assert (found.reading, found.win_probability) == ("worse", pytest.approx(0.14))
    assert found.difference > 0
    assert "where lower is better" in str(found)
    assert "P(A < B): 0.14" in str(found)


def test_an_inconclusive_comparison_says_how_many_seeds_would_decide():
    found = compared([86, 87, 88], [84, 85, 86], examples=10**6)  # Two deviations apart.
    assert (found.reading, found.seeds_needed) == ("inconclusive", 6)
    assert "about 6 seeds a side would decide" in found.reason


def test_a_metric_that_is_no_proportion_is_equivalent_only_within_a_stated_margin():
    ranks = [[5, 5.1, 5.2], [5.05, 5.1, 5.2], "val_t2v_median_rank"]
    assert "no margin says what is equivalent" in compared(*ranks).reason
    assert compared(*ranks, margin=0.5).reading == "equivalent"


@pytest.mark.parametrize("b", [[60], [60, 60.1, 60.2]])
def test_one_seed_decides_nothing_however_large_the_gap(b):
    found = compared([90], b)
    assert (found.reading, found.interval, found.win_probability) == ("inconclusive", None, None)
    assert "One seed cannot show how much runs vary" in str(found)
    assert found.seeds_needed == 3


def test_seeds_that_tie_prove_no_certainty():
    found = compared([90, 90], [80, 80], examples=10)
    assert (found.reading, found.interval) == ("inconclusive", None)


def test_the_options_that_differ_are_listed_and_layout_is_not():
    a = made_up("a", [1, 2], label_smoothing=0.1, shards=1, pipeline_splits=("b1/0",))
    found = reprotrain.compare(a, made_up("b", [1, 3]))
    assert found.options == {"label_smoothing": (0.1, 0)}
    assert "label_smoothing: 0.1 in A, 0.0 in B" in str(found)
    assert "No option of the maths differs" in str(compared([1, 2], [1, 3]))


def test_what_cannot_be_compared_is_refused():
    a, b = made_up("a", [80, 81]), made_up("b", [82, 83])
    other_data = b.plan.data.model_copy(update={"content_hash": "0" * 64})
    for side, keywords, message in [
        (
            replace(b, plan=b.plan.model_copy(update={"data": other_data})),
            {},
            "different test sets",
        ),
        (made_up("b", [82, 83], examples=1984), {}, "scored 2,000 examples and 1,984 examples"),
        (replace(b, seeds=(1, 2, 3)), {}, "b has no result. No result for seed 3"),
        (b, {"metric": "val_ac"}, "unknown metric 'val_ac'.*'val_acc'"),
        (b, {"margin": float("nan")}, "margin is nan"),
        ([95.6, 96.6], {}, "scores need their unit"),
        ([], {}, "takes experiments, runs or folders"),
        ([RECORD / "quickstart/seed-1"] * 2, {}, "count one run twice"),
        ([RECORD / "quickstart/seed-2", RECORD / "shapes_1f"], {}, "not seeds of one experiment"),
    ]:
        with pytest.raises(InputError, match=message):
            reprotrain.compare(a, side, **keywords)


def test_the_command_compares_entries_of_the_record(capsys):
    names = ["quickstart", "fashion_resnet8_reference"]
    main(["compare", *(str(RECORD / name) for name in names), "--json"])
    found = json.loads(capsys.readouterr().out)
    recorded = [json.loads((RECORD / name / "verdict.json").read_text()) for name in names]
    assert [found[side]["values"] for side in "ab"] == [entry["values"] for entry in recorded]
    assert found["difference"] == pytest.approx(86.067 - 86.01, abs=0.006)
    assert (found["reading"], found["options"], found["split"]) == ("equivalent", {}, "test set")


def test_a_seeds_folder_is_that_one_run():
    runs = [reprotrain.load_run(RECORD / f"quickstart/seed-{seed}") for seed in (1, 2)]
    found = reprotrain.compare(runs, RECORD / "quickstart/seed-3")
    assert (found.a.sample, found.b.sample) == ([85.95, 85.6], [86.65])


def test_the_command_refuses_other_data_with_status_2(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["compare", str(RECORD / "quickstart"), str(RECORD / "cifar10_resnet20_10_epochs")])
    assert "different test sets" in capsys.readouterr().err
