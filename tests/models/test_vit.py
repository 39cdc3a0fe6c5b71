"""ViT and DINOv2 on tiny made-up weights. test_pretrained.py has the published ones."""

import json
import sys
from contextlib import suppress

import numpy as np
import pytest
import tensorflow as tf
from safetensors.numpy import save_file
from scipy.special import erf, softmax

from reprotrain.base.errors import InputError
from reprotrain.data.known import KNOWN
from reprotrain.engine.linear_probe import inference
from reprotrain.engine.planning import make_plan
from reprotrain.engine.starting_weights import check_classes, starting_weights
from reprotrain.models.piece import run_pieces
from reprotrain.models.pretrained.architectures import published_settings, published_weights
from reprotrain.models.pretrained.transformers_vit import resized_positions
from tests.processes import run
from tests.published import DEPTH, GRID, HEADS, PATCH, WIDTH, write_vit
from tests.training import known_options, known_program


def by_formula(tensors, image):
    """The class token after the last norm, from the tensors as transformers names them."""

    def named(*names):
        name = next(name for name in names if f"{name}.weight" in tensors)
        return np.float64(tensors[f"{name}.weight"]), tensors[f"{name}.bias"]

    def dense(x, *names):
        weight, bias = named(*names)
        return x @ weight.reshape(len(weight), -1).T + bias

    def norm(x, *names):
        scale, offset = named(*names)
        return (x - x.mean(1)[:, None]) / np.sqrt(x.var(1)[:, None] + 0.01) * scale + offset

    patches = image.reshape(GRID, PATCH, GRID, PATCH, 3).transpose(0, 2, 4, 1, 3)
    x = dense(patches.reshape(GRID**2, -1), "embeddings.patch_embeddings.projection")
    x = np.vstack([tensors["embeddings.cls_token"][0], x])
    x += tensors["embeddings.position_embeddings"][0]
    for at in (f"encoder.layer.{number}." for number in range(DEPTH)):
        first, second = (tensors.get(f"{at}layer_scale{n}.lambda1", 1) for n in (1, 2))
        y = norm(x, at + "norm1", at + "layernorm_before")
        parts = (dense(y, f"{at}attention.attention.{p}") for p in ("query", "key", "value"))
        heads = zip(*(np.hsplit(part, HEADS) for part in parts), strict=True)
        y = np.hstack([softmax(q @ k.T / (WIDTH / HEADS) ** 0.5, 1) @ v for q, k, v in heads])
        x = x + first * dense(y, at + "attention.output.dense")
        y = norm(x, at + "norm2", at + "layernorm_after")
        y = dense(y, at + "mlp.fc1", at + "intermediate.dense")
        x = x + second * dense(y * (1 + erf(y / 2**0.5)) / 2, at + "mlp.fc2", at + "output.dense")
    return norm(x, "layernorm")[0]


@pytest.mark.parametrize("kind", ["vit", "dinov2"])
def test_the_features_follow_the_formula(kind, tmp_path, monkeypatch):
    if kind == "vit":  # Its weights are inputs, as a large model's are.
        monkeypatch.setattr(inference, "_MOST_CONSTANTS", 0)
    tensors = write_vit(tmp_path, kind)
    program = known_program("mnist", init_path=str(tmp_path))
    weights, body = starting_weights(program.options, program.model, 10), program.model.pieces[:-1]
    images = np.random.default_rng(0).normal(size=(3, 12, 12, 3)).astype(np.float32)
    expected = [by_formula(tensors, image) for image in images]
    (fused,) = inference.FixedNetwork(body, weights, "cpu").outputs([{"x": tf.constant(images)}])
    np.testing.assert_allclose(fused["x"], expected, atol=1e-5)
    any_batch = tf.function(
        lambda x: run_pieces(body, weights, {"x": x}, plain=True).tensors["x"],
        input_signature=[tf.TensorSpec((None, 12, 12, 3))],
        autograph=False,
    )
    np.testing.assert_allclose(any_batch(images), expected, atol=1e-5)


