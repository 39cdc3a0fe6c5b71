"""Image classification: smoothed cross-entropy or a user's loss, and top-1 accuracy."""

import copy
import math
from collections.abc import Iterable
from types import MappingProxyType
from typing import Any, Self

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from reprotrain.base.arrays import Arrays
from reprotrain.base.errors import InputError
from reprotrain.base.randomness import random_words
from reprotrain.data.augment import mixing
from reprotrain.data.augment.step_transform import StepTransform
from reprotrain.data.sampling.order import WHOLE_STREAM, BalancedOrder, EpochOrder, StreamPart
from reprotrain.data.sampling.tf_data import reads_at, reads_of
from reprotrain.data.splits.run_parts import ScoredPart, scored_parts, trained_indices
from reprotrain.data.store.reader import Store
from reprotrain.models.piece import PENALTY, Call, Piece, Tensors
from reprotrain.models.piece_graph import PieceGraph
from reprotrain.recipes.counts import epoch_samples
from reprotrain.recipes.datasets import DataSummary
from reprotrain.recipes.metrics import HELD_OUT, REPORTED, ScoredSplit
from reprotrain.recipes.options import Options
from reprotrain.recipes.plug_ins.plug_in import PlugIn
from reprotrain.tasks.label_metrics import (
    Confusion,
    MetricFunctions,
    Mistake,
    is_correct,
    mistakes_in,
    most_confident,
)
from reprotrain.tasks.task import ALONE, Evaluation, Peers, Predict, Task

_LABEL = {"label": tf.TensorSpec((), tf.int32)}
# A read of stored pixels costs little but Python's own time, so training makes larger ones.
_READS_JOINED, _MOST_SAMPLES_PER_READ = 8, 1024


