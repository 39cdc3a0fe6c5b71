"""Reading WebDataset: tar files in which `0001.jpg` is beside its label, `0001.cls` or `.json`."""

import json
import tarfile
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from functools import partial
from itertools import groupby, islice
from pathlib import Path, PurePosixPath

from reprotrain.data.file_checks import MAX_FILE_BYTES
from reprotrain.data.request import DataRequest
from reprotrain.data.samples import EncodedDataset, EncodedImage
from reprotrain.data.sources.class_names import find_class_list, is_missing, label_text
from reprotrain.data.sources.columns import LABEL_COLUMNS, column_named, plain_name
from reprotrain.data.sources.labelled_files import LabelledFile, LabelledSplits
from reprotrain.data.sources.reading import Reading, Source
from reprotrain.data.sources.split_names import TEST, TRAIN, UNLABELLED, split_of_file
from reprotrain.data.sources.unpacking import ARCHIVE_ERRORS, TAR_SUFFIXES, Allowance, tar_members
from reprotrain.data.sources.user_files.listing import is_image_name
from reprotrain.data.sources.user_files.text import decode_text
from reprotrain.errors import InputError

_LABEL_SUFFIXES = (".cls", ".cls.txt", ".class", ".label")
_MAX_LABEL_BYTES = 2**20
_MEMBERS_TRIED = 8

_Member = tuple[tarfile.TarFile, tarfile.TarInfo]


def find_webdataset(source: Source) -> Reading | None:
    """The reading of a source whose tar files begin with an image and its label."""
    shards = source.files_ending(*TAR_SUFFIXES)
    shards.sort(key=lambda shard: split_of_file(source.relative(shard)) != TRAIN)
    if not (shards and _begins_with_a_sample(shards[0], source.request)):
        return None
    return Reading(
        f"there are WebDataset shards, {source.listed(shards)}",
        lambda: [*shards, *find_class_list([shards[0].parent, source.root])],
        partial(_read, shards, source),
    )


def _members(shard: Path) -> Generator[_Member, None, None]:
    for tar, member in tar_members(shard, Allowance([shard], on_disk=False)):
        if member.isfile() and not PurePosixPath(member.name).name.startswith("."):
            yield tar, member


def _samples(members: Iterator[_Member], request: DataRequest) -> Iterator[tuple[list[str], str]]:
    """The names of each sample's images, and its label or else an empty text."""

    def key(item: _Member) -> str:
        folder, _, name = item[1].name.rpartition("/")
        return f"{folder}/{name.partition('.')[0]}"

    for _, sample in groupby(members, key):
        images, labels = [], {}
        for tar, member in sample:
            if is_image_name(name := member.name.lower()):
                images.append(member.name)
            elif name.endswith(".json"):
                labels["record"] = _label_in_json(_content(tar, member, _MAX_LABEL_BYTES), request)
            elif name.endswith(_LABEL_SUFFIXES) and not request.label_column:
                labels["own"] = label_text(decode_text(_content(tar, member, _MAX_LABEL_BYTES)))
        if images:
            yield images, labels.get("own") or labels.get("record", "")


def _label_in_json(content: bytes, request: DataRequest) -> str:
    try:
        record = dict(json.loads(content))
    except (ValueError, TypeError, RecursionError):
        return ""
    wanted = [plain_name(request.label_column)] if request.label_column else LABEL_COLUMNS
    position = column_named(list(map(str, record)), wanted)
    return "" if position is None else label_text(list(record.values())[position])


def _content(tar: tarfile.TarFile, member: tarfile.TarInfo, limit: int) -> bytes:
    where = f"{tar.name!s}: {member.name}"
    if member.size > limit:
        raise InputError(f"{where} is larger than the limit of {limit:,} bytes")
    try:
        return stream.read() if (stream := tar.extractfile(member)) else b""
    except ARCHIVE_ERRORS as error:
        raise InputError(f"{where} is truncated or unreadable: {error}") from None


def _begins_with_a_sample(shard: Path, request: DataRequest) -> bool:
    try:
        with closing(members := _members(shard)):
            return any(label for _, label in _samples(islice(members, _MEMBERS_TRIED), request))
    except InputError:  # The reader of archives will say what is wrong with it.
        return False


def _read(shards: list[Path], source: Source) -> EncodedDataset:
    found = LabelledSplits({}, enclosing=[shards[0].parent, source.root])
    for shard in shards:
        start, origin = source.relative(shard), str(shard)
        split = split_of_file(start) or TRAIN
        for images, label in _samples(_members(shard), source.request):
            if split in (TEST, UNLABELLED) and (is_missing(label) or label == "-1"):
                continue
            if is_missing(label) or images[1:]:
                problem = f"{len(images)} images" if images[1:] else "no label in a .cls or .json"
                raise InputError(f"{shard}: the WebDataset sample of {images[0]} has {problem}")
            file = LabelledFile(f"{start}#{images[0]}", label, origin)
            found.splits.setdefault(split, []).append(file)
    return found.dataset(source, partial(_images, shards, source))


def _images(
    shards: list[Path], source: Source, labels: Mapping[str, int]
) -> Iterator[EncodedImage]:
    wanted = {path.partition("#")[0] for path in labels}
    for shard in shards:
        start = source.relative(shard)
        for tar, member in _members(shard) if start.partition("#")[0] in wanted else ():
            if (path := f"{start}#{member.name}") in labels:
                content = _content(tar, member, MAX_FILE_BYTES)
                yield EncodedImage(f"{shard}: {member.name}", labels[path], content, path=path)
