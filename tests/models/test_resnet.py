import numpy as np
import pytest

from reprotrain import InputError
from reprotrain.engine.checkpointer import write_weights
from reprotrain.models.piece import Role
from tests.training import known_options, known_program

# Parameters, and the same with batch norm's moving statistics.
COUNTS = {
    "cifar-10": {
        8: (75_290, 75_770),
        14: (172_506, 173_434),
        20: (269_722, 271_098),
        32: (464_154, 466_426),
        44: (658_586, 661_754),
        110: (1_727_962, 1_736_058),
        11: (127_642, 129_914),
        29: (313_114, 318_074),
        56: (591_322, 600_314),
    },
    "imagenet": {
        10: (5_423_016, 5_428_904),
        18: (11_693_736, 11_703_464),
        34: (21_801_896, 21_819_048),
        14: (10_064_936, 10_084_264),
        26: (15_995_176, 16_026_024),
        50: (25_557_032, 25_610_152),
        101: (44_549_160, 44_654_504),
        152: (60_192_808, 60_344_232),
    },
}


@pytest.mark.parametrize(("dataset", "size"), [(d, size) for d in COUNTS for size in COUNTS[d]])
def test_parameter_counts(dataset, size):
    weights = known_program(dataset, model_size=size, batch_norm=True).model.weights
    trainable = sum(weight.size for weight in weights if weight.role is not Role.STATISTIC)
    assert (trainable, sum(weight.size for weight in weights)) == COUNTS[dataset][size]


def test_piece_names():
    expected = "b0 b1/0 b1/0/relu b2/0 b2/0/relu b3/0 b3/0/relu reduce_mean fc1"
    assert known_program(model_size=8).piece_names == expected.split()


@pytest.mark.parametrize(("resized", "size"), [(False, 20), (True, 18)])
def test_a_later_run_resizes_arrays_only_if_the_earlier_one_did(resized, size, tmp_path):
    earlier = known_options(resnet_variant="torchvision", resize_arrays=resized)
    write_weights(path := tmp_path / "weights.safetensors", {}, 1, "ab", earlier)
    later = known_options(init_path=str(path))
    assert (later.large_images, later.model_size) == (resized, size)


def test_arrays_that_a_resnext_leaves_as_they_are_get_the_defaults_for_small_images():
    assert known_options(model="resnext", resize_arrays=True).epochs == 160


def test_initial_values():
    weights = {weight.name: weight for weight in known_program(model_size=29).model.weights}

    def value(name, seed=1):
        return np.asarray(weights[name].initial_value(seed))

    assert value("b3/1/conv2/kernel").std() == pytest.approx((9 * 64) ** -0.5, rel=0.02)
    assert (value("b3/0/conv3/norm/gamma") == 1).all()
    assert (value("b3/1/conv3/norm/gamma") == 0).all()
    assert (value("b3/1/conv2/kernel") == value("b3/1/conv2/kernel")).all()
    assert (value("b3/1/conv2/kernel") != value("b3/2/conv2/kernel")).any()
    assert (value("b3/1/conv2/kernel") != value("b3/1/conv2/kernel", seed=2)).any()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model_size": 50}, "sizes 8, 11, 14, 20, 29, 32, 38, 44, 47, 56, 65, 110"),
        ({"group_norm": True, "groups": 5}, "groups = 5 does not divide the 16"),
        ({"model": "resnt"}, "'resnet'"),
    ],
)
def test_refusals(settings, message):
    with pytest.raises(InputError, match=message):
        known_program(**settings)
