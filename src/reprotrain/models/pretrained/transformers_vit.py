"""ViT and DINOv2 as transformers publishes them: the options that one implies, and its weights.

A `source` is a model's name on Hugging Face, or a folder with its files.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from reprotrain.base.arrays import Arrays
from reprotrain.base.errors import InputError
from reprotrain.base.hub import (
    PREPROCESSOR,
    PretrainedTensors,
    read_config,
    require_values,
    unloadable,
)
from reprotrain.recipes.settings import Settings, check_settings

ARCHITECTURES = ("ViTModel", "ViTForImageClassification", "Dinov2Model")
POSITIONS = "embedding/positions"
# The values that we compute with. They are the defaults of transformers, too.
_FIXED = {
    "hidden_act": "gelu",
    "qkv_bias": True,
    "num_channels": 3,
    "use_swiglu_ffn": False,
    "hidden_dropout_prob": 0,
    "attention_probs_dropout_prob": 0,
    "drop_path_rate": 0,
    "num_register_tokens": 0,
    "pruned_heads": {},
    "quantization_config": None,
    "auto_map": None,
}
_FIXED_STEPS = {"do_resize": True, "do_rescale": True, "rescale_factor": 1 / 255, "do_pad": False}
# By Pillow's numbers for them.
_RESIZE_METHODS = {2: "pillow_bilinear", 3: "pillow_bicubic"}
# What each image processor does where its file is silent.
_OF_VIT = {"resample": 2, "do_center_crop": False, "image_mean": 0.5, "image_std": 0.5, "size": 224}
_PROCESSORS: dict[str, dict[str, Any]] = {
    "ViT": _OF_VIT,
    "Bit": {"resample": 3, "do_center_crop": True},
}

# Our name for a layer, and then its names in the ViT of transformers, in its DINOv2, and in timm.
_NAMES = {
    "class_token": ("embeddings.cls_token",) * 2 + ("cls_token",),
    "positions": ("embeddings.position_embeddings",) * 2 + ("pos_embed",),
    "patches": ("embeddings.patch_embeddings.projection",) * 2 + ("patch_embed.proj",),
    "blocks": ("encoder.layer",) * 2 + ("blocks",),
    "attention/norm": ("layernorm_before", "norm1", "norm1"),
    "attention/merge": ("attention.output.dense",) * 2 + ("attn.proj",),
    "mlp/norm": ("layernorm_after", "norm2", "norm2"),
    "mlp/expand": ("intermediate.dense", "mlp.fc1", "mlp.fc1"),
    "mlp/reduce": ("output.dense", "mlp.fc2", "mlp.fc2"),
    "norm": ("layernorm", "layernorm", "norm"),
}


class VitSize(NamedTuple):
    """A ViT's size, which `model_size` gives by name or as in `384x12x6x1536`."""

    width: int
    depth: int
    heads: int
    mlp_width: int

    @classmethod
    def of(cls, model_size: int | str) -> Self:
        """The size that a value of `model_size` stands for."""
        parts = _SIZES.get(name := str(model_size).lower(), name).split("x")
        if len(parts) != 4 or not all(p.isdecimal() and 0 < int(p[:9]) <= 2**14 for p in parts):
            raise InputError(
                f"model_size = {model_size!r}: a ViT is {', '.join(_SIZES)}, or has its width, "
                f"depth, heads and MLP's width given as in {_SIZES['small']}, each up to {2**14:,}"
            )
        if (size := cls(*map(int, parts))).width % size.heads:
            raise InputError(f"model_size = {model_size}: the heads do not divide the width")
        return size

    def __str__(self) -> str:
        numbers = "x".join(map(str, self))
        return next((name for name, each in _SIZES.items() if each == numbers), numbers)


_SIZES = {
    "tiny": "192x12x3x768",
    "small": "384x12x6x1536",
    "base": "768x12x12x3072",
    "large": "1024x24x16x4096",
    "huge": "1280x32x16x5120",
}


def implied_settings(source: str) -> Settings:
    """The options that give a ViT's or a DINOv2's architecture and preprocessing."""
    config = read_config(source)
    require_values(source, config, _FIXED)
    is_dino = config["architectures"] == ["Dinov2Model"]
    try:
        width = config.get("hidden_size", 768)
        size = VitSize(
            width,
            config.get("num_hidden_layers", 12),
            config.get("num_attention_heads", 12),
            int(width * config.get("mlp_ratio", 4))
            if is_dino
            else config.get("intermediate_size", 3072),
        )
        settings = _preprocessing(source, "Bit" if is_dino else "ViT") | {
            "model": "vit",
            "model_size": str(size),
            "patch_size": _side(source, config.get("patch_size", 14 if is_dino else 16)),
            "norm_epsilon": config.get("layer_norm_eps", 1e-6 if is_dino else 1e-12),
            "layer_scale": is_dino,
        }
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, ArithmeticError) as error:
        raise InputError(f"{source} has a configuration that cannot be read: {error!r}") from None
    return check_settings(settings, source)