@pytest.mark.parametrize(("side", "offset"), [(4, 0), (4, 0.1), (11, 0)])
def test_positions_are_resized_with_the_centres_and_kernel_of_pytorch(side, offset):
    grid = np.random.default_rng(0).normal(size=(7, 7, 2))

    def keys(d):
        d = abs(d)
        near, far = 1.25 * d**3 - 2.25 * d**2 + 1, -0.75 * d**3 + 3.75 * d**2 - 6 * d + 3
        return near if d <= 1 else far * (d < 2)

    matrix = np.zeros((side, 7))
    for row, tap in np.ndindex(side, 11):
        matrix[row, np.clip(tap - 2, 0, 6)] += keys((row + 0.5) * 7 / (side + offset) + 1.5 - tap)
    table = resized_positions(np.vstack([[5, 6], grid.reshape(49, 2)]), side, offset)
    expected = np.einsum("ai,bj,ijc->abc", matrix, matrix, grid).reshape(-1, 2)
    np.testing.assert_allclose(table, np.vstack([[5, 6], expected]), atol=1e-6)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"architectures": ["SwinModel"]}, "the architecture SwinModel"),
        ({"architectures": ["Dinov2WithRegistersModel"]}, "Dinov2WithRegistersModel"),
        ({"architectures": None, "architecture": "convnext_tiny"}, "convnext_tiny"),
        ({"use_swiglu_ffn": True}, "use_swiglu_ffn"),
        ({"hidden_act": "gelu_new"}, "hidden_act = gelu_new"),
        ({"qkv_bias": False}, "qkv_bias"),
        ({"drop_path_rate": 0.1}, "drop_path_rate"),
        ({"patch_size": [4, 2]}, "not a square"),
        ({"steps": {"resample": 1}}, "resample = 1"),
        ({"steps": {"do_rescale": False}}, "do_rescale"),
        ({"steps": {"do_center_crop": False}}, "does not crop"),
        ({"steps": {"image_processor_type": "SiglipImageProcessor"}}, "SiglipImageProcessor"),
    ],
)
def test_other_maths_is_refused_by_name(changes, cause, tmp_path):
    write_vit(tmp_path, **changes)
    with pytest.raises(InputError, match=f"{cause}.*command recipe"):
        published_settings(str(tmp_path))


@pytest.mark.parametrize("value", [None, "x", [], {}, -1, 0, 1e999, [[1], 2], {"a": "b"}])
def test_a_broken_configuration_is_read_or_refused(value, tmp_path):
    write_vit(tmp_path)
    for file in tmp_path.glob("*.json"):
        config = json.loads(file.read_text())
        for key in [*config, "resample"]:
            file.write_text(json.dumps(config | {key: value}))
            with suppress(InputError):
                assert published_settings(str(tmp_path))["model"] == "vit"
        file.write_text(json.dumps(config))


def test_a_tensor_that_we_would_leave_out_is_refused(tmp_path):
    tensors = write_vit(tmp_path) | {"embeddings.register_tokens": np.zeros(3, np.float32)}
    save_file(tensors, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match=r"register_tokens.*command recipe"):
        published_weights(str(tmp_path))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"model": "resnet"}, "is a pretrained vit, and model is resnet"),
        ({"model_size": "8x2x4x24"}, "is 8x2x2x24"),
        ({"image_size": 14}, "as it does 12 and 16"),
        ({"layer_scale": False}, "does not fit"),
    ],
)
def test_options_that_contradict_the_weights_are_refused(settings, cause, tmp_path):
    write_vit(tmp_path)
    with pytest.raises(InputError, match=cause):
        make_plan(None, settings | {"init_path": str(tmp_path)}, KNOWN["cifar-10"].summary)


def test_a_head_for_the_same_classes_in_another_order_cannot_be_validated(tmp_path):
    write_vit(tmp_path, "vit", id2label={"0": "dog", "1": "cat", "2": "eel"})
    with pytest.raises(InputError, match="has the class 'dog' where the data has 'cat'"):
        check_classes(known_options(init_path=str(tmp_path)), ["cat", "dog", "eel"], trains=False)


def test_the_rate_decays_by_layer_as_in_beit():
    factors = known_program(model="vit", model_size="8x3x2x8", layer_decay=0.5).layer_factors
    names = ("embedding/positions", "blocks/0/mlp/norm/beta", "blocks/2/attention/qkv/kernel")
    assert [factors[name] for name in (*names, "norm/gamma", "head/bias")] == [
        *(0.5**4, 0.5**3, 0.5),
        *(1, 1),
    ]


@pytest.mark.slow
def test_another_architecture_is_refused_before_tensorflow_loads(tiny_source, tmp_path):
    write_vit(tmp_path / "swin", architectures=["SwinModel"])
    command = [sys.executable, "-X", "importtime", "-m", "reprotrain", "train"]
    printed = run([*command, "--init-path", "swin", "--data-dir", tiny_source], tmp_path, status=2)
    assert "the architecture SwinModel" in printed
    assert " tensorflow\n" not in printed
