"""A finished image classifier as an ONNX file, checked against the run's own predictions."""

import json
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import onnx
import tensorflow as tf
from numpy.typing import NDArray
from tf2onnx import tf_loader, tfonnx
from tf2onnx.optimizer import IdentityOptimizer

from reprotrain.base.arrays import Arrays
from reprotrain.base.errors import InputError, RunError
from reprotrain.base.internals import replacing_ops
from reprotrain.base.machine.startup import load_onnx_runtime
from reprotrain.engine.serving import TrainedClassifier, calls_python, preprocessor
from reprotrain.engine.to_onnx.portable_ops import STAND_INS
from reprotrain.models.piece import Tensors
from reprotrain.runs.folder import RunFolder

INPUT = "images"
OUTPUTS = ("probabilities", "logits", "preprocessed")
# For probabilities, and as a share of the largest value for the other outputs.
TOLERANCE = 1e-4
_OPSET = 18
_MOST_BYTES = 2 * 10**9  # The file is one protocol buffer, which holds 2 GiB.
_FATAL_ONLY = 4


def onnx_classifier(folder: RunFolder, weights: str, description: str) -> bytes:
    """The content of the `onnx_file` of a run's classifier."""
    return onnx_file(TrainedClassifier.load(folder, weights), description)


def onnx_file(classifier: TrainedClassifier, description: str = "") -> bytes:
    """The content of a classifier's ONNX file, with `description` as its doc string.

    Raises an `InputError` for what ONNX cannot hold, and a `RunError` if the check fails.
    """
    if (size := sum(array.nbytes for array in classifier.arrays.values())) > _MOST_BYTES:
        raise InputError(f"the weights take {size / 1e9:.1f} GB, and an ONNX file holds 2 GB")
    channels = classifier.plan.data.channels
    with tf.device("CPU:0"):  # A GPU's products may have fewer digits than the check needs.
        spec = tf.TensorSpec((None, None, None, channels), tf.uint8)
        model = converted(partial(_classified, classifier), spec, classifier.arrays)
        model.doc_string = description
        onnx.helper.set_model_props(model, {"classes": json.dumps(classifier.names)})
        _name_axes(model, len(classifier.names))
        content: bytes = model.SerializeToString()
        _check(content, classifier)
    return content


def _classified(classifier: TrainedClassifier, images: tf.Tensor, weights: Tensors) -> Tensors:
    in_colour = tf.tile(images, [1, 1, 1, 3]) if images.shape[-1] == 1 else images
    x = classifier.task.from_files(in_colour, classifier.fitted)
    logits = classifier.logits(x, weights, plain=True)
    return dict(zip(OUTPUTS, (tf.nn.softmax(logits), logits, x), strict=True))


def converted(
    function: Callable[[tf.Tensor, Tensors], Tensors], spec: tf.TensorSpec, arrays: Arrays
) -> onnx.ModelProto:
    """A function of images and weights in ONNX's standard operators, with `arrays` as the weights.

    tf2onnx copies a graph many times, so the weights are inputs until it has finished. Its
    optimisers spoil group norm, and a runtime has its own, so only the one that loops need is run.
    """
    names = list[str]()

    def flat(images: tf.Tensor, *weights: tf.Tensor) -> list[tf.Tensor]:
        results = function(images, dict(zip(arrays, weights, strict=True)))
        names[:] = results
        return list(results.values())

    specs = [spec, *(tf.TensorSpec(array.shape, array.dtype) for array in arrays.values())]
    with replacing_ops(STAND_INS):
        traced = tf.function(flat, autograph=False).get_concrete_function(*specs)
    inputs, outputs = ([x.name for x in xs] for xs in (traced.inputs[: len(specs)], traced.outputs))
    weights = {f"weights/{name}": array for name, array in arrays.items()}
    renamed = dict(zip([*inputs, *outputs], [INPUT, *weights, *names], strict=True))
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
        model: onnx.ModelProto = IdentityOptimizer().optimize(result, 0).make_model("reprotrain")
    nodes = list(_nodes(model.graph))
    _require_standard({node.op_type for node in nodes})
    del model.graph.input[1:]
    read = {name for node in nodes for name in node.input}
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(array, name) for name, array in weights.items() if name in read
    )
    return model


def _require_standard(kinds: set[str]) -> None:
    """Refuse the ops that tf2onnx has left as they were."""
    if lacking := sorted(kind for kind in kinds if not onnx.defs.has(kind)):
        if any("PyFunc" in kind for kind in lacking):
            raise calls_python("an ONNX file")
        raise InputError(
            f"a validation step or a layer uses {', '.join(lacking)}, which ONNX cannot hold; "
            "write it with other ops, or export a SavedModel"
        )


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


def _nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g)


def _name_axes(model: onnx.ModelProto, classes: int) -> None:
    """Give the open axes names in place of tf2onnx's numbers."""
    (images,), (*by_class, _) = model.graph.input, model.graph.output
    for axis, name in enumerate(("batch", "height", "width")):
        images.type.tensor_type.shape.dim[axis].dim_param = name
    for output in by_class:
        shape = ("batch", classes)
        output.type.CopyFrom(onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, shape))


def _check(content: bytes, classifier: TrainedClassifier) -> None:
    """Raise a `RunError` unless ONNX Runtime computes from pixels what `predict` does from files.

    Probabilities that are saturated or all alike hide an error, so the logits are compared too.
    A model may make little of made-up images, so what it gets of them is compared as well.
    """
    classify, data = classifier.module().classify, classifier.plan.data
    preprocess = preprocessor(classifier.task, classifier.fitted)
    usual = (data.image_shape or data.file_size or (classifier.plan.options.image_size,) * 2)[:2]
    batches = list(_made_up_batches(*usual, data.channels))
    for images, theirs in zip(batches, _run(content, batches), strict=True):
        files = tf.stack([tf.io.encode_png(image, 0) for image in images])
        ours = classify(files) | {"preprocessed": preprocess(files)}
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
    onnxruntime = load_onnx_runtime()
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = _FATAL_ONLY  # What it would log, it also raises.
    try:
        session = onnxruntime.InferenceSession(content, settings, ["CPUExecutionProvider"])
        results = [session.run(OUTPUTS, {INPUT: images}) for images in batches]
    except Exception as error:  # Its errors have no common class of their own.
        raise RunError(f"the export was not written: ONNX Runtime fails on it: {error}") from error
    return [dict(zip(OUTPUTS, result, strict=True)) for result in results]
