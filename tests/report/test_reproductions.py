import json
import re
import shlex
import shutil
from dataclasses import replace

import pytest

from reprotrain import InputError
from reprotrain.cli.flags import selection_from
from reprotrain.cli.main import build_parsers
from reprotrain.engine.planning import options_for
from reprotrain.recipes.catalogue import Catalogue
from reprotrain.recipes.departures.of_options import option_departures
from reprotrain.recipes.plan import Plan
from reprotrain.recipes.run_plan import RunPlan
from reprotrain.report.claims import Claim, read_claims
from reprotrain.report.reproductions.claim_changes import describe_changes, terms_of
from reprotrain.report.reproductions.evidence import RecordedStudy, judge_again, write_entry
from reprotrain.report.reproductions.record_page import Costs, record_page, write_record
from reprotrain.report.reproductions.reruns import beside_the_record
from reprotrain.report.verdict_plot import VerdictRow
from reprotrain.trainers.command.command_recipe import CommandRecipe
from reprotrain.trainers.command.python_environments import pinned
from reprotrain.trainers.command.resolving import LOCKS
from tests.processes import ROOT
from tests.report.outcomes import RECORD, recorded
from tests.sources import replace_in, write_files


def test_the_committed_record_is_current_and_has_every_claim():
    claims = read_claims()
    page = record_page(RECORD, claims)
    assert page == (RECORD / "README.md").read_text(), "run `reprotrain record`"
    assert all(name in page for name in claims)
    assert "unknown" not in page, "run `reprotrain record --costs`"


def test_a_figure_on_the_page_is_rounded_once(tmp_path):
    """The deviation of 85.95, 85.6 and 86.65 is 0.5346."""
    entry = shutil.copytree(RECORD / "quickstart", tmp_path / "entry")
    assert json.loads((entry / "verdict.json").read_text())["deviation"] == 0.535
    assert "own standard deviation: 0.53\n" in record_page(tmp_path, read_claims())


def test_published_claims_come_first_and_apart():
    page = record_page(RECORD, claims := read_claims())
    opening = page.partition("\n## ")[0]
    assert "](verdicts.svg)" in opening
    rows = re.findall(r"^\| \[(.*?)](.*)", opening, re.M)
    are_own = [claims[recipe].origin != "published" for recipe, _ in rows]
    assert are_own == sorted(are_own) == ["(not published)" in cells for _, cells in rows]
    assert 0 < sum(are_own) < len(rows) == page.count("```sh")


def test_a_claim_counts_once_and_the_same_runs_have_one_row(tmp_path):
    def page():
        return record_page(tmp_path, read_claims()).partition("\n## Claims that have not")[0]

    for name in ("a-variant", "own"):
        shutil.copytree(RECORD / "caffe_cifar10_quick", tmp_path / name)
    assert "Of 1 published claim that has been run: 1 reproduced." in page()
    assert re.findall(r"^### (.*)", page(), re.M) == ["own"]
    assert "[a-variant](a-variant)" in page()

    replace_in(tmp_path / "own/verdict.json", '"reproduced"', '"inconclusive"')
    assert "Of 1 published claim that has been run: 1 with differing verdicts." in page()
    assert re.findall(r"^### (.*)", page(), re.M) == ["a-variant", "own"]


@pytest.mark.parametrize(
    ("claim", "figures", "places"),
    [
        ({"value": 90}, (88, 2, 89, 87, 91), (0.5, (-0.5, 1.5), (1,))),
        ({"value": 30, "lower_is_better": True}, (34, 4, 28, 26, 36), (1.5, (-0.5, 2), (1,))),
        ({"value": -170}, (-180, 10, -200, None, None), (-2, (-2, -2), (1,))),
        ({"band": (80, 88)}, (80, None, 82, 81, 83), (0.5, (0.25, 0.75), (0, 2))),
        ({"band": (2, 6), "lower_is_better": True}, (6, None, 5, 4, 7), (0.5, (-0.5, 1), (0, 2))),
        ({"floor": 70}, (70, None, 71, 69, 74), (0.25, (-0.25, 1), ())),
        ({"value": 5}, (5, 0, 5, None, None), (0, (0, 0), (0,))),
    ],
)
def test_the_picture_places_any_claim_with_better_on_the_right(claim, figures, places):
    stored = dict(zip(("threshold", "margin", "measured", "lower", "upper"), figures, strict=True))
    claim = Claim(**claim, statistic="any", source="a test")
    row = VerdictRow.of("name", claim, stored | {"verdict": "inconclusive"}, "")
    assert (row.mean, row.interval, row.claimed) == places


def test_each_recorded_interval_lies_in_the_picture_where_its_verdict_says():
    sides, claims = set(), read_claims()
    for file in RECORD.glob("*/verdict.json"):
        stored = json.loads(file.read_text())
        if (claim := claims.get(stored["recipe"])) and stored["threshold"] is not None:
            low, high = VerdictRow.of("name", claim, stored, "").interval
            side = "reproduced" if low >= 0 else "not reproduced" if high < 0 else "inconclusive"
            assert side == stored["verdict"], file
            sides.add(side)
    assert len(sides) > 1


