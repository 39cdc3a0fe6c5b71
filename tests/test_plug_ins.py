"""Plug-ins: their arguments, their contracts, their part in a run's identity, and resuming."""

import re
import sys
from contextlib import chdir
from typing import Literal

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from reprotrain.base.errors import InputError
from reprotrain.base.project_template import VERSION_FILE
from reprotrain.engine.evaluation import validate
from reprotrain.project.scaffold import create_project, upgrade_project
from reprotrain.recipes.plan import Plan
from reprotrain.recipes.plug_ins.plug_in import PlugIn
from reprotrain.runs.engine_files.checkpoints import read_any_weights
from tests.processes import CLI, DVC, ROOT, kill_three_times, run
from tests.sources import write_files
from tests.training import (
    assert_close,
    assert_same_run,
    chosen_executor,
    small_plan,
    small_program,
    small_run,
)

PARTS = "tests.own_parts"
OWN = {
    "model": f"{PARTS}:normed",
    "model_arguments": {"width": "3"},
    "train_steps": ["scale: 1/255", {f"{PARTS}:noise": 0.1}],
    "validation_steps": ["scale: 1/255"],
    "loss": f"{PARTS}:squared",
    "loss_arguments": "weight: 2",
    "optimiser": f"{PARTS}:adagrad",
    "lr_schedule": f"{PARTS}:halving",
    "lr_schedule_arguments": {"every": 4},
    "initialiser": f"{PARTS}:from_the_data",
    "initialiser_arguments": {"count": 5},
    "task": f"{PARTS}:WithError",
    "micro_batch_size": 5,
    "replicas": 2,
    "last_batch": "kept",
}


def test_every_kind_of_plug_in_acts(tiny, tmp_path):
    folder = small_run(tiny, tmp_path / "run", **OWN)
    start = read_any_weights(folder.checkpoint("ckpt-0"))
    (beta,) = (value for name, value in start.items() if "beta" in name)
    np.testing.assert_allclose(beta, [tiny.split("train").images[:5].mean() / 255] * 3, rtol=1e-5)
    rows = pd.read_csv(folder.training_csv)
    assert rows.lr.tolist() == pytest.approx([0.05 / 2 ** (n // 4) for n in range(10)])
    assert rows.loss_batch.iloc[-1] < rows.loss_batch.iloc[0] / 4
    kernel = next(w for w in read_any_weights(folder.weights).values() if w.ndim == 4)
    assert np.sqrt(np.square(kernel).sum((0, 1, 2))).max() < 0.3001
    metrics = validate(folder, tiny, folder.path).of("final").metrics
    assert metrics["val_error"] == 100 - metrics["val_acc"]
    assert folder.plan() == Plan.model_validate_json(small_plan(tiny, **OWN).model_dump_json())


def test_an_own_loss_and_rule_follow_their_formulas_when_traced(tiny):
    own = {key: OWN[key] for key in ("loss", "loss_arguments", "optimiser")}
    steps = {"train_steps": ["scale: 1/255"], "shuffle": False}
    program = small_program(tiny, model="tests.nets:small", **own, **steps)
    executor, split = chosen_executor(program), tiny.split("train")
    weights, totals = executor.weights(), {}
    executor.run(program.stream(tiny, 1, 0), 0, [0.1, 0.1])
    for update, part in enumerate((slice(4), slice(4, 8)), 1):
        x = np.float32(split.images[part].reshape(4, -1) / 255)
        with tf.GradientTape() as tape:
            tape.watch(w := {name: tf.constant(value) for name, value in weights.items()})
            hidden = tf.nn.relu(x @ w["dense/kernel"] + w["dense/bias"])
            shares = tf.nn.softmax(hidden @ w["dense_1/kernel"] + w["dense_1/bias"])
            loss = 2 * tf.reduce_sum((shares - np.eye(4)[split.labels[part]]) ** 2) / 4
        for name, gradient in tape.gradient(loss, w).items():
            totals[name] = totals.get(name, 0) + gradient.numpy() ** 2
            weights[name] -= 0.1 * gradient.numpy() / np.sqrt(totals[name] / update + 0.1)
    assert_close(executor.weights(), weights)


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["--shards 2", "--workers 2", "--executor compiled"])
def test_plug_ins_give_the_same_weights_in_every_layout(tiny, tiny_source, tmp_path, layout):
    settings = OWN | {"micro_batch_size": 23, "lookahead_every": 2, "gradient_clip_norm": 0.5}
    plan = small_plan(tiny, **settings)  # Its last batch leaves the second worker nothing.
    stated = plan.options.model_dump_json(include={*settings, "epochs", "abs_learning_rate"})
    (tmp_path / "own.yml").write_text(f"own: {stated}")
    command = [*CLI, "train", "--config-path", tmp_path / "own.yml", "--config", "own", "--seed", 1]
    run([*command, "--data-dir", tiny_source, "--logs-path", tmp_path / "a", *layout.split()], ROOT)
    plain = small_run(tiny, tmp_path / "b", **settings)
    assert_close(read_any_weights(tmp_path / "a"), read_any_weights(plain.path), 2e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"train_steps": [f"{PARTS}:stateful"]}, "stateful draws from a shared generator .Random"),
        ({"train_steps": [f"{PARTS}:drawn_once"]}, "draws from a shared generator .in Python"),
        ({"train_steps": [f"{PARTS}:absent"]}, "train_steps = .*unknown function 'absent'"),
        (
            {"train_steps": [{f"{PARTS}:noise": {"deviaton": 1}}]},
            "nearest known one is 'deviation'",
        ),
        ({"train_steps": [{f"{PARTS}:noise": "much"}]}, "deviation = 'much': input should be a"),
        ({"loss": f"{PARTS}:mean_loss"}, "loss: .* must return one loss for each sample"),
        ({"optimiser": f"{PARTS}:no_slots"}, "must return the new weight and a dict"),
        ({"optimiser": f"{PARTS}:forgetful"}, "reads the slot v and does not return it"),
        ({"optimiser": "absent:rule"}, "optimiser = 'absent:rule': no module absent"),
        ({"optimiser_arguments": {"beta": 1}}, "is for your own function"),
        ({"lr_schedule": f"{PARTS}:halving"}, "lr_schedule: .* needs every"),
        ({"lr_schedule": f"{PARTS}:negative"}, "gives -1.0 after 0 updates"),
        ({"task": f"{PARTS}:no_task"}, "lacks a task's columns"),
    ],
)
def test_a_plug_in_that_breaks_its_contract_is_refused_when_planning(tiny, settings, message):
    with pytest.raises(InputError, match=message):
        small_plan(tiny, model="tests.nets:small", **settings)


