"""The contract of an image transform, which leads from stored images to a model's input."""

from typing import Protocol

import tensorflow as tf

from reprotrain.base.arrays import Arrays
from reprotrain.data.store.reader import Store

Sample = dict[str, tf.Tensor]


class Transform(Protocol):
    """To augment, a sample needs `draws`: four random integers."""

    @property
    def samples_per_read(self) -> int: ...

    @property
    def stored_specs(self) -> dict[str, tf.TensorSpec]:
        """Of one sample as the store holds it, without its label."""

    @property
    def sent_spec(self) -> tf.TensorSpec:
        """Of one image as it travels to the device."""

    def on_host(
        self, store: Store, reads: tf.data.Dataset, size: int, augment: bool
    ) -> tf.data.Dataset:
        """From reads of the store to batches of `size`, the last of which may be smaller."""

    def on_device(self, pixels: tf.Tensor, draws: tf.Tensor | None) -> tf.Tensor:
        """float32 model input."""

    def fitted(self, store: Store) -> Arrays:
        """What it takes from the training images."""

    def from_file(self, content: tf.Tensor, fitted: Arrays) -> tf.Tensor:
        """One encoded image as the host would send it in evaluation."""
