"""Reading ImageNet from TFRecord shards, as TensorFlow's own conversion script writes them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from reprotrain.base.errors import InputError
from reprotrain.base.machine.startup import load_tensorflow
from reprotrain.data.known import KNOWN
from reprotrain.data.request import DataRequest
from reprotrain.data.samples import EncodedDataset, EncodedImage, ImageStream, numbered_classes
from reprotrain.data.sources.class_names import (
    NO_REGRESSION,
    are_unlabelled,
    checked_label,
    find_class_list,
    label_text,
    read_class_list,
)
from reprotrain.data.sources.reading import Reading, Source, subfolders, visible_entries
from reprotrain.data.sources.split_choice import choose_labelled, unless_spare

_SHARD = re.compile(r"([\w -]+)-(\d+)-of-(\d+)(\.tfrecords?)?", re.IGNORECASE)
_SHARD_FOLDERS = ("imagenet-data", "train", "validation", "val", "test")
_LABEL = "image/class/label"
_BOX_EDGES = ("ymin", "xmin", "ymax", "xmax")


def find_tfrecords(source: Source) -> Reading | None:
    """The reading of a source that has TFRecord shards."""
    if not source.is_folder:
        return None
    nearby = [
        source.path,
        *(p for p in subfolders(source.path) if p.name.lower() in _SHARD_FOLDERS),
    ]
    entries = (entry for folder in nearby for entry in visible_entries(folder))
    if not (shards := [Path(entry.path) for entry in entries if _SHARD.fullmatch(entry.name)]):
        return None
    return Reading(
        f"there are TFRecord shards, {source.listed(shards)}",
        lambda: [*shards, *find_class_list([source.path])],
        partial(_read, source.path, shards, source.request),
    )


def _read(folder: Path, shards: list[Path], request: DataRequest) -> EncodedDataset:
    splits = defaultdict[str, list[Path]](list)
    for shard in shards:
        splits[shard.name.rsplit("-", 3)[0]].append(shard)
    classes = read_class_list([folder]) or numbered_classes(KNOWN["imagenet"].class_count)
    labels = {}
    for name, own in splits.items():
        with unless_spare(name, splits, request):
            if len(own) != (promised := int(re.findall(r"\d+", own[0].name)[-1])):
                raise InputError(
                    f"{folder} has {len(own)} {name} shards; their names promise {promised}"
                )
            labels[name] = _first_labels(own)
    choice, _ = choose_labelled(labels, classes, request)
    if not choice.validation and request.validation_share != 1:
        raise InputError(
            f"{folder} has TFRecords, but none with labels named validation-00000-of-...; a label "
            "of -1 is none"
        )
    request.warn_of_unused_share()
    # The script keeps 0 for a background class.
    offset = 1 if request.label_offset is None else request.label_offset

    def stream(names: list[str]) -> ImageStream:
        own = [shard for name in names for shard in splits[name]]
        return ImageStream(partial(_images, own, offset, len(classes)))

    test, names = stream(choice.test) if choice.test else None, choice.names(request)
    train = stream(choice.train) if choice.validation else ()
    validation = stream(choice.validation or choice.train)
    return EncodedDataset(train, validation, classes, upright=False, test=test, names=names)


def _first_labels(shards: list[Path]) -> Counter[str]:
    """As many of a split's labels as show that they are neither withheld nor all equal."""
    counts = Counter[str]()
    for shard in shards:
        for _, features in _records(shard):
            label = features[_LABEL]
            counts.update(map(label_text, (*label.int64_list.value, *label.float_list.value)))
            if len(counts) > 1:
                return counts
        if are_unlabelled(counts):
            break
    return counts


def _records(shard: Path) -> Iterator[tuple[int, Any]]:
    load_tensorflow()
    import tensorflow as tf
    from google.protobuf.message import DecodeError

    number = 0
    try:
        # Unlike tf.data, this runs no op, so training can still set up its devices.
        for record in tf.compat.v1.io.tf_record_iterator(str(shard)):
            yield number, tf.train.Example.FromString(record).features.feature
            number += 1
    except (tf.errors.OpError, DecodeError) as error:
        raise InputError(f"{shard}, record {number} is truncated or damaged: {error}") from None
    if not number:
        raise InputError(f"{shard} is empty")


def _images(shards: list[Path], offset: int, class_count: int) -> Iterator[EncodedImage]:
    for shard in shards:
        for number, features in _records(shard):
            where, labels = f"{shard}, record {number}", features[_LABEL].int64_list.value
            contents = features["image/encoded"].bytes_list.value
            if features[_LABEL].float_list.value:
                raise InputError(f"{where} has a continuous label, and no class: {NO_REGRESSION}")
            if len(contents) != 1 or len(labels) != 1:
                raise InputError(f"{where} needs one image/encoded and one image/class/label")
            edges = [features[f"image/object/bbox/{edge}"].float_list.value for edge in _BOX_EDGES]
            if len(set(map(len, edges))) > 1:
                raise InputError(f"{where}: its boxes have unequal numbers of edges")
            boxes = np.clip(np.nan_to_num(np.array(edges, "<f4").T), 0, 1).tobytes()
            label = checked_label(labels[0], offset, class_count, where)
            yield EncodedImage(where, label, contents[0], boxes, f"{shard.name}#{number}")
