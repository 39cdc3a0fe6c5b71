"""Metrics and tasks as a user writes them."""

import keras
import numpy as np
import tensorflow as tf

from reprotrain.tasks.classification import Classification


def linear(input_shape, classes):
    return keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(classes)])


def macro_f1(labels, probabilities):
    guesses = probabilities.argmax(axis=1)
    classes = np.union1d(labels, guesses)[:, None]
    true, guessed = labels == classes, guesses == classes
    return np.mean(2 * (true & guessed).sum(1) / (true.sum(1) + guessed.sum(1)))


def nan_in_validation(logits, targets):
    losses = -tf.reduce_sum(targets * tf.nn.log_softmax(logits), axis=1)
    return losses * np.nan if tf.executing_eagerly() else losses


class WithShareRight(Classification):
    def evaluate(self, store, predict, batch_size, peers):
        result = super().evaluate(store, predict, batch_size, peers)
        result.columns["right"] = result.columns["val_acc"] / 100
        return result


class WithMistakes(Classification):
    def evaluate(self, store, predict, batch_size, peers):
        result = super().evaluate(store, predict, batch_size, peers)
        result.columns["wrong"] = result.samples * (1 - result.columns["val_acc"] / 100)
        return result
