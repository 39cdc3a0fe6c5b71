import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from reprotrain.project.params import read_params
from tests.processes import CLI, ROOT


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", *CLI[1:], "train", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--help-all" in result.stdout
    assert len(result.stdout.splitlines()) < 45
    assert "reprotrain.cli.flags" in result.stderr
    assert not re.search(r"\| +(tensorflow|keras|prefect|dvc|pandas)$", result.stderr, re.MULTILINE)


def test_a_flag_beats_the_recipe_and_a_plan_needs_no_data(cli):
    flags = "--epochs 3 --global-batch 256 --replicas 2 --shards 2 --pipeline-splits b2/0/relu"
    plan = json.loads(cli("plan --json --config cifar10_resnet20_10_epochs", flags))
    options = plan["options"]
    assert (options["epochs"], options["warmup_epochs"]) == (3, 0)
    assert (options["replicas"], options["gradient_accumulation_count"]) == (2, 4)
    assert (plan["global_batch_size"], plan["parameters"]) == (256, 269_722)
    assert [shard[0] for shard in plan["shards"]] == ["b0", "b2/0/relu"]
    assert "epochs" in [deviation["option"] for deviation in plan["deviations"]]
    assert re.search(r"Accumulation +4 +8", cli("plan --config cifar10_resnet20_10_epochs", flags))


def test_a_switch_in_a_recipe_can_be_turned_off(cli):
    plan = json.loads(cli("plan --json --config fashion_resnet8 --no-train-with-valid"))
    assert plan["options"]["train_with_valid_preprocessing"] is False


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--config fashion_resnet", "'fashion_resnet8'"),
        ("--config fashion_resnet8 --epocs 1", "'--epocs'.*'--epochs'"),
        ("--config fashion_resnet8 --lars 1", "ambiguous"),
        ("--config fashion_resnet8 --micro-batch-size -4", "micro_batch_size = '-4'"),
        ("--config fashion_resnet8 --micro-batch-size 9999", "larger than the 10,000"),
        ("--config fashion_resnet8 --pipeline-splits b9", "unknown piece 'b9'"),
        ("--config fashion_resnet8 --variable-filter Top", "'Top'"),
        ("--config-path absent.yml --config x", "absent.yml: No such file"),
        ("--data-dir absent", "absent does not exist"),
        ("--generated-data", "needs a dataset"),
        ("--restore-path absent", "not a run folder"),
        ("--dataset imagenet --generated-data --micro-batch-size 1000000", "needs about .* GiB"),
        ("", "no data is named"),
    ],
)
def test_bad_input_exits_with_2_and_writes_nothing(cli, tmp_path, arguments, message):
    assert re.fullmatch(f"error: .*{message}.*\n", cli("train", arguments, status=2))
    assert not list(tmp_path.iterdir())


def test_train_validate_and_restore(cli, tiny_source):
    flags = (
        "--model-size 8 --batch-size 8 --iterations 3 --log-dir logs/walrus --name-suffix penguin"
    )
    printed = cli("train --data-dir", tiny_source, flags)
    run = Path(re.search(r"^ Saving to (.*)", printed, re.MULTILINE)[1])
    assert re.fullmatch(r"logs/walrus/RN8_bs8_BN_16\.16_penguin_v[\d.]+_[A-Z0-9]{3}", str(run))
    assert "no claim" in printed.splitlines()[-1]
    assert json.loads((run / "arguments.json").read_text())["micro_batch_size"] == 8
    assert not any(str(tiny_source).encode() in file.read_bytes() for file in run.iterdir())
    (run / "validation.csv").unlink()
    assert "iteration: 3," in cli("validate", run)
    assert pd.read_csv(run / "validation.csv").val_size.tolist() == [10]
    assert "already finished" in cli("train --restore-path", run)
    assert "iterations is 3, not 4" in cli("train --iterations 4 --restore-path", run, status=2)


