"""Training a model that is defined in place, from a real script and a real notebook kernel."""

import inspect
import sys

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

import reprotrain
from tests import nets
from tests.processes import CLI, environment, run

OPTIONS = {"epochs": 2, "micro_batch_size": 8, "seed": 3}
DEFINITION = f"import keras, reprotrain\n{inspect.getsource(nets.small)}"

# The second run has another layout, which one TensorFlow process could not give it.
TWICE = """
import random, numpy
random.seed(1), numpy.random.seed(1)
before = keras.layers.Dense(1)
states = random.getstate(), numpy.random.get_state()[1].tolist()
options = {OPTIONS} | dict(model=small, data_dir={source!r}, gradient_accumulation_count=1)
one = reprotrain.train(**options, logs_path="one")
two = reprotrain.train(**options, logs_path="two", shards=2)
assert list(one.training["loss_batch"]) == list(two.training["loss_batch"])
assert list(one.validation["iteration"]) == [12, 24]
assert one.keras_model().count_params() == one.plan.parameters
assert states == (random.getstate(), numpy.random.get_state()[1].tolist())
assert (before.name, keras.layers.Dense(1).name) == ("dense", "dense_1")
"""

# Jupyter interrupts a kernel by signalling its process group.
INTERRUPTED = """
import os, signal
def interrupt(event):
    if isinstance(event, reprotrain.events.UpdatesDone) and event.done == 1:
        os.killpg(0, signal.SIGINT)
try:
    reprotrain.train(**options, logs_path="three", callbacks=[interrupt])
except KeyboardInterrupt:
    print("The kernel lives")
"""


@pytest.fixture(scope="module")
def command_line_weights(tiny_source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("command")
    (folder / "nets.py").write_text(DEFINITION)
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in OPTIONS.items()]
    model = ["--model", "nets:small", "--data-dir", tiny_source]
    run([*CLI, "train", *model, *flags, "--logs-path", "run"], folder)
    return reprotrain.load_run(folder / "run").weights()


def assert_both_runs_have(weights, folder):
    one, two = (reprotrain.load_run(folder / name) for name in ("one", "two"))
    for trained in (one, two):
        np.testing.assert_equal(trained.weights(), weights)
    assert len({shard.device for shard in one.record.layout.shards}) == 1
    assert len(two.record.layout.shards) == 2


@pytest.mark.slow
def test_a_script_trains_twice_and_gets_the_weights_of_the_command_line(
    tmp_path, tiny_source, command_line_weights
):
    script = DEFINITION + TWICE.format(OPTIONS=OPTIONS, source=str(tiny_source))
    (tmp_path / "script.py").write_text(script)
    assert run([sys.executable, "script.py"], tmp_path).count("iteration=24,") == 2
    assert_both_runs_have(command_line_weights, tmp_path)


@pytest.mark.slow
def test_a_notebook_trains_twice_shows_its_runs_and_survives_an_interrupt(
    tmp_path, tiny_source, command_line_weights
):
    twice = TWICE.format(OPTIONS=OPTIONS, source=str(tiny_source))
    cells = [nbformat.v4.new_code_cell(code) for code in (DEFINITION, twice, INTERRUPTED, "one")]
    client = NotebookClient(
        nbformat.v4.new_notebook(cells=cells), resources={"metadata": {"path": tmp_path}}
    )
    notebook = client.execute(env=environment(tmp_path) | {"IPYTHONDIR": str(tmp_path / "ipython")})
    _, trainings, interrupted, shown = (cell.outputs for cell in notebook.cells)
    assert_both_runs_have(command_line_weights, tmp_path)

    bars = [output.data["text/html"] for output in trainings if "data" in output]
    assert len(bars) == 2
    assert all(bar.startswith('<progress value="24" max="24">') for bar in bars)
    assert not any("iteration=" in output.get("text", "") for output in trainings)

    assert "The kernel lives" in interrupted[-1].text
    assert [path.name for path in (tmp_path / "three/scratch").iterdir()] == [
        "snapshot-0000000001.safetensors"
    ]
    assert "no claim" in shown[0].data["text/html"]
    assert "ckpt-24" in shown[0].data["text/html"]
