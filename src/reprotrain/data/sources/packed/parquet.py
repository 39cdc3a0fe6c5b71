"""Reading images from Parquet or Arrow shards, as Hugging Face's datasets are published and saved.

The small columns are read first, for the classes and the splits. The images then pass through a
few at a time.
"""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from reprotrain.base.errors import InputError, concerning, quoted
from reprotrain.data.request import DataRequest
from reprotrain.data.samples import EncodedDataset, EncodedImage
from reprotrain.data.sources.class_names import find_class_list, label_text
from reprotrain.data.sources.columns import IMAGE_COLUMNS, Column, column_named, stated_column
from reprotrain.data.sources.labelled_files import LabelledSplits
from reprotrain.data.sources.reading import NoFitError, Reading, Source
from reprotrain.data.sources.split_choice import role_of
from reprotrain.data.sources.split_names import split_named, split_names_of
from reprotrain.data.store.reader import MANIFEST

_SUFFIXES = (".parquet", ".arrow", ".feather")
_ROWS_AT_ONCE = 32
_BUFFER_BYTES = 2**20
_NUMBERED_SHARD = re.compile(r"(.*?)\d+-of-(\d+)")


def find_parquet(source: Source) -> Reading | None:
    """The reading of a source with Parquet or Arrow files that hold images' bytes."""
    files = [f for f in source.files_ending(*_SUFFIXES) if f.name[:6] != "cache-"]
    # What we have prepared is in Arrow files too.
    files = [f for f in files if not (f.suffix == ".arrow" and f.with_name(MANIFEST).exists())]
    if not (shards := [file for file in files if _image_columns(_schema(file))]):
        return None
    return Reading(
        f"there are images' bytes in {source.listed(shards)}",
        lambda: [
            *shards,
            *(image for shard in shards for image in _named_images(shard)),
            *find_class_list([shards[0].parent, source.root]),
        ],
        partial(_read, shards, source),
    )


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        raise NoFitError(
            f"{file} is not a readable Parquet or Arrow file; its download may be unfinished, or "
            f"it may be a pointer of Git LFS ({error})"
        ) from None


def _schema(file: Path) -> pa.Schema:
    with _reading(file), pa.OSFile(str(file)) as stream:
        if file.suffix.lower() == ".parquet":
            return pq.read_schema(stream)
        return _arrow_reader(stream).schema


def _arrow_reader(stream: pa.NativeFile) -> pa.RecordBatchReader:
    """The batches of Arrow's file format, which Feather is, or else of its stream format."""
    is_file = stream.read(6) == b"ARROW1"
    stream.seek(0)
    if not is_file:
        return pa.ipc.open_stream(stream)
    file = pa.ipc.open_file(stream)
    batches = map(file.get_batch, range(file.num_record_batches))
    return pa.RecordBatchReader.from_batches(file.schema, batches)


def _batches(file: Path, columns: list[str]) -> Iterator[pa.RecordBatch]:
    with _reading(file), pa.OSFile(str(file)) as stream:
        if file.suffix.lower() != ".parquet":
            yield from (batch.select(columns) for batch in _arrow_reader(stream))
            return
        # Without a buffer, Arrow would read each group of rows whole.
        shard = pq.ParquetFile(stream, buffer_size=_BUFFER_BYTES, pre_buffer=False)
        for group in range(shard.num_row_groups):
            yield from shard.iter_batches(_ROWS_AT_ONCE, [group], columns, use_threads=False)


def _image_columns(schema: pa.Schema) -> list[str]:
    """The columns of bytes, and those of Hugging Face's pairs of `bytes` and `path`."""
    return [f.name for f in schema if re.match(r"(large_)?binary|struct<.*bytes: ", str(f.type))]


def _named_images(shard: Path) -> list[str]:
    """The files that a shard's cells name, which stand in for missing bytes. It reads no bytes."""
    names, images = [], _image_columns(schema := _schema(shard))
    for field in schema:
        if not (field.name in images and re.search(r"\bpath: ", str(field.type))):
            continue
        # `_batches` would read the bytes beside each path.
        with _reading(shard), pa.memory_map(str(shard)) as stream:
            if shard.suffix.lower() == ".parquet":
                batches = pq.ParquetFile(stream).iter_batches(columns=[f"{field.name}.path"])
            else:
                batches = _arrow_reader(stream)
            for batch in batches:
                names += batch[field.name].field("path").to_pylist()
    return [*filter(os.path.isfile, (str(shard.parent / name) for name in names if name))]


