"""Published weights, against the libraries that they were published for."""

import json

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from PIL import Image
from safetensors.numpy import load_file

from reprotrain.base.errors import InputError
from reprotrain.base.hub import CONFIG, PINNED_COMMITS, PREPROCESSOR, WEIGHTS, pretrained_file
from reprotrain.data.augment.clip_transforms import tokeniser
from reprotrain.data.sampling.sequences import padded
from reprotrain.engine.starting_weights import starting_weights
from reprotrain.models.piece import run_pieces, weights_of
from reprotrain.models.pretrained.transformers_vit import resized_positions
from tests.processes import CLI, run
from tests.reference import in_pytorch
from tests.sources import noise, write_classes
from tests.training import known_program
from tests.video_sources import write_webvid

pytestmark = pytest.mark.slow

DISTILBERT, VIT = "distilbert/distilbert-base-uncased", "google/vit-base-patch16-224"
RESNET18, RESNET50 = "timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"
RESNET50_TV, DINOV2 = "timm/resnet50.tv_in1k", "facebook/dinov2-small"
IMAGES = np.random.default_rng(0).normal(size=(2, 224, 224, 3)).astype(np.float32)
PREAMBLE = """
try:
    import torchvision
except RuntimeError:  # Beside a CPU build of PyTorch, it lacks two detection ops that go unused.
    for op in ("nms", "qnms"):
        torch.library.define(f"torchvision::{op}", "(Tensor a, Tensor b, float c) -> Tensor")
import timm, transformers as hf
"""


def fetched(name):
    try:
        pretrained_file(name, CONFIG)
        return str(pretrained_file(name, WEIGHTS).parent)
    except InputError as error:
        pytest.skip(str(error))


def reference(tmp_path, code, **inputs):
    return in_pytorch(tmp_path, PREAMBLE + code, ("timm", "transformers"), **inputs)


def ours(program, first, last, **tensors):
    pieces = program.model.pieces[
        program.piece_names.index(first) : program.piece_names.index(last) + 1
    ]
    weights = starting_weights(program.options, program.model, 1000)
    weights |= {w.name: w.initial_value(0) for w in weights_of(pieces) if w.name not in weights}
    return run_pieces(pieces, weights, {k: tf.constant(v) for k, v in tensors.items()}).tensors["x"]


def assert_matches(actual, expected):
    print("largest difference:", np.abs(actual - expected).max(), "in", np.abs(expected).max())
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-3)


@pytest.mark.parametrize("name", [RESNET18, RESNET50, RESNET50_TV])
def test_a_resnet_gives_timms_logits(name, tmp_path):
    fetched(name)
    pinned = f"{name}@{PINNED_COMMITS[name]}"
    code = f"result = timm.create_model('hf-hub:{pinned}', pretrained=True).eval()(given['x'])"
    expected = reference(tmp_path, code, x=IMAGES.transpose(0, 3, 1, 2))
    assert_matches(ours(known_program("imagenet", init_path=name), "b0", "fc1", x=IMAGES), expected)


@pytest.mark.parametrize(("name", "other_side"), [(VIT, 160), (DINOV2, 98)])
def test_a_vit_gives_the_outputs_of_transformers_from_a_photograph(name, other_side, tmp_path):
    folder, photo = fetched(name), tmp_path / "photo.jpg"
    pretrained_file(name, PREPROCESSOR)
    Image.fromarray(noise(0, 30, 40)).resize((413, 300)).save(photo)
    small = IMAGES[:, :other_side, :other_side]
    code = f"""
from PIL import Image
processor = hf.{"ViT" if name == VIT else "Bit"}ImageProcessorPil.from_pretrained({folder!r})
pixels = processor(Image.open('photo.jpg'), return_tensors='pt').pixel_values
if {name == VIT}:
    model = hf.AutoModelForImageClassification.from_pretrained({folder!r}).eval()
    outputs = [model(x, interpolate_pos_encoding=True).logits for x in (pixels, given['x'])]
else:
    model = hf.AutoModel.from_pretrained({folder!r}).eval()
    outputs = [model(x).pooler_output for x in (pixels, given['x'])]
result = torch.cat(outputs)
"""
    expected = reference(tmp_path, code, x=small.transpose(0, 3, 1, 2))
    last, program = "head" if name == VIT else "norm", known_program("imagenet", init_path=name)
    pixels = program.task.from_files(tf.constant([photo.read_bytes()]), {})
    assert pixels.shape == (1, 224, 224, 3)
    assert_matches(ours(program, "embedding", last, x=pixels), expected[:1])
    program = known_program("imagenet", init_path=name, image_size=other_side)
    assert_matches(ours(program, "embedding", last, x=small), expected[1:])


def test_positions_are_resized_as_by_dinov2s_authors(tmp_path):
    table = np.random.default_rng(0).normal(size=(1 + 37 * 37, 4)).astype(np.float32)
    code = (
        "grid = given['x'].T.reshape(1, 4, 37, 37)\n"
        "grid = torch.nn.functional.interpolate(grid, scale_factor=16.1 / 37, mode='bicubic')\n"
        "result = grid.reshape(4, 256).T"
    )
    assert_matches(resized_positions(table, 16, 0.1)[1:], in_pytorch(tmp_path, code, x=table[1:]))


