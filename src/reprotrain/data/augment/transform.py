"""The contract of a preset: a fixed chain that leads from stored images to a model's input."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import MappingProxyType

import tensorflow as tf

from reprotrain.base.arrays import Arrays
from reprotrain.data.store.reader import Store

Sample = dict[str, tf.Tensor]


def decoded(image: tf.Tensor) -> tf.Tensor:
    """An image as red, green and blue bytes, whether it comes so or as a file's content."""
    if image.dtype != tf.string:
        return image
    return tf.ensure_shape(tf.io.decode_image(image, 3, expand_animations=False), (None, None, 3))


class Transform(ABC):
    """The steps from stored images to a model's input, partly on the host and partly on the device.

    A sample that is to be augmented comes with `draws`: four random integers, from which all of its
    random choices derive. `reads` is a dataset of samples as they are stored, several at a time.
    """

    # How many samples to fetch from the store at once.
    samples_per_read: int
    # The shapes and types of one sample as the store holds it, without its label.
    stored_specs: dict[str, tf.TensorSpec]
    # The shape and type of one image as the host sends it to the device.
    sent_spec: tf.TensorSpec
    # The shape of each statistic that `fitted` gives.
    fitted_shapes: Mapping[str, tuple[int, ...]] = MappingProxyType({})

    def on_host(self, reads: tf.data.Dataset, size: int, augment: bool) -> tf.data.Dataset:
        """Turn reads of the store into batches of `size`, the last of which may be smaller."""
        return reads.rebatch(size)

    @abstractmethod
    def on_device(self, pixels: tf.Tensor, draws: tf.Tensor | None, fitted: Sample) -> tf.Tensor:
        """The model's float32 input for a batch that the host sent. `draws` is None to evaluate."""

    def decoded(self, image: tf.Tensor) -> tf.Tensor:
        """An image as red, green and blue bytes, with a file decoded in this preset's way."""
        return decoded(image)

    def fitted(self, store: Store) -> Arrays:
        """The statistics that it takes from the training images, which are saved with a run."""
        return {}

    @abstractmethod
    def from_pixels(self, image: tf.Tensor) -> tf.Tensor:
        """What the host would send in evaluation, for one `decoded` image of any size."""
