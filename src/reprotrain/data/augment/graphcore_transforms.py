"""Graphcore's image transforms: one for small images, and one for ImageNet's files."""

import tensorflow as tf

from reprotrain.base.machine.cores import usable_cores
from reprotrain.data.augment.pillow_resize import pillow_resized
from reprotrain.data.augment.steps.pixel_values import grey
from reprotrain.data.augment.transform import Sample, Transform, decoded
from reprotrain.recipes.datasets import IMAGENET_DEVIATION, IMAGENET_MEAN
from reprotrain.recipes.options import Options

_PADDING = 4
# Pixels fetched from the store at once, which is also the default validation batch.
_PIXELS_PER_READ = 2**17
_IMAGENET_PIXEL_MEAN = (123.68, 116.78, 103.94)
_PILLOW = "pillow_"


class SmallImageTransform(Transform):
    """The `Transform` of small images: standardise each, and to augment, mirror, pad and crop it.

    Pixels travel as uint8 and are standardised afterwards, so 8-bit input loses nothing.
    """

    def __init__(self, shape: tuple[int, int, int], standardise: bool, mirror: bool = True) -> None:
        self.shape, self.standardise, self.mirror = shape, standardise, mirror
        self.samples_per_read = max(_PIXELS_PER_READ // (shape[0] * shape[1]), 1)
        self.sent_spec = tf.TensorSpec(shape, tf.uint8)
        self.stored_specs = {"image": self.sent_spec}

    def from_pixels(self, image: tf.Tensor) -> tf.Tensor:
        """The image, converted to the size and channels of the training images."""
        image = tf.image.resize(tf.cast(image, tf.float32), self.shape[:2], antialias=True)
        return tf.round(grey(image) if self.shape[2] == 1 else image)

    def on_device(self, pixels: tf.Tensor, draws: tf.Tensor | None, fitted: Sample) -> tf.Tensor:
        """The standardised images, which `draws` also mirror and shift by up to four pixels."""
        images = tf.cast(pixels, tf.float32)
        if self.standardise:
            images = tf.image.per_image_standardization(images)
        if draws is None:
            return images
        height, width, _ = self.shape
        offsets = 2 * _PADDING + 1
        rows = draws[:, 0:1] % offsets + tf.range(height)
        columns = draws[:, 1:2] % offsets + tf.range(width)
        if self.mirror:
            # The padding is symmetric, so mirroring is reading the padded columns backwards.
            mirrored = tf.equal(draws[:, 2:3] % 2, 1)
            columns = tf.where(mirrored, width + 2 * _PADDING - 1 - columns, columns)
        padded = tf.pad(images, [[0, 0], [_PADDING] * 2, [_PADDING] * 2, [0, 0]])
        return tf.gather(
            tf.gather(padded, rows, axis=1, batch_dims=1), columns, axis=2, batch_dims=1
        )


class ImageNetTransform(Transform):
    """The `Transform` of image files: resize a random, perhaps mirrored window of each.

    To evaluate, it resizes the whole image and keeps the centre. Given a `shape`, the images are
    stored as pixels of that shape, and are treated alike.
    """

    samples_per_read = 16

    def __init__(self, options: Options, shape: tuple[int, int, int] | None = None) -> None:
        self.options, self._as_pillow = options, options.resize_method.startswith(_PILLOW)
        self.stored_specs = dict.fromkeys(("image", "boxes"), tf.TensorSpec((), tf.string))
        if shape:
            self.stored_specs = {"image": tf.TensorSpec(shape, tf.uint8)}
        dtype = tf.uint8 if options.eight_bit_io else tf.float32
        self.sent_spec = tf.TensorSpec((options.image_size, options.image_size, 3), dtype)

    def on_host(self, reads: tf.data.Dataset, size: int, augment: bool) -> tf.data.Dataset:
        """Decode, crop and resize the files on several threads, into batches of `size`."""

        @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
        def one(sample: Sample) -> Sample:
            if augment:
                image = self._random_window(sample)
            else:
                image = self.from_pixels(self.decoded(sample["image"]))
            sent = tf.ensure_shape(tf.cast(image, self.sent_spec.dtype), self.sent_spec.shape)
            return {key: value for key, value in sample.items() if key != "boxes"} | {"image": sent}

        threads = min(self.options.pipeline_num_parallel, usable_cores())
        return reads.unbatch().map(one, threads, deterministic=True).batch(size)

    def on_device(self, pixels: tf.Tensor, draws: tf.Tensor | None, fitted: Sample) -> tf.Tensor:
        """The images less ImageNet's channel means, or standardised or raw as the options say."""
        images = tf.cast(pixels, tf.float32)
        if self.options.normalise_input and not self.options.raw_pixels:
            images = (images / 255 - self.options.input_mean) / self.options.input_deviation
        elif not self.options.raw_pixels:
            images -= _IMAGENET_PIXEL_MEAN
        extra = self.options.padding_channels
        return tf.pad(images, [[0, 0], [0, 0], [0, 0], [0, extra]]) if extra else images

    def decoded(self, image: tf.Tensor) -> tf.Tensor:
        """An image as RGB bytes. For Pillow's resize, a JPEG is decoded as exactly as by Pillow."""
        if image.dtype != tf.string or not self._as_pillow:
            return decoded(image)
        return tf.cond(
            tf.io.is_jpeg(image),
            lambda: tf.io.decode_jpeg(image, 3, dct_method="INTEGER_ACCURATE"),
            lambda: decoded(image),
        )

    def from_pixels(self, image: tf.Tensor) -> tf.Tensor:
        """The resized centre of an image."""
        side = self.options.image_size
        sides = tf.shape(image, tf.int64)[:2]
        shorter = tf.reduce_min(sides) if self.options.keep_proportions else sides
        sides = sides * int(side / self.options.validation_crop_share) // shorter
        top, left = tf.unstack((sides - side) // 2)
        return self._resized(image, tf.cast(sides, tf.int32))[top : top + side, left : left + side]

    def _random_window(self, sample: Sample) -> tf.Tensor:
        content, draws = sample["image"], sample["draws"]

        def window(shape: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            start, extent, _ = tf.image.stateless_sample_distorted_bounding_box(
                shape,
                tf.reshape(tf.io.decode_raw(sample.get("boxes", ""), tf.float32), [1, -1, 4]),
                seed=draws[:2],
                min_object_covered=0.1,
                aspect_ratio_range=[0.75, 1.33],
                area_range=[0.05, 1],
                max_attempts=100,
                use_image_if_no_bounding_boxes=True,
            )
            return start, extent

        def from_jpeg() -> tf.Tensor:
            start, extent = window(tf.io.extract_jpeg_shape(content))
            corners = tf.concat([start[:2], extent[:2]], 0)
            return tf.io.decode_and_crop_jpeg(content, corners, 3, dct_method="INTEGER_FAST")

        def from_whole() -> tf.Tensor:
            image = decoded(content)
            return tf.slice(image, *window(tf.shape(image)))

        is_file = content.dtype == tf.string
        cropped = (
            tf.cond(tf.io.is_jpeg(content), from_jpeg, from_whole) if is_file else from_whole()
        )
        if self.options.mirror:
            cropped = tf.cond(draws[2] % 2 == 1, lambda: tf.reverse(cropped, [1]), lambda: cropped)
        return self._resized(cropped, [self.options.image_size] * 2)

    def _resized(self, image: tf.Tensor, sides: tf.Tensor) -> tf.Tensor:
        if self.options.resize_method == "tf1_bilinear":
            # No half-pixel centres and no antialiasing.
            return tf.compat.v1.image.resize_bilinear(image[tf.newaxis], sides)[0]
        if self._as_pillow:
            return pillow_resized(image, sides, self.options.resize_method.removeprefix(_PILLOW))
        resized = tf.image.resize(image, sides, self.options.resize_method, antialias=True)
        return tf.clip_by_value(resized, 0, 255)


def imagenet_standardised(images: tf.Tensor) -> tf.Tensor:
    """Pixels from 0 to 255, standardised by ImageNet's channel means and standard deviations."""
    return (images / 255 - IMAGENET_MEAN) / IMAGENET_DEVIATION
