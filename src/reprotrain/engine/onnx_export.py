"""A finished image classifier as an ONNX file, checked against the run's own predictions."""

import json
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import onnx
import onnxruntime
import tensorflow as tf
from numpy.typing import NDArray
from tf2onnx import optimizer, tf_loader, tfonnx

from reprotrain.base.errors import InputError, RunError
from reprotrain.base.internals import replacing_ops
from reprotrain.engine.portable_ops import STAND_INS
from reprotrain.engine.serving import TrainedClassifier, calls_python
from reprotrain.runs.folder import RunFolder

INPUT = "images"
OUTPUTS = ("probabilities", "logits", "preprocessed")
# For probabilities, and as a share of the largest value for the other outputs.
TOLERANCE = 1e-4
_OPSET = 18
_MOST_BYTES = 2 * 10**9  # The file is one protocol buffer, which holds 2 GiB.
_ERRORS_ONLY = 3


def onnx_classifier(folder: RunFolder, weights: str, description: str) -> bytes:
    """The content of the ONNX file of a run's classifier, with `description` as its doc string.

    Raises an `InputError` for what ONNX cannot hold, and a `RunError` if the check fails.
    """
    classifier = TrainedClassifier(folder, weights)
    if (size := sum(array.nbytes for array in classifier.arrays.values())) > _MOST_BYTES:
        raise InputError(f"the weights take {size / 1e9:.1f} GB, and an ONNX file holds 2 GB")
    channels = classifier.plan.data.channels
    with tf.device("CPU:0"):  # A GPU's products may have fewer digits than the check needs.
        spec = tf.TensorSpec((None, None, None, channels), tf.uint8)
        model = converted(partial(_classified, classifier), spec, OUTPUTS)
        model.doc_string = description
        onnx.helper.set_model_props(model, {"classes": json.dumps(classifier.names)})
        _name_axes(model, len(classifier.names))
        content: bytes = model.SerializeToString()
        _check(content, classifier)
    return content


def _classified(classifier: TrainedClassifier, images: tf.Tensor) -> tuple[tf.Tensor, ...]:
    in_colour = tf.tile(images, [1, 1, 1, 3]) if images.shape[-1] == 1 else images
    x = classifier.task.from_images(in_colour, classifier.fitted, tf.identity)
    values = {name: tf.constant(array) for name, array in classifier.arrays.items()}
    logits = classifier.logits(x, values, plain=True)
    return tf.nn.softmax(logits), logits, x


def converted(
    function: Callable[[tf.Tensor], tuple[tf.Tensor, ...]],
    spec: tf.TensorSpec,
    names: tuple[str, ...],
) -> onnx.ModelProto:
    """A function of `images` in ONNX's standard operators. Its outputs get the `names`."""
    with replacing_ops(STAND_INS):
        traced = tf.function(function, autograph=False).get_concrete_function(spec)
    inputs, outputs = [traced.inputs[0].name], [tensor.name for tensor in traced.outputs]
    renamed = dict(zip([*inputs, *outputs], [INPUT, *names], strict=True))
    with _converting():
        frozen = tf_loader.from_function(traced, inputs, outputs)
        with tf.Graph().as_default() as graph:
            tf.import_graph_def(frozen, name="")
            result = tfonnx.process_tf_graph(
                graph,
                opset=_OPSET,
                input_names=inputs,
                output_names=outputs,
                tensors_to_rename=renamed,
            )
        # To catch its errors, it would copy all weights before each pass.
        model: onnx.ModelProto = optimizer.optimize_graph(result, False).make_model("reprotrain")
    if lacking := sorted({kind for kind in _op_types(model.graph) if not onnx.defs.has(kind)}):
        if any("PyFunc" in kind for kind in lacking):
            raise calls_python("an ONNX file")
        raise InputError(
            f"a validation step or a layer uses {', '.join(lacking)}, which ONNX cannot hold; "
            "write it with other ops, or export a SavedModel"
        )
    return model


@contextmanager
def _converting() -> Iterator[None]:
    """A block in which tf2onnx logs nothing, and whatever it raises is a refusal."""
    logger = logging.getLogger("tf2onnx")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    except Exception as error:
        raise InputError(f"tf2onnx cannot convert a validation step or a layer: {error}") from error
    finally:
        logger.setLevel(level)


def _op_types(graph: onnx.GraphProto) -> Iterator[str]:
    for node in graph.node:
        yield node.op_type
        for attribute in node.attribute:
            yield from _op_types(attribute.g)


def _name_axes(model: onnx.ModelProto, classes: int) -> None:
    """Give the open axes names in place of tf2onnx's numbers."""
    (images,), (*by_class, _) = model.graph.input, model.graph.output
    for axis, name in enumerate(("batch", "height", "width")):
        images.type.tensor_type.shape.dim[axis].dim_param = name
    for output in by_class:
        shape = ["batch", classes]
        output.type.CopyFrom(onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, shape))


def _check(content: bytes, classifier: TrainedClassifier) -> None:
    """Raise a `RunError` unless ONNX Runtime computes from pixels what `predict` does from files.

    Probabilities that are saturated or all alike hide an error, so the logits are compared too.
    A model may make little of made-up images, so what it gets of them is compared as well.
    """
    classify, data = classifier.module().classify, classifier.plan.data
    usual = (data.image_shape or data.file_size or (classifier.plan.options.image_size,) * 2)[:2]
    batches = list(_made_up_batches(*usual, data.channels))
    for images, theirs in zip(batches, _run(content, batches), strict=True):
        files = tf.stack([tf.io.encode_png(image, 0) for image in images])
        ours = classify(files)
        ours["preprocessed"] = classifier.task.from_files(files, classifier.fitted)
        for name in reversed(OUTPUTS):  # The first to differ is nearest to the cause.
            wanted, found = ours[name].numpy(), theirs[name]
            allowed = TOLERANCE * (1 if name == "probabilities" else np.abs(wanted).max())
            apart = np.abs(found - wanted).max() if found.shape == wanted.shape else np.inf
            if not apart <= allowed:
                raise RunError(
                    f"the export was not written: under ONNX Runtime, its output `{name}` differs "
                    f"from the run's own by {apart:.2g}, where {allowed:.2g} is allowed, for "
                    f"images of shape {images.shape}"
                )


def _made_up_batches(height: int, width: int, channels: int) -> Iterator[NDArray[np.uint8]]:
    """Images of the usual size, smaller ones and a larger one, with flat patches and noise."""
    random = np.random.default_rng(0)
    for count, down, across in ((3, 1, 1), (2, 0.8, 0.55), (1, 1.3, 2.1)):
        sides = int(np.ceil(height * down)), int(np.ceil(width * across))
        patches = tf.image.resize(random.uniform(0, 256, (count, 3, 4, channels)), sides, "nearest")
        noise = random.normal(0, 40, patches.shape)
        noise[:, : sides[0] // 2] = 0
        yield np.clip(patches.numpy() + noise, 0, 255).astype(np.uint8)


def _run(content: bytes, batches: list[NDArray[np.uint8]]) -> list[dict[str, NDArray[np.float32]]]:
    """The file's outputs for each batch under ONNX Runtime."""
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = _ERRORS_ONLY
    try:
        session = onnxruntime.InferenceSession(content, settings, ["CPUExecutionProvider"])
        results = [session.run(OUTPUTS, {INPUT: images}) for images in batches]
    except Exception as error:  # Its errors have no common class of their own.
        raise RunError(f"the export was not written: ONNX Runtime fails on it: {error}") from error
    return [dict(zip(OUTPUTS, result, strict=True)) for result in results]
