"""Short real trainings, in this process."""

from dataclasses import replace

import numpy as np
import pandas as pd
import tensorflow as tf

from reprotrain.data.known import KNOWN
from reprotrain.engine.local.registry import executor_for
from reprotrain.engine.pipeline.executor import Pipeline
from reprotrain.engine.placement.devices import Machine
from reprotrain.engine.placement.layout import fold, open_layout_devices, planned_shards
from reprotrain.engine.placement.planner import choose_layout
from reprotrain.engine.planning import make_plan, options_for
from reprotrain.engine.program import Program
from reprotrain.models.piece import run_pieces
from reprotrain.recipes.settings import check_settings, overlay
from reprotrain.runs.folder import RunFolder
from reprotrain.trainers.builtin.training import train

FOUR_CORES = Machine("CPU", capacity=4, memory=2**40)
SMALL = {
    "model_size": 8,
    "micro_batch_size": 4,
    "epochs": 1,
    "warmup_epochs": 0,
    "abs_learning_rate": 0.05,
    "optimiser": "momentum",
}
TIMINGS = ["it_time", "img_per_sec", "total_time"]


def known_options(dataset="cifar-10", **settings):
    return options_for(check_settings(settings, "test"), KNOWN[dataset].summary)


def known_program(dataset="cifar-10", **settings):
    return Program.build(known_options(dataset, **settings), KNOWN[dataset].summary)


def small_plan(store, **settings):
    return make_plan(None, overlay(SMALL, check_settings(settings, "test")), store.manifest.summary)


def small_program(store, **settings):
    options = options_for(overlay(SMALL, check_settings(settings, "test")), store.manifest.summary)
    return Program.build(options, store.manifest.summary)


def model_inputs(program, store, count=1, done=0):
    """The images of so many micro-batches, after the host's part and the device's."""
    stream, piece = program.stream(store, 1, done), program.task.input_piece(tf.float32)
    batches = (next(stream) for _ in range(count))
    return np.concatenate([run_pieces([piece], {}, b, b["keys"]).tensors["x"] for b in batches])


def pipeline_for(program, machine=FOUR_CORES):
    layout = fold(program, planned_shards(program), machine)
    return Pipeline(layout, open_layout_devices(layout), seed=1)


def chosen_layout(program, machine=FOUR_CORES, **options):
    """What the planner gives a program under these further options of layout."""
    program = replace(program, options=program.options.model_copy(update=options))
    return choose_layout(program, planned_shards(program), machine)


def chosen_executor(program, machine=FOUR_CORES, **options):
    layout = chosen_layout(program, machine, **options)
    return executor_for(layout, open_layout_devices(layout), seed=1)


def weights_after(program, store, updates=2, machine=FOUR_CORES):
    pipeline = pipeline_for(program, machine)
    pipeline.run(program.stream(store, seed=1, done=0), 0, [0.05] * updates)
    return pipeline.weights()


def small_run(store, path, seed=1, restart=False, **settings):
    folder = RunFolder(path)
    train(small_plan(store, **settings), store, folder, seed, code="test", restart=restart)
    return folder


def assert_close(actual, expected, tolerance=2e-5):
    assert actual.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], tolerance, tolerance, err_msg=name)


def assert_same_run(actual, expected):
    """Bit-identical weights, and the same rows apart from timings."""
    names = sorted(path.name for path in expected.glob("*.safetensors"))
    assert "weights.safetensors" in names
    assert sorted(path.name for path in actual.glob("*.safetensors")) == names
    for name in names:
        assert (actual / name).read_bytes() == (expected / name).read_bytes(), name
    rows = [pd.read_csv(run / "training.csv", dtype=str) for run in (actual, expected)]
    pd.testing.assert_frame_equal(*(frame.drop(columns=TIMINGS) for frame in rows))


def random_weights(model, spread=0.3):
    """None is left at a start, such as 0 or 1, that would hide a mistake."""
    random = np.random.default_rng(0)
    return {
        w.name: np.float32(w.initial_value(0) + spread * random.standard_normal(w.shape))
        for w in model.weights
    }
