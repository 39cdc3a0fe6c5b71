"""Image classification: smoothed cross-entropy and top-1 accuracy."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import count
from types import MappingProxyType
from typing import Any

import numpy as np
import tensorflow as tf

from reprotrain.data.order import stream_indices
from reprotrain.data.store import Store
from reprotrain.data.transforms import transform_for
from reprotrain.models.piece import Call, Piece, Tensors
from reprotrain.randomness import random_words
from reprotrain.recipes.options import Options
from reprotrain.recipes.plan import DataSummary
from reprotrain.tasks.task import Evaluation, Predict

# Pixels fetched from the store at once, which is also the default validation batch.
_PIXELS_PER_READ = 2**17


class Classification:
    columns = MappingProxyType({"loss": "loss", "accuracy": "train_acc"})

    def __init__(self, options: Options, data: DataSummary) -> None:
        self._options, self._data = options, data
        self._transform = transform_for(options)
        self._samples_per_read = max(_PIXELS_PER_READ // math.prod(data.image_shape[:2]), 1)
        self.chance_loss = math.log(data.class_count)

    def batch_spec(self, size: int) -> dict[str, tf.TensorSpec]:
        with tf.Graph().as_default():
            stored = {
                name: tf.compat.v1.placeholder(spec.dtype, spec.shape)
                for name, spec in self._stored_spec(size).items()
            }
            sent = self._on_host(stored)
        return {name: tf.TensorSpec(tensor.shape, tensor.dtype) for name, tensor in sent.items()}

    def training_batches(self, store: Store, seed: int, start: int, size: int) -> tf.data.Dataset:
        split = store.split("train")
        # Python is entered once for several micro-batches, to keep it out of the shards' way.
        read_size = size * max(self._samples_per_read // size, 1)

        def reads() -> Iterator[dict[str, Any]]:
            for position in count(start, read_size):
                indices = stream_indices(seed, len(split), position, read_size)
                words = random_words(seed, "augmentation", position, read_size)
                yield {
                    "image": split.images[indices],
                    "label": split.labels[indices],
                    "draws": (words >> np.uint64(33)).astype(np.int32),
                }

        stream = tf.data.Dataset.from_generator(
            reads, output_signature=self._stored_spec(read_size)
        )
        return stream.rebatch(size, drop_remainder=True).map(self._on_host)

    def input_piece(self, dtype: tf.DType) -> Piece:
        def compute(batch: Tensors, call: Call) -> Tensors:
            augment = call.training and not self._options.train_with_valid_preprocessing
            images = self._transform.on_device(batch["image"], batch["draws"] if augment else None)
            return {"x": tf.cast(images, dtype), "label": batch["label"]}

        return Piece("input", (), compute)

    def loss_piece(self) -> Piece:
        def compute(tensors: Tensors, call: Call) -> Tensors:
            logits, labels = tf.cast(tensors["x"], tf.float32), tensors["label"]
            samples, width = logits.shape
            smoothing = self._options.label_smoothing
            # The true class gets none of the smoothing mass, unlike in Keras.
            targets = tf.one_hot(labels, width, 1 - smoothing, smoothing / (width - 1))
            correct = tf.equal(tf.argmax(logits, 1, tf.int32), labels)
            return {
                "loss/sum": -tf.reduce_sum(targets * tf.nn.log_softmax(logits)),
                "loss/count": tf.constant(samples, tf.float32),
                "accuracy/sum": 100 * tf.reduce_sum(tf.cast(correct, tf.float32)),
                "accuracy/count": tf.constant(samples, tf.float32),
            }

        return Piece("loss", (), compute)

    def evaluate(self, store: Store, predict: Predict, batch_size: int | None) -> Evaluation:
        split = store.split("validation")
        size = batch_size or self._samples_per_read
        batches = (
            self._on_host(
                {"image": split.images[at : at + size], "label": split.labels[at : at + size]}
            )
            for at in range(0, len(split), size)
        )
        pairs: Counter[tuple[int, int]] = Counter()
        for outputs in predict(batches):
            predicted = np.argmax(outputs["x"], axis=1)
            pairs.update(zip(outputs["label"].numpy().tolist(), predicted.tolist(), strict=True))
        correct = sum(n for (label, guess), n in pairs.items() if label == guess)
        accuracy = 100 * correct / pairs.total()
        return Evaluation(
            # Nothing is padded, so upstream's accuracy before its padding correction is the same.
            columns={"val_acc": accuracy, "raw_acc": accuracy},
            samples=pairs.total(),
            details={
                "classes": store.manifest.classes,
                "confusion": [[*pair, n] for pair, n in sorted(pairs.items())],
            },
        )

    def _stored_spec(self, size: int) -> dict[str, tf.TensorSpec]:
        return {
            "image": tf.TensorSpec((size, *self._data.image_shape), tf.uint8),
            "label": tf.TensorSpec((size,), tf.int32),
            "draws": tf.TensorSpec((size, 4), tf.int32),
        }

    def _on_host(self, batch: Tensors) -> Tensors:
        return batch | {"image": self._transform.on_host(batch["image"])}
