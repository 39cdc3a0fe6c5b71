"""The cases of CNTK's distributed tests, each on two real workers."""

import json
import math
import shutil

import pandas as pd
import pytest
import yaml
from safetensors.numpy import load_file

from tests.processes import CLI, run
from tests.sequence_sources import write_an4
from tests.sources import write_cifar10, write_files
from tests.workers import free_addresses

pytestmark = pytest.mark.slow

RECIPES = {
    "convnet_32bit": "cntk_convnet",
    "convnet_1bit": "cntk_convnet",
    "convnet_block_momentum": "cntk_convnet",
    "resnet20_32bit": "cntk_resnet20",
    "resnet20_1bit": "cntk_resnet20",
    "resnet20_block_momentum": "cntk_resnet20",
    "bn_inception_cifar": "cntk_bn_inception_cifar",
    "alexnet_1bit": "cntk_alexnet",
    "alexnet_block_momentum": "cntk_alexnet",
    "bn_inception_imagenet": "cntk_bn_inception",
    "inception_v3": "cntk_inception_v3",
    "vgg16": "cntk_vgg16",
    "vgg19": "cntk_vgg19",
}
SEQUENCE_RECIPES = {
    "htk_lstm_1bit": "cntk_speech_lstm",
    "htk_lstm_block_momentum": "cntk_speech_lstm",
    "seq2seq_1bit": "cntk_seq2seq",
    "seq2seq_block_momentum": "cntk_seq2seq",
}
UNDER_MPIEXEC = "resnet20_1bit"
# ConvNet runs as given, on the real data. The others run this many updates at most, on stand-ins.
MOST_UPDATES = 4


@pytest.fixture(scope="module")
def cases(test_data):
    listed = yaml.safe_load((test_data / "cases/cntk_cases.yaml").read_text())["cases"]
    by_name = {case["id"]: case for case in listed}
    assert by_name.keys() == (RECIPES | SEQUENCE_RECIPES).keys()
    return by_name


def train(name, case, source, folder, *more):
    per_worker = case["minibatch"] // (1 if case["block_size"] else 2)
    per_worker -= per_worker % 250 if case["dataset"] == "an4" else 0  # Whole streams.
    flags = (
        f"--config {(RECIPES | SEQUENCE_RECIPES)[name]} --restart "
        f"--replicas 2 --micro-batch-size {per_worker} "
        f"--epochs {case['epochs']} --epoch-size {case['epoch_size']} --logs-path run "
        f"--quantization-bits {case['quantization_bits']} --tensorboard-logdir board"
    )
    flags += f" --block-size {case['block_size']}" if case["block_size"] else ""
    line = [*CLI, "train", *flags.split(), "--data-dir", source, *more]
    if name != UNDER_MPIEXEC:
        run([*line, "--workers", 2], folder)
    elif shutil.which("mpiexec"):
        port = free_addresses(1)[0].partition(":")[2]
        as_root = ["OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1"]
        run(["env", *as_root, f"REPROTRAIN_PORT={port}", "mpiexec", "-n", 2, *line], folder)
    else:
        pytest.skip("mpiexec is not installed")
    assert json.loads((folder / "run/run.json").read_text())["layout"]["workers"] == 2
    assert len(list((folder / "board").iterdir())) == 1
    return pd.read_csv(folder / "run/validation.csv").iloc[-1]


@pytest.mark.parametrize("name", list(RECIPES)[:3])
def test_convnet_clearly_beats_chance(name, cases, real_cifar, tmp_path):
    case = cases[name]
    result = train(name, case, real_cifar, tmp_path)
    assert result.val_size == case["eval_samples"]
    assert abs(1 - result.val_acc / 100 - case["expected_error"]) <= case["tolerance"]
    # Guessing gets 10% with a standard error of 0.3.
    assert result.val_acc > 15


@pytest.mark.parametrize("name", list(RECIPES)[3:])
def test_a_case_trains_when_shortened(name, cases, tmp_path):
    case = cases[name]
    if case["dataset"] == "cifar10":
        source = write_cifar10(tmp_path / "source", per_batch=7)
    else:
        listed = "".join(f"{n}.jpg\t{999 - n}\n" for n in range(7))
        files = {"train_map.txt": listed, "val_map.txt": listed}
        source = write_files(tmp_path / "source", files | {f"{n}.jpg": n for n in range(7)})
    batch = case["minibatch"] * (2 if case["block_size"] else 1)
    updates = min(case["epochs"] * case["epoch_size"] // batch, MOST_UPDATES)
    result = train(name, case, source, tmp_path, "--iterations", updates)
    assert (result.iteration, result.val_size) == (updates, 7)
    assert math.isfinite(pd.read_csv(tmp_path / "run/training.csv").loss_batch.iloc[-1])
    before, after = (load_file(tmp_path / f"run/{n}.safetensors") for n in ("ckpt-0", "weights"))
    assert all((before[name] != after[name]).any() for name in before if "kernel" in name)
    shutil.rmtree(tmp_path / "run")  # VGG's is 1.6 GB.


@pytest.mark.parametrize("name", SEQUENCE_RECIPES)
def test_a_sequence_case_runs_as_given(name, cases, test_data, tmp_path):
    case, source, flags = cases[name], tmp_path / "source", ["--ckpts-per-epoch", 0]
    if case["dataset"] == "an4":
        write_an4(test_data / "data/an4", source)
        metric, flags = "val_frame_error", [*flags, "--standardise-features"]
    else:
        # CNTK trains in the file's order, and its shorter evaluation reads these test words.
        shutil.copytree(test_data / "data/cmudict", source, ignore=shutil.ignore_patterns("*test*"))
        lines = (test_data / "data/cmudict/cmudict-0.7b.test").read_text().splitlines(True)
        write_files(source, {"cmudict.test": "".join(lines[:1067])})
        metric, flags = "val_token_error", [*flags, "--no-shuffle"]
    error = train(name, case, source, tmp_path, *flags)[metric] / 100
    print(name, error)
    assert abs(error - case["expected_error"]) <= case["tolerance"]
    losses = pd.read_csv(tmp_path / "run/training.csv").loss_batch
    assert losses.iloc[-1] < losses.iloc[0]
