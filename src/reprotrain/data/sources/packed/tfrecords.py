"""Reading ImageNet from TFRecord shards, as TensorFlow's own conversion script writes them."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from reprotrain.base.startup import load_tensorflow
from reprotrain.data.known import KNOWN
from reprotrain.data.request import DataRequest
from reprotrain.data.samples import EncodedDataset, EncodedImage, ImageStream, numbered_classes
from reprotrain.data.sources.class_names import checked_label, find_class_list, read_class_list
from reprotrain.data.sources.reading import Reading, Source
from reprotrain.data.sources.split_names import VALIDATION, check_fixed_split
from reprotrain.data.sources.user_files.listing import subfolders, visible_entries
from reprotrain.errors import InputError

_SHARD = re.compile(r"(train|validation)-(\d+)-of-(\d+)(\.tfrecords?)?", re.IGNORECASE)
_SHARD_FOLDERS = ("imagenet-data", "train", "validation", "val")
_BOX_EDGES = ("ymin", "xmin", "ymax", "xmax")


def find_tfrecords(source: Source) -> Reading | None:
    """The reading of a source that has TFRecord shards."""
    if not (shards := find_shards(source.path)):
        return None
    return Reading(
        f"there are TFRecord shards, {source.listed(shards)}",
        lambda: [*shards, *find_class_list([source.path])],
        partial(read_shards, source.path, shards, source.request),
    )


def find_shards(folder: Path) -> list[Path]:
    """The TFRecord shards in `folder`, or in its subfolders for splits."""
    if not folder.is_dir():
        return []
    nearby = [folder, *(p for p in subfolders(folder) if p.name.lower() in _SHARD_FOLDERS)]
    return [
        Path(e.path) for place in nearby for e in visible_entries(place) if _SHARD.fullmatch(e.name)
    ]


def read_shards(folder: Path, shards: list[Path], request: DataRequest) -> EncodedDataset:
    """The dataset in these shards, none of which may be missing."""
    check_fixed_split(VALIDATION, request)
    classes = read_class_list([folder]) or numbered_classes(KNOWN["imagenet"].class_count)
    # The script keeps 0 for a background class.
    offset = 1 if request.label_offset is None else request.label_offset
    train, validation = (
        ImageStream(partial(_images, _whole_split(folder, shards, name), offset, len(classes)))
        for name in ("train", "validation")
    )
    return EncodedDataset(train, validation, classes, upright=False)


def _whole_split(folder: Path, shards: list[Path], split: str) -> list[Path]:
    if not (split_shards := [shard for shard in shards if shard.name.lower().startswith(split)]):
        raise InputError(f"{folder} has TFRecords, but none named {split}-00000-of-...")
    promised = int(re.findall(r"\d+", split_shards[0].name)[1])
    if len(split_shards) != promised:
        raise InputError(
            f"{folder} has {len(split_shards)} {split} shards; their names promise {promised}"
        )
    return split_shards


def _images(shards: list[Path], offset: int, class_count: int) -> Iterator[EncodedImage]:
    load_tensorflow()
    import tensorflow as tf
    from google.protobuf.message import DecodeError

    for shard in shards:
        number = 0
        try:
            # Unlike tf.data, this runs no op, so training can still set up its devices.
            for record in tf.compat.v1.io.tf_record_iterator(str(shard)):
                features = tf.train.Example.FromString(record).features.feature
                image = _image(f"{shard}, record {number}", features, offset, class_count)
                yield image._replace(path=f"{shard.name}#{number}")
                number += 1
        except (tf.errors.OpError, DecodeError) as error:
            raise InputError(f"{shard}, record {number} is truncated or damaged: {error}") from None
        if not number:
            raise InputError(f"{shard} is empty")


def _image(where: str, features: Any, offset: int, class_count: int) -> EncodedImage:
    contents = features["image/encoded"].bytes_list.value
    labels = features["image/class/label"].int64_list.value
    if len(contents) != 1 or len(labels) != 1:
        raise InputError(f"{where} needs one image/encoded and one image/class/label")
    edges = [features[f"image/object/bbox/{edge}"].float_list.value for edge in _BOX_EDGES]
    if len(set(map(len, edges))) > 1:
        raise InputError(f"{where}: its boxes have unequal numbers of edges")
    boxes = np.clip(np.nan_to_num(np.array(edges, "<f4").T), 0, 1)
    label = checked_label(labels[0], offset, class_count, where)
    return EncodedImage(where, label, contents[0], boxes.tobytes())
