"""Every image family and validation step converts, and the export's check notices a fault."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
import tensorflow as tf

from reprotrain import InputError, RunError
from reprotrain.base.machine.startup import load_onnx_runtime
from reprotrain.engine.planning import make_plan
from reprotrain.engine.program import Program
from reprotrain.engine.serving import TrainedClassifier
from reprotrain.engine.to_onnx.onnx_export import onnx_file
from reprotrain.engine.to_onnx.portable_ops import STAND_INS
from reprotrain.recipes.settings import check_settings
from tests.safety.cases import CASES, store_of

SMALL = {"model": "tests.nets:small", "micro_batch_size": 4, "iterations": 1}
PAPERS = "reprotrain.models.papers"


def stating(*steps, **settings):
    return SMALL | {"train_steps": [*steps], "validation_steps": [*steps]} | settings


# VGG and Inception V3 are large, and have no layer that the others lack.
FAMILIES = {
    name: case
    for name, case in CASES.items()
    if case[0] in ("pixels", "files") and name not in ("vgg", "inception_v3")
} | {
    "airbench": (
        "files",
        SMALL
        | {"model": f"{PAPERS}.airbench:net", "model_arguments": {"widths": [8, 8, 8]}}
        | {"image_size": 32},
    ),
    "caffe": ("pixels", SMALL | {"model": f"{PAPERS}.caffe:cifar10_quick"}),
    "he": ("pixels", SMALL | {"model": f"{PAPERS}.he:resnet"}),
}
SHIFTED = {"shift": {"down": 1.5, "right": -2, "mode": "reflect"}}
VIEWS = [{"weight": 2}, {"steps": ["mirror"]}, {"steps": [SHIFTED, "mirror"]}]
INPUTS = {
    "eight_bits": ("files", SMALL | {"image_size": 16, "eight_bit_io": True}),
    "views": ("pixels", stating("standardise_each_pixel", validation_views=VIEWS)),
    "pooled_probabilities": (
        "pixels",
        stating(
            "rgb", "standardise_channels", validation_views=VIEWS, view_average="probabilities"
        ),
    ),
    "window_beyond_the_edge": ("files", stating({"crop": {"size": 37}}, "subtract_mean_image")),
    "resizes": (
        "files",
        stating(
            {"resize_short_side": {"side": 20, "method": "bicubic"}},
            {"pad": {"pixels": 3, "mode": "wrap"}},
            {"crop": {"size": 24, "place": "bottom_right"}},
            *("clip", "grey", "standardise_each_image"),
        ),
    ),
    "own_step": ("pixels", stating("tests.engine.test_onnx_export:gamma")),
}


def gamma(image):
    return tf.image.adjust_gamma(image / 255, 0.5)


def log_factorial(image):
    return tf.math.lgamma(image + 1)


@pytest.fixture(scope="module")
def untrained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("onnx")

    def classifier(data, settings):
        store, random = store_of(data, folder), np.random.default_rng(0)
        plan = make_plan(None, check_settings(settings, "test"), store.manifest.summary)
        program = Program.build(plan.options, plan.data)
        # No scale or offset stays at a 0 or 1 that would hide a mistake.
        arrays = {
            w.name: np.float32(w.initial_value(0) + (len(w.shape) < 2) * random.random(w.shape) / 9)
            for w in program.model.weights
        }
        names = [f"class {number}" for number in range(plan.data.class_count)]
        fitted = program.task.fitted(store)
        return TrainedClassifier(plan, program.task, program.model, arrays, fitted, names)

    return classifier


@pytest.mark.slow
@pytest.mark.parametrize("case", FAMILIES | INPUTS)
def test_the_file_is_standard_and_predicts_as_we_do(untrained, case):
    classifier = untrained(*(FAMILIES | INPUTS)[case])
    onnx.checker.check_model(content := onnx_file(classifier))
    shape = (5, 29, 61, classifier.plan.data.channels)
    images = np.random.default_rng(1).integers(256, size=shape, dtype=np.uint8)
    ours = classifier.module().classify([tf.io.encode_png(image) for image in images])
    theirs = load_onnx_runtime().InferenceSession(content).run(None, {"images": images})
    np.testing.assert_allclose(theirs[0], ours["probabilities"], rtol=0, atol=1e-4)


def with_head_times(classifier, factor):
    *_, head = classifier.model.pieces
    scaled = {weight.name: classifier.arrays[weight.name] * factor for weight in head.weights}
    return replace(classifier, arrays=classifier.arrays | scaled)


@pytest.mark.parametrize("factor", [1e5, pytest.param(1e-6, marks=pytest.mark.slow)])
def test_saturated_or_even_probabilities_hide_no_fault(untrained, monkeypatch, factor):
    classifier = with_head_times(untrained("pixels", SMALL), factor)
    monkeypatch.setitem(STAND_INS, "Relu", lambda op: 1.001 * tf.maximum(op.inputs[0], 0))
    with pytest.raises(RunError, match="`logits` differs"):
        onnx_file(classifier)


@pytest.mark.slow
def test_a_model_that_sees_nothing_hides_no_fault_of_resizing(untrained, monkeypatch):
    classifier = with_head_times(untrained("pixels", SMALL), 0)
    assert onnx_file(classifier)
    monkeypatch.setitem(STAND_INS, "ScaleAndTranslate", lambda op: tf.image.resize(*op.inputs[:2]))
    with pytest.raises(RunError, match="`preprocessed` differs"):
        onnx_file(classifier)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "named"),
    [
        ("tests.own_parts:halved_in_python", "calls Python"),
        ("tests.engine.test_onnx_export:log_factorial", "uses Lgamma"),
    ],
)
def test_what_onnx_cannot_hold_is_named(untrained, step, named):
    with pytest.raises(InputError, match=named):
        onnx_file(untrained("pixels", stating(step)))


def test_weights_beyond_the_size_of_a_file_are_refused(untrained):
    huge = {"kernel": np.broadcast_to(np.float32(0), 6 * 10**8)}
    with pytest.raises(InputError, match=r"take 2\.4 GB"):
        onnx_file(replace(untrained("pixels", SMALL), arrays=huge))
