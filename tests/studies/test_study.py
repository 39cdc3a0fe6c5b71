"""A study's readings and its answer."""

import json
from dataclasses import replace

import pytest
from scipy import stats

import reprotrain
from reprotrain import InputError, RunError
from reprotrain.cli.main import main
from reprotrain.project.params import read_params
from reprotrain.project.paths import HERE
from reprotrain.report.studies.study import Study
from tests.projects import write_params
from tests.studies.made_up import made_up, pretend_to_run

LOW, MIDDLE, HIGH = [80, 80.5, 81], [81.5, 82, 82.5], [88, 88.5, 89]


def study_of(*values, metric="val_acc"):
    outcomes = [made_up(f"e{n}", v, metric, epochs=n + 1) for n, v in enumerate(values)]
    return Study.of("s", outcomes, [{"k": n} for n in range(len(values))])


@pytest.mark.parametrize(
    ("values", "answer"),
    [
        ([LOW, HIGH], "k=1 is better than k=0."),
        ([LOW, HIGH, MIDDLE], "k=1 is better than every other variant."),
        ([LOW, HIGH, [87, 88, 89]], "k=1 has the best mean, and is better than k=0."),
        ([[80, 80.1, 80.2]] * 3, "The variants are equivalent: no two differ by more than 2.68."),
        ([[80], [90]], "k=1 has the best mean, but is not shown to be better than any other."),
        ([[90], [90]], "No variant stands out, since the best means are equal."),
        ([LOW, []], "There are no two results to compare."),
    ],
)
def test_the_answer(values, answer):
    assert study_of(*values).answer == answer


def test_the_best_is_shown_against_the_next_where_no_row_has_that_pair():
    assert "k=1 against k=2 is better: +6.50." in study_of(LOW, HIGH, MIDDLE).remarks
    assert not any("against" in remark for remark in study_of(MIDDLE, HIGH, LOW).remarks)


def test_the_lowest_error_wins():
    assert study_of(LOW, HIGH, metric="val_frame_error").answer == "k=0 is better than k=1."


def test_a_variant_that_failed_is_named_and_still_counts_in_the_correction():
    outcomes = [made_up("a", LOW), made_up("b", MIDDLE), made_up("c", HIGH)]
    outcomes[2] = replace(outcomes[2], runs=(), failure="It stopped at a NaN")
    study = Study.of("s", outcomes, [{}] * 3)
    assert "c has no result. It stopped at a NaN." in study.remarks
    alone = stats.ttest_ind(MIDDLE, LOW, equal_var=False).pvalue
    assert study.comparison(study.variants[1]).decision.p_value == pytest.approx(3 * alone)


def test_a_held_out_metric_is_not_said_to_be_from_the_test_set():
    criterion = study_of(LOW, HIGH, metric="held_out_acc").criterion
    assert (criterion.split, criterion.examples) == ("held-out split", 2000)


@pytest.fixture
def names(project):
    added = project.add_study("fashion_resnet8", {"momentum": [0.9, 0.5, 0]}, name="s")
    for name, values in zip(added.experiments, [LOW, MIDDLE, [80, 81.5, 82]], strict=True):
        pretend_to_run(name, values)
    return added.experiments


def test_compare_corrects_within_a_study_and_only_there(project, names, capsys):
    main(["compare", names[1], names[0], "--json"])
    found = json.loads(capsys.readouterr().out)
    assert (found["reading"], found["comparisons"]) == ("inconclusive", 3)
    assert found["interval"][0] > 0
    assert "not after Holm's correction for 3 comparisons" in found["reason"]
    assert found["options"] == {"momentum": {"a": 0.5, "b": 0.9}}
    write_params(project.root, studies={})
    assert reprotrain.compare(names[1], names[0]).reading == "better"
    with pytest.raises(InputError, match="no folder s-momentum_1 and unknown experiment"):
        reprotrain.compare(names[0], "s-momentum_1")


def test_check_lets_variants_depart_but_not_fail(project, names, capsys):
    assert project.outcome(names[1]).verdict == "not comparable"
    project.check(*names[1:])
    main(["check", *names[1:]])
    assert capsys.readouterr().out.startswith("s: momentum=0.5 has the best mean")
    HERE.run_folder(names[1], 2).joinpath("run.json").unlink()
    with pytest.raises(RunError, match=f"{names[1]}: failed"):
        project.check(*names[1:])
    with pytest.raises(InputError, match="No result for seed 2"):
        project.compare(*names[:2])


def test_an_edited_entry_shows_among_what_varies(project, names):
    entries = {n: e.model_dump(mode="json") for n, e in read_params().experiments.items()}
    entries[names[2]]["overrides"]["epochs"] = 5
    write_params(project.root, experiments=entries)
    varied = [variant.options for variant in project.study("s").variants]
    assert varied == [{"momentum": m, "epochs": e} for m, e in [(0.9, 3), (0.5, 3), (0, 5)]]
