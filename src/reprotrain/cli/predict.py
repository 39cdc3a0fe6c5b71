"""`reprotrain predict`"""

import json
from argparse import Namespace
from pathlib import Path

import numpy as np

from reprotrain.data.file_checks import UnreadableFile, check_image
from reprotrain.data.samples import EncodedImage
from reprotrain.errors import InputError
from reprotrain.runs.folder import RunFolder

_IMAGES_AT_ONCE = 16


def run(arguments: Namespace) -> None:
    if arguments.top < 1:
        raise InputError(f"--top is {arguments.top}; it must be 1 or more")
    folder, files = RunFolder.at(arguments.run), arguments.files
    for file in files:  # So that a bad one is named before the wait for TensorFlow.
        _content(file)

    from reprotrain.engine.serving import load_classifier

    classifier = load_classifier(folder, arguments.weights)
    names = [name.decode() for name in classifier.class_names.numpy()]
    for first in range(0, len(files), _IMAGES_AT_ONCE):
        batch = files[first : first + _IMAGES_AT_ONCE]
        shares = classifier.classify(list(map(_content, batch)))["probabilities"].numpy()
        for file, row in zip(batch, shares, strict=True):
            best = [
                (names[n], float(row[n])) for n in np.argsort(-row, kind="stable")[: arguments.top]
            ]
            if arguments.json:
                ranked = [{"class": name, "probability": share} for name, share in best]
                print(json.dumps({"file": str(file), "classes": ranked}))
            else:
                print(f"{file}: {', '.join(f'{name} {share:.3f}' for name, share in best)}")


def _content(file: Path) -> bytes:
    if file.is_dir():
        raise InputError(f"{file} is a folder; name the images in it, as in {file / '*.jpg'}")
    checked = check_image(EncodedImage(str(file), 0, file))
    if isinstance(checked, UnreadableFile):
        raise InputError(checked.problem)
    return checked.image