def test_a_namesake_recipe_cannot_borrow_a_claim(cli, tmp_path):
    name = "cifar10_resnet20_10_epochs"
    (tmp_path / "mine.yml").write_text(
        f"{name}: {{dataset: cifar-10, generated_data: yes, model_size: 8, iterations: 1}}"
    )
    last = cli("train --config-path mine.yml --config", name).splitlines()[-1]
    assert re.search("not comparable.*model_size is 8.*generated_data is (?i:on|true)", last)


@pytest.mark.slow
def test_imagenet_resnet_trains_on_generated_data(cli):
    cli(
        "train --dataset ImageNet --generated-data --model-size 10 --image-size 32 --eight-bit",
        "--iterations 4 --log-freq 1 --warmup-epochs 0 --abs-learning-rate 0.01 --logs-path run",
    )
    assert pd.read_csv("run/training.csv").loss_batch.is_monotonic_decreasing


def test_add_keeps_comments_and_names_the_data(cli, tmp_path, tiny_source):
    original = (ROOT / "params.yaml").read_text()
    (tmp_path / "params.yaml").write_text(original)
    cli("add cifar10_resnet20 --seeds 4 5 --precision 16.32 --learning-rate-schedule 0.1,0.2")
    assert "Not comparable: dataset is custom" in cli("add fashion_resnet8 --data-dir", tiny_source)
    assert "already has" in cli("add cifar10_resnet20", status=2)
    assert "cannot be a name" in cli("add cifar10_resnet20 --name ../x", status=2)
    params = read_params()
    added = params.experiments["cifar10_resnet20"]
    assert (added.dataset, added.seeds) == ("cifar-10", (4, 5))
    assert added.overrides == {"precision": "16.32", "learning_rate_schedule": (0.1, 0.2)}
    assert params.datasets[params.experiments["fashion_resnet8"].dataset].path == tiny_source
    assert set(original.splitlines()) <= set((tmp_path / "params.yaml").read_text().splitlines())


def test_recipes_lists_claims(cli):
    assert re.search(r"cifar10_resnet20_10_epochs .* 80 to 87", cli("recipes"))


@pytest.mark.slow
def test_a_terminal_gets_a_progress_bar(tiny_source, tmp_path):
    ours, theirs = os.openpty()
    command = [*CLI, "train", "--data-dir", tiny_source, "--model-size", "8", "--epochs", "1"]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen(command, stdout=theirs, cwd=tmp_path, env=environment):
        os.close(theirs)
        shown = b""
        while b"Verdict" not in shown:
            shown += os.read(ours, 4096)
    assert re.search(r"100%.*loss \d.* images/s.*\d:\d\d:\d\d", shown.decode(errors="replace"))


def test_no_logs_leaves_nothing(cli, tmp_path, tiny_source):
    assert "Verdict" in cli("train --no-logs --model-size 8 --iterations 1 --data-dir", tiny_source)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("flags", "key", "value"),
    [
        ("--stochastic-rounding OFF", "stochastic_rounding", False),
        ("--stochastic-rounding RI_prng_stable", "stochastic_rounding", True),
        ("--no-stochastic-rounding", "stochastic_rounding", False),
        ("--base-learning-rate=-11", "base_learning_rate_exponent", -11),
        ("--no-se", "se", False),
        ("--no-dataset-cache", "dataset_cache", False),
        ("--device-iterations 7", "batches_per_step", 7),
    ],
)
def test_graphcores_spellings(cli, flags, key, value):
    plan = json.loads(cli("plan --json --config fashion_resnet8", flags))
    assert plan["options"][key] == value


def test_fine_tuning_is_laid_over_an_earlier_experiment(cli, tmp_path):
    (tmp_path / "params.yaml").write_text((ROOT / "params.yaml").read_text())
    recipe = "B0-G16-LN_PN-Half_16IPU_2x8"
    cli("add", recipe, "--name b0 --epochs 1 --top-width 640")
    cli("add efficientnet_fine_tuning --start-from b0 --name tuned --image-size 288")
    params = read_params()
    assert params.start_from == {"tuned": "b0"}
    assert params.experiments["tuned"].dataset == params.experiments["b0"].dataset
    expected = {"epochs": 2, "top_width": 640, "image_size": 288, "proxy_norm": True, "shards": 1}
    assert expected.items() <= params.settings("tuned").items()
