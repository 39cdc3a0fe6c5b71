"""Image classification: smoothed cross-entropy and top-1 accuracy."""

import math
from collections import Counter
from types import MappingProxyType
from typing import Any

import numpy as np
import tensorflow as tf

from reprotrain.base.arrays import Arrays
from reprotrain.base.randomness import random_words
from reprotrain.data.augment import mixing
from reprotrain.data.augment.cntk_transforms import cntk_transform
from reprotrain.data.augment.graphcore_transforms import graphcore_transform
from reprotrain.data.sampling.order import WHOLE_STREAM, StreamPart, stream_indices
from reprotrain.data.sampling.tf_data import reads_at
from reprotrain.data.store.reader import Store
from reprotrain.models.piece import PENALTY, Call, Piece, Tensors
from reprotrain.recipes.options import Options
from reprotrain.recipes.plan import DataSummary
from reprotrain.tasks.label_metrics import Confusion, is_correct
from reprotrain.tasks.task import ALONE, Evaluation, Peers, Predict

_LABEL = {"label": tf.TensorSpec((), tf.int32)}


class Classification:
    """The task of giving each image one class, with augmentation, mixup and cutmix."""

    columns = MappingProxyType({"loss": "loss", "accuracy": "train_acc"})
    can_fuse = True

    def __init__(self, options: Options, data: DataSummary) -> None:
        self._options = options
        choose = graphcore_transform if options.crop == "graphcore" else cntk_transform
        self._transform = choose(options, data)
        # The one generated image stays as it is, where cropping would make it many.
        fixed = options.generated_data and options.large_images
        self._augment = not (options.train_with_valid_preprocessing or fixed)
        self._draws = {"draws": tf.TensorSpec((4,), tf.int32)}
        if options.mixes_images:
            self._draws["mixing"] = tf.TensorSpec((mixing.DRAWS,), tf.float32)
        heads = (
            1 if options.unmet_need("auxiliary_loss_weight") else 1 + options.auxiliary_loss_weight
        )
        self.chance_loss = heads * math.log(data.class_count)

    def batch_spec(self, size: int) -> dict[str, tf.TensorSpec]:
        """The tensors of a micro-batch of `size`. `draws` and `mixing` hold its random numbers."""
        specs = {"image": self._transform.sent_spec} | _LABEL | self._draws
        return {name: tf.TensorSpec((size, *s.shape), s.dtype) for name, s in specs.items()}

    def training_batches(
        self, store: Store, seed: int, start: int, size: int, share: StreamPart = WHOLE_STREAM
    ) -> tf.data.Dataset:
        """The endless micro-batches of `size` images, from this worker's sample `start` on.

        `share` says which positions of the shuffled training data are this worker's.
        """
        split = store.split("train")
        # Python is entered once for several micro-batches, to keep it out of the shards' way.
        length = size * max(self._transform.samples_per_read // size, 1)

        def read_span(position: int, length: int) -> dict[str, Any]:
            samples = split.take(stream_indices(seed, len(split), position, length))
            words = random_words(seed, "augmentation", position, length)
            samples["draws"] = (words >> np.uint64(33)).astype(np.int32)
            if self._options.mixes_images:
                samples["mixing"] = mixing.mixing_draws(self._options, seed, position, length)
            return samples

        def read(own_position: int) -> dict[str, Any]:
            spans = [read_span(*span) for span in share.spans(own_position, length)]
            return {name: np.concatenate([span[name] for span in spans]) for name in specs}

        specs = self._transform.stored_specs | _LABEL | self._draws
        stored = reads_at(tf.data.Dataset.counter(start, length), read, specs)
        return self._transform.on_host(store, stored, size, self._augment)

    def fitted(self, store: Store) -> Arrays:
        """The statistics that preprocessing takes from the training data, such as a mean image."""
        return self._transform.fitted(store)

    def from_files(self, contents: tf.Tensor, fitted: Arrays) -> tf.Tensor:
        """The model's input for encoded images, as validation would make it."""
        spec = self._transform.sent_spec

        def sent(content: tf.Tensor) -> tf.Tensor:
            image = tf.cast(self._transform.from_file(content, fitted), spec.dtype)
            return tf.ensure_shape(image, spec.shape)

        return self._transform.on_device(tf.map_fn(sent, contents, fn_output_signature=spec), None)

    def input_piece(self, dtype: tf.DType) -> Piece:
        """The model's first step: augmented images as `x`, and their labels.

        Under mixup or cutmix, the matrix `blend` mixes the targets as the images were mixed.
        """

        def compute(batch: Tensors, call: Call) -> Tensors:
            draws = batch["draws"] if call.training and self._augment else None
            images = self._transform.on_device(batch["image"], draws)
            targets = {"label": batch["label"]}
            if call.training and self._options.mixes_images:
                images, targets["blend"] = mixing.mix(self._options, images, batch["mixing"])
            return {"x": tf.cast(images, dtype)} | targets

        return Piece("input", (), compute)

    def loss_piece(self) -> Piece:
        """The model's last step: the sums and counts of cross-entropy and top-1 accuracy."""

        def compute(tensors: Tensors, call: Call) -> Tensors:
            logits, labels = tf.cast(tensors["x"], tf.float32), tensors["label"]
            samples, width = logits.shape
            smoothing = self._options.label_smoothing
            # The true class gets none of the smoothing mass, unlike in Keras.
            targets = tf.one_hot(labels, width, 1 - smoothing, smoothing / (width - 1))
            if "blend" in tensors:
                targets = tensors["blend"] @ targets
            correct = is_correct(logits, labels)
            log_probabilities = tf.nn.log_softmax(logits)
            if "auxiliary" in tensors:
                auxiliary = tf.nn.log_softmax(tf.cast(tensors["auxiliary"], tf.float32))
                log_probabilities += self._options.auxiliary_loss_weight * auxiliary
            loss = -tf.reduce_sum(targets * log_probabilities)
            return {
                "loss/sum": loss + samples * tensors[PENALTY] if PENALTY in tensors else loss,
                "loss/count": tf.constant(samples, tf.float32),
                "accuracy/sum": 100 * tf.reduce_sum(correct),
                "accuracy/count": tf.constant(samples, tf.float32),
            }

        return Piece("loss", (), compute)

    def evaluate(
        self, store: Store, predict: Predict, batch_size: int | None, peers: Peers = ALONE
    ) -> Evaluation:
        """The top-1 accuracy and the confusion matrix over all validation images.

        `predict` runs the model on batches, and `peers` are the workers that divide the images.
        """
        split, size = store.split("validation"), batch_size or self._transform.samples_per_read
        first, end = (len(split) * rank // peers.size for rank in (peers.rank, peers.rank + 1))
        stored = reads_at(
            tf.data.Dataset.range(first, end, size),
            lambda start: split.take(np.arange(start, min(start + size, end))),
            self._transform.stored_specs | _LABEL,
        )
        own_counts: Counter[tuple[int, int]] = Counter()
        for outputs in predict(self._transform.on_host(store, stored, size, augment=False)):
            predicted = np.argmax(outputs["x"], axis=1)
            own_counts.update(
                zip(outputs["label"].numpy().tolist(), predicted.tolist(), strict=True)
            )
        confusion = Confusion.pooled(own_counts, peers)
        # Nothing is padded, so raw_acc, Graphcore's accuracy with padding, is the same.
        columns = dict.fromkeys(("val_acc", "raw_acc"), confusion.accuracy)
        return Evaluation(columns, confusion.samples, confusion.details(store))
