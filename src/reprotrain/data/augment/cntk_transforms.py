"""CNTK's image transforms: crop, mirror, resize, jitter the colours and subtract a mean.

CNTK orders channels as BGR. Training from random weights cannot tell, so we keep RGB.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from reprotrain.base.arrays import Arrays
from reprotrain.data.augment.graphcore_transforms import ImageNetTransform, SmallImageTransform
from reprotrain.data.augment.steps.arguments import between, divided
from reprotrain.data.augment.transform import Sample, decoded
from reprotrain.data.samples import CNTK_BORDER, CNTK_BORDER_GREY, LabelledImages
from reprotrain.data.splits.run_parts import trained_indices
from reprotrain.data.store.reader import Store
from reprotrain.recipes.datasets import DataSummary
from reprotrain.recipes.options import Options

_DRAW_RANGE = 2.0**31
_AREA_TRIES, _LEAST_ASPECT = 10, 0.75
_CONTRAST, _BRIGHTNESS, _SATURATION = 0.5, 0.125, 0.5


class CntkSmallImageTransform(SmallImageTransform):
    """CNTK's `Transform` of small images: crop within a grey border, and subtract a mean image."""

    def __init__(self, shape: tuple[int, int, int], options: Options, data: DataSummary) -> None:
        super().__init__(shape, standardise=False)
        self.options, self.data = options, data
        self.fitted_shapes = {"mean": shape}
        self._fitted: dict[Store, Arrays] = {}

    def fitted(self, store: Store) -> Arrays:
        """The mean of the images that are trained on, under the name "mean"."""
        if self.options.generated_data:  # The one image is its own mean, and would vanish.
            return {"mean": np.full(self.shape, CNTK_BORDER_GREY, np.float32)}
        if store not in self._fitted:
            split = store.split("train")
            assert isinstance(split, LabelledImages)
            trained = np.zeros((len(split), 1, 1, 1), bool)
            trained[trained_indices(store, self.options, self.data)] = True
            mean = split.images.mean(0, np.float64, where=trained)
            self._fitted[store] = {"mean": mean.astype(np.float32)}
        return dict(self._fitted[store])

    def on_device(self, pixels: tf.Tensor, draws: tf.Tensor | None, fitted: Sample) -> tf.Tensor:
        """The images, cropped and mirrored by `draws`, less the mean image, times `pixel_scale`."""
        images = tf.cast(pixels, tf.float32)
        images = images if draws is None else self._cropped(images, draws)
        return (images - fitted["mean"]) * self.options.pixel_scale

    def _cropped(self, images: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
        sides = np.array(self.shape[:2], np.float32)
        framed = sides + 2 * CNTK_BORDER
        fraction = between(self.options.crop_range, tf.cast(draws[:, :1], tf.float32) / _DRAW_RANGE)
        side = tf.maximum(tf.round(fraction * framed.min()), 1)
        start = tf.cast(draws[:, 1:3] % tf.cast(framed - side + 1, tf.int32), tf.float32)
        # The centres of the first and last output pixel, where OpenCV's resize has them.
        inset = (divided(side, sides) - 1) / 2
        top, left = tf.unstack(divided(start + inset, framed - 1), axis=1)
        bottom, right = tf.unstack(divided(start + side - 1 - inset, framed - 1), axis=1)
        mirrored = (draws[:, 3] % 2 == 1) & self.options.mirror
        left, right = tf.where(mirrored, right, left), tf.where(mirrored, left, right)
        border = [(0, 0), (CNTK_BORDER, CNTK_BORDER), (CNTK_BORDER, CNTK_BORDER), (0, 0)]
        images = tf.pad(images, border, constant_values=CNTK_BORDER_GREY)
        # This is `crop_and_resize`, which XLA lacks. Whole lines are gathered faster than pixels.
        columns = _lines_between(tf.transpose(images, (0, 2, 1, 3)), left, right, self.shape[1])
        return _lines_between(tf.transpose(columns, (0, 2, 1, 3)), top, bottom, self.shape[0])


def _lines_between(images: tf.Tensor, first: tf.Tensor, last: tf.Tensor, count: int) -> tf.Tensor:
    """So many interpolated rows of each image, from its `first` share of the way to its `last`."""
    end = images.shape[1] - 1
    if count == 1:
        first = last = (first + last) / 2
    step = divided((last - first) * end, max(count - 1, 1))
    places = _times(end, first[:, None]) + _times(tf.range(count), step[:, None])
    places = tf.clip_by_value(places, 0, end)
    before, after = (
        tf.gather(images, tf.cast(rounded(places), tf.int32), batch_dims=1)
        for rounded in (tf.floor, tf.math.ceil)
    )
    return before + _times(after - before, (places - tf.floor(places))[..., None, None])


def _times(first: Any, second: tf.Tensor) -> tf.Tensor:
    """The rounded product. XLA would fuse `*` with the sum after it, and so give other pixels."""
    # The maximum changes nothing. A select, as in `multiply_no_nan`, does not stop the fusing.
    return tf.maximum(tf.cast(first, tf.float32) * second, tf.float32.min)


class CntkFileTransform(ImageNetTransform):
    """CNTK's `Transform` of image files: crop by side or by area, mirror, resize and jitter."""

    def on_device(self, pixels: tf.Tensor, draws: tf.Tensor | None, fitted: Sample) -> tf.Tensor:
        """The images less `pixel_mean`, times `pixel_scale`."""
        mean = tf.constant(self.options.pixel_mean, tf.float32)
        return (tf.cast(pixels, tf.float32) - mean) * self.options.pixel_scale

    def _random_window(self, sample: Sample) -> tf.Tensor:
        image = decoded(sample["image"])
        sides, seed = tf.shape(image)[:2], sample["draws"][:2]
        uniforms = tf.random.stateless_uniform([_AREA_TRIES + 2, 3], seed)
        if self.options.crop == "area":
            extent = self._area_extent(sides, uniforms[2:])
        else:
            extent = _square(sides, between(self.options.crop_range, uniforms[0, 2]))
        start = sample["draws"][2:] % (sides - extent + 1)
        image = self._window(image, start, extent)
        if self.options.mirror:
            image = tf.where(uniforms[0, 0] < 0.5, tf.reverse(image, [1]), image)
        return _jittered(image, 2 * uniforms[1] - 1) if self.options.colour_jitter else image

    def _area_extent(self, sides: tf.Tensor, uniforms: tf.Tensor) -> tf.Tensor:
        """The height and width of the first random window that fits, or of the largest square."""
        area = between(self.options.crop_range, uniforms[:, 0]) * tf.cast(
            tf.reduce_prod(sides), tf.float32
        )
        aspect = between((_LEAST_ASPECT, 1), uniforms[:, 1])
        aspect = tf.where(uniforms[:, 2] < 0.5, 1 / aspect, aspect)
        tries = tf.round(tf.sqrt(tf.stack([area / aspect, area * aspect], 1)))
        extents = tf.concat([tf.maximum(tf.cast(tries, tf.int32), 1), [_square(sides, 1.0)]], 0)
        return extents[tf.where(tf.reduce_all(extents <= sides, 1))[0, 0]]

    def from_pixels(self, image: tf.Tensor) -> tf.Tensor:
        """The resized central square of an image."""
        sides = tf.shape(image)[:2]
        extent = _square(sides, self.options.validation_crop_share)
        return self._window(image, (sides - extent) // 2, extent)

    def _window(self, image: tf.Tensor, start: tf.Tensor, extent: tf.Tensor) -> tf.Tensor:
        window = tf.slice(image, [start[0], start[1], 0], [extent[0], extent[1], 3])
        return tf.image.resize(window, [self.options.image_size] * 2)


def _square(sides: tf.Tensor, fraction: tf.Tensor | float) -> tf.Tensor:
    side = tf.round(fraction * tf.cast(tf.reduce_min(sides), tf.float32))
    return tf.fill([2], tf.maximum(tf.cast(side, tf.int32), 1))


def _jittered(image: tf.Tensor, amounts: tf.Tensor) -> tf.Tensor:
    """The image with contrast, brightness and saturation varied by three `amounts` from -1 to 1."""
    shift = _BRIGHTNESS * amounts[1] * tf.reduce_mean(image)
    image = tf.clip_by_value((1 + _CONTRAST * amounts[0]) * image + shift, 0, 255)
    return tf.image.adjust_saturation(image, 1 + _SATURATION * amounts[2])
