"""A stated input from the store to the score: order, last batches, held-out part and views."""

from collections import Counter

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import log_softmax

import reprotrain
from reprotrain.base.errors import InputError
from reprotrain.engine.evaluation import validate
from reprotrain.models.piece import Role, run_pieces
from reprotrain.runs.engine_files.checkpoints import read_any_weights
from tests.sources import image_bytes, noise, prepared, write_files
from tests.training import (
    assert_close,
    chosen_executor,
    model_inputs,
    small_plan,
    small_program,
    small_run,
)

NET = {"model": "tests.nets:small"}


def test_file_order_with_a_dropped_batch_a_held_out_end_and_the_mean_of_the_rest(tiny):
    steps = ["scale: 1/255", "subtract_mean_image"]
    order = {"shuffle": False, "last_batch": "dropped", "held_out": 6, "held_out_from": "end"}
    program = small_program(tiny, **NET, **order, train_steps=steps, micro_batch_size=20)
    images = tiny.split("train").images[:90] / 255
    expected = np.concatenate([images[:80], images[:20]]) - images.mean(0)
    np.testing.assert_allclose(model_inputs(program, tiny, 5), expected, atol=1e-6)


def test_each_pixel_is_standardised_by_its_own_statistics(tiny):
    stated = {"train_steps": ["standardise_each_pixel"], "shuffle": False, "micro_batch_size": 48}
    images = tiny.split("train").images
    expected = (images - images.mean(0)) / images.std(0)
    np.testing.assert_allclose(
        model_inputs(small_program(tiny, **NET, **stated), tiny, 2), expected, atol=1e-5
    )


def test_image_files_of_one_size_have_a_mean_image(tmp_path):
    images = {
        f"{s}/{n % 2}/{n}.png": noise(n + len(s), 8, 8) for s in ("train", "val") for n in (0, 9)
    }
    stated = NET | {"train_steps": ["subtract_mean_image"], "micro_batch_size": 2}

    def stored(name):
        source = write_files(tmp_path / name, {k: image_bytes(v, "PNG") for k, v in images.items()})
        return prepared(source)

    store = stored("same")
    batch = model_inputs(small_program(store, **stated), store)
    gap = np.abs(images["train/0/0.png"] / 2 - images["train/1/9.png"] / 2)
    np.testing.assert_allclose(np.abs(batch), [gap, gap], atol=1e-4)
    images["train/0/wide.png"] = noise(50, 8, 9)
    with pytest.raises(InputError, match="the images differ in size"):
        small_program(stored("mixed"), **stated)


def test_draws_differ_by_step_and_epoch_and_follow_from_the_position(tiny):
    steps = {"train_steps": ["alternating_mirror"], "validation_steps": [], "shuffle": False}
    images = model_inputs(small_program(tiny, **NET, **steps, micro_batch_size=48), tiny, 4)
    np.testing.assert_array_equal(images[:96], images[96:, :, ::-1])
    twice = small_program(tiny, **NET, **steps | {"train_steps": ["random_mirror"] * 2})
    images = model_inputs(twice, tiny, 24)
    assert 25 < (images != tiny.split("train").images).any((1, 2, 3)).sum() < 71
    np.testing.assert_array_equal(model_inputs(twice, tiny, 2, done=5), images[20:28])


def test_the_preset_as_a_step_is_the_preset(tiny):
    plain = small_program(tiny, **NET, train_with_valid_preprocessing=False)
    expected = model_inputs(plain, tiny)
    steps = {"train_steps": ["preset", "scale: 2"], "validation_steps": ["preset"]}
    np.testing.assert_allclose(
        model_inputs(small_program(tiny, **NET, **steps), tiny, 1), 2 * expected, 1e-5
    )


@pytest.mark.parametrize(
    "layout",
    [{"fused_micro_batches": 2}, pytest.param({"executor": "pipeline"}, marks=pytest.mark.slow)],
)
def test_a_kept_batch_is_a_smaller_one_even_for_batch_norm(tiny, layout):
    """Of 96 images, an update takes 4 x 14, and the next 14, 14 and 12."""
    batch = {"micro_batch_size": 14, "gradient_accumulation_count": 4, "last_batch": "kept"}
    rule = {"optimiser": "SGD", "weight_decay": 0, "BN_decay": 0.5, "precision": "32.32"}
    program = small_program(tiny, **batch, **rule, train_steps=["scale: 1/255"], shuffle=False)
    executor = chosen_executor(program, **layout)
    executor.run(stream := program.stream(tiny, 1, 0), 0, [0.1])
    weights = {name: tf.constant(value) for name, value in executor.weights().items()}
    (result,) = executor.run(stream, 1, [0.1])
    assert result.totals["loss/count"] == 40
    np.testing.assert_array_equal(next(stream)["label"], tiny.split("train").labels[:14])

    split, statistics, loss = tiny.split("train"), Counter(), 0
    with tf.GradientTape() as tape:
        tape.watch(weights)
        for part in (slice(56, 70), slice(70, 84), slice(84, 96)):
            x, keys = tf.constant(split.images[part] / 255, tf.float32), tf.zeros((1, 2), tf.int32)
            out = run_pieces(program.model.pieces, weights, {"x": x}, keys)
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(
                split.labels[part], out.tensors["x"]
            )
            loss += tf.reduce_sum(losses) / 40
            statistics.update(out.statistics)
    gradients, expected = tape.gradient(loss, weights), {}
    for weight in program.model.weights:
        name, value = weight.name, weights[weight.name]
        is_statistic = weight.role is Role.STATISTIC
        expected[name] = (
            (value + statistics[name] / 3) / 2 if is_statistic else value - 0.1 * gradients[name]
        )
    assert_close(executor.weights(), expected)


