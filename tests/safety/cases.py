"""A few updates of every model family and task, with augmentation, mixing and dropout on.

Each case is well conditioned, so that another processor's rounding moves it little: rates are low,
batch norms see many values, and AdamW's epsilon is large enough to hide gradients that are noise.
"""

import io
from functools import cache

import av
import numpy as np

from tests.sequence_sources import write_dictionary, write_speech
from tests.sources import image_bytes, noise, prepared, write_files, write_idx

_SHARED = {
    "iterations": 3,
    "gradient_accumulation_count": 2,
    "micro_batch_size": 4,
    "warmup_epochs": 0,
    "weight_decay": 0.01,
    "precision": "32.32",
}
_MIXED = _SHARED | {"mixup_alpha": 0.8, "cutmix_lambda": 0.6, "label_smoothing": 0.1}
_DROPPED = _MIXED | {"dropout_rate": 0.25}
_ADAMW = {"optimiser": "AdamW", "adam_epsilon": 1e-3, "abs_learning_rate": 1e-3}

# For each case, the name of its data and its settings.
CASES = {
    "resnet": (
        "pixels",
        _DROPPED
        | {"model_size": 8, "optimiser": "momentum", "abs_learning_rate": 0.002}
        | {"replicas": 2, "BN_span": 2, "BN_decay": 0.8, "lr_schedule": "cosine"},
    ),
    "resnet_on_files": (
        "files",
        _DROPPED
        | {"model_size": 10, "image_size": 32, "groups": 4, "resnet_variant": "torchvision"}
        | {"optimiser": "LARS", "abs_learning_rate": 0.001, "lars_eeta": 0.1}
        | {"normalise_input": True, "fused_preprocessing": True, "cutmix_version": 2}
        | {"lr_schedule": "polynomial_decay_lr"},
    ),
    "resnext": (
        "pixels",
        _DROPPED
        | {"model": "resnext", "convolution_groups": 4, "abs_learning_rate": 0.002}
        | {"learning_rate_schedule": [0.4], "learning_rate_decay": 0.5},
    ),
    "squeezenet": (
        "files",
        _DROPPED
        | {"model": "squeezenet", "use_bypass": True, "image_size": 32, "resize_method": "bicubic"}
        | {"optimiser": "momentum", "abs_learning_rate": 0.01},
    ),
    "efficientnet": (
        "pixels",
        _DROPPED
        | {"model": "efficientnet", "model_size": "cifar", "top_width": 64, "expand_ratio": 2}
        | {"width_coefficient": 0.25, "depth_coefficient": 0.3, "block_survival_prob": 0.5}
        | {"group_dim": 4, "groups": 1, "proxy_norm": True}
        | {"optimiser": "RMSprop", "rmsprop_decay": 0.9, "abs_learning_rate": 0.002}
        | {"lr_schedule": "exponential", "lr_drops": 3, "lr_decay_rate": 0.7},
    ),
    "vit": (
        "pixels",
        _DROPPED
        | _ADAMW
        | {"model": "vit", "model_size": "8x2x2x16", "layer_scale": True, "layer_decay": 0.5},
    ),
    "convnet": ("pixels", _DROPPED | {"model": "convnet", "learning_rate_samples": 16}),
    "cntk_resnet": ("pixels", _MIXED | {"model": "cntk_resnet", "learning_rate_samples": 256}),
    "bn_inception": ("pixels", _MIXED | {"model": "bn_inception", "learning_rates": [0.01]}),
    "alexnet": (
        "files",
        _DROPPED
        | {"model": "alexnet", "image_size": 35, "learning_rates": [0.001], "nesterov": True}
        | {"crop": "area", "crop_range": [0.3, 1], "colour_jitter": True},
    ),
    "vgg": ("files", _DROPPED | {"model": "vgg", "image_size": 32}),
    "inception_v3": (
        "files",
        _DROPPED
        | {"model": "inception_v3", "learning_rates": [0.0001], "gradient_accumulation_count": 1},
    ),
    "speech_lstm": (
        "speech",
        _SHARED
        | {"model_size": 8, "truncation_length": 5, "micro_batch_size": 10, "replicas": 2}
        | {"standardise_features": True, "momentum": 0.5, "gradient_clip": 0.1},
    ),
    "seq2seq": (
        "words",
        _SHARED | _ADAMW | {"model_size": 8, "micro_batch_size": 24, "lr_schedule": "cosine"},
    ),
    "frozen_in_time": (
        "clips",
        _SHARED
        | _ADAMW
        | {"model_size": "tiny", "image_size": 16, "patch_size": 8, "frames": 2}
        | {"caption_tokens": 8, "dropout_rate": 0.25, "adam_betas": [0.9, 0.98]},
    ),
    "keras": ("pixels", _MIXED | _ADAMW | {"model": "tests.safety.nets:build", "augment": True}),
}


def _write_pictures(folder):
    """Three classes of PNG files, which no codec's version can change."""
    sizes = {"train": 6, "val": 2}
    names = [f"{s}/{label}/{n}.png" for s in sizes for label in "abc" for n in range(sizes[s])]
    ramp = np.linspace(0.2, 1, 48)[:, np.newaxis]
    pictures = (np.uint8(noise(seed, 40, 48) * ramp) for seed in range(len(names)))
    files = {name: image_bytes(each, "PNG") for name, each in zip(names, pictures, strict=True)}
    return write_files(folder, files)


def _write_clips(folder):
    """WebVid's layout, with PNG frames: a lossy codec's pixels depend on the processor."""
    files = {}
    for split, clips in (("training", range(12)), ("inference", range(12, 16))):
        table = "videoid,name,page_dir\n"
        for clip in clips:
            with av.open(file := io.BytesIO(), "w", format="mov") as container:
                stream = container.add_stream("png", 12, width=32, height=24, pix_fmt="rgb24")
                for frame in range(6):
                    pixels = np.uint8(noise(10 * clip + frame) * [clip / 16, frame / 6, 1])
                    container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
                container.mux(stream.encode())
            files[f"videos/page/{clip}.mp4"] = file.getvalue()
            table += f"{clip},clip {clip} shows {'very ' * (clip % 7)}red noise,page\n"
        files[f"metadata/results_2M_{split}.csv"] = table
    return write_files(folder, files)


_WRITERS = {
    "pixels": write_idx,
    "files": _write_pictures,
    "speech": write_speech,
    "words": write_dictionary,
    "clips": _write_clips,
}


@cache
def store_of(data, folder):
    """The prepared data of this name, made once in `folder`."""
    return prepared(_WRITERS[data](folder / data))
