"""Editing a YAML file in place, with the user's comments, order and line ends kept."""

import io
import re
from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.error import YAMLError
from ruamel.yaml.tokens import (
    BlockEndToken,
    BlockMappingStartToken,
    BlockSequenceStartToken,
    DocumentStartToken,
    KeyToken,
    ScalarToken,
)

from reprotrain.base.atomic import write_file
from reprotrain.base.errors import InputError

# The comment on a dataset that `add` wrote. One that the user wrote is theirs to remove.
ADDED_DATASET = "removed with its last experiment"
# A section's key, and perhaps that of an entry in it.
_Keys = tuple[str, ...]


@contextmanager
def edited_yaml(path: Path) -> Iterator[CommentedMap]:
    """Yield a YAML file's content, which is written back if the block succeeds."""
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 4096
    original = path.read_bytes()
    try:
        document = yaml.load(text := original.decode("utf-8-sig").replace("\r\n", "\n"))
    except (YAMLError, UnicodeError) as error:
        raise InputError(f"{path} is YAML that DVC cannot read: {error}") from None
    # ruamel gives a heading to the entry before it, which may go or be followed by more.
    sections = _sections(text)
    if has_headings := any(heading for heading, _ in sections.values()):
        document = yaml.load("".join(above for _, above in sections.values()))
    yield document
    yaml.dump(document, dumped := io.StringIO())
    text = _with_headings(dumped.getvalue(), sections) if has_headings else dumped.getvalue()
    mark = BOM_UTF8 if original.startswith(BOM_UTF8) else b""
    line_end = "\r\n" if b"\r\n" in original else "\n"
    file, mode = path.resolve() if path.is_symlink() else path, path.stat().st_mode
    write_file(file, mark + re.sub(r"\r*\n", line_end, text).encode())
    file.chmod(mode)


def _sections(text: str) -> dict[_Keys, tuple[str, str]]:
    """The text in pieces: for each section and entry, its heading and all since the one before.

    No keys stand for the file's end. A heading lies between two of the scanner's tokens, so it is
    never a part of a value.
    """
    sections: dict[_Keys, tuple[str, str]] = {}
    cut = 0
    for keys, end, line, indent in _key_lines(text):
        if keys not in sections:
            # A comment that is indented further belongs to what is above.
            heading = re.compile(rf"^\n*( {{0,{indent}}}#.*)?\Z", re.MULTILINE | re.DOTALL)
            found = heading.search(text, end, line)
            start = 0 if not end else found.start() if found else line
            sections[keys], cut = (text[start:line], text[cut:start]), line
    return sections


def _key_lines(text: str) -> Iterator[tuple[_Keys, int, int, int]]:
    """The lines that start a section or an entry, and then the file's end.

    Each is given as its keys, the end of the content before it, its start and its indentation.
    """
    keys: _Keys = ()
    end = depth = 0
    tokens: list[Any] = list(YAML(typ="base", pure=True).scan(text))
    for token, following in pairwise(tokens):
        at = token.start_mark.index
        line = text.rfind("\n", 0, at) + 1
        depth += isinstance(token, BlockMappingStartToken | BlockSequenceStartToken)
        depth -= isinstance(token, BlockEndToken)
        is_key = isinstance(token, KeyToken) and isinstance(following, ScalarToken)
        if is_key and depth in (1, 2) and not text[line:at].strip():
            keys = (*keys[: depth - 1], following.value)
            yield keys, end, line, at - line
        # A leading `---` is in the first heading, since ruamel drops it and all above it.
        if token.end_mark.index > at and (end or not isinstance(token, DocumentStartToken)):
            end = token.end_mark.index
    yield (), end, tokens[-1].start_mark.index, 0


def _with_headings(text: str, earlier: Mapping[_Keys, tuple[str, str]]) -> str:
    """The text with the `earlier` headings. That of a key that is gone joins the next one's."""
    sections, headings, waiting = _sections(text), {}, ""
    for key, (heading, _) in earlier.items():
        waiting += heading if key in sections or heading.strip() else ""
        if key in sections:
            headings[key], waiting = waiting, ""
    pieces = []
    for key, (own, above) in sections.items():
        heading = headings.get(key, "")
        if (not key and heading.isspace()) or re.search(r"[|>]\d?\+", above):
            heading = heading.lstrip("\n")  # After `|+`, blank lines would add to the value.
        pieces += [above, own, heading]
    return "".join(pieces)


def section_of(document: CommentedMap, name: str) -> Any:
    """Return the mapping under `name`, which is made if it is missing or blank."""
    if not document.get(name):
        document[name] = CommentedMap()
    return document[name]


def inline_list(items: Sequence[Any]) -> CommentedSeq:
    """Return a list that is written on one line, as `[1, 2, 3]`."""
    sequence = CommentedSeq(items)
    sequence.fa.set_flow_style()
    return sequence