def test_a_kept_batch_may_be_larger_than_the_data(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (40, 8, 8, 3), np.uint8)
    stated = {**NET, "data": (images, np.arange(40) % 2), "seed": 1, "epochs": 3}
    stated |= {"train_steps": ["scale: 1/255"], "abs_learning_rate": 0.1, "last_batch": "kept"}
    # A tenth is held out, which leaves 36.
    runs = [
        reprotrain.train(**stated, micro_batch_size=size, log_dir=tmp_path / str(size))
        for size in (64, 36)
    ]
    assert_close(*(read_any_weights(run.path) for run in runs))


@pytest.mark.parametrize(("over", "target"), [("wrong_classes", 0.8), ("all_classes", 0.85)])
def test_both_conventions_of_label_smoothing(tiny, over, target):
    task = small_program(tiny, **NET, label_smoothing=0.2, label_smoothing_over=over).task
    logits = np.float32([[2, 0, 1, -1]])
    summed = tf.function(
        lambda t: run_pieces([task.loss_piece()], {}, t).tensors["loss/sum"], autograph=False
    )
    expected = -log_softmax(logits[0]) @ [target, *[(1 - target) / 3] * 3]
    assert float(summed({"x": tf.constant(logits), "label": tf.constant([0])})) == pytest.approx(
        expected
    )


def test_validation_prediction_and_export_follow_the_steps_and_views(tiny, tmp_path):
    settings = {
        "train_steps": ["standardise_channels", "random_crop: 6"],
        "validation_steps": ["standardise_channels"],
        "validation_views": [{"steps": ["crop: 6"], "weight": 3}, {"steps": ["mirror", "crop: 6"]}],
        "held_out": "25%",
        "held_out_from": "start",
        "validation_last_batch": "dropped",
        "ckpts_per_epoch": 3,
        "lookahead_every": 4,
        "weight_avg_ema": 0.5,
    }
    folder = small_run(tiny, tmp_path / "run", **NET, **settings)
    scores, run = validate(folder, tiny, folder.path), reprotrain.load_run(folder.path)
    train, test, w = tiny.split("train"), tiny.split("validation"), read_any_weights(folder.path)

    def logits(images):
        x = ((images - train.images[24:].mean()) / train.images[24:].std())[:, 1:7, 1:7]
        views = (view.reshape(len(x), -1) for view in (x, x[:, :, ::-1]))
        hidden = (np.maximum(view @ w["dense/kernel"] + w["dense/bias"], 0) for view in views)
        first, second = (each @ w["dense_1/kernel"] + w["dense_1/bias"] for each in hidden)
        return 0.75 * first + 0.25 * second

    final = scores.of("final")
    for name, part, count in (("val", test, 8), ("held_out", train, 24)):
        log_p, labels = log_softmax(logits(part.images[:count]), 1), part.labels[:count]
        assert final.metrics[f"{name}_acc"] == 100 * (log_p.argmax(1) == labels).sum() / count
        assert final.metrics[f"{name}_loss"] == pytest.approx(
            -log_p[range(count), labels].mean(), 1e-4
        )
    assert final.samples == 8
    # Of 18 updates, the slow weights have the first 16.
    assert [row.name for row in scores.rows] == [
        "ckpt-6",
        "ckpt-12",
        "ckpt-18",
        "weight_avg_ema_0.5",
    ]
    assert scores.of("best_held_out_loss").metrics["held_out_loss"] == min(
        row.metrics["held_out_loss"] for row in scores.rows[:3]
    )
    files = [tf.io.encode_png(image) for image in test.images[:3]]
    exported = tf.saved_model.load(run.export(tmp_path / "served"))
    served = exported.classify(tf.stack(files))
    best = scores.of("best_held_out_loss").name
    np.testing.assert_equal(run.weights("best_held_out_loss"), run.weights(best))
    np.testing.assert_allclose(served["logits"], logits(test.images[:3]), atol=1e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"train_steps": ["random_miror"]}, "nearest known one is 'random_mirror'"),
        ({"train_steps": ["Random-Flip"]}, "see 'random_mirror'"),
        ({"train_steps": ["random_mirror"]}, "validation_steps must say"),
        ({"train_steps": [], "validation_steps": ["cutout: 2"]}, "only for training"),
        ({"validation_steps": ["mirror"]}, "needs train_steps"),
        ({"train_steps": ["pad: 2"], "validation_steps": []}, r"shape \(12, 12, 1\), and valid"),
        ({"train_steps": ["crop: 9"]}, "larger than the image"),
        ({"train_steps": ["standardise: [1, 2, 3]"]}, "does not fit an image of 1 channels"),
        ({"train_steps": ["scale: 1/0"]}, "factor = '1/0'"),
        ({"train_steps": ["scale: 2", "rand_augment"]}, "cannot follow scale"),
        ({"train_steps": ["mirror", "preset"]}, "first step"),
        ({"train_steps": ["subtract_mean_image"], "validation_steps": []}, "must be there once"),
        ({"train_steps": [{"pad": None, "pixels": 4}]}, "indent the arguments"),
        ({"train_steps": ["mirror"] * 65}, "at most 64"),
        ({"validation_views": [{"step": "mirror"}]}, "unknown key 'step'"),
        ({"held_out": 0.1}, "such as 10%"),
        ({"held_out": 96}, "both parts need at least one"),
        ({"last_batch": "kept", "device": "ipu"}, "cannot be kept on IPUs"),
    ],
)
def test_an_input_that_cannot_be_meant_is_refused(tiny, settings, message):
    with pytest.raises(InputError, match=message):
        small_plan(tiny, **NET, **settings)
