"""The command lines of Graphcore's own tests."""

import json
import re

import pandas as pd
import pytest
import yaml
from safetensors.numpy import load_file

from reprotrain.cli.flags import selection_from
from reprotrain.cli.main import build_parsers
from reprotrain.data.prepare import describe
from tests.processes import CLI, run
from tests.sources import write_cifar10

# Case 14 names a config that no release defines, so its batch is that of our stand-in.
STAND_IN_BATCH = 8


@pytest.fixture(scope="module")
def cases(test_data):
    cases = yaml.safe_load((test_data / "cases/seed_cases.yaml").read_text())["cases"]
    assert len(cases) == 30
    return cases


@pytest.fixture(scope="module")
def cifar(tmp_path_factory):
    return write_cifar10(tmp_path_factory.mktemp("cifar"), per_batch=500)


def arguments(case, cifar):
    return " ".join(case["args"]).replace("CIFAR10_DIR", str(cifar))


@pytest.mark.parametrize("index", range(30))
def test_a_case_resolves_as_given(cases, cifar, index):
    case = cases[index]
    parsed = build_parsers()[0].parse_args(["plan", *arguments(case, cifar).split()])
    selection = selection_from(parsed)
    plan = selection.plan(describe(selection.data_request))
    batch = (case.get("host_loop") or {}).get("global_batch_size", STAND_IN_BATCH)
    assert plan.global_batch_size == batch
    if "total_parameters" in case["expect"]:
        assert plan.parameters == case["expect"]["total_parameters"]


@pytest.mark.slow
@pytest.mark.parametrize("index", range(30))
def test_a_case_trains_when_shortened(cases, tmp_path, index):
    case = cases[index]
    line = arguments(case, write_cifar10(tmp_path / "cifar", per_batch=32))
    line = re.sub(r"(--pipeline-depth|--gradient-accumulation-count) \d\d+", r"\1 4", line)
    line += " --iterations 3" + (" --image-size 64" if "imagenet" in line.lower() else "")
    printed = run([*CLI, "train", *line.split()], tmp_path)
    folder = re.search(r"^ Saving to (.*)", printed, re.MULTILINE)[1]
    tables = {name: pd.read_csv(tmp_path / folder / name) for name in case["expect"]["files"]}
    assert all(table.iteration.iloc[-1] == 3 for table in tables.values())
    assert (tables["training.csv"].loss_batch >= 0).all()
    assert folder.startswith(case["expect"].get("log_dir", {}).get("starts_with", "logs/"))
    assert f"Total Parameters:{case['expect'].get('total_parameters', '')}" in printed


@pytest.mark.slow
def test_a_sixteen_ipu_recipe_folds_and_trains_on_real_jpegs(test_data, tmp_path):
    flags = "--config B0-G16-LN_PN-Half_16IPU_2x8 --iterations 2 --logs-path run --data-dir"
    printed = run([*CLI, "train", *flags.split(), test_data / "data/imagenet-sample"], tmp_path)
    assert " Batch Size: 768" in printed
    assert "no claim" in printed.splitlines()[-1]
    layout = json.loads((tmp_path / "run/run.json").read_text())["layout"]
    assert (layout["micro_batch_size"], layout["gradient_accumulation_count"]) == (24, 32)
    before, after = (load_file(tmp_path / f"run/{n}.safetensors") for n in ("ckpt-0", "weights"))
    assert all((before[name] != after[name]).any() for name in before if "kernel" in name)
