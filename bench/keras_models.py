"""The models and their augmentation, from stock Keras layers and TensorFlow ops."""

from typing import Any

import keras
import tensorflow as tf
from keras import layers

from bench import workload


def _conv_batch_norm(x: Any, width: int, stride: int = 1) -> Any:
    x = layers.Conv2D(width, 3, stride, padding="same", use_bias=False)(x)
    return layers.BatchNormalization(momentum=0.97, epsilon=1e-5)(x)


def resnet20() -> Any:
    """ResNet-20 for CIFAR-10, as a Keras model."""
    images = keras.Input((32, 32, 3))
    x = keras.ops.relu(_conv_batch_norm(images, workload.STAGE_WIDTHS[0]))
    for width in workload.STAGE_WIDTHS:
        for _ in range(workload.BLOCKS_PER_STAGE):
            extra = width - x.shape[-1]
            branch = keras.ops.relu(_conv_batch_norm(x, width, 2 if extra else 1))
            if extra:
                x = layers.AveragePooling2D(1, 2)(x)
                x = keras.ops.pad(x, [[0, 0], [0, 0], [0, 0], [0, extra]])
            x = keras.ops.relu(x + _conv_batch_norm(branch, width))
    return keras.Model(images, layers.Dense(10)(layers.GlobalAveragePooling2D()(x)))


def pad_and_crop(image: Any, label: Any) -> tuple[Any, Any]:
    """One standardised image, mirrored at random and cropped from a padding of 4, and its label."""
    image = tf.image.random_flip_left_right(tf.image.per_image_standardization(image))
    return tf.image.random_crop(tf.pad(image, [[4, 4], [4, 4], [0, 0]]), (32, 32, 3)), label


def _conv_group_norm(x: Any, width: int, size: int = 1, stride: int = 1, groups: int = 1) -> Any:
    x = layers.Conv2D(width, size, stride, "same", groups=groups, use_bias=False)(x)
    return layers.GroupNormalization(workload.NORM_GROUPS)(x)


def efficientnet() -> Any:
    """EfficientNet-B0 with grouped convolutions and group norm, as a Keras model."""
    images = keras.Input((workload.IMAGE_SIZE, workload.IMAGE_SIZE, 3))
    x = keras.ops.silu(_conv_group_norm(images, 32, 3, 2))
    for channels, inner, width, kernel, stride, drop_rate in workload.efficientnet_blocks():
        y = keras.ops.silu(_conv_group_norm(x, inner)) if inner > channels else x
        y = keras.ops.silu(_conv_group_norm(y, inner, kernel, stride, inner // workload.GROUP_DIM))
        pooled = layers.GlobalAveragePooling2D(keepdims=True)(y)
        gate = layers.Dense(inner, "sigmoid")(layers.Dense(channels // 4, "silu")(pooled))
        y = _conv_group_norm(y * gate, width)
        x = x + layers.Dropout(drop_rate, (None, 1, 1, 1))(y) if channels == width else y
    x = layers.GlobalAveragePooling2D()(keras.ops.silu(_conv_group_norm(x, 1280)))
    return keras.Model(images, layers.Dense(workload.CLASSES)(layers.Dropout(0.2)(x)))


def random_window(content: Any, label: Any) -> tuple[Any, Any]:
    """A random window of one JPEG, resized and mirrored at random, and its label."""
    start, extent, _ = tf.image.sample_distorted_bounding_box(
        tf.io.extract_jpeg_shape(content), tf.zeros([1, 0, 4]), use_image_if_no_bounding_boxes=True
    )
    corners = tf.concat([start[:2], extent[:2]], 0)
    image = tf.io.decode_and_crop_jpeg(content, corners, 3, dct_method="INTEGER_FAST")
    image = tf.image.resize(tf.image.random_flip_left_right(image), [workload.IMAGE_SIZE] * 2)
    return image - workload.PIXEL_MEAN, label


MODELS = {
    workload.RESNET: (resnet20, pad_and_crop),
    workload.EFFICIENTNET: (efficientnet, random_window),
}
