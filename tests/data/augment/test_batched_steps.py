"""Steps on whole batches: against their form for one image, and wherever a run puts them."""

import re

import numpy as np
import pytest
import tensorflow as tf

from reprotrain.data.augment.steps.philox import stateless_uniforms
from reprotrain.data.augment.steps.registry import STEPS, bound_steps, takes_batches
from reprotrain.models.piece import run_pieces
from reprotrain.recipes.settings import check_settings
from tests.sources import prepared, write_cifar10
from tests.training import assert_close, chosen_executor, model_inputs, small_program

# Each step that takes batches, in an order in which they can follow each other.
BATCHED = [
    "subtract_mean_image",
    "standardise_each_pixel",
    "standardise_channels",
    "scale: {factor: 40, offset: 100}",
    "pad: {pixels: [3, 2], value: 7}",
    "pad: {pixels: 7, mode: reflect}",
    "crop: {size: 5, place: top_right}",
    "random_crop: [5, 5]",
    "mirror",
    "random_mirror",
    "random_mirror: {probability: 0.4, direction: vertical}",
    "alternating_mirror",
    "shift: {down: 0.25, right: -1.5, mode: symmetric}",
    "random_shift: {pixels: [1, 3], value: [1, 2, 3]}",
    "random_shift: {pixels: 2.5, fractional: true, mode: wrap}",
    "random_affine: {degrees: 40, zoom: [0.7, 1.4], shear: 10}",
    "cutout: {size: [2, 3], probability: 0.6}",
    "cutout: {size: 3, inside: true, value: 9}",
    "random_brightness: 30",
    "random_contrast: [0.2, 1.8]",
    "random_saturation: [0.3, 2]",
    "random_hue: 0.5",
    "random_grey: 0.5",
    "clip: {low: 50, high: 99}",
    "standardise: {mean: [1, 2, 3], deviation: 7}",
    "standardise_each_image",
    "grey",
    "rgb",
]
EVERYTHING = {
    "crop": "side",
    "train_steps": ["preset", *BATCHED],
    "validation_steps": ["preset", *(s for s in BATCHED if not re.match("random|alter|cutout", s))],
}
NET = {"model": "tests.nets:small"}
STATED = NET | {
    "train_steps": ["subtract_mean_image", "pad: 2", "random_crop: 8", "alternating_mirror"],
    "validation_steps": ["subtract_mean_image"],
}


def bound(text):
    (step,) = bound_steps("test", check_settings({"train_steps": text}, "test")["train_steps"])
    return step


def random_keys(random, count):
    return random.integers(-(2**31), 2**31, (count, 2), np.int32)


def test_the_hosts_draws_are_tensorflows():
    extremes = np.int32([[0, 0], [-1, -1], [2**31 - 1, -(2**31)]])
    keys = np.concatenate([random_keys(np.random.default_rng(0), 297), extremes])
    theirs = [tf.raw_ops.StatelessRandomUniform(shape=[4], seed=key) for key in keys]
    np.testing.assert_array_equal(stateless_uniforms(keys.reshape(-1, 3, 2)).reshape(-1, 4), theirs)


def test_the_cases_have_every_step_that_takes_batches():
    assert {bound(text).name for text in BATCHED} | {"preset"} == set(filter(takes_batches, STEPS))


@pytest.mark.parametrize("text", BATCHED)
def test_a_batch_gets_what_each_of_its_images_would(text):
    random, step = np.random.default_rng(BATCHED.index(text)), bound(text)
    for count in (1, 9):
        shape = (*random.integers(5, 12, 2), 1 if step.name == "rgb" else 3)
        images = tf.constant(random.uniform(-20, 255, (count, *shape)), tf.float32)
        keys, image_keys = random_keys(random, count), random_keys(random, count)
        statistics = {
            name + suffix: tf.constant(random.uniform(1, 99, each), tf.float32)
            for name in ("mean", "deviation")
            for suffix, each in (("", shape[2:]), ("_image", shape))
        }

        def applied(*values, statistics=statistics):
            names = ("image", "key", "image_key", "epoch")
            return step(
                **dict(zip(names, map(tf.identity, values), strict=True)), statistics=statistics
            )

        epochs = random.integers(0, 9, count, np.int32)
        batch = applied(images, *map(stateless_uniforms, (keys, image_keys)), epochs)
        singles = [applied(*each) for each in zip(images, keys, image_keys, epochs, strict=True)]
        # A vector's sines round otherwise than a single number's.
        np.testing.assert_allclose(batch, singles, 0, 1e-3 if step.name == "random_affine" else 0)


