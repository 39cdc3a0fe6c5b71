"""The family of a user's own function, which returns pieces or a Keras model."""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import keras
import tensorflow as tf

from reprotrain.base.arrays import Arrays
from reprotrain.base.errors import InputError
from reprotrain.base.internals import fresh_keras_session
from reprotrain.base.randomness import derive_seed
from reprotrain.models.family import Family, batch_tag, input_shape
from reprotrain.models.keras.adapter import KerasModel, keras_pieces, normalisations, weight_names
from reprotrain.models.keras.outputs import with_kept_logits, with_logits, with_output
from reprotrain.models.piece import Model, Piece, Role
from reprotrain.recipes.datasets import DataSummary
from reprotrain.recipes.options import Options
from reprotrain.recipes.plug_ins.plug_in import PlugIn
from reprotrain.recipes.settings import Settings
from reprotrain.recipes.unused import NoValue
from reprotrain.user_code.locating import blamed_on
from reprotrain.user_code.modules import is_own_model
from reprotrain.user_code.observer import exclusively

logger = logging.getLogger(__name__)

_OPTIONS_LEFT_TO_THE_FUNCTION = ("model_size", "batch_norm", "group_norm", "groups", "dropout_rate")


def defaults(settings: Settings) -> Settings:
    """The defaults for a user's model: ten epochs of AdamW under a cosine, in float32."""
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
    """The model that the user's function returns, as pieces."""
    shape, call_function = input_shape(options, data), _caller(options, data)

    @lru_cache(maxsize=1)
    def seeded(seed: int) -> Any:
        with _session(seed), blamed_on(options.model):
            return call_function()

    made = seeded(0)
    is_keras = isinstance(made, keras.Model)
    # Cutting a Keras model makes new ones, which would take their names from the caller's session.
    with _session(0), blamed_on(options.model):
        return _as_model(keras_pieces(seeded, shape, options) if is_keras else made, options)


def for_task(model: Model, options: Options, data: DataSummary, takes_logits: bool) -> Model:
    """The model with a logit for each class, unless the user's own task decides what it gives."""
    if not takes_logits:
        return with_kept_logits(model) if isinstance(model, KerasModel) else model
    with _session(0), blamed_on(options.model):
        model, output = with_logits(model, input_shape(options, data), options.model)
    _check_width(output, options.model, data.class_count)
    if output[0] != 1:
        return model
    # The softmax of 0 and z is the sigmoid of z, so the loss is the binary cross-entropy.
    return with_output(model, lambda z, _: tf.pad(z, [[0, 0], [1, 0]]))


def keras_model(options: Options, data: DataSummary, arrays: Arrays) -> keras.Model:
    """The user's own Keras model with a run's weights, moving statistics included.

    `arrays` has the weights by our names. The model takes preprocessed images, as it did in
    training. Raises an `InputError` unless `options.model` is a function that makes a Keras model.
    """
    if not is_own_model(options.model):
        raise InputError(f"{options.model} is a built-in family, which is not a Keras model")
    call_function = _caller(options, data)
    with _session(0), blamed_on(options.model):
        model = call_function()
        if not isinstance(model, keras.Model):
            raise InputError(f"{options.model} returns pieces, not a Keras model")
        names = weight_names(model)
        # Layers that the function does not make itself are the user's, and keep their weights.
        if set(map(id, model.weights)) & set(map(id, call_function().weights)):
            model = keras.models.clone_model(model)
            model(keras.Input(input_shape(options, data)))
    shapes = {name: tuple(w.shape) for name, w in zip(names, model.weights, strict=True)}
    for name in shapes | arrays:
        if name not in arrays or arrays[name].shape != shapes.get(name):
            raise InputError(
                f"the weights do not fit {options.model} at {name}; has the function changed "
                "since it was trained?"
            )
    model.set_weights([arrays[name] for name in names])
    for layer in normalisations(model):
        layer.finalize_state()
    return model


@contextmanager
def _session(seed: int) -> Iterator[None]:
    """A session of our own, since Keras names layers and seeds initialisers from global state."""
    with exclusively(), fresh_keras_session(derive_seed(seed, "Keras")):
        yield


