"""Frozen in Time (Bain et al., 2021): video clips and captions, embedded in one space.

A caption comes as `tokens`, with `attended` as its attention mask. The model returns the embeddings
`video` and `text`, and `scale`, which is 1 over the contrastive loss's temperature.
"""

import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from reprotrain.base.arrays import Arrays
from reprotrain.base.errors import InputError, unknown_name
from reprotrain.base.hub import is_pretrained
from reprotrain.models.families import distilbert, space_time
from reprotrain.models.family import Family, batch_tag, with_fixed_norms
from reprotrain.models.layers import LINEAR, Dense, constant
from reprotrain.models.piece import Call, Model, Piece, Role, Tensors, Weight
from reprotrain.models.pretrained.encoders import distilbert_weights, vit_weights
from reprotrain.recipes.datasets import DataKind, DataSummary
from reprotrain.recipes.options import Options
from reprotrain.recipes.settings import Settings


class _EncoderSizes(NamedTuple):
    width: int
    heads: int
    video_blocks: int
    text_layers: int
    vocabulary: int
    joint_width: int


_SIZES = {
    "base": _EncoderSizes(768, 12, 12, 6, 30_522, 256),
    "tiny": _EncoderSizes(64, 4, 2, 1, 4096, 32),
}
_FIRST_LOG_SCALE = math.log(1 / 0.07)
_LOG_SCALE = Weight("temperature/log_scale", (1,), Role.BIAS, constant(_FIRST_LOG_SCALE))


def defaults(settings: Settings) -> Settings:
    """Graphcore's defaults for Frozen in Time."""
    return {
        "model_size": "base",
        "batch_norm": False,
        "group_norm": False,
        "groups": 1,
        "dropout_rate": 0.1,
        "micro_batch_size": 32,
        "epochs": 80,
        "optimiser": "AdamW",
        "adam_betas": (0.98, 0.9),  # In this order, as Graphcore has them.
        "weight_decay": 0.2,
        "base_learning_rate_exponent": None,
        "abs_learning_rate": None if "base_learning_rate_exponent" in settings else 5e-5,
        "learning_rate_schedule": (),
        "warmup_epochs": 0,
        "loss_scaling": 1024,
    }


def _size(options: Options) -> _EncoderSizes:
    if (name := str(options.model_size).lower()) not in _SIZES:
        raise InputError(f"model_size: {unknown_name('size', name, _SIZES)}")
    return _SIZES[name]


def build(options: Options, data: DataSummary) -> Model:
    """The model: the video encoder's pieces, and then the text encoder's.

    In that order, only a caption's tokens have to pass through the video encoder's shards.
    """
    if (frames := max(options.frames, options.validation_frames or 0)) > options.max_frames:
        raise InputError(f"{frames} frames are more than max_frames = {options.max_frames}")
    if options.micro_batch_size < 2:
        raise InputError("micro_batch_size must be above 1: its other pairs are the negatives")
    size = _size(options)
    video, text = (
        Dense(f"{n}/head", size.width, size.joint_width, LINEAR) for n in ("video", "text")
    )

    def video_head(tensors: Tensors, call: Call) -> Tensors:
        caption = {name: tensors[name] for name in ("tokens", "attended")}
        return caption | {"video": video(tensors["x"], call)}

    def text_head(tensors: Tensors, call: Call) -> Tensors:
        return {
            "video": tensors["video"],
            "text": text(tf.nn.relu(tensors["x"][:, 0]), call),
            "scale": tf.exp(call.read(_LOG_SCALE)),
        }

    text_sizes = size.vocabulary, size.width, size.heads, size.text_layers
    return Model(
        (
            *space_time.pieces(options, size.width, size.heads, size.video_blocks),
            Piece("video/head", video.weights, video_head),
            *distilbert.pieces(*text_sizes, options.dropout_rate),
            Piece("text/head", (*text.weights, _LOG_SCALE), text_head),
        )
    )


def pretrained(options: Options) -> Arrays:
    """The weights of the ViT in `video_model` and the DistilBERT in `text_model`, where given."""
    if options.init_path and is_pretrained(options.init_path):
        raise InputError(
            f"init_path takes a run; give {options.init_path} as text_model or video_model"
        )
    size, arrays = _size(options), Arrays()
    if options.video_model:
        arrays |= vit_weights(options.video_model, size.video_blocks)
    if options.text_model:
        arrays |= distilbert_weights(options.text_model, size.text_layers)
    return arrays


def inherit(options: Options, arrays: Arrays) -> Arrays:
    """An earlier run's weights, with `max_frames` temporal embeddings and a fresh temperature."""
    if (table := arrays.get(space_time.TEMPORAL_TABLE)) is None:
        return arrays
    table = space_time.inflated(table, options.max_frames, options.load_temporal_fix)
    return arrays | {
        space_time.TEMPORAL_TABLE: table,
        _LOG_SCALE.name: np.full(1, _FIRST_LOG_SCALE),
    }


def run_name(options: Options) -> str:
    """The start of a run folder's name, such as `frozen_base_4f_bs8`."""
    return f"frozen_{options.model_size}_{options.frames}f_{batch_tag(options)}"


FAMILY = Family(defaults, build, run_name, with_fixed_norms, DataKind.VIDEO, pretrained, inherit)
