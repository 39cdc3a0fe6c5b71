"""Layout never changes the maths."""

import threading
from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

from reprotrain.engine.pipeline.segment import Segment
from reprotrain.engine.placement.devices import Machine
from reprotrain.models.layers import constant
from reprotrain.models.piece import Model, Piece, Role, Weight
from tests.training import assert_close, pipeline_for, small_program, weights_after

SPLITS = {1: ["b1/0/relu", "b3/0"], 2: ["b2/0"], 4: ["b1/0/relu", "b2/0/relu", "fc1"]}
# Five micro-batches, which no count of shards divides.
NOISY = {"dropout_rate": 0.3, "gradient_accumulation_count": 5}


def plain_resnet8(weights, images, statistics):
    def conv_norm(name, x, stride=1):
        x = tf.nn.conv2d(x, weights[f"{name}/kernel"], stride, "SAME")
        mean, variance = tf.nn.moments(x, [0, 1, 2])
        count = np.prod(x.shape[:3])
        statistics.setdefault(f"{name}/norm/moving_mean", []).append(mean)
        statistics.setdefault(f"{name}/norm/moving_variance", []).append(
            variance * count / (count - 1)
        )
        normal = (x - mean) / tf.sqrt(variance + 1e-5)
        return normal * weights[f"{name}/norm/gamma"] + weights[f"{name}/norm/beta"]

    x = tf.nn.relu(conv_norm("b0/conv", images))
    for block, stride in (("b1/0", 1), ("b2/0", 2), ("b3/0", 2)):
        y = conv_norm(f"{block}/conv2", tf.nn.relu(conv_norm(f"{block}/conv1", x, stride)))
        shortcut = x[:, ::stride, ::stride]
        if stride > 1:
            shortcut = tf.concat([shortcut, tf.zeros_like(shortcut)], -1)
        x = tf.nn.relu(y + shortcut)
    return tf.reduce_mean(x, [1, 2]) @ weights["fc1/kernel"] + weights["fc1/bias"]


def plain_input(image, draws, augment):
    image = (image - image.mean()) / image.std()
    if not augment:
        return image
    top, left, mirrored = draws[:3] % [9, 9, 2]
    padded = np.pad(image[:, ::-1] if mirrored else image, [(4, 4), (4, 4), (0, 0)])
    return padded[top : top + 8, left : left + 8]


@pytest.mark.parametrize("augment", [False, True])
def test_two_shards_equal_plain_gradient_accumulation(tiny, augment):
    program = small_program(
        tiny,
        shards=2,
        pipeline_splits=["b2/0"],
        gradient_accumulation_count=8,
        label_smoothing=0.3,
        weight_decay=0.01,
        train_with_valid_preprocessing=not augment,
    )
    pipeline, rates = pipeline_for(program), [0.1, 0.1, 0.01]
    weights = {name: tf.Variable(value) for name, value in pipeline.weights().items()}
    results = pipeline.run(program.stream(tiny, seed=1, done=0), 0, rates)

    trainable = {name: weight for name, weight in weights.items() if "moving" not in name}
    velocity, stream = dict.fromkeys(trainable, 0), program.stream(tiny, seed=1, done=0)
    for rate, result in zip(rates, results, strict=True):
        gradients, statistics, losses = dict.fromkeys(trainable, 0), {}, []
        for _ in range(8):
            batch = next(stream)
            samples = zip(batch["image"].numpy(), batch["draws"].numpy(), strict=True)
            images = np.float32([plain_input(*sample, augment) for sample in samples])
            targets = np.where(np.eye(4)[batch["label"]], 0.7, 0.1).astype(np.float32)
            with tf.GradientTape() as tape:
                logits = plain_resnet8(weights, images, statistics)
                losses.append(
                    tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(targets, logits))
                )
            for name, gradient in tape.gradient(losses[-1], trainable).items():
                gradients[name] += gradient / 8
        for name, weight in trainable.items():
            velocity[name] = 0.9 * velocity[name] + gradients[name] + 0.01 * weight
            weight.assign_sub(rate * velocity[name])
        for name, values in statistics.items():
            weights[name].assign(0.97 * weights[name] + 0.03 * np.mean(values, axis=0))
        assert result.totals["loss/sum"] / 32 == pytest.approx(np.mean(losses), rel=1e-5)
    assert_close(pipeline.weights(), {name: weight.numpy() for name, weight in weights.items()})


@pytest.fixture(scope="module")
def unsplit(tiny):
    return weights_after(small_program(tiny, **NOISY), tiny)


# Every pair of values of two of these options occurs together.
@pytest.mark.parametrize(
    ("schedule", "shards", "recompute"),
    [
        ("Grouped", 1, True),
        ("Grouped", 2, False),
        ("Grouped", 4, True),
        ("Interleaved", 1, True),
        ("Interleaved", 2, True),
        ("Interleaved", 4, False),
        ("Sequential", 1, False),
        ("Sequential", 2, False),
        ("Sequential", 4, True),
    ],
)
def test_every_layout_gives_the_same_weights(tiny, unsplit, schedule, shards, recompute):
    layout = {"shards": shards, "pipeline_splits": SPLITS[shards], "pipeline_schedule": schedule}
    program = small_program(tiny, **NOISY, **layout, enable_recomputation=recompute)
    assert_close(weights_after(program, tiny), unsplit)