class Classification(Task):
    """The task of giving each image one class, with augmentation, mixup and cutmix."""

    columns = MappingProxyType({"loss": "loss", "accuracy": "train_acc"})
    can_fuse = True
    _omits_leaked = False

    def __init__(self, options: Options, data: DataSummary) -> None:
        self._options, self._data = options, data
        self._transform = StepTransform(options, data)
        self._own_loss = PlugIn.of("loss", options) if options.loss else None
        weights = np.array([view.weight for view in options.validation_views] or [1])
        self._view_weights = (weights / weights.sum()).astype(np.float32)
        mixed = {"mixing": tf.TensorSpec((mixing.DRAWS,), tf.float32)}
        self._mixing = mixed if options.mixes_images else {}
        heads = (
            1 if options.unmet_need("auxiliary_loss_weight") else 1 + options.auxiliary_loss_weight
        )
        self.chance_loss = math.inf if options.loss else heads * math.log(data.class_count)
        if self._own_loss:
            with self._own_loss.on_trial(PieceGraph()):
                logits = tf.compat.v1.placeholder(tf.float32, (3, data.class_count))
                self._summed_loss(logits, logits, tf.compat.v1.placeholder(tf.int32, (3,)))

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of one image after the steps that the recipe lists."""
        return tuple(self._transform.input_shape)

    def batch_spec(self, size: int) -> dict[str, tf.TensorSpec]:
        """The tensors of `size` training images, with their labels and random numbers."""
        each, micro_batch = _LABEL | self._mixing, self._options.pooled_samples
        specs = {name: tf.TensorSpec((size, *s.shape), s.dtype) for name, s in each.items()}
        return self._transform.batch_spec(size, math.ceil(size / micro_batch)) | specs

    def training_batches(
        self, store: Store, seed: int, start: int, size: int, share: StreamPart = WHOLE_STREAM
    ) -> tf.data.Dataset:
        """The endless micro-batches of `size` images, from this worker's sample `start` on."""
        split, trained, options = store.split("train"), self._trained(store), self._options
        epoch = (
            len(trained) if options.last_batch == "filled" else epoch_samples(options, self._data)
        )
        order = (
            BalancedOrder(split.labels[trained])
            if options.balanced_sampling and options.shuffle
            else EpochOrder(len(trained), epoch, options.shuffle, options.shuffle_buffer)
        )
        by_image = {}
        if self._transform.takes_image_key:
            by_image["image_key"] = _random_integers(seed, "image", 0, len(split))[:, :2]
        at_once = self._transform.samples_per_read
        if self._data.image_shape:
            at_once = min(_READS_JOINED * at_once, _MOST_SAMPLES_PER_READ)
        # Python is entered once for several micro-batches, to keep it out of the shards' way.
        length = size * max(at_once // size, 1)

        def read_span(position: int, length: int) -> dict[str, Any]:
            indices = trained[order.indices(seed, position, length)]
            samples = split.take(indices) | self._transform.drawn(
                draws=_random_integers(seed, "augmentation", position, length),
                epoch=(np.arange(position, position + length) // epoch).astype(np.int32),
                **{name: keys[indices] for name, keys in by_image.items()},
            )
            if self._options.mixes_images:
                samples["mixing"] = mixing.mixing_draws(self._options, seed, position, length)
            return samples

        def read(own_position: int) -> dict[str, Any]:
            spans = [read_span(*span) for span in share.spans(own_position, length)]
            if len(spans) == 1:
                return spans[0]
            return {name: np.concatenate([span[name] for span in spans]) for name in specs}

        specs = self._transform.stored_specs | self._transform.random_specs | _LABEL | self._mixing
        stored = reads_at(tf.data.Dataset.counter(start, length), read, specs)
        return self._transform.on_host(store, stored, size)

    def evaluation_batches(
        self, store: Store, split: str, indices: NDArray[np.int64], size: int | None = None
    ) -> Iterable[Tensors]:
        """These images of a split and their labels, in order, as evaluation sends them."""
        size = size or self._transform.samples_per_read
        specs = self._transform.stored_specs | _LABEL
        stored = reads_of(store.split(split).take, indices, size, specs)
        batches: Iterable[Tensors] = self._transform.on_host(store, stored, size)
        return batches

    def training_images(self, store: Store, count: int) -> tuple[NDArray[Any], NDArray[Any]]:
        """The first `count` training images after the validation steps, and their labels."""
        indices = self._trained(store)[:count]
        batch = next(iter(self._transform.unaugmented(store, indices)))
        return batch["image"].numpy(), batch["label"].numpy()

    def as_seen(self, store: Store, split: str, indices: NDArray[np.int64]) -> NDArray[Any]:
        """The model's input for these images of a split, before any mixing.

        Training images are augmented, with draws of their own. The others have their first view.
        """
        transform, count = self._transform, len(indices)
        samples, specs = store.split(split).take(indices), transform.stored_specs | _LABEL
        if split == "train":
            draws, epoch = _random_integers(0, "preview", 0, count), np.zeros(count, np.int32)
            samples |= transform.drawn(draws=draws, image_key=draws[:, 2:], epoch=epoch)
            specs |= transform.random_specs
        reads = reads_at(tf.data.Dataset.range(1), lambda _: samples, specs)
        images = transform.on_device(next(iter(transform.on_host(store, reads, count))), True)
        return np.asarray(images[:: len(images) // count], np.float32)

    def _trained(self, store: Store) -> NDArray[np.int64]:
        return trained_indices(store, self._options, self._data)

    def fitted(self, store: Store) -> Arrays:
        """The statistics that preprocessing takes from the training data, such as a mean image."""
        return self._transform.fitted(store)

    def from_files(self, contents: tf.Tensor, fitted: Arrays) -> tf.Tensor:
        """The model's input for encoded images or RGB pixels, as validation would make it.

        With several views, each image's follow each other, and `pooled` joins their logits.
        """
        return self._transform.from_files(contents, fitted)

    def pooled(self, logits: tf.Tensor) -> tf.Tensor:
        """One row of float32 logits for each image, from a row for each of its views."""
        logits, weights = tf.cast(logits, tf.float32), self._view_weights[:, None]
        if len(weights) == 1:
            return logits
        views = tf.reshape(logits, (-1, len(weights), logits.shape[-1]))
        if self._options.view_average == "logits":
            return tf.reduce_sum(views * weights, 1)
        return tf.reduce_logsumexp(tf.nn.log_softmax(views) + np.log(weights), 1)

    def input_piece(self, dtype: tf.DType) -> Piece:
        """The model's first step: augmented images as `x`, and their labels.

        Under mixup or cutmix, the matrix `blend` mixes the targets as the images were mixed.
        """

        def compute(batch: Tensors, call: Call) -> Tensors:
            images = self._transform.on_device(batch, call.training)
            targets = {"label": batch["label"]}
            if call.training and self._options.mixes_images:
                images, targets["blend"] = mixing.mix(self._options, images, batch["mixing"])
            return {"x": tf.cast(images, dtype)} | targets

        return Piece("input", (), compute)

    def loss_piece(self) -> Piece:
        """The model's last step: the sums and counts of the loss and of top-1 accuracy."""

        def compute(tensors: Tensors, call: Call) -> Tensors:
            logits, labels = tf.cast(tensors["x"], tf.float32), tensors["label"]
            samples, width = logits.shape
            if width < (classes := self._data.class_count) and (width == 1 or not self._own_loss):
                raise InputError(
                    f"{self._options.model} gives {width} for each image, where {classes} classes "
                    "need a logit each. Regression is not supported"
                )
            targets = tf.one_hot(labels, width, *self._target_levels(width))
            if "blend" in tensors:
                targets = tensors["blend"] @ targets
            loss = self._summed_loss(logits, targets, labels)
            if "auxiliary" in tensors:
                auxiliary = self._summed_loss(
                    tf.cast(tensors["auxiliary"], tf.float32), targets, labels
                )
                loss += self._options.auxiliary_loss_weight * auxiliary
            return {
                "loss/sum": loss + samples * tensors[PENALTY] if PENALTY in tensors else loss,
                "loss/count": tf.constant(samples, tf.float32),
                "accuracy/sum": 100 * tf.reduce_sum(is_correct(logits, labels)),
                "accuracy/count": tf.constant(samples, tf.float32),
            }

        return Piece("loss", (), compute)

    def _target_levels(self, width: int) -> tuple[float, float]:
        """The target of the true class, and of each other one."""
        smoothing = self._options.label_smoothing
        if self._options.label_smoothing_over == "all_classes":
            return 1 - smoothing + smoothing / width, smoothing / width
        return 1 - smoothing, smoothing / max(width - 1, 1)

    def _summed_loss(self, logits: tf.Tensor, targets: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        if not (function := self._own_loss):
            return -tf.reduce_sum(targets * tf.nn.log_softmax(logits))
        losses = function(logits=logits, targets=targets, labels=labels)
        if not (tf.is_tensor(losses) and losses.shape == labels.shape):
            raise function.misuse("must return one loss for each sample, and not their mean or sum")
        return tf.reduce_sum(tf.cast(losses, tf.float32))

    def without_leakage(self) -> Self:
        """The same task, which scores only the images that have not leaked from training."""
        clean = copy.copy(self)
        clean._omits_leaked = True
        return clean

    def evaluate(
        self, store: Store, predict: Predict, batch_size: int | None, peers: Peers = ALONE
    ) -> Evaluation:
        """The top-1 accuracy, the loss, the recipe's metrics and the confusion matrix.

        `predict` runs the model on batches, and `peers` are the workers that divide the images.
        The loss is on the true labels, with no smoothing and no penalty.
        """
        parts, results = scored_parts(store, self._options, self._data), []
        for role, part in zip((REPORTED, HELD_OUT), parts, strict=True):
            if part and self._omits_leaked and not part.leaked.all():
                part = part._replace(indices=part.indices[~part.leaked])
            if part:
                results.append(self._score(store, predict, batch_size, peers, role, part))
        return results[0]._replace(
            columns={name: value for each in results for name, value in each.columns.items()},
            splits={role: split for each in results for role, split in each.splits.items()},
        )

    def _score(
        self,
        store: Store,
        predict: Predict,
        batch_size: int | None,
        peers: Peers,
        role: str,
        part: ScoredPart,
    ) -> Evaluation:
        """The result on one part of the data, in columns that begin with its `role`."""
        indices = part.indices
        first, end = (len(indices) * rank // peers.size for rank in (peers.rank, peers.rank + 1))
        batches = self.evaluation_batches(store, part.split, indices[first:end], batch_size)
        confusion, mistakes = Confusion(), list[Mistake]()
        functions, own_loss, saw_nan = MetricFunctions(self._options.metrics), 0.0, False
        for outputs in predict(batches):
            logits, labels = self.pooled(outputs["x"]), outputs["label"]
            targets, arrays = tf.one_hot(labels, logits.shape[1]), (logits.numpy(), labels.numpy())
            own_loss += float(self._summed_loss(logits, targets, labels))
            saw_nan |= bool(np.isnan(logits).any())
            mistakes = most_confident(mistakes, mistakes_in(indices[first:], *arrays))
            confusion.add(*arrays)
            functions.add(*arrays)
            first += len(labels)
        confusion = confusion.pooled(peers)
        # Of a row with a NaN, argmax names the NaN, which is no prediction.
        accuracy = math.nan if any(peers.exchange(saw_nan)) else confusion.accuracy
        columns = {f"{role}_acc": accuracy}
        if role == REPORTED:
            # Nothing is padded, so raw_acc, Graphcore's accuracy with padding, is the same.
            columns["raw_acc"] = accuracy
        columns[f"{role}_loss"] = sum(peers.exchange(own_loss)) / confusion.total()
        columns |= {f"{role}_{stem}": value for stem, value in functions.pooled(peers).items()}
        details = {"split": part.split, "mistakes": most_confident(*peers.exchange(mistakes))}
        split = ScoredSplit(
            name=part.name,
            examples=confusion.total(),
            leaked=int(part.leaked.sum()),
            is_published=part.published,
        )
        return Evaluation(
            columns, confusion.total(), confusion.details(store) | details, {role: split}
        )


def _random_integers(seed: int, purpose: str, start: int, count: int) -> NDArray[np.int32]:
    return (random_words(seed, purpose, start, count) >> np.uint64(33)).astype(np.int32)
