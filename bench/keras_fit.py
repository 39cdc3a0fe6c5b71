"""Keras `fit` as a contender: stock layers, stock settings and a `tf.data` input pipeline."""

import os
import sys
import time

from bench import workload

JOB = workload.job()
os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
os.environ.update(JOB["environment"])

import keras  # noqa: E402
import tensorflow as tf  # noqa: E402

from bench.keras_models import MODELS  # noqa: E402


def main() -> None:
    """Train for one round whenever the harness asks, and answer with its seconds."""
    split, size = workload.training_samples(JOB["store"]), JOB["micro_batch"]
    build, augment = MODELS[JOB["model"]]
    samples = tf.data.Dataset.from_tensor_slices((split["image"], split["label"]))
    batches = samples.shuffle(len(split["label"])).repeat().map(augment, tf.data.AUTOTUNE)
    model = build()
    parameters = sum(weight.shape.num_elements() for weight in model.trainable_weights)
    assert parameters == workload.PARAMETERS[JOB["model"]]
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
        steps_per_epoch=JOB["samples"] // size,
        callbacks=[rounds],
        shuffle=False,
        verbose=0,
    )


main()
