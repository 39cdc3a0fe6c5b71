"""The weights that a run starts from, where they do not come from its seed."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from reprotrain.base.arrays import Arrays
from reprotrain.base.errors import InputError, unknown_name
from reprotrain.base.hub import is_pretrained, read_config
from reprotrain.base.randomness import derive_seed
from reprotrain.data.samples import numbered_classes
from reprotrain.data.sources.class_names import class_numbers
from reprotrain.data.store.reader import Store
from reprotrain.engine.executor import Executor
from reprotrain.engine.program import Program
from reprotrain.models.keras.keras_files import is_keras_file, read_keras_file
from reprotrain.models.piece import Model, weights_of
from reprotrain.models.pretrained.architectures import published_settings
from reprotrain.models.registry import family
from reprotrain.recipes.datasets import DataKind, DataSummary
from reprotrain.recipes.options import Options
from reprotrain.recipes.plug_ins.plug_in import PlugIn
from reprotrain.recipes.settings import Settings, check_settings
from reprotrain.runs.engine_files.checkpoints import check_fit, read_any_weights, read_details
from reprotrain.tasks.classification import Classification

logger = logging.getLogger(__name__)


def implied_settings(settings: Settings, data: DataSummary) -> Settings:
    """The defaults that come with the weights of `init_path`: model, architecture, preprocessing.

    A published model states them, and a run that started from one passes them on.
    """
    source, stated = settings.get("init_path"), settings.get("model")
    if not source or data.kind is not DataKind.IMAGES:
        return {}
    if is_pretrained(source):
        implied = published_settings(source)
    elif not (implied := check_settings(read_details(Path(source)).get("settings", {}), source)):
        return {}
    implied = {"model": "resnet", "resize_arrays": True} | implied
    if stated not in (None, implied["model"]):
        if is_pretrained(source):
            raise InputError(
                f"init_path {source} is a pretrained {implied['model']}, and model is {stated}"
            )
        return {}
    return implied if data.image_shape else implied | {"resize_arrays": False}


def check_classes(options: Options, classes: Sequence[str], trains: bool) -> None:
    """Warn if the model in `init_path` learnt as many classes as `classes`, under other names.

    Unless the run `trains` them further that is an `InputError`, since nothing matches them up.
    """
    if not options.init_path:
        return
    if is_pretrained(options.init_path):
        labels = read_config(options.init_path).get("id2label") or {}
        learnt = [str(labels.get(str(number))) for number in range(len(labels))]
        if sorted(learnt) != sorted(classes):  # ImageNet's classes go by several sets of names.
            return
    else:
        learnt = read_details(Path(options.init_path)).get("classes", ())
    unnamed = numbered_classes(len(classes))
    if len(learnt) != len(classes) or unnamed in (tuple(learnt), tuple(classes)):
        return
    numbers = class_numbers(classes, tuple(learnt))
    if changed := [(learnt[n], new) for n, new in enumerate(classes) if numbers.get(new) != n]:
        old, new = changed[0]
        problem = f"{options.init_path} has the class {old!r} where the data has {new!r}"
        if not trains:
            raise InputError(f"{problem}. Give the data its names, and its order in a classes.txt")
        logger.warning("%s; its head is kept", problem)


def load_starting_weights(
    executor: Executor, program: Program, store: Store, seed: int, given: Arrays
) -> None:
    """Lay the `given` weights over a new executor's, and then those of the recipe's initialiser."""
    if given or program.options.initialiser:
        weights = executor.weights() | given
        executor.load_weights(weights | _initialised(program, store, seed, weights))


def _initialised(program: Program, store: Store, seed: int, weights: Arrays) -> Arrays:
    if not (program.options.initialiser and isinstance(program.task, Classification)):
        return {}
    function = PlugIn.of("initialiser", program.options)
    result = function(
        weights={name: value.copy() for name, value in weights.items()},
        training_images=partial(program.task.training_images, store),
        seed=derive_seed(seed, "initialiser"),
    )
    if not isinstance(result, Mapping):
        raise function.misuse("must return the weights that it sets, as a dict by their names")
    arrays = {name: np.asarray(value, np.float32, order="C") for name, value in result.items()}
    for name, value in arrays.items():
        if name not in weights:
            raise function.misuse(f"sets an {unknown_name('weight', name, weights)}")
        if value.shape != weights[name].shape or not np.isfinite(value).all():
            raise function.misuse(f"must give {name} finite values of shape {weights[name].shape}")
    return arrays


def starting_weights(options: Options, model: Model, classes: int) -> Arrays:
    """The weights that `init_path` or the pretrained encoders give the model, by name.

    A classifier for another number of classes is left out, and so starts from the seed.
    """
    source, model_family = options.init_path, family(options.model)
    shapes = {weight.name: weight.shape for weight in model.weights}
    if source and is_keras_file(source):
        arrays = read_keras_file(source, model)
    elif source and not is_pretrained(source):
        arrays = model_family.inherit(options, read_any_weights(Path(source)))
    elif arrays := model_family.pretrained(options):
        # An encoder may start a part of the model. An init_path may lack only the head.
        body = {weight.name for weight in weights_of(model.pieces[:-1])} if source else set()
        shapes = {name: shape for name, shape in shapes.items() if name in arrays or name in body}
    elif source:
        raise InputError(f"init_path {source} is a pretrained model, which is for images")
    else:
        return {}
    last = model.pieces[-1].weights
    for weight in (w for w in model.weights if w in last or w.shape[-1:] == (classes,)):
        stored_shape = arrays[weight.name].shape if weight.name in arrays else weight.shape
        if stored_shape != weight.shape and stored_shape[:-1] == weight.shape[:-1]:
            del arrays[weight.name], shapes[weight.name]
    check_fit(source or "the pretrained model", arrays, shapes)
    return {name: np.asarray(arrays[name], np.float32, order="C") for name in shapes}
