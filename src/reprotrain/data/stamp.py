"""Cheap values that change when a source does. Sizes and times are read, never an image."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from reprotrain.data.htk import find_scripts, read_script
from reprotrain.data.image_table import find_tables, read_rows
from reprotrain.data.listing import entries, walk
from reprotrain.data.map_files import find_maps, read_lines
from reprotrain.data.pronunciations import find_dictionaries
from reprotrain.data.request import DataRequest
from reprotrain.documents import digest


def files_stamp(paths: Iterable[str | Path]) -> str:
    stamp = hashlib.sha256()
    for path in paths:
        try:
            stat = os.stat(path)  # noqa: PTH116 (a Path for each of a million files is slow)
            state = f"{stat.st_size} {stat.st_mtime_ns}"
        except (OSError, ValueError):
            state = "absent"
        stamp.update(os.fsencode(f"{path} {state}\n"))
    return stamp.hexdigest()


def request_stamp(request: DataRequest) -> str:
    settings = request.model_dump(exclude={"data_dir"}, exclude_defaults=True)
    if not (path := request.path):
        return digest(settings)
    # A table's paths start from its own folder, even if it is a link to a file elsewhere.
    absolute = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
    return digest([settings, _source_stamp(absolute)])


def _lists_stamp(lists: list[Path]) -> str:
    """With the class list, which is beside them."""
    beside = (entry.path for entry in entries(lists[0].parent) if entry.name.endswith(".txt"))
    return files_stamp([*lists, *beside])


def _source_stamp(path: Path) -> list[str]:
    if maps := find_maps(path):
        files = dict.fromkeys(line.file for map_file in maps for line in read_lines(map_file))
        return [_lists_stamp(maps), files_stamp(files)]
    if tables := find_tables(path):
        # A table may point anywhere.
        listed = (row.path for table in tables for row in read_rows(table))
        return [_lists_stamp(tables), files_stamp(listed)]
    if scripts := find_scripts(path):
        archives = dict.fromkeys(u.file for script in scripts for u in read_script(script))
        return [files_stamp(entry.path for entry in entries(path)), files_stamp(archives)]
    if path.is_dir():
        return [files_stamp(entry.path for entry in walk(path))]
    # A dictionary's vocabulary is beside it.
    return [files_stamp(find_dictionaries(path.parent) if find_dictionaries(path) else [path])]
