"""A user's own Keras model, with a batch norm, a residual link, a penalty and dropout."""

import keras
from keras import layers


def build(input_shape, classes):
    x = inputs = keras.Input(input_shape)
    x = layers.Conv2D(6, 3, use_bias=False, kernel_regularizer=keras.regularizers.L2(0.01))(x)
    x = layers.Activation("swish")(layers.BatchNormalization(momentum=0.8)(x))
    x = x + layers.SpatialDropout2D(0.2)(layers.Conv2D(6, 1)(x))
    x = layers.GaussianNoise(0.1)(layers.Flatten()(x))
    x = layers.Dropout(0.3)(layers.Dense(12, "tanh")(x))
    return keras.Model(inputs, layers.Dense(classes, "softmax")(x))
