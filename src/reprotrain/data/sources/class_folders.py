"""Reading images from one folder for each class, as in ImageNet's own layout."""

import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path

from reprotrain.data.request import DataRequest
from reprotrain.data.samples import EncodedDataset
from reprotrain.data.sources.labelled_files import (
    TEST_NAMES,
    TRAIN_NAMES,
    VALIDATION_NAMES,
    LabelledFile,
    dataset_from_files,
    read_class_list,
)
from reprotrain.data.sources.user_files import (
    MAX_FOLDER_DEPTH,
    decode_text,
    find_named,
    is_image_name,
    numbered_lines,
    read_text,
    subfolders,
    visible_entries,
    walk_files,
)
from reprotrain.errors import InputError, quoted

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
    """Whether any file in `folder`, or below it, has an image's suffix."""
    return folder.is_dir() and any(is_image_name(entry.name) for entry in walk_files(folder))


def read_folders(folder: Path, request: DataRequest) -> EncodedDataset:
    """The dataset in `folder`, which holds class folders, or a folder of them for each split."""
    enclosing = _unwrapped(folder)
    train_folder, held_out = _split_folders(enclosing[0])
    train = _label_by_subfolder(train_folder)
    if (
        not train
        and request.validation_share == 1
        and (labels := find_named([folder, folder.parent], _LABEL_FILES))
    ):
        classes = read_class_list([folder, folder.parent])
        return dataset_from_files(_label_flat_folder(folder, labels, classes), [], classes, request)
    if not train:
        raise InputError(
            f"{train_folder} has no class folders with images. Put each class in a folder of its "
            "own (unpack ImageNet's archives), or give a CSV of paths and labels"
        )
    classes, validation = read_class_list(enclosing), []
    if held_out and not (validation := _label_by_subfolder(held_out)):
        classes = classes or tuple(sorted({file.label for file in train}))
        validation = _label_flat_folder(
            held_out, find_named([held_out, *enclosing], _LABEL_FILES), classes
        )
    return dataset_from_files(train, validation, classes, request)


def _split_folders(root: Path) -> tuple[Path, Path | None]:
    """The folder of the training classes, and that of the validation images if there is one."""
    folders = subfolders(root)
    by_name = {folder.name.lower(): folder for folder in folders}
    train = next((by_name[name] for name in TRAIN_NAMES if name in by_name), None)
    held_out = next((by_name[n] for n in (*VALIDATION_NAMES, *TEST_NAMES) if n in by_name), None)
    # Without its partner, a folder called `train` may be a class, as it would be among vehicles.
    if train and (held_out or len(folders) == 1 or subfolders(train)):
        for other in (f for f in folders if f not in (train, held_out) and holds_images(f)):
            logger.warning("%s is not read: training images come from %s", other, train)
        return train, held_out
    inner = [{path.name for path in subfolders(folder)} for folder in folders]
    if len(inner) > 1 and len(set.intersection(*inner)) > 1:
        raise InputError(
            f"{folders[0]} and {folders[1]} hold folders of the same names, so they look like "
            "splits rather than classes. Call them train and val, or give a CSV"
        )
    return root, None


def _unwrapped(folder: Path) -> list[Path]:
    """The folder that holds the splits or classes, and then the folders that only wrap it."""
    folders = [folder]
    for _ in range(MAX_FOLDER_DEPTH):
        below = subfolders(folders[0])
        inner = below if len(below) == 1 else [p for p in below if p.name in _KAGGLE_PATH]
        if not (inner and subfolders(inner[0])):
            break
        folders.insert(0, inner[0])
    return folders


def _label_by_subfolder(folder: Path) -> list[LabelledFile]:
    files, left_out = [], []
    for class_folder in subfolders(folder):
        label = decode_text(os.fsencode(class_folder.name))
        for entry in walk_files(class_folder):
            if is_image_name(entry.name):
                files.append(LabelledFile(entry.path, label))
            else:
                left_out.append(entry.path)
    left_out += [entry.path for entry in visible_entries(folder) if is_image_name(entry.name)]
    if files and left_out:
        logger.warning(
            "left out %d files that have no image suffix or no class folder, such as %s",
            len(left_out),
            left_out[0],
        )
    return files


def _label_flat_folder(
    folder: Path, label_file: Path | None, classes: tuple[str, ...]
) -> list[LabelledFile]:
    """The images directly in `folder`, with the classes that `label_file` gives them."""
    images = [Path(entry.path) for entry in visible_entries(folder) if is_image_name(entry.name)]
    if not images or folder.name.lower() in TEST_NAMES:
        logger.warning("%s is not read: it has no class folders with images", folder)
        return []
    if not label_file:
        raise InputError(
            f"{folder} has images but no class folders, so their labels are unknown. Put one of "
            f"{', '.join(_LABEL_FILES)} beside it. The ground truth in ImageNet's devkit will not "
            "do: it numbers the classes in another order"
        )
    lines = {f"{label_file}, line {n}": line for n, line in numbered_lines(read_text(label_file))}
    known = set(classes)
    if all(line in known or line.isdecimal() for line in lines.values()):
        return _labelled_in_order(images, lines, label_file)
    return list(_labelled_by_name(images, lines, label_file, known))


def _labelled_in_order(images: list[Path], lines: dict[str, str], file: Path) -> list[LabelledFile]:
    if len(lines) != len(images):
        raise InputError(f"{file} has {len(lines):,} labels for {len(images):,} images")
    padded = [re.sub(r"\d+", lambda digits: digits[0].zfill(20), image.name) for image in images]
    if padded != sorted(padded):
        raise InputError(
            f"{file} gives labels alone, but the images' names sort otherwise as numbers than as "
            "text; begin each line with its file's name"
        )
    return [
        LabelledFile(str(image), label, origin)
        for image, (origin, label) in zip(images, lines.items(), strict=True)
    ]


def _labelled_by_name(
    images: list[Path], lines: dict[str, str], file: Path, classes: set[str]
) -> Iterator[LabelledFile]:
    by_name = {name.lower(): image for image in images for name in (image.stem, image.name)}
    unlabelled = set(images)
    for number, (origin, line) in enumerate(lines.items()):
        name, *after_name = re.split(r"[,\s]+", line, maxsplit=1)
        rest = after_name[0] if after_name else ""
        image = by_name.get(Path(name).name.lower())
        if image in unlabelled and rest:
            unlabelled.remove(image)
            # Kaggle's file has boxes after the class.
            yield LabelledFile(str(image), rest if rest in classes else rest.split()[0], origin)
        elif number or is_image_name(name):  # The first line may be a header.
            raise InputError(
                f"{origin}: {quoted(line)} does not give a class to an image that is in the "
                "folder and has no class yet"
            )
    if unlabelled:
        raise InputError(f"{file} has no label for {min(unlabelled)}")