@pytest.mark.parametrize(
    ("text", "kernel", "low"),
    [
        ("random_saturation: [0, 2]", tf.image.adjust_saturation, 0),
        ("random_contrast: [0, 2]", tf.image.adjust_contrast, 0),
        ("random_hue: 0.5", lambda image, amount: tf.image.adjust_hue(image, amount / 2), -1),
    ],
)
def test_colours_change_as_in_tensorflows_own_kernels(text, kernel, low):
    random = np.random.default_rng(0)
    # Few values, so that there are greys, ties and pixels that are negative throughout.
    images = tf.constant(random.integers(-2, 6, (20, 9, 9, 3)) * 47.3, tf.float32)
    drawn = tf.constant(stateless_uniforms(random_keys(random, 20)))
    expected = [kernel(image, low + 2 * u) for image, u in zip(images, drawn[:, 0], strict=True)]
    np.testing.assert_allclose(bound(text)(image=images, key=drawn), expected, atol=3e-4)


@pytest.mark.parametrize(
    ("more", "sent"),
    [
        ({}, tf.TensorSpec((4, 8, 8, 1), tf.uint8)),
        # A step that does nothing here, but takes one image at a time, and so all before it do.
        (
            {"train_steps": [*STATED["train_steps"], "random_erasing: 0"]},
            tf.TensorSpec((4, 8, 8, 1)),
        ),
        ({"task": "tests.own_parts:WithError"}, tf.TensorSpec((4, 8, 8, 1))),
    ],
    ids=["device", "one at a time", "own task"],
)
def test_the_model_gets_the_same_images_wherever_the_steps_run(tiny, more, sent):
    program = small_program(tiny, **STATED | more)
    batch, specs = next(program.stream(tiny, 1, 0)), program.task.batch_spec(4)
    assert specs["image"] == sent
    assert {n: tf.TensorSpec(x.shape, x.dtype) for n, x in batch.items() if n != "keys"} == specs
    expected = model_inputs(small_program(tiny, **STATED), tiny, 4, done=22)
    np.testing.assert_array_equal(model_inputs(program, tiny, 4, done=22), expected)


def test_bytes_travel_after_a_policy_and_floats_after_a_resize(tiny):
    def sent(step):
        stated = {"train_steps": [step, "scale: 2", "cutout: 2"], "validation_steps": []}
        return next(small_program(tiny, **NET, **stated).stream(tiny, 1, 0))["image"].dtype

    assert (sent("trivial_augment"), sent("random_resized_crop: 8")) == (tf.uint8, tf.float32)


@pytest.mark.parametrize("jit_compile", [False, True])
def test_standardising_rounds_as_numpy_does_in_every_graph(jit_compile):
    step = bound("standardise: {mean: [1, 2, 3], deviation: [0.247, 31, 7]}")
    images = np.random.default_rng(0).uniform(-255, 255, (100, 9, 9, 3)).astype(np.float32)
    expected = (images - np.float32([1, 2, 3])) / np.float32([0.247, 31, 7])
    graph = tf.function(lambda image: step(image=image), jit_compile=jit_compile)
    np.testing.assert_array_equal(graph(images), expected)


@pytest.mark.slow
def test_xla_makes_the_same_images(tmp_path):
    store = prepared(write_cifar10(tmp_path / "cifar"))
    program = small_program(store, **EVERYTHING, micro_batch_size=32)
    piece = program.task.input_piece(tf.float32)
    compiled = tf.function(
        lambda b: run_pieces([piece], {}, b, b["keys"]).tensors["x"], jit_compile=True
    )
    # The images have a deviation of 1, and a wrong draw or place would move them by about that.
    actual = compiled(next(program.stream(store, 1, 0)))
    np.testing.assert_allclose(actual, model_inputs(program, store), atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("executor", "other"),
    [("streams", {"BN_span": 2}), ("compiled", {}), ("pipeline", {"last_batch": "kept"})],
    ids=["streams", "compiled", "pipeline"],
)
def test_every_executor_trains_on_the_devices_images_as_on_the_hosts(tiny, executor, other):
    """With mixing, and with fused micro-batches, pooled replicas or a short third update."""
    batch = {"replicas": 2, "micro_batch_size": 5, "gradient_accumulation_count": 4}
    stated = batch | other | {"mixup_alpha": 0.5}
    stated |= {"validation_steps": ["scale: 1/255", *STATED["validation_steps"]]}

    def weights(more, **layout):
        steps = ["scale: 1/255", *STATED["train_steps"], *more]
        program = small_program(tiny, **stated, train_steps=steps)
        running = chosen_executor(program, **layout)
        running.run(program.stream(tiny, 1, 0), 0, [0.05] * 3)
        return running.weights()

    fused = None if executor == "pipeline" else 2
    on_device = weights([], executor=executor, fused_micro_batches=fused)
    assert_close(on_device, weights(["random_erasing: 0"], executor="streams"))
