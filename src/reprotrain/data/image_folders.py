"""Folders of images by class, ImageNet's own layout among them."""

import logging
from collections.abc import Iterator
from pathlib import Path

from reprotrain.data.image_files import (
    TRAIN_NAMES,
    VALIDATION_NAMES,
    LabelledFile,
    assemble,
    read_class_list,
)
from reprotrain.data.images import EncodedDataset
from reprotrain.data.listing import MAX_DEPTH, entries, find, is_image_name, subfolders, walk
from reprotrain.data.request import DataRequest
from reprotrain.data.text_files import numbered_lines, read_text
from reprotrain.errors import InputError

logger = logging.getLogger(__name__)

# Lines of a file's name and its class, or else of classes alone in the order of the names.
_LABEL_FILES = (
    "LOC_val_solution.csv",
    "imagenet_2012_validation_synset_labels.txt",
    "val_labels.txt",
    "val.txt",
)
_KAGGLE_PATH = ("ILSVRC", "Data", "CLS-LOC")


def holds_images(folder: Path) -> bool:
    return folder.is_dir() and any(is_image_name(entry.name) for entry in walk(folder))


def read_folders(folder: Path, request: DataRequest) -> EncodedDataset:
    nearby = _descend(folder)
    root = nearby[0]
    by_name = {path.name.lower(): path for path in subfolders(root)}
    train_folder = next((by_name[name] for name in TRAIN_NAMES if name in by_name), None)
    held_out = next((by_name[name] for name in VALIDATION_NAMES if name in by_name), None)
    # Without its partner, a folder called `train` is a class, as it would be among vehicles.
    if not (train_folder and (held_out or len(by_name) == 1 or subfolders(train_folder))):
        train_folder, held_out = root, None
    if not (train := _by_class(train_folder)):
        raise InputError(
            f"{train_folder} has no class folders with images. Put each class in a folder of its "
            "own (unpack ImageNet's archives), or give a CSV of paths and labels"
        )
    classes, validation = read_class_list(nearby), []
    if held_out and not (validation := _by_class(held_out)):
        classes = classes or tuple(sorted({file.label for file in train}))
        validation = _flat(held_out, find([held_out, *nearby], _LABEL_FILES))
    return assemble(train, validation, classes, request)


def _descend(folder: Path) -> list[Path]:
    """The folder that holds the splits or classes, then those that only wrap it."""
    folders = [folder]
    for _ in range(MAX_DEPTH):
        below = subfolders(folders[0])
        inner = below if len(below) == 1 else [p for p in below if p.name in _KAGGLE_PATH]
        if not (inner and subfolders(inner[0])):
            break
        folders.insert(0, inner[0])
    return folders


def _by_class(folder: Path) -> list[LabelledFile]:
    files, left_out = [], []
    for class_folder in subfolders(folder):
        label = class_folder.name
        for entry in walk(class_folder):
            if is_image_name(entry.name):
                files.append(LabelledFile(entry.path, label))
            else:
                left_out.append(entry.path)
    left_out += [entry.path for entry in entries(folder) if is_image_name(entry.name)]
    if files and left_out:
        logger.warning(
            "left out %d files that have no image suffix or no class folder, such as %s",
            len(left_out),
            left_out[0],
        )
    return files


def _flat(folder: Path, label_file: Path | None) -> list[LabelledFile]:
    images = {Path(e.name).stem.lower(): e.path for e in entries(folder) if is_image_name(e.name)}
    if label_file and images:
        return list(_labelled(images, label_file))
    if folder.name.lower() == "test" or not images:
        logger.warning("%s has no labelled images, so a share of the others is held out", folder)
        return []
    raise InputError(
        f"{folder} has images but no class folders, so their labels are unknown. Put one of "
        f"{', '.join(_LABEL_FILES)} beside it. The ground truth in ImageNet's devkit will not "
        "do: it numbers the classes in another order"
    )


def _labelled(images: dict[str, str], label_file: Path) -> Iterator[LabelledFile]:
    lines = [
        (f"{label_file}, line {number}", line.replace(",", " ").split())
        for number, line in numbered_lines(read_text(label_file))
    ]
    if all(len(words) == 1 for _, words in lines):
        if len(lines) != len(images):
            raise InputError(f"{label_file} has {len(lines):,} labels for {len(images):,} images")
        labels = {stem: (w[0], origin) for stem, (origin, w) in zip(images, lines, strict=True)}
    else:
        labels = {Path(w[0]).stem.lower(): (w[1], origin) for origin, w in lines if len(w) > 1}
    for stem, path in images.items():
        if stem not in labels:
            raise InputError(f"{label_file} has no label for {path}")
        yield LabelledFile(path, *labels[stem])
