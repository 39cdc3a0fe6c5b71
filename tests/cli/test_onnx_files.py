"""`export --format onnx`: what it writes, what it leaves alone, and its file without TensorFlow."""

import json
import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx
import pytest
import tensorflow as tf

from reprotrain import InputError, Run
from reprotrain.base.machine.startup import load_onnx_runtime
from reprotrain.engine.to_onnx.portable_ops import STAND_INS
from reprotrain.trainers.command.command_recipe import EnvironmentRequest
from reprotrain.trainers.command.python_environments import built, pinned
from tests.models.test_pretrained import RESNET18, fetched
from tests.published import write_vit
from tests.sequence_sources import write_dictionary
from tests.sources import noise, write_classes

EXPORT = "export --format onnx"
TRAIN = "train --data-dir pets --logs-path run --no-validation"
BRIEFLY = "--micro-batch-size 4 --iterations 2 --warmup-epochs 0 --abs-learning-rate 0.001"
CLASSES = ['Käfer, "grün"', "cat", "great dane"]
SERVE = """
import importlib.util, json, numpy, onnxruntime
assert not importlib.util.find_spec("tensorflow") and not importlib.util.find_spec("reprotrain")
session, batches = onnxruntime.InferenceSession("model.onnx"), numpy.load("batches.npz").values()
rows = [session.run(None, {"images": images})[0].tolist() for images in batches]
print(json.dumps([json.loads(session.get_modelmeta().custom_metadata_map["classes"]), rows]))
"""
WITHOUT_THE_EXTRA = """
import atexit, sys
from reprotrain.cli.main import main
sys.modules[sys.argv[1]] = None
atexit.register(lambda: print("tensorflow" in sys.modules))
main(sys.argv[2:])
"""


def test_it_replaces_only_its_own_file(cli, finished):
    assert "Wrote model.onnx" in cli(EXPORT, finished)
    model = onnx.load("model.onnx")
    assert [model.graph.input[0].name, model.graph.output[0].name] == ["images", "probabilities"]
    assert "classes, as an ONNX file" in model.doc_string
    assert "`images` is a uint8" in model.doc_string
    assert os.listdir() == ["model.onnx"]  # noqa: PTH208
    Path("model.onnx").write_text("mine")
    assert "model.onnx would be lost" in cli(EXPORT, finished, status=2)
    assert "model.onnx is a file" in cli(EXPORT, finished, "--output model.onnx/m.onnx", status=2)
    assert "is a folder" in cli(EXPORT, finished, "--output .", status=2)
    assert "not a .tflite file" in cli(EXPORT, finished, "--output m.tflite", status=2)
    assert "unknown weights" in cli(EXPORT, finished, "--output m.onnx --weights best", status=2)
    with pytest.raises(InputError, match="unknown format 'torch'"):
        Run(finished).export("m", format="torch")
    assert [file.read_text() for file in Path().iterdir()] == ["mine"]


@pytest.mark.slow
def test_a_failed_check_writes_nothing(cli, finished, monkeypatch):
    first = Run(finished).export("model.onnx", "ckpt-0", format="onnx").read_bytes()
    cli(EXPORT, finished)
    assert (second := Path("model.onnx").read_bytes()) != first
    monkeypatch.setitem(STAND_INS, "Relu", lambda op: tf.abs(op.inputs[0]))
    for name in ("model.onnx", "new.onnx"):
        assert "was not written" in cli(EXPORT, finished, "--output", name, status=1)
    assert [file.read_bytes() for file in Path().iterdir()] == [second]


@pytest.mark.slow
def test_another_task_is_refused(cli):
    write_dictionary(Path("words"))
    cli("train --data-dir words --logs-path run --no-validation --model-size 8 --iterations 1")
    assert "this is for image classifiers" in cli(EXPORT, "run", status=2)


@pytest.mark.slow
@pytest.mark.parametrize("module", ["onnxruntime", "tf2onnx"])
def test_a_missing_extra_is_named_before_tensorflow_loads(finished, tmp_path, module):
    command = [sys.executable, "-c", WITHOUT_THE_EXTRA, module, *EXPORT.split(), finished]
    done = subprocess.run([*command, "--output", tmp_path / "m"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "False\n")
    assert "pip install '.[onnx]'" in done.stderr


def test_telemetry_is_off_before_the_runtime_loads(tmp_path, monkeypatch):
    stand_in = "import os; seen = dict(os.environ); disable_telemetry_events = lambda: None"
    (tmp_path / "onnxruntime.py").write_text(stand_in)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)  # So that what was there comes back.
    del sys.modules["onnxruntime"]
    assert load_onnx_runtime().seen["ORT_DISABLE_TELEMETRY"] == "1"


@pytest.fixture(scope="module")
def bare_python(tmp_path_factory):
    """The Python of an environment that has only ONNX Runtime, NumPy and what those need."""
    folder = tmp_path_factory.mktemp("bare")
    items = tuple(f"{name}=={version(name)}" for name in ("onnxruntime", "numpy"))
    request = EnvironmentRequest(requirements=items)
    return built(pinned(request, folder, folder), request, folder)


def assert_served_as_predicted(cli, python, flags):
    write_classes(Path("pets"), dict.fromkeys(CLASSES, 10))
    cli(TRAIN, flags)
    cli(EXPORT, "run")
    shapes = ((1, 24, 32), (5, 300, 211))
    batches = [np.stack([noise(n, *sides) // (n + 1) for n in range(k)]) for k, *sides in shapes]
    np.savez("batches.npz", *batches)
    names, served = json.loads(subprocess.check_output([python, "-I", "-c", SERVE]))
    run = Run("run")
    assert names == CLASSES
    for images, rows in zip(batches, served, strict=True):
        print("largest difference:", np.abs(rows - run.probabilities(images).to_numpy()).max())
        np.testing.assert_allclose(rows, run.probabilities(images), rtol=0, atol=1e-4)
    assert np.ptp(served[-1], axis=0).max() > 1e-3, "so even a result would hide a fault"


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        f"--model-size 10 --image-size 32 --batch-norm {BRIEFLY}",
        f"--model tests.safety.nets:build --image-size 16 --normalise-input {BRIEFLY}",
        f"--init-path vit {BRIEFLY} --abs-learning-rate 0.05",  # Its new head starts at zero.
        "--init-path vit --linear-probe --linear-probe-c 1",
    ],
    ids=["resnet", "keras", "vit", "probe"],
)
def test_it_agrees_without_tensorflow(cli, bare_python, flags):
    write_vit(Path("vit"))
    assert_served_as_predicted(cli, bare_python, flags)


@pytest.mark.slow
@pytest.mark.parametrize("name", [RESNET18, "facebook/dinov2-small"])
def test_a_published_model_agrees_without_tensorflow(cli, bare_python, name):
    flags = f"--init-path {fetched(name)} --image-size 56 {BRIEFLY}"
    assert_served_as_predicted(cli, bare_python, flags)