def test_resnet50_is_validated_without_training(test_data, tmp_path):
    fetched(RESNET50)
    flags = "--config timm_resnet50 --validation-share 1 --logs-path run --data-dir"
    printed = run([*CLI, "train", *flags.split(), test_data / "data/imagenet-sample"], tmp_path)
    result = pd.read_csv(tmp_path / "run/validation.csv").iloc[-1]
    print("accuracy:", result.val_acc)
    assert (result.iteration, result.val_size) == (0, 200)
    assert result.val_acc >= 75
    assert "not comparable" in printed


def test_other_classes_get_a_new_head_and_later_runs_keep_the_padding(tmp_path):
    folder, source = fetched(RESNET18), write_classes(tmp_path / "pets", {"cat": 5, "dog": 5})
    line = [*CLI, "train", "--data-dir", source, "--micro-batch-size", 2]
    refusal = run([*line, "--init-path", folder, "--epochs", 0], tmp_path, status=2)
    assert "is not for 2 classes" in refusal
    tuning = f"--init-path {folder} --iterations 1 --image-size 64 --logs-path tuned"
    assert "A new head for 2 classes" in run([*line, *tuning.split()], tmp_path)
    start = load_file(tmp_path / "tuned/ckpt-0.safetensors")
    theirs = load_file(f"{folder}/{WEIGHTS}")["conv1.weight"]
    assert start["fc1/kernel"].shape == (512, 2)
    assert (start["b0/conv/kernel"] == theirs.transpose(2, 3, 1, 0)).all()
    run([*line, "--init-path", "tuned", "--epochs", 0, "--logs-path", "again"], tmp_path)
    options = json.loads((tmp_path / "again/arguments.json").read_text())
    assert (options["resnet_variant"], options["image_size"]) == ("torchvision", 64)


def test_the_text_encoder_gives_distilberts_states(tmp_path):
    fetched(DISTILBERT)
    captions = ["Aerial shot of Zürich's lake, 4K!", "a dog " * 20]
    tokens = np.stack([padded(np.array(tokeniser(DISTILBERT, 16)(c)), 16) for c in captions])
    code = (
        f"batch = hf.AutoTokenizer.from_pretrained('{DISTILBERT}')({captions!r}, max_length=16, "
        "padding='max_length', truncation=True, return_tensors='pt')\n"
        f"model = hf.AutoModel.from_pretrained('{DISTILBERT}').eval()\n"
        "result = model(batch['input_ids'], batch['attention_mask']).last_hidden_state"
    )
    program, attended = known_program("webvid", text_model=DISTILBERT), np.float32(tokens > 0)
    actual = ours(program, "text/embedding", "text/5", tokens=tokens, attended=attended)
    assert_matches(actual, reference(tmp_path, code))


def test_the_video_encoder_starts_as_the_vit(tmp_path):
    fetched(VIT)
    code = f"result = hf.AutoModel.from_pretrained('{VIT}').eval()(given['x'])[0][:, 0]"
    program = known_program("webvid", video_model=VIT, patch_size=16, time_init="zeros")
    actual = ours(program, "video/embedding", "video/norm", x=IMAGES[:, np.newaxis])
    assert_matches(actual, reference(tmp_path, code, x=IMAGES.transpose(0, 3, 1, 2)))


def test_a_vit_of_timms_loads_from_a_folder(tmp_path):
    code = (
        "from safetensors.torch import save_file\n"
        "model = timm.models.VisionTransformer(patch_size=32, embed_dim=64, depth=2, num_heads=4)\n"
        "for p in model.parameters(): p += 0.05 * torch.randn_like(p)\n"
        "save_file(model.state_dict(), 'model.safetensors')\n"
        "result = model.eval().forward_features(given['x'])[:, 0]"
    )
    expected = reference(tmp_path, code, x=IMAGES.transpose(0, 3, 1, 2))
    program = known_program(
        "webvid", model_size="tiny", video_model=str(tmp_path), time_init="zeros"
    )
    assert_matches(
        ours(program, "video/embedding", "video/norm", x=IMAGES[:, np.newaxis]), expected
    )


def test_full_size_frozen_in_time_makes_pipelined_updates(tmp_path):
    fetched(VIT), fetched(DISTILBERT)
    flags = (
        f"--config frozen_1f --video-model {VIT} --patch-size 16 --frames 2 --micro-batch-size 2 "
        "--gradient-accumulation-count 2 --pipeline-schedule Interleaved --iterations 2 "
        "--pipeline-splits video/1 video/3 video/5 video/7 video/9 video/11 text/1 "
        "--no-validation --logs-path run --data-dir"
    )
    printed = run([*CLI, "train", *flags.split(), write_webvid(tmp_path / "clips")], tmp_path)
    assert "Shard 7" in printed
    before, after = (load_file(tmp_path / f"run/{n}.safetensors") for n in ("ckpt-0", "weights"))
    assert all((before[name] != after[name]).any() for name in before)
    for file in (tmp_path / "run").glob("*.safetensors"):
        file.unlink()  # Each is 0.7 GB.
