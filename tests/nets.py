"""A model that is quick to build, for tests of what happens around training."""

import keras


def rotating(input_shape, classes):
    layers = [keras.layers.RandomRotation(0.1), keras.layers.Flatten(), keras.layers.Dense(classes)]
    return keras.Sequential(layers)


def small(input_shape, classes):
    inputs = keras.Input(input_shape)
    hidden = keras.layers.Dense(16, activation="relu")(keras.layers.Flatten()(inputs))
    return keras.Model(inputs, keras.layers.Dense(classes)(hidden))