def _caller(options: Options, data: DataSummary) -> Callable[[], Any]:
    """A function that calls the user's with the arguments that it takes, and builds the result."""
    # Importing the user's module may seed or draw, too.
    with _session(0):
        function = PlugIn.of("model", options)
    shape = input_shape(options, data)

    def call_function() -> Any:
        made = function(input_shape=shape, classes=data.class_count, options=options)
        if not isinstance(made, keras.Model):
            return made
        if not made.built:
            made(keras.Input(shape))
        _warn_of_compile(made, options)
        return _for_these_channels(made, shape, options.model)

    return call_function


def _warn_of_compile(made: keras.Model, options: Options) -> None:
    if optimiser := getattr(made, "compiled", False) and made.optimizer:
        rate = f" at a rate of {options.abs_learning_rate:g}" if options.abs_learning_rate else ""
        logger.warning(
            f"the {type(optimiser).__name__} and the loss that {options.model} gives to compile() "
            f"are unused: {options.optimiser} runs{rate}. State optimiser, abs_learning_rate and "
            "loss in the recipe"
        )


def _for_these_channels(model: keras.Model, shape: tuple[int, ...], reference: str) -> keras.Model:
    """The model behind a conversion, if it takes grey images and gets RGB ones or the reverse."""
    inputs = getattr(model, "inputs", None) or []
    if len(inputs) != 1:
        return model
    taken = tf.TensorShape(inputs[0].shape[1:])
    if not taken[:2].is_compatible_with(shape[:2]) or {*taken[2:], shape[2]} != {1, 3}:
        return model
    images = keras.Input(shape)
    if shape[2] == 3:
        logger.warning("%s takes one channel, so colour images are made grey", reference)
        converted = keras.ops.image.rgb_to_grayscale(images)
    else:
        converted = keras.ops.repeat(images, 3, axis=-1)
    return keras.Model(images, model(converted), name=model.name)


def _check_width(shape: tf.TensorShape, reference: str, classes: int) -> None:
    gives = f"{reference} gives {shape} for each image"
    if shape.rank != 1 or (shape[0] < classes and classes > 2):
        raise InputError(f"{gives}, where {classes} classes need a logit each")
    if shape[0] > classes:
        logger.warning("%s, for %d classes; give it a `classes` parameter", gives, classes)


def unread(options: Options, model: Model) -> dict[str, str]:
    """The options that the user's function cannot have read, each with the reason."""
    found = {}
    if "options" not in PlugIn.of("model", options).wanted:
        found = dict.fromkeys(
            _OPTIONS_LEFT_TO_THE_FUNCTION, f"{options.model} has no options parameter"
        )
    if not (momenta := _batch_norm_momenta(model)):
        found["BN_decay"] = f"{options.model} has no batch norm that trains"
    elif None not in momenta:
        found["BN_decay"] = "a Keras batch norm has its own momentum"
    return found


def in_effect(model: Model) -> Settings:
    """The size and norm options that describe the built model, as far as its weights show.

    The user's function need not have read the stated ones, which are compared with these.
    """
    momenta = _batch_norm_momenta(model)
    decay: object = NoValue.NOT_SETTABLE if momenta else NoValue.NOTHING_TO_ACT_ON
    return {
        "model_size": NoValue.NOTHING_TO_ACT_ON,
        "batch_norm": bool(momenta),
        "group_norm": not momenta and any(weight.role is Role.NORM for weight in model.weights),
        "BN_decay": next(iter(momenta)) if len(momenta) == 1 else decay,
    }


def _batch_norm_momenta(model: Model) -> set[float | None]:
    """The momenta of its moving statistics, where None stands for `BN_decay`."""
    return {weight.momentum for weight in model.weights if weight.role is Role.STATISTIC}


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
    """The start of a run folder's name: the module, the function and the batch."""
    return "_".join([*re.split("[.:]", options.model)[-2:], batch_tag(options)])


FAMILY = Family(defaults, build, run_name, for_task=for_task, unread=unread, in_effect=in_effect)