def test_the_picture_is_the_same_each_time_and_goes_with_the_last_claim(entry):
    picture, drawn = entry.parent / "verdicts.svg", []
    for _ in range(2):
        write_record(entry.parent, read_claims())
        drawn.append(picture.read_text())
    assert drawn[0] == drawn[1]
    assert "reproduced (provisional)" in drawn[0]
    assert "verdicts.svg" not in write_record(entry.parent, {}).read_text()
    assert not picture.exists()


def test_each_command_on_the_page_selects_the_recorded_maths():
    page = record_page(RECORD, read_claims())
    commands = re.findall(r"^### (\S+)\n(?:(?!^#).)*?^reprotrain add (.*?) &&", page, re.M | re.S)
    assert len(commands) == page.count("```sh")
    for name, command in commands:
        plan = RunPlan.load(RECORD / name / "plan.json")
        if "+" not in plan.recipe:
            arguments = build_parsers()[0].parse_args(["add", *shlex.split(command)])
            if isinstance(plan, Plan):
                options = options_for(selection_from(arguments).settings, plan.data)
                assert not option_departures(plan.options, options), name
            else:
                settings = Catalogue().recipe(arguments.config).settings
                assert CommandRecipe.checked(settings, name) == plan.stated
            recorded = {run.name for run in (RECORD / name).glob("seed-*")}
            assert {f"seed-{seed}" for seed in arguments.seeds} == recorded


def test_the_shipped_environments_are_those_of_the_record(tmp_path):
    locks = shutil.copytree(ROOT / LOCKS, tmp_path / "locks")
    plans = [RunPlan.load(file) for file in RECORD.glob("*/plan.json")]
    used = {p.stated.environment: p.environment for p in plans if not isinstance(p, Plan)}
    assert len(used) == len([*locks.iterdir()])
    for request, versions in used.items():
        assert pinned(request, tmp_path, locks) == versions
    assert len(used) == len([*locks.iterdir()]), "one had to be resolved anew"


def test_resnet50_costs_what_its_model_card_says():
    """4.1 billion multiply-adds for each of 50,000 images."""
    assert Costs.load(RECORD / Costs.FILE).flops["timm_resnet50"] == 2 * 4.1e9 * 50_000


def test_a_shortened_run_leaves_its_claim_untried(tmp_path):
    verdict = json.loads((RECORD / "cifar10_resnet20_10_epochs/verdict.json").read_text())
    (tmp_path / "short").mkdir()
    (tmp_path / "short/verdict.json").write_text(
        json.dumps(verdict | {"verdict": "not comparable"})
    )
    rows = [
        row for row in record_page(tmp_path, read_claims()).splitlines() if verdict["recipe"] in row
    ]
    assert ["not run" in row for row in rows] == [False, True]


@pytest.mark.parametrize("change", [{"origin": "baseline"}, {"band": [70, 87]}])
def test_a_verdict_on_another_claim_is_not_the_recipes(tmp_path, change):
    verdict = json.loads((RECORD / "cifar10_resnet20_10_epochs/verdict.json").read_text())
    verdict["claim"] |= change
    write_files(tmp_path, {"other/verdict.json": json.dumps(verdict)})
    page = record_page(tmp_path, read_claims())
    other, untried = (row for row in page.splitlines() if verdict["recipe"] in row)
    assert "not run" in untried
    assert f"reproduced (provisional), against {verdict['claim']['band'][0]:g} to 87" in other


def test_the_committed_verdicts_are_those_of_todays_rule(tmp_path):
    copy = shutil.copytree(RECORD, tmp_path / "record")
    assert judge_again(copy, read_claims()) == {}
    for path in copy.glob("*/verdict.json"):
        committed = RECORD / path.relative_to(copy)
        assert path.read_text() == committed.read_text(), "run `reprotrain record`"


@pytest.fixture
def entry(tmp_path):
    return shutil.copytree(RECORD / "cifar10_resnet20_50_epochs", tmp_path / "entry")


@pytest.mark.parametrize("text", [None, "", "name,epoch\nckpt-1,1\n"])
def test_an_entry_without_its_results_is_refused_and_kept(entry, text):
    path, verdict = entry / "seed-0/validation.csv", (entry / "verdict.json").read_text()
    path.unlink() if text is None else path.write_text(text)
    with pytest.raises(InputError, match=r"validation\.csv is (missing|damaged)"):
        judge_again(entry.parent, read_claims())
    assert (entry / "verdict.json").read_text() == verdict


@pytest.mark.parametrize("change", [None, {"claim": {"value": "high"}}, {"claim": [1]}])
def test_a_damaged_verdict_is_named(entry, change):
    stored = json.loads((path := entry / "verdict.json").read_text())
    path.write_text(json.dumps(stored | change if change else {}))
    with pytest.raises(InputError, match=r"verdict\.json is damaged"):
        judge_again(entry.parent, read_claims())


def test_an_entry_without_its_training_log_only_lacks_its_curve(entry):
    for name in ("curve.svg", "seed-0/training.csv"):
        (entry / name).unlink()
    assert "curve.svg" not in write_record(entry.parent, read_claims()).read_text()


