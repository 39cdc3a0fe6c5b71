"""Keras `fit` as a contender: stock layers, stock settings and a `tf.data` input pipeline."""

import os
import sys
import time
from pathlib import Path
from typing import Any

from bench import workload
from reprotrain.data.store import Store

JOB = workload.job()
os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
os.environ.update(JOB["environment"])

import keras  # noqa: E402
import tensorflow as tf  # noqa: E402


def conv_norm(x: Any, width: int, stride: int = 1) -> Any:
    x = keras.layers.Conv2D(width, 3, stride, padding="same", use_bias=False)(x)
    return keras.layers.BatchNormalization(momentum=0.97, epsilon=1e-5)(x)


def resnet20() -> Any:
    images = keras.Input((32, 32, 3))
    x = keras.ops.relu(conv_norm(images, workload.STAGE_WIDTHS[0]))
    for width in workload.STAGE_WIDTHS:
        for _ in range(workload.BLOCKS_PER_STAGE):
            extra = width - x.shape[-1]
            branch = conv_norm(keras.ops.relu(conv_norm(x, width, 2 if extra else 1)), width)
            if extra:
                x = keras.layers.AveragePooling2D(1, 2)(x)
                x = keras.ops.pad(x, [[0, 0], [0, 0], [0, 0], [0, extra]])
            x = keras.ops.relu(x + branch)
    return keras.Model(images, keras.layers.Dense(10)(keras.layers.GlobalAveragePooling2D()(x)))


def augment(image: Any, label: Any) -> tuple[Any, Any]:
    image = tf.image.random_flip_left_right(tf.image.per_image_standardization(image))
    return tf.image.random_crop(tf.pad(image, [[4, 4], [4, 4], [0, 0]]), (32, 32, 3)), label


def main() -> None:
    split, size = workload.training_samples(Store(Path(JOB["store"]))), JOB["micro_batch"]
    samples = tf.data.Dataset.from_tensor_slices((split["image"], split["label"]))
    batches = samples.shuffle(len(split["label"])).repeat().map(augment, tf.data.AUTOTUNE)
    model = resnet20()
    assert sum(w.shape.num_elements() for w in model.trainable_weights) == workload.PARAMETERS
    model.compile(
        keras.optimizers.SGD(
            workload.RATE,
            weight_decay=workload.WEIGHT_DECAY,
            gradient_accumulation_steps=JOB["accumulation"] if JOB["accumulation"] > 1 else None,
        ),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=["accuracy"],
    )
    starts = []

    def wait_for_turn(*_: object) -> None:
        if not sys.stdin.readline():
            sys.exit()
        starts.append(time.perf_counter())

    # A round is an epoch of one long `fit`, so that it pays for its set-up only once.
    rounds = keras.callbacks.LambdaCallback(
        on_epoch_begin=wait_for_turn,
        on_epoch_end=lambda *_: workload.answer(time.perf_counter() - starts[-1]),
    )
    model.fit(
        batches.batch(size, drop_remainder=True).prefetch(tf.data.AUTOTUNE),
        epochs=10**6,
        steps_per_epoch=workload.SAMPLES_PER_ROUND // size,
        callbacks=[rounds],
        shuffle=False,
        verbose=0,
    )


main()
