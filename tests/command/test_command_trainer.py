import pytest

from reprotrain import InputError, RunError
from reprotrain.recipes.catalogue import Recipe
from reprotrain.recipes.run_plan import RunPlan
from reprotrain.runs.folder import RunFolder
from reprotrain.runs.integrity import edited_evidence
from reprotrain.runs.scores import FINAL, Scores, read_validation_csv
from reprotrain.trainers.command.seed_pool import run_seeds
from reprotrain.trainers.registry import trainer_for, trainer_of

COUNTING = """
    open(os.environ["CALLS"], "a").write("x")
    print("acc: 0.75\\nacc: 0.5")
"""


@pytest.fixture
def calls(tmp_path, monkeypatch):
    monkeypatch.setenv("CALLS", str(tmp_path / "calls"))
    return lambda: len((tmp_path / "calls").read_text())


def test_a_recipe_with_overrides_becomes_a_scored_run_that_verifies(author):
    keys = {"command": "python train.py {lr} {env}", "parameters": {"lr": "0.1", "env": "Pong"}}
    keys["test_set"] = {"name": "cora", "examples": "1000"}
    recipe = Recipe("paper", "", author.written("print('acc: 0.9\\nacc:', sys.argv[1])", **keys))
    trainer, overrides = trainer_of(recipe), {"lr": "0.25", "env": "Pong", "time_limit": "1 h"}
    plan = trainer.make_plan(recipe, overrides, author.root)
    assert [*map(str, plan.deviations)] == ["lr is 0.25 where the recipe has 0.1"]
    run, scores = RunFolder(author.runs), author.root / "scores"
    trainer.train(plan, author.root, run, 7, [], "")
    assert RunPlan.load(run.plan_file) == plan
    assert trainer_for(plan).write_scores(run, author.root, scores, "")
    assert Scores.load(scores / "validation.json").of(FINAL).metrics == {"acc": 25}
    assert read_validation_csv(scores / "validation.csv")[0].split("acc").examples == 1000
    assert run.training_csv.read_text() == "iteration,acc\n1,90.0\n2,25.0\n"
    assert [*map(str, trainer.files(plan))] == ["code/train.py"]
    assert edited_evidence(run, scores) is None
    assert trainer.replay(run, scores, None, None).difference is None
    (run.path / "output.log").write_text("acc: 0.99\n")
    assert "checksum differs" in edited_evidence(run, scores)
    assert "gives acc 99.0, not 25.0" in trainer.replay(run, scores, None, None).difference
    with pytest.raises(InputError, match="unknown parameter or key 'dropout'"):
        trainer.make_plan(recipe, {"dropout": "0.5"}, author.root)


def test_another_way_of_reading_runs_nothing_again(author, calls):
    with pytest.raises(RunError, match="nothing matches"):
        author.run(COUNTING, acc={"pattern": r"accuracy: (\S+)"})
    assert author.reading().value == 50
    assert author.reading(acc={"take": "best"}).value == 75
    result = author.run(acc={"unit": "number"})[1]
    assert calls() == 1
    run = RunFolder(next(author.runs.glob("*/seed-1")))
    assert run.training_csv.read_text() == "iteration,acc\n1,0.75\n2,0.5\n"
    assert edited_evidence(run, run.path) is None
    assert trainer_for(result.plan).replay(run, run.path, None, None).difference is None


def test_a_lost_training_csv_is_made_again_from_the_output(author, calls):
    author.run(COUNTING)
    (curves := next(author.runs.glob("*/seed-1/training.csv"))).unlink()
    author.run()
    assert (curves.read_text(), calls()) == ("iteration,acc\n1,75.0\n2,50.0\n", 1)


def test_a_parameter_does_not_hide_a_departure_in_the_key_of_its_name(author):
    keys = {"command": "python train.py {env}", "parameters": {"env": "Pong"}, "env": {"A": "1"}}
    recipe = Recipe("paper", "", author.written("", **keys))
    (departure,) = trainer_of(recipe).make_plan(recipe, {"env.A": "2"}, author.root).deviations
    assert (departure.recipe, departure.actual) == ({"A": "1"}, {"A": "2"})


def test_a_plan_runs_the_source_that_it_was_made_from_or_nothing(author, monkeypatch):
    plan = author.plan("print('acc: 0.1')")
    author.write("code/train.py", "print('acc: 0.2')")
    assert run_seeds(plan, [1], author.runs)[1].readings["acc"].value == 10
    monkeypatch.setenv("REPROTRAIN_CACHE", str(author.root.parent / "empty"))
    with pytest.raises(InputError, match="its source has changed"):
        run_seeds(plan, [2], author.runs)


def test_neither_another_run_nor_a_users_file_is_replaced(author):
    run_seeds(author.plan("print('acc: 0.1')"), [1], author.runs)
    with pytest.raises(InputError, match="holds a run where the source is"):
        run_seeds(author.plan("print('acc: 0.2')"), [1], author.runs)
    mine = author.write("runs/seed-2/output.log", "mine")
    with pytest.raises(InputError, match="would be lost"):
        run_seeds(author.plan(), [2], author.runs)
    assert mine.read_text() == "mine"