def commands_as(entry, recipe):
    """The words of each command on the page, if the entry were of a recipe of this name."""
    stored = json.loads((entry / "verdict.json").read_text())
    (entry / "verdict.json").write_text(json.dumps(stored | {"recipe": recipe}))
    page = record_page(entry.parent, {recipe: read_claims()[stored["recipe"]]})
    (line,) = re.findall(r"^```sh\n(.*)\n```$", page, re.M)
    return [shlex.split(command) for command in line.split(" && ")]


@pytest.mark.parametrize("recipe", ["net (v2) | `wide`", "mixup+cutmix"])
def test_the_command_has_the_recipes_own_name(entry, recipe):
    assert [words[:3] for words in commands_as(entry, recipe)] == [
        ["reprotrain", "add", recipe],
        ["dvc", "repro"],
    ]


def test_a_curriculums_steps_get_names_that_experiments_may_have(tmp_path):
    entry = shutil.copytree(RECORD / "shapes_4f", tmp_path / "entry")
    first, second, _ = commands_as(entry, "lr0.1+long")
    assert first[2:5] == ["lr0.1", "--name", "lr0_1"]
    assert second[2:7] == ["long", "--name", "entry", "--start-from", "lr0_1"]


def test_the_command_has_the_workers_where_they_are_maths(entry):
    replace_in(entry / "plan.json", '"quantization_bits": 32', '"quantization_bits": 1')
    replace_in(entry / "plan.json", '"workers": 1', '"workers": 2')
    assert "--workers 2" in " ".join(commands_as(entry, "one_bit")[0])


def test_a_changed_model_is_not_passed_off_as_rounding(tmp_path):
    outcome = recorded("airbench93")
    (run,) = outcome.runs
    again = {"checksums": {"weights.safetensors": "0" * 64}, "training_seconds": 1}
    record = run.record.model_copy(update=again)
    rerun = replace(outcome, runs=(replace(run, record=record),))
    assert "as rounding makes them" in beside_the_record(rerun, tmp_path)
    edited = replace(rerun, plan=rerun.plan.model_copy(update={"model_hash": "edited"}))
    assert beside_the_record(edited, tmp_path).endswith("and so does the model's source.")


def test_a_seed_without_a_finite_value_is_not_held_against_the_record(tmp_path):
    outcome = recorded("quickstart")
    again = {"checksums": {}, "training_seconds": 1}
    first, *others = (replace(run, record=run.record.changed(**again)) for run in outcome.runs)
    row = first.scores.of("final").model_copy(update={"metrics": {}, "not_finite": ("val_acc",)})
    first = replace(first, scores=first.scores.model_copy(update={"rows": (row,)}))
    rerun = replace(outcome, runs=(first, *others))
    assert rerun.verdict == "failed"
    assert "on seeds 2, 3: val_acc" in beside_the_record(rerun, tmp_path)


@pytest.mark.parametrize("lost", [{1}, {1, 2, 3}])
def test_a_failed_entry_is_never_judged_by_its_survivors(tmp_path, lost):
    outcome, runs, csvs = recorded("quickstart"), [], {}
    for run in outcome.runs:
        row, seed = run.scores.of("final"), run.record.seed
        if seed in lost:
            row = row.model_copy(update={"metrics": {}, "not_finite": ("val_acc",)})
        runs.append(replace(run, scores=run.scores.model_copy(update={"rows": (row,)})))
        runs[-1].scores.write(tmp_path / str(seed))
        csvs[seed] = tmp_path / str(seed) / "validation.csv"
    record, failed = tmp_path / "record", replace(outcome, runs=tuple(runs))
    write_entry(record / "entry", failed, RECORD / "quickstart/plan.json", csvs)
    assert judge_again(record, read_claims()) == {}
    page = write_record(record, read_claims()).read_text()
    assert "|  |  |  | 3 | test set | **failed** |" in page
    assert "--seeds 1 2 3 " in page


def test_a_changed_claim_keeps_the_version_in_a_name():
    claim = Claim(value=88.0, test_set="SQuAD 2.0", statistic="", source="")
    earlier = terms_of(claim) | {"value": 90.0, "test_set": "SQuAD 1.1"}
    assert describe_changes([earlier], claim) == [
        "value was 90 and is 88",
        "test_set was SQuAD 1.1 and is SQuAD 2.0",
    ]


@pytest.mark.parametrize(("variant", "stays"), [("entry", False), ("another", True)])
def test_recording_a_variant_again_withdraws_its_studys_picture(tmp_path, variant, stays):
    write_files(tmp_path, {"study/seeds.svg": "old"})
    RecordedStudy(variants={variant: {}}).save(tmp_path / "study/study.json")
    source = RECORD / "cifar10_resnet20_50_epochs"
    csvs = {0: source / "seed-0/validation.csv"}
    write_entry(tmp_path / "entry", recorded(source.name), source / "plan.json", csvs)
    assert (tmp_path / "study/seeds.svg").exists() == stays
