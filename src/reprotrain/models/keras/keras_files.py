"""The weights of a `.keras` file, as the start of a Keras model with the same layers."""

from pathlib import Path

import keras

from reprotrain.base.arrays import Arrays
from reprotrain.errors import InputError
from reprotrain.models.keras.adapter import KerasWeight
from reprotrain.models.piece import Model

_ADVICE = "a function of yours can return keras.saving.load_model(path, compile=False) as the model"


def is_keras_file(source: str) -> bool:
    """Whether the value of `init_path` names a model in Keras's own format."""
    return source.lower().endswith(".keras")


def read_keras_file(source: str, model: Model) -> Arrays:
    """The file's weights under the names of `model`, matched by their order.

    Keras's safe mode is on, so a file with a Lambda's code in it is refused.
    """
    own = [weight for weight in model.weights if isinstance(weight, KerasWeight)]
    if not own:
        raise InputError(f"init_path {source} can only start your own Keras model; {_ADVICE}")
    if not (path := Path(source).expanduser()).is_file():
        raise InputError(f"init_path {source} is missing")
    try:
        saved = keras.saving.load_model(path, compile=False, safe_mode=True).get_weights()
    except Exception as error:
        problem = str(error).strip().partition("\n")[0][:200]
        raise InputError(
            f"Keras cannot load init_path {source}: {problem}. If it has your own layers, {_ADVICE}"
        ) from None
    if len(saved) != len(own):
        raise InputError(
            f"{source} does not fit the model: it has {len(saved)} weight tensors, and the model "
            f"has {len(own)}"
        )
    return {weight.name: saved[weight.number] for weight in own}
