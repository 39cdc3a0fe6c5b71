"""A recipe's whole input: its lists of steps, divided between the host and the device.

The longest tail of a list whose steps take batches runs on the device. The host decodes files,
takes each image through the steps before that tail, and draws the tail's random numbers.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from reprotrain.base.arrays import Arrays
from reprotrain.base.errors import InputError
from reprotrain.base.machine.cores import usable_cores
from reprotrain.base.randomness import derive_seed
from reprotrain.data.augment.cntk_transforms import CntkFileTransform, CntkSmallImageTransform
from reprotrain.data.augment.graphcore_transforms import ImageNetTransform, SmallImageTransform
from reprotrain.data.augment.step_lists import Division, StepLists, Steps, begins_with_preset
from reprotrain.data.augment.steps.philox import UNIFORMS, stateless_uniforms
from reprotrain.data.augment.steps.registry import RANDOM_INPUTS
from reprotrain.data.augment.transform import Sample, Transform
from reprotrain.data.sampling.tf_data import reads_of
from reprotrain.data.splits.run_parts import trained_indices
from reprotrain.data.store.reader import Store
from reprotrain.recipes.datasets import DataSummary
from reprotrain.recipes.options import Options
from reprotrain.recipes.plug_ins.plug_in import PlugIn

# What a training sample's randomness follows from.
_ADDRESS = {
    "draws": tf.TensorSpec((4,), tf.int32),
    "image_key": tf.TensorSpec((2,), tf.int32),
    "epoch": tf.TensorSpec((), tf.int32),
}
# Before the names of the statistics in a batch.
_FITTED = "fitted/"
_STATISTICS = ("mean_image", "deviation_image", "mean", "deviation")
_unconverted = tf.autograph.experimental.do_not_convert


def preset_transform(options: Options, data: DataSummary) -> Transform:
    """Graphcore's or CNTK's transform, as the option `crop` chooses, for small images or files."""
    shape = data.image_shape
    if options.crop != "graphcore":
        return (
            CntkSmallImageTransform(shape, options, data) if shape else CntkFileTransform(options)
        )
    if options.large_images or not shape:
        return ImageNetTransform(options, shape)
    standardise = not (options.generated_data or options.raw_pixels)
    return SmallImageTransform(shape, standardise, options.mirror)


class StepTransform:
    """The way from stored images to a model's input, for training and for evaluation.

    `preset` is the chain that the step of that name stands for, and the whole of a recipe that
    lists no steps. A training batch is one that has `draws`.
    """

    def __init__(self, options: Options, data: DataSummary) -> None:
        self._options, self._data, self.preset = options, data, preset_transform(options, data)
        self._widens_grey = options.large_images and data.channels == 1
        if data.image_shape and self._widens_grey:
            self._data = data.model_copy(update={"image_shape": (*data.image_shape[:2], 3)})
        self._lists = StepLists(options, self._data, self.preset)
        self._fitted: dict[Store, Arrays] = {}
        self.samples_per_read = max(
            self.preset.samples_per_read // max(len(self._lists.views), 1), 1
        )
        self.stored_specs = self.preset.stored_specs
        # The one generated image stays as it is, where cropping would make it many.
        fixed = options.generated_data and options.large_images
        self._preset_augments = not (options.train_with_valid_preprocessing or fixed)
        # IPUs lack the ops of steps and of CNTK's crop, and a user's task may read the images.
        self._finishes_on_host = bool(options.device == "ipu" or options.task) and bool(
            options.has_steps or self.preset.fitted_shapes
        )
        # What each step adds to a key. It goes by name, so that one step changes no other's draws.
        self._own_keys: dict[PlugIn, NDArray[np.int32]] = {}
        seen: Counter[str] = Counter()
        for step in self._lists.train:
            seen[step.name] += 1
            self._own_keys[step] = np.array([derive_seed(step.name, seen[step.name]), 0], np.int32)

    @property
    def input_shape(self) -> tf.TensorShape:
        """The shape of one image as the model gets it."""
        return self._lists.input_shape

    @cached_property
    def random_specs(self) -> dict[str, tf.TensorSpec]:
        """The shapes and types of what `drawn` gives for each sample."""
        wanted = {"draws", *chain(*(step.wanted for step in self._lists.training.head))}
        specs = {name: spec for name, spec in _ADDRESS.items() if name in wanted}
        return specs | self._drawn_for_tail

    @property
    def takes_image_key(self) -> bool:
        """Whether some step draws alike for an image in every epoch."""
        return any("image_key" in step.wanted for step in self._lists.train)

    def drawn(self, **address: NDArray[np.int32]) -> dict[str, NDArray[Any]]:
        """The random inputs of training samples, from `draws`, `epoch` and any `image_key`."""
        found: dict[str, NDArray[Any]] = dict(address)
        if steps := self._drawing:
            keys = address | {"key": address["draws"][:, :2]}
            seeds = [keys[name] + self._own_keys[step] for step, name in steps]
            found["uniforms"] = stateless_uniforms(np.stack(seeds, 1))
        return {name: found[name] for name in self.random_specs}

    def batch_spec(self, size: int, micro_batches: int) -> dict[str, tf.TensorSpec]:
        """What `on_host` sends for `size` training images, which form so many micro-batches."""
        image, statistics = tf.TensorSpec(self.input_shape), {}
        each = {"draws": _ADDRESS["draws"]}
        if not self._finishes_on_host:
            image, statistics = (
                self._lists.training.spec,
                self._lists.statistics_for(self._lists.training),
            )
            each |= self._drawn_for_tail
        return {
            name: tf.TensorSpec((size, *spec.shape), spec.dtype)
            for name, spec in ({"image": image} | each).items()
        } | {_FITTED + name: tf.TensorSpec((micro_batches, *s)) for name, s in statistics.items()}

    def on_host(self, store: Store, reads: tf.data.Dataset, size: int) -> tf.data.Dataset:
        """Turn reads of the store into batches of `size`, the last of which may be smaller."""
        division, fitted = self._division_of(reads.element_spec), self.fitted(store)
        # The model is traced before any data is read, so the statistics come with each batch.
        read = () if self._finishes_on_host else self._lists.statistics_for(division)
        kept = () if self._finishes_on_host else self._drawn_for_tail
        unsent = {"boxes", "image_key", "epoch", "uniforms"}.difference(kept)

        def sent(batch: Sample) -> Sample:
            if self._finishes_on_host:
                batch = batch | {"image": self._after_tail(division, batch, fitted, True)}
            batch = {name: tensor for name, tensor in batch.items() if name not in unsent}
            return batch | {_FITTED + name: tf.constant(fitted[name][None]) for name in read}

        return self._after_head(division, reads, size, fitted).map(_unconverted(sent))

    def on_device(self, batch: Sample, training: bool) -> tf.Tensor:
        """The model's float32 input for a batch from the host. Each image's views follow it."""
        if self._finishes_on_host:
            return _without_stacks(batch["image"])
        fitted = {n.removeprefix(_FITTED): x[0] for n, x in batch.items() if n.startswith(_FITTED)}
        return _without_stacks(self._after_tail(self._division_of(batch), batch, fitted, training))

    def from_files(self, images: tf.Tensor, fitted: Arrays) -> tf.Tensor:
        """The model's input in evaluation, for files' contents or for `decoded` images of one size.

        If the training images were stored as pixels, each first gets their size.
        """
        division = self._lists.evaluation

        def sent(image: tf.Tensor) -> tf.Tensor:
            image = self.preset.decoded(image)
            if begins_with_preset(self._lists.validation):
                image = _as(self.preset.sent_spec, self.preset.from_pixels(image))
            elif shape := self._lists.stored_shape:
                stored = SmallImageTransform(shape, standardise=False)
                image = _as(stored.sent_spec, stored.from_pixels(image))
            if begins_with_preset(division.head):
                image = self._after_preset({"image": image[None]}, fitted, False)[0]
            return self._one_after_head(division, {"image": image}, fitted)

        batch = {"image": tf.map_fn(sent, images, fn_output_signature=division.spec)}
        return _without_stacks(self._after_tail(division, batch, fitted, False))

    def fitted(self, store: Store) -> Arrays:
        """The preset's statistics, and those of the training images as they reach each step."""
        if store not in self._fitted:
            fitted = self.preset.fitted(store) if self._options.uses_preset else {}
            for number, step in enumerate(self._lists.validation):
                if "statistics" in step.wanted:
                    found = self._statistics(store, self._lists.validation[:number], fitted)
                    fitted |= {f"{step.name}/{name}": value for name, value in found.items()}
            self._fitted[store] = fitted
        return self._fitted[store]

    def unaugmented(self, store: Store, indices: NDArray[np.int64]) -> tf.data.Dataset:
        """One batch of these training samples, after the validation steps but with no views."""
        return self._after(store, indices, len(indices), self._lists.validation, self.fitted(store))

    def _division_of(self, batch: Mapping[str, Any]) -> Division:
        return self._lists.training if "draws" in batch else self._lists.evaluation

    @cached_property
    def _drawing(self) -> list[tuple[PlugIn, str]]:
        """Each step of the training's tail with the key that it takes, as `uniforms` has them."""
        keys = ("key", "image_key")
        return [
            (step, key) for step in self._lists.training.tail for key in keys if key in step.wanted
        ]

    @property
    def _drawn_for_tail(self) -> dict[str, tf.TensorSpec]:
        specs = {"uniforms": tf.TensorSpec((len(self._drawing), UNIFORMS))} if self._drawing else {}
        takes_epoch = any("epoch" in step.wanted for step in self._lists.training.tail)
        return specs | ({"epoch": _ADDRESS["epoch"]} if takes_epoch else {})

    def _after_head(
        self, division: Division, reads: tf.data.Dataset, size: int, fitted: Arrays
    ) -> tf.data.Dataset:
        augment = self._preset_augments and "draws" in reads.element_spec
        if self._widens_grey:
            reads = reads.map(_unconverted(_in_colour))
        if division.needs_only_the_preset:
            return self.preset.on_host(reads, size, augment)
        if self._data.image_shape and not (division.head or division.head_views):
            return reads.rebatch(size)

        def after_preset(batch: Sample) -> Sample:
            return batch | {"image": self._after_preset(batch, fitted, True)}

        def one(sample: Sample) -> Sample:
            if sample["image"].dtype == tf.string:
                shape = self._lists.stored_shape or (None, None, 3)
                image = self.preset.decoded(sample["image"])
                sample = sample | {"image": tf.ensure_shape(image, shape)}
            return sample | {"image": self._one_after_head(division, sample, fitted)}

        if begins_with_preset(division.head):
            sent = self.preset.on_host(reads, self.samples_per_read, augment)
            reads = sent.map(_unconverted(after_preset))
        threads = min(self._options.pipeline_num_parallel, usable_cores())
        # Small images take less time than handing them to another thread does.
        if self._data.image_shape and threads <= 2:
            return reads.unbatch().map(_unconverted(one)).batch(size)
        return reads.unbatch().map(_unconverted(one), threads, deterministic=True).batch(size)

    def _one_after_head(self, division: Division, sample: Sample, fitted: Arrays) -> tf.Tensor:
        image = self._through(division.head, sample, fitted, division.head_views)
        return _as(division.spec, image)

    def _after_tail(
        self, division: Division, batch: Sample, fitted: Mapping[str, Any], training: bool
    ) -> tf.Tensor:
        if division.needs_only_the_preset:
            batch = batch | {"image": self._after_preset(batch, fitted, training)}
        return self._through(division.tail, batch, fitted, division.tail_views)

    def _after_preset(self, batch: Sample, fitted: Mapping[str, Any], training: bool) -> tf.Tensor:
        draws = batch.get("draws") if training and self._preset_augments else None
        _require_statistics(self.preset.fitted_shapes.keys() <= fitted.keys())
        return self.preset.on_device(batch["image"], draws, dict(fitted))

    def _through(
        self, steps: Steps, sample: Sample, fitted: Mapping[str, Any], views: Sequence[Steps] = ()
    ) -> tf.Tensor:
        """An image, or a batch of them, after these steps. Given views, each becomes a stack."""
        image = tf.cast(sample["image"], tf.float32)
        for step in steps:
            names = {name: f"{step.name}/{name}" for name in _STATISTICS}
            statistics = {n: tf.identity(fitted[key]) for n, key in names.items() if key in fitted}
            _require_statistics(bool(statistics) or "statistics" not in step.wanted)
            inputs = {n: self._random(step, n, sample) for n in RANDOM_INPUTS if n in step.wanted}
            image = tf.cast(step(image=image, statistics=statistics, **inputs), tf.float32)
        if not views:
            return image
        return tf.stack([self._through(view, {"image": image}, fitted) for view in views], -4)

    def _random(self, step: PlugIn, name: str, sample: Sample) -> tf.Tensor:
        """A step's `key`, `image_key` or `epoch`."""
        if name == "epoch":
            return sample[name]
        if (step, name) in self._drawing:
            return sample["uniforms"][:, self._drawing.index((step, name))]
        return (sample["draws"][:2] if name == "key" else sample[name]) + self._own_keys[step]

    def _after(
        self, store: Store, indices: NDArray[np.int64], size: int, steps: Steps, fitted: Arrays
    ) -> tf.data.Dataset:
        """Batches of these training samples after steps that are not random, all on the host."""
        specs = self.stored_specs | {"label": tf.TensorSpec((), tf.int32)}
        reads = reads_of(store.split("train").take, indices, self.preset.samples_per_read, specs)
        division = self._lists.divided(steps)

        def finished(batch: Sample) -> Sample:
            return batch | {"image": self._after_tail(division, batch, fitted, False)}

        return self._after_head(division, reads, size, fitted).map(_unconverted(finished))

    def _statistics(self, store: Store, before: Steps, fitted: Arrays) -> Arrays:
        shape = self._lists.shapes(before, self._lists.stored_shape)[-1]
        training = trained_indices(store, self._options, self._data)
        has_one_size = shape.is_fully_defined()
        size = self.preset.samples_per_read if has_one_size else 1
        total, total_squares, sums, squares, pixels = 0.0, 0.0, 0.0, 0.0, 0
        for batch in self._after(store, training, size, before, fitted):
            values = batch["image"].numpy().astype(np.float64)
            if has_one_size:
                total += values.sum(0)
                total_squares += np.square(values).sum(0)
            flat = values.reshape(-1, shape[2])
            sums, squares = sums + flat.sum(0), squares + np.square(flat).sum(0)
            pixels += len(flat)
        mean = sums / pixels
        found = {"mean": mean, "deviation": np.sqrt(np.maximum(squares / pixels - mean**2, 0))}
        if has_one_size:
            mean_image = total / len(training)
            variances = np.maximum(total_squares / len(training) - mean_image**2, 0)
            found |= {"mean_image": mean_image, "deviation_image": np.sqrt(variances)}
            if self._options.generated_data:  # The one image is its own mean, and would vanish.
                found["mean_image"] = np.broadcast_to(mean, np.shape(mean_image))
                found["deviation_image"] = np.broadcast_to(found["deviation"], np.shape(mean_image))
        return {name: np.asarray(value, np.float32) for name, value in found.items()}


def _in_colour(samples: Sample) -> Sample:
    return samples | {"image": tf.image.grayscale_to_rgb(samples["image"])}


def _as(spec: tf.TensorSpec, image: tf.Tensor) -> tf.Tensor:
    return tf.ensure_shape(tf.cast(image, spec.dtype), spec.shape)


def _without_stacks(images: tf.Tensor) -> tf.Tensor:
    return images if images.shape.rank == 4 else tf.reshape(images, (-1, *images.shape[2:]))


def _require_statistics(are_present: bool) -> None:
    if not are_present:
        raise InputError("the run's preprocessing.safetensors, with its statistics, is missing")