def _image_column(schema: pa.Schema, request: DataRequest) -> str:
    names = _image_columns(schema)
    if (position := stated_column(names, request, "image_column")) is None:
        position = column_named(names, IMAGE_COLUMNS) if names[1:] else 0
    if position is None:
        raise InputError(f"the images could be in any of {quoted(names)}; set image_column to one")
    return names[position]


def _class_names(schema: pa.Schema) -> dict[str, tuple[str, ...]]:
    """The names that Hugging Face keeps for the numbers in each column of labels."""
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {
            column: _distinct(tuple(map(str, feature["names"])))
            for column, feature in features.items()
            if "names" in feature
        }
    return {}


def _require_one_whole_set(shards: list[Path], source: Source) -> None:
    """Refuse several variants of a dataset side by side, and a set with a missing shard."""
    homes, numbered = dict[tuple[str, ...], Path](), defaultdict[tuple[Path, str, int], int](int)
    for shard in shards:
        folders = Path(source.relative(shard)).parts[:-1]
        if role_of(source.relative(shard), source.request) == "train":
            home = tuple(f for f in folders if not (split_named(f) or "=" in f))
            homes.setdefault(home, shard.parent)
        if source.is_folder and (match := _NUMBERED_SHARD.match(shard.name)):
            numbered[shard.parent, match[1], int(match[2])] += 1
    if len(homes) > 1 and not source.request.train_on:
        raise InputError(
            f"{source.path} holds several sets of shards, in {source.listed(homes.values())}; "
            "point data_dir at one"
        )
    for (folder, start, promised), count in numbered.items():
        if count != promised:
            raise InputError(
                f"{folder} has {count} shards named {start}*; their names promise {promised}"
            )


def _read(shards: list[Path], source: Source) -> EncodedDataset:
    _require_one_whole_set(shards, source)
    found = LabelledSplits({}, enclosing=[shards[0].parent, source.root])
    names = split_names_of(map(source.relative, shards))
    roles = {shard: role_of(names[source.relative(shard)], source.request) for shard in shards}
    for shard in sorted(shards, key=lambda shard: (roles[shard] != "train", bool(roles[shard]))):
        whole, classes = names[source.relative(shard)], _class_names(_schema(shard))
        found.add_table(shard, small_columns(shard), whole, source, classes)
    return found.dataset(source, partial(_images, shards, source))


def _distinct(classes: tuple[str, ...]) -> tuple[str, ...]:
    """The names, with its number after each that an earlier class has too."""
    first = {name: number for number, name in reversed(list(enumerate(classes)))}
    return tuple(name if first[name] == n else f"{name} ({n})" for n, name in enumerate(classes))


def small_columns(shard: Path) -> list[Column]:
    """The columns of a Parquet or Arrow file as text, but for those of bytes or embeddings."""
    cells = {
        f.name: list[str]()
        for f in _schema(shard)
        if not re.search("binary|struct|list<.*(float|double)", str(f.type))
    }
    for batch in _batches(shard, list(cells)) if cells else ():
        for name, column in cells.items():
            column += map(label_text, batch[name].to_pylist())
    return list(cells.items())


def _images(
    shards: list[Path], source: Source, labels: Mapping[str, int]
) -> Iterator[tuple[str, EncodedImage]]:
    wanted = {path.rpartition("#")[0] for path in labels}
    for shard in (shard for shard in shards if source.relative(shard) in wanted):
        with concerning(str(shard)):
            column = _image_column(_schema(shard), source.request)
        cells = (cell for batch in _batches(shard, [column]) for cell in batch[0])
        for row, cell in enumerate(cells):
            if (path := f"{source.relative(shard)}#{row}") not in labels:
                continue
            content, name = cell.as_py(), None
            if isinstance(content, dict):
                content, name = content["bytes"], content.get("path")
            content = content or (shard.parent / name if name else b"")
            shown = f"{path} ({name})" if name else path
            yield path, EncodedImage(f"{shard}, row {row}", labels[path], content, path=shown)
