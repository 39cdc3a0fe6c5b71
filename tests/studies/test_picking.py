"""Picking a winner on a held-out split, and scoring only that one on the test set."""

import numpy as np
import pytest

import reprotrain
from reprotrain import InputError
from reprotrain.cli.main import main
from reprotrain.data.prepare import prepare_arrays
from reprotrain.engine.evaluation import Evaluator
from reprotrain.engine.program import Program
from reprotrain.project.params import read_params
from reprotrain.report.render import write_report
from tests.studies.made_up import pretend_to_run
from tests.training import random_weights, small_plan


def test_without_score_test_set_no_test_image_has_any_part_in_the_scores():
    images = np.random.default_rng(0).integers(256, size=(40, 8, 8), dtype=np.uint8)
    labels, results = np.arange(40) % 2, []
    for test in (slice(20, 28), slice(28, 40)):
        store = prepare_arrays((images[:20], labels[:20]), (images[test], labels[test]))
        plan = small_plan(store, held_out=6, score_test_set=False)
        program = Program.build(plan.options, plan.data)
        weights = random_weights(program.model, spread=0.05)
        results.append(Evaluator(program, plan, store).evaluate(weights))
    assert results[0] == results[1]
    assert (list(results[0].columns), results[0].samples) == (["held_out_acc", "held_out_loss"], 6)
    with pytest.raises(InputError, match="held_out must name a part"):
        small_plan(store, score_test_set=False)


def test_the_winner_gets_fresh_seeds_all_the_data_and_one_look_at_the_test_set(project, capsys):
    main(["add", "fashion_resnet8", "--name", "s", "--vary", "momentum=0.9,0.5", "--pick"])
    first, second = read_params().study("s").experiments
    assert read_params().experiment(first).overrides == {
        "momentum": 0.9,
        "held_out": "10%",
        "score_test_set": False,
    }
    pretend_to_run(first, [80, 80.5, 81], "held_out_acc")
    with pytest.raises(InputError, match=f"{second} has no result"):
        project.pick("s")
    pretend_to_run(second, [88, 88.5, 89], "held_out_acc")
    assert "`reprotrain pick s`" in str(project.study("s"))
    assert "2,000 held-out examples" in str(project.outcome(first))

    main(["pick", "s"])
    assert "momentum=0.5 on the fresh seeds 4, 5, 6" in capsys.readouterr().out
    assert read_params().experiment("s-winner").overrides == {"momentum": 0.5, "ckpts_per_epoch": 0}
    assert read_params().chosen(["s"]) == [first, second, "s-winner"]
    with pytest.raises(InputError, match="has its winner"):
        project.pick("s")

    pretend_to_run("s-winner", [85, 86, 87])
    outcomes = project.check()
    write_report(outcomes, project.root / "reports", studies=[project.study("s")])
    for page in ("report.html", "report.md"):
        text = (project.root / "reports" / page).read_text().replace("\\", "")
        assert "On the test set, the winner momentum=0.5 scores val_acc 86.00" in text
        assert "picked on the held-out split" in text
    assert project.summary()["split"].tolist() == ["held-out split"] * 2 + ["test set"]
    assert [reprotrain.load_run(name).seed for name in ("s-winner", "s-winner/seed-6")] == [4, 6]
    with pytest.raises(InputError, match="unknown experiment or run folder 's-winer'"):
        reprotrain.load_run("s-winer")

    assert project.remove("s-winner") == ["s-winner"]
    project.pick("s")
    assert project.remove("s") == [first, second, "s-winner"]


def test_a_study_on_the_test_set_picks_no_winner(project):
    added = project.add_study("fashion_resnet8", {"momentum": [0.9, 0.5]}, name="s")
    for name in added.experiments:
        pretend_to_run(name, [80, 81, 82])
    with pytest.raises(InputError, match="must not choose the winner"):
        project.pick("s")
    with pytest.raises(InputError, match="held_out cannot be varied"):
        project.add_study("fashion_resnet8", {"held_out": [100, 200]}, pick=True)
