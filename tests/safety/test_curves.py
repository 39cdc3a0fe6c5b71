"""The maths of every family and task: against the release's curves, and against eager execution."""

import json
from functools import partial

import numpy as np
import pytest
import tensorflow as tf

from reprotrain.base.errors import InputError
from reprotrain.data.augment.graphcore_transforms import SmallImageTransform
from reprotrain.models.layers import activations
from reprotrain.models.registry import FAMILIES
from reprotrain.optim.update_rules import OPTIMISERS
from tests.safety.cases import CASES
from tests.safety.curves import STORED, curve_of, planned, train
from tests.safety.eager import train_eagerly
from tests.training import chosen_executor

CURVES = json.loads(STORED.read_text())
# Relative. Between oneDNN's kernels and TensorFlow's own, losses differed by at most 1e-6, outputs
# by 3e-5 and a weight's change by 1.2e-3, where a ReLU's input was close to 0.
LOSS, OUTPUTS, START, CHANGE = 1e-4, 1e-3, 1e-5, 1e-2
# Moving each value of Inception V3's kernels by one last bit moves a weight's change by up to
# 3.5e-2, and the third loss by up to 2e-4. It is allowed about twice that.
CHANGE_BY_CASE = {"inception_v3": 7e-2}
LOSS_BY_CASE = {"inception_v3": 5e-4}
SLOW_TO_TRACE = ("efficientnet", "bn_inception")
SLOW = (*SLOW_TO_TRACE, "vgg", "inception_v3", "vit")
REFUSED_BY = {"streams": ["speech_lstm"], "compiled": ["speech_lstm", "seq2seq"]}
EVERY_CASE = [pytest.param(c, marks=[pytest.mark.slow] if c in SLOW else []) for c in CASES]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("safety")


@pytest.fixture(scope="module", params=EVERY_CASE)
def traced(request, folder):
    return request.param, train(*planned(request.param, folder))


def assert_as_stored(curve, case):
    stored, allowed = CURVES[case], CHANGE_BY_CASE.get(case, CHANGE)
    assert list(curve["weights"]) == list(stored["weights"])
    tolerance = LOSS_BY_CASE.get(case, LOSS)
    np.testing.assert_allclose(curve["losses"], stored["losses"], tolerance, err_msg="losses")
    for name, (start, change) in stored["weights"].items():
        assert curve["weights"][name][0] == pytest.approx(start, START), f"start of {name}"
        assert curve["weights"][name][1] == pytest.approx(change, allowed), f"change of {name}"
    assert curve["validation"] == pytest.approx(stored["validation"], OUTPUTS)


def assert_as_eager(trained):
    eager = train_eagerly(trained.program, trained.store, trained.rates[:1])
    assert trained.losses[0] == pytest.approx(eager.losses[0], LOSS), "the first loss"
    start, expected, _ = eager.weights
    for name, actual in trained.weights[1].items():
        error, change = (np.linalg.norm(w - expected[name]) for w in (actual, start[name]))
        assert error <= CHANGE * change + 1e-7 * np.linalg.norm(start[name]), name


def test_the_pipeline_gives_the_stored_curve(traced):
    case, trained = traced
    assert_as_stored(curve_of(trained), case)


@pytest.mark.parametrize("executor", ["streams", "compiled"])
@pytest.mark.parametrize(
    "case", [c if c == "resnet" else pytest.param(c, marks=pytest.mark.slow) for c in CASES]
)
def test_the_other_executors_give_the_stored_curve_with_fusing(case, executor, folder):
    program, store, rates = planned(case, folder)
    fused = program.micro_batches if program.model.can_fuse else None
    start = partial(chosen_executor, executor=executor, fused_micro_batches=fused)
    if case in REFUSED_BY[executor]:
        with pytest.raises(InputError, match=f"executor = '{executor}' cannot run this"):
            start(program)
    else:
        assert_as_stored(curve_of(train(program, store, rates, start)), case)


@pytest.mark.slow
@pytest.mark.parametrize("executor", ["pipeline", "streams"])
def test_arithmetic_in_one_pass_gives_the_stored_curve(executor, folder, monkeypatch):
    monkeypatch.setattr(activations, "_LEAST_COMPILED_SIZE", 2**12)
    program, store, rates = planned("efficientnet", folder)
    assert next(program.trace([program.piece_names], tf.float32)).calls_functions
    start = partial(chosen_executor, executor=executor)
    assert_as_stored(curve_of(train(program, store, rates, start)), "efficientnet")


def test_a_traced_update_equals_an_eager_one(traced):
    assert_as_eager(traced[1])


@pytest.mark.parametrize("case", SLOW_TO_TRACE)
def test_eager_updates_give_the_stored_curve(case, folder):
    assert_as_stored(curve_of(train_eagerly(*planned(case, folder))), case)


def test_the_cases_have_every_family_and_optimiser(folder):
    options = [planned(case, folder)[0].options for case in CASES]
    assert {each.model for each in options} > FAMILIES.keys()
    # The curves are release 0.1.0's, which lacks these two.
    assert {each.optimiser for each in options} == OPTIMISERS.keys() - {"Adam", "Muon"}


def test_both_checks_notice_images_that_are_not_mirrored_in_a_graph(monkeypatch, folder):
    """In a bare graph, `draw % 2 == 1` is always false, and such a run still trains."""
    on_device = SmallImageTransform.on_device

    def faulty(self, pixels, draws, fitted):
        if draws is not None and not tf.executing_eagerly():
            draws *= [1, 1, 0, 1]  # The third draw decides the flip.
        return on_device(self, pixels, draws, fitted)

    monkeypatch.setattr(SmallImageTransform, "on_device", faulty)
    trained = train(*planned("resnet", folder))
    with pytest.raises(AssertionError, match="losses"):
        assert_as_stored(curve_of(trained), "resnet")
    with pytest.raises(AssertionError, match="the first loss"):
        assert_as_eager(trained)