def test_dropout_takes_part_in_that_comparison(tiny, unsplit):
    without = weights_after(small_program(tiny, gradient_accumulation_count=5), tiny)
    assert not np.allclose(without["b0/conv/kernel"], unsplit["b0/conv/kernel"], atol=1e-3)


def test_shards_share_devices_and_replicas_become_accumulation(tiny, unsplit):
    program = small_program(
        tiny, dropout_rate=0.3, replicas=5, shards=4, pipeline_schedule="Grouped"
    )
    assert_close(weights_after(program, tiny, machine=Machine("CPU", 3, 2**40)), unsplit)


def test_replicas_that_share_a_norm_are_one_larger_micro_batch(tiny):
    pooled = small_program(tiny, replicas=4, BN_span=2)
    joined = small_program(tiny, micro_batch_size=8, gradient_accumulation_count=2)
    assert_close(weights_after(pooled, tiny), weights_after(joined, tiny))


def test_shards_work_on_different_micro_batches_at_once(tiny, monkeypatch):
    """Shard 0's second forward step and shard 1's first each wait until the other has begun."""
    meeting, devices, forward = threading.Barrier(2, timeout=60), [], Segment.forward

    def meet(segment, inputs, lane):
        outputs, kept = forward(segment, inputs, lane)
        device = outputs[0].device[-5:]
        devices.append(device)
        if (device, devices.count(device)) in (("CPU:0", 2), ("CPU:1", 1)):
            meeting.wait()
        return outputs, kept

    monkeypatch.setattr(Segment, "forward", meet)
    weights_after(small_program(tiny, shards=2, gradient_accumulation_count=2), tiny, updates=1)
    assert sorted(devices) == ["CPU:0", "CPU:0", "CPU:1", "CPU:1"]


def test_recomputation_keeps_only_the_inputs(tiny, monkeypatch):
    kept_bytes, forward = [], Segment.forward

    def weigh(segment, inputs, lane):
        outputs, kept = forward(segment, inputs, lane)
        kept_bytes.append(sum(tensor.numpy().nbytes for tensor in kept))
        return outputs, kept

    monkeypatch.setattr(Segment, "forward", weigh)
    for recompute in (False, True):
        program = small_program(
            tiny, shards=2, pipeline_splits=["b2/0"], enable_recomputation=recompute
        )
        weights_after(program, tiny, updates=1)
    activation = 4 * 8 * 8 * 16 * 4
    assert kept_bytes[0] > 6 * activation
    assert kept_bytes[2] == 4 * (8 * 8 + 4 + 16) + 8  # Pixels, labels, draws and one key.


def test_a_failure_on_one_device_stops_the_others(tiny):
    pipeline = pipeline_for(small_program(tiny, shards=2))
    with pytest.raises(StopIteration):
        pipeline.run(iter([]), 0, [0.1])


def test_frozen_weights_stay_as_they_are(tiny):
    program = small_program(
        tiny, shards=2, pipeline_splits=["b2/0"], variable_filter=["all/b3", "fc1"]
    )
    before, after = pipeline_for(program).weights(), weights_after(program, tiny)
    changed = {name for name in before if (before[name] != after[name]).any()}
    assert changed == {name for name in before if name.startswith(("b3", "fc1"))}


@pytest.mark.parametrize("layout", [{}, {"shards": 2, "enable_recomputation": True}])
def test_state_is_carried_for_each_replica_and_several_tensors_cross_a_cut(tiny, layout):
    bias = Weight("bias", (4,), Role.BIAS, constant(0))

    def remember(tensors, call):
        call.state["seen"] += tf.cast(tensors["label"], tf.float32)
        return tensors | {"x": tf.ones((4, 1)) * call.read(bias), "extra": call.read(bias)}

    def join(tensors, call):
        return tensors | {"x": tensors["x"] + 2 * tensors["extra"]}

    model = Model((Piece("first", (bias,), remember, {"seen": (4,)}), Piece("second", (), join)))
    settings = {"replicas": 2, "gradient_accumulation_count": 3, "weight_decay": 0, **layout}
    program = replace(small_program(tiny, **settings), model=model)
    pipeline, stream = pipeline_for(program), program.stream(tiny, seed=1, done=0)
    labels = np.array([next(stream)["label"] for _ in range(6)])
    pipeline.run(program.stream(tiny, seed=1, done=0), 0, [1.0])
    state = pipeline.state()
    for replica in range(2):
        assert state[f"carried/{replica}/seen"].tolist() == labels[replica::2].sum(0).tolist()
    np.testing.assert_allclose(state["bias"], 3 * (np.bincount(labels.flat) / 24 - 0.25), atol=1e-6)