def _preprocessing(source: str, usual_processor: str) -> Settings:
    stated = {k: v for k, v in read_config(source, PREPROCESSOR).items() if v is not None}
    named = stated.get("image_processor_type", stated.get("feature_extractor_type"))
    processor = str(named or usual_processor).partition("ImageProcessor")[0]
    if (processor := processor.removesuffix("FeatureExtractor")) not in _PROCESSORS:
        raise unloadable(source, f"prepares its images with {named}")
    steps = _PROCESSORS[processor] | stated
    require_values(source, steps, _FIXED_STEPS)
    if steps["resample"] not in _RESIZE_METHODS:
        raise unloadable(source, f"has resample = {steps['resample']}")
    size = steps["size"]
    # A bare number is the short side for one processor, and both sides for the other.
    keeps_proportions = "shortest_edge" in size if isinstance(size, dict) else processor == "Bit"
    resized = _side(source, size)
    side = _side(source, steps["crop_size"]) if steps["do_center_crop"] else resized
    if side > resized or (keeps_proportions and not steps["do_center_crop"]):
        raise unloadable(source, "does not crop its images to a square within them")
    share = side / resized
    if int(side / share) < resized:  # The quotient is truncated, and rounding has left it short.
        share = math.nextafter(share, 0)
    normalises = steps.get("do_normalize", True)
    mean, deviation = (steps["image_mean"], steps["image_std"]) if normalises else (0, 1)
    return {
        "image_size": side,
        "validation_crop_share": share,
        "keep_proportions": keeps_proportions,
        "resize_method": _RESIZE_METHODS[steps["resample"]],
        "normalise_input": True,
        "input_mean": np.broadcast_to(mean, 3).tolist(),
        "input_deviation": np.broadcast_to(deviation, 3).tolist(),
    }


def _side(source: str, size: int | list[int] | dict[str, int | None]) -> int:
    """The side of a square, which a configuration gives as a number, a pair or a mapping."""
    if isinstance(size, dict):
        size = [side for side in size.values() if side]
    if len(sides := set(np.ravel(size).tolist())) != 1:
        raise unloadable(source, f"has the sides {size}, which are not a square's")
    return int(sides.pop())


def weights(source: str) -> Arrays:
    """The weights of the ViT or DINOv2 at `source`, with its head if it has one."""
    theirs = PretrainedTensors(source, prefix="vit.")
    arrays = encoder_weights(theirs, read_config(source).get("num_hidden_layers", 12))
    if "classifier.weight" in theirs:
        arrays |= theirs.dense("classifier", "head")
    # No classifier passes through these two.
    if extra := [n for n in theirs.unread if not n.startswith(("pooler.", "embeddings.mask_"))]:
        raise unloadable(source, f"has the tensor {extra[0]}")
    return arrays


def encoder_weights(theirs: PretrainedTensors, blocks: int) -> Arrays:
    """The weights of the embedding, the first `blocks` blocks and the last norm."""
    is_dino, is_timm = "encoder.layer.0.layer_scale1.lambda1" in theirs, "cls_token" in theirs
    name = {part: names[2 if is_timm else is_dino] for part, names in _NAMES.items()}
    arrays = {f"embedding/{part}": theirs[name[part]][0] for part in ("class_token", "positions")}
    arrays |= theirs.dense(name["patches"], "embedding")
    for number in range(blocks):
        layer, ours = f"{name['blocks']}.{number}", f"blocks/{number}"
        separate = [f"{layer}.attention.attention.{part}" for part in ("query", "key", "value")]
        projections = [f"{layer}.attn.qkv"] if is_timm else separate
        arrays |= joined_projections(theirs, projections, f"{ours}/attention/qkv")
        for part in ("attention/norm", "mlp/norm"):
            arrays |= theirs.norm(f"{layer}.{name[part]}", f"{ours}/{part}")
        for part in ("attention/merge", "mlp/expand", "mlp/reduce"):
            arrays |= theirs.dense(f"{layer}.{name[part]}", f"{ours}/{part}")
        for index, branch in enumerate(("attention", "mlp") if is_dino else (), 1):
            arrays[f"{ours}/{branch}/scale"] = theirs[f"{layer}.layer_scale{index}.lambda1"]
    return arrays | theirs.norm(name["norm"], "norm")


def joined_projections(theirs: PretrainedTensors, layers: Sequence[str], ours: str) -> Arrays:
    """Separate query, key and value `layers`, joined into our one dense layer `ours`."""
    parts = [theirs.dense(layer, ours) for layer in layers]
    return {name: np.concatenate([part[name] for part in parts], -1) for name in parts[0]}


def resized_positions(table: NDArray[Any], side: int, offset: float) -> NDArray[Any]:
    """Position embeddings for `side` patches a side, after the class token's own.

    The resize is PyTorch's bicubic, by the factor of `side + offset` over the table's side. It has
    no matrix product, whose rounding, and so the weights' hash, would depend on the processor.
    """
    held = math.isqrt(len(table) - 1)
    if held == side or held**2 != len(table) - 1:
        return table
    centres = (np.arange(side) + 0.5) * held / (side + offset) - 0.5
    taps = np.floor(centres) + np.arange(-1, 3)[:, np.newaxis]
    d, a = np.abs(taps - centres), -0.75  # Keys's kernel, at these distances.
    shares = np.where(d <= 1, ((a + 2) * d - a - 3) * d * d + 1, a * (((d - 5) * d + 8) * d - 4))
    rows = np.clip(taps, 0, held - 1).astype(int)
    grid = table[1:].reshape(held, held, -1)
    for _ in ("rows", "columns"):
        grid = (shares[..., np.newaxis, np.newaxis] * grid[rows]).sum(0).swapaxes(0, 1)
    return np.concatenate([table[:1], grid.reshape(side * side, -1)], dtype=np.float32)
