"""A finished image classifier, from files' bytes to classes: to call, or to save for TensorFlow."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Self

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from reprotrain.base.arrays import Arrays
from reprotrain.base.errors import InputError
from reprotrain.data.augment.graph_viewing import viewed_file
from reprotrain.data.viewing import ValueRange
from reprotrain.engine.program import Program
from reprotrain.models.piece import Model, Tensors, run_pieces
from reprotrain.recipes.plan import Plan
from reprotrain.runs.engine_files.checkpoints import read_details, read_weights
from reprotrain.runs.engine_files.freshness import require_same_user_code
from reprotrain.runs.folder import RunFolder
from reprotrain.runs.scores import FINAL
from reprotrain.tasks.registry import task_for
from reprotrain.tasks.task import FileTask

_FILES = tf.TensorSpec([None], tf.string, name="images")


@dataclass(frozen=True)
class TrainedClassifier:
    """An image classifier: its preprocessing, its model, and one set of its weights."""

    plan: Plan
    task: FileTask
    model: Model
    arrays: Arrays
    # The statistics that preprocessing took from the training images.
    fitted: Arrays
    # The names of the classes.
    names: list[str]
    # The values that were black and white in the training images, if those had over 8 bits.
    pixel_range: ValueRange | None = None

    @classmethod
    def load(cls, folder: RunFolder, weights: str = FINAL) -> Self:
        """The classifier of the run in `folder`. `weights` is `final` or a checkpoint's name."""
        require_same_user_code(folder)
        plan, task = folder.plan_as(Plan), _file_task(folder)
        if weights == FINAL:
            folder.require_finished()
        model = Program.build(plan.options, plan.data).model
        path = folder.weights if weights == FINAL else folder.checkpoint(weights)
        arrays = read_weights(path, {weight.name: weight.shape for weight in model.weights})
        details = read_details(path)
        # A class has the name of a folder, which need not be UTF-8.
        names = [name.encode(errors="replace").decode() for name in details["classes"]]
        return cls(plan, task, model, arrays, folder.fitted(), names, details.get("pixel_range"))

    def logits(self, x: tf.Tensor, weights: Tensors, plain: bool) -> tf.Tensor:
        """A row for each image and a column for each class, from the model's input `x`."""
        logits = run_pieces(self.model.pieces, weights, {"x": x}, plain=plain).tensors["x"]
        # A model may have more logits than classes.
        return self.task.pooled(logits)[:, : len(self.names)]

    def module(self, plain: bool = False) -> tf.Module:
        """The classifier as a module whose `classify` takes encoded images.

        With `plain`, it holds no custom gradient or CPU detour, and corrects the images itself, so
        that TensorFlow alone can use it.
        """
        variables = {name: tf.Variable(x, trainable=False) for name, x in self.arrays.items()}
        classes = tf.Variable(self.names, trainable=False)
        viewed = partial(viewed_file, window=self.pixel_range)

        def classify(images: tf.Tensor) -> Tensors:
            values = {name: variable.read_value() for name, variable in variables.items()}
            x = self.task.from_files(tf.map_fn(viewed, images) if plain else images, self.fitted)
            # A lone image gets oneDNN's reference code, which is hundreds of times slower.
            x = tf.concat([x, x[: 2 - tf.minimum(tf.shape(x)[0], 2)]], 0)
            logits = self.logits(x, values, plain)[: tf.size(images)]
            return {
                "logits": logits,
                "probabilities": tf.nn.softmax(logits),
                "classes": tf.gather(classes, tf.argmax(logits, 1)),
            }

        module = tf.Module()
        module.weights, module.class_names = list(variables.values()), classes
        module.classify = tf.function(classify, input_signature=[_FILES], autograph=False)
        return module


def load_classifier(folder: RunFolder, weights: str = FINAL, plain: bool = False) -> tf.Module:
    """A run's image classifier, as `TrainedClassifier.module` gives it."""
    return TrainedClassifier.load(folder, weights).module(plain)


def preprocessor(task: FileTask, fitted: Arrays) -> Callable[[tf.Tensor], tf.Tensor]:
    """A task's `from_files`, traced as `classify` has it: a step does not know an image's size."""
    traced: Callable[[tf.Tensor], tf.Tensor] = tf.function(
        lambda images: task.from_files(images, fitted), input_signature=[_FILES], autograph=False
    )
    return traced


def preprocess_images(folder: RunFolder, contents: Sequence[bytes]) -> NDArray[np.float32]:
    """The model's input for encoded images, as a run's validation made it, in its first view."""
    require_same_user_code(folder)
    views = preprocessor(_file_task(folder), folder.fitted())(tf.constant(contents, tf.string))
    each = max(len(folder.plan_as(Plan).options.validation_views), 1)
    return np.asarray(views, np.float32)[::each]


def _file_task(folder: RunFolder) -> FileTask:
    plan = folder.plan_as(Plan)
    if not isinstance(task := task_for(plan.options, plan.data), FileTask):
        raise InputError(
            f"{folder.path} learnt from {plan.data.kind}; this is for image classifiers"
        )
    return task


def calls_python(export: str) -> InputError:
    """The refusal of a kind of `export` whose graph would need Python."""
    return InputError(
        f"a validation step or a layer calls Python, as tf.numpy_function does, which {export} "
        "cannot hold; write it with TensorFlow's ops"
    )


def export_classifier(folder: RunFolder, weights: str, destination: Path) -> None:
    """Write a run's image classifier as a SavedModel into `destination`, an empty folder."""
    module = load_classifier(folder, weights, plain=True)
    graph = module.classify.get_concrete_function().graph.as_graph_def()
    nodes = chain(graph.node, *(function.node_def for function in graph.library.function))
    if any("PyFunc" in node.op for node in nodes):
        raise calls_python("a SavedModel")
    settings = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, str(destination), module.classify, settings)
