"""The family of a user's own function, which returns pieces or a Keras model."""

import inspect
import re
from functools import lru_cache
from typing import Any

import keras
import tensorflow as tf

from reprotrain.errors import InputError
from reprotrain.models.family import Family, batch_tag
from reprotrain.models.keras_pieces import keras_pieces
from reprotrain.models.piece import Model, Piece, run_pieces
from reprotrain.own_code import blamed_on, load_function
from reprotrain.randomness import derive_seed
from reprotrain.recipes.options import Options
from reprotrain.recipes.plan import DataSummary
from reprotrain.recipes.settings import Settings


def defaults(settings: Settings) -> Settings:
    return {
        "model_size": 1,
        "batch_norm": True,
        "group_norm": False,
        "groups": 1,
        "normalise_input": True,
        "micro_batch_size": 32,
        "epochs": 10,
        "optimiser": "AdamW",
        "weight_decay": 0,
        "base_learning_rate_exponent": None,
        "abs_learning_rate": None if "base_learning_rate_exponent" in settings else 1e-3,
        "lr_schedule": "cosine",
        "warmup_epochs": 0,
        "precision": "32.32",
    }


def build(options: Options, data: DataSummary) -> Model:
    function, side = load_function(options.model), options.image_size
    shape = data.image_shape or (side, side, data.channels + options.padding_channels)
    offered = {"input_shape": shape, "classes": data.class_count, "options": options}

    @lru_cache(maxsize=1)
    def seeded(seed: int) -> Any:
        # Keras numbers its layers, and seeds its initialisers, from global state.
        keras.backend.clear_session(free_memory=False)
        keras.utils.set_random_seed(derive_seed(seed, "Keras"))
        with blamed_on(options.model):
            wanted = inspect.signature(function).parameters
            made = function(**{name: value for name, value in offered.items() if name in wanted})
            if isinstance(made, keras.Model) and not made.built:
                made(keras.Input(shape))
        return made

    with blamed_on(options.model):
        made = seeded(0)
        made = keras_pieces(seeded, shape, options) if isinstance(made, keras.Model) else made
        model = _as_model(made, options)
        logits = _output_shape(model, shape)
    if logits.rank != 1 or logits[0] < data.class_count:
        raise InputError(
            f"{options.model} gives {logits} for each image, "
            f"where {data.class_count} classes need a logit each"
        )
    return model


def _output_shape(model: Model, image: tuple[int, ...]) -> tf.TensorShape:
    with tf.Graph().as_default():
        weights = {weight.name: tf.zeros(weight.shape) for weight in model.weights}
        return (
            run_pieces(model.pieces, weights, {"x": tf.zeros((2, *image))}).tensors["x"].shape[1:]
        )


def _as_model(made: object, options: Options) -> Model:
    pieces = made.pieces if isinstance(made, Model) else made
    if not (
        isinstance(pieces, list | tuple) and pieces and all(isinstance(p, Piece) for p in pieces)
    ):
        raise InputError(f"{options.model} must return a Keras model or pieces, not {made!r:.80}")
    names = [piece.name for piece in pieces]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{options.model} has two pieces called {repeated[0]!r}")
    return made if isinstance(made, Model) else Model(tuple(pieces))


def run_name(options: Options) -> str:
    return "_".join([*re.split("[.:]", options.model)[-2:], batch_tag(options)])


FAMILY = Family(defaults, build, run_name)
