"""The network of TensorFlow's tutorial "Convolutional Neural Network (CNN)"."""

import keras
from keras import layers


def cnn(input_shape: tuple[int, ...], classes: int) -> keras.Model:
    """Three convolutions and two dense layers, with Keras's own initialisers."""
    return keras.Sequential(
        [
            keras.Input(input_shape),
            layers.Conv2D(32, 3, activation="relu"),
            layers.MaxPooling2D(),
            layers.Conv2D(64, 3, activation="relu"),
            layers.MaxPooling2D(),
            layers.Conv2D(64, 3, activation="relu"),
            layers.Flatten(),
            layers.Dense(64, activation="relu"),
            layers.Dense(classes),
        ]
    )