def test_text_from_yaml_is_a_number_wherever_the_annotation_allows_one():
    def function(order: Literal[1, 2], steps: list, kind: int | str, name: str): ...

    written = {"order": "2", "steps": ["30", "0.5"], "kind": "2", "name": "2"}
    typed = PlugIn("loss", "f", function, (), written).arguments
    assert typed == {"order": 2, "steps": [30, 0.5], "kind": 2, "name": "2"}


def test_identity_has_the_code_that_a_plug_in_reaches_and_no_other(tiny, tmp_path):
    source = "def helper(x): return x * 2\ndef step(image, by=1): return helper(image) * by\n"

    def identity(text=source, step="mine:step"):
        (tmp_path / "mine.py").write_text(text)
        with chdir(tmp_path):
            return small_plan(tiny, model="tests.nets:small", train_steps=[step]).identity(0)

    first = identity()
    assert identity(source + "# A remark\ndef other(): return step\n") == first
    assert identity(step={"mine:step": {"by": "1"}}) == first
    assert identity(step={"mine:step": 3}) != first
    assert identity(source.replace("* 2", "* 33")) != first


def test_an_own_model_is_augmented_only_on_request_or_in_a_project_that_always_did(tiny, tmp_path):
    def is_augmented(**settings):
        with chdir(tmp_path):
            plan = small_plan(tiny, model="tests.nets:small", **settings)
        return not plan.options.train_with_valid_preprocessing

    assert not is_augmented()
    assert not is_augmented(mirror=False)
    assert is_augmented(augment=True)
    assert is_augmented(crop="side")
    create_project(tmp_path)
    assert not is_augmented()
    (defaults := tmp_path / "configs/defaults.yml").unlink()
    assert not is_augmented()
    (tmp_path / VERSION_FILE).unlink()
    assert is_augmented()
    upgrade_project(tmp_path)
    assert "augment_own_models: true" in defaults.read_text()
    assert is_augmented()


@pytest.mark.slow
def test_the_manuals_recipe_is_killed_and_resumes_exactly(tmp_path):
    section = (ROOT / "docs/own.md").read_text().partition("## Plug-ins")[2]
    example = section.partition("### Arguments")[0]
    *files, (_, commands) = re.findall(r"```(\w+)\n(.*?)```", example, re.DOTALL)
    (_, *add), (_, *repro) = map(str.split, commands.splitlines())
    for project in (tmp_path / "whole", tmp_path / "killed"):
        run([*CLI, "init", project], tmp_path)
        for _, block in files:
            (project / block.partition("\n")[0].removeprefix("# ")).write_text(block)
        run([*CLI, *add, "--snapshot-seconds", 0.2], project)
    run([*DVC, *repro], tmp_path / "whole")
    kill_three_times([*DVC, *repro], project, project / "outputs/scratch", 313)
    assert "Restoring training" in run([*DVC, *repro], project)
    runs = [path / "outputs/runs/with_own_parts/seed-0" for path in (project, tmp_path / "whole")]
    assert_same_run(*runs)
    scores = pd.read_csv(project / "outputs/validation/with_own_parts/seed-0/validation.csv")
    assert scores.val_acc.iloc[-1] > 70


@pytest.mark.parametrize(("file", "module"), [("tools.py", "tools"), ("tools/own.py", "tools.own")])
def test_a_librarys_stray_folder_hides_no_module_of_the_project(file, module, tmp_path):
    write_files(tmp_path / "library", {"tools/theirs.py": ""})
    write_files(tmp_path / "project", {file: "def step(image):\n    return 7\n"})
    code = (
        f"import sys; sys.path.append({str(tmp_path / 'library')!r})\n"
        "from reprotrain.user_code.modules import load_function\n"
        f"print(load_function('{module}:step', 'train_steps')(0))"
    )
    assert run([sys.executable, "-P", "-c", code], tmp_path / "project").strip() == "7"
