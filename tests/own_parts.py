"""A user's own parts of a recipe, right and wrong."""

import random

import keras
import numpy as np
import tensorflow as tf

from reprotrain.tasks.classification import Classification


def normed(input_shape, classes, width: int = 4):
    layers = keras.layers
    conv = layers.Conv2D(width, 3, kernel_constraint=keras.constraints.MaxNorm(0.3, [0, 1, 2]))
    norm = layers.BatchNormalization(momentum=0.5)
    return keras.Sequential([conv, norm, layers.ReLU(), layers.Flatten(), layers.Dense(classes)])


def noise(image, key, deviation=1.0):
    return image + deviation * tf.random.stateless_normal(tf.shape(image), key)


def halved_in_python(image):
    halved = tf.numpy_function(lambda x: x / 2, [image], tf.float32, stateful=False)
    return tf.ensure_shape(halved, image.shape)


def squared(logits, targets, weight: float = 1):
    return weight * tf.reduce_sum(tf.square(tf.nn.softmax(logits) - targets), 1)


def adagrad(weight, gradient, slots, rate, update, epsilon: float = 0.1):
    total = slots["total"] + gradient**2
    return weight - rate * gradient / tf.sqrt(total / update + epsilon), {"total": total}


def halving(done, peak, every: int):
    return peak / 2 ** (done // every)


def from_the_data(weights, training_images, count: int):
    images, _ = training_images(count)
    return {name: np.full_like(w, images.mean()) for name, w in weights.items() if "beta" in name}


class WithError(Classification):
    def evaluate(self, store, predict, batch_size, peers):
        result = super().evaluate(store, predict, batch_size, peers)
        result.columns["val_error"] = 100 - result.columns["val_acc"]
        return result


def stateful(image):
    return tf.image.random_flip_left_right(image)


def drawn_once(image):
    return image * random.random()


def mean_loss(logits, targets):
    return tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(targets, logits))


def no_slots(weight, gradient):
    return weight - gradient


def forgetful(weight, gradient, slots):
    return weight - gradient - slots["v"], {"velocity": gradient}


def negative(done):
    return -1.0


def no_task(options):
    return options
