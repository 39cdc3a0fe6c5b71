"""Typed documents: what we store as JSON and what users write as YAML, and their hashes."""

import hashlib
import json
from pathlib import Path
from typing import Any, ClassVar, Self, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import to_jsonable_python

from reprotrain.base.atomic import write_file
from reprotrain.base.errors import InputError, quoted, unknown_name

# The key under which a JSON file has the hash of its own content.
SEAL = "checksum"


def digest(value: Any) -> str:
    """The SHA-256 of plain data, whatever the order of its keys."""
    return hashlib.sha256(
        json.dumps(value, sort_keys=True, default=to_jsonable_python).encode()
    ).hexdigest()


def file_hash(path: Path) -> str:
    """The SHA-256 of a file, which need not fit in memory."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def text_hash(path: Path) -> str:
    """The SHA-256 of a file's text, whichever line ends Git checked it out with."""
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()


def first_problem(error: ValidationError) -> str:
    """The first complaint of a pydantic validation error, as a clause for a message."""
    message = error.errors()[0]["msg"].removeprefix("Value error, ")
    return message[0].lower() + message[1:]


class Document(BaseModel):
    """An immutable set of typed fields, which refuses unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def parse(cls, content: Any, origin: str) -> Self:
        """Validate what a user wrote. `origin` names the file and entry in errors."""
        if not isinstance(content, dict):
            raise InputError(f"{origin}: expected keys and values, got {quoted(content)}")
        for key in content:
            if key not in cls.model_fields:
                raise InputError(f"{origin}: {unknown_name('key', key, cls.model_fields)}")
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            where = error.errors()[0]["loc"]
            subject = f"{where[0]}: " if where else ""
            if where and where[0] in content:
                annotation = cls.model_fields[str(where[0])].annotation
                _parse_parts(annotation, content[where[0]], f"{origin}: {where[0]}")
                subject = f"{where[0]} = {quoted(content[where[0]])}: "
            raise InputError(f"{origin}: {subject}{first_problem(error)}") from None


def _parse_parts(annotation: Any, written: Any, origin: str) -> None:
    """Parse each document within a faulty field alone, so that the error names its own key."""
    if isinstance(written, dict) and get_origin(annotation) is dict:
        for name, entry in written.items():
            _parse_parts(get_args(annotation)[1], entry, f"{origin}: {name}")
    elif isinstance(written, dict):
        for kind in (annotation, *get_args(annotation)):
            if isinstance(kind, type) and issubclass(kind, Document):
                kind.parse(written, origin)


class StoredDocument(Document):
    """A record that is saved as JSON and outlives the program, and so carries a format version."""

    # The fields that a verdict rests on. The file holds their hash, so that an edit can be seen.
    SEALED: ClassVar[tuple[str, ...]] = ()

    format_version: int = 1

    def save(self, path: Path, indent: int | None = 2) -> None:
        """Write the record to `path` as JSON, whole or not at all."""
        text = self.model_dump_json(indent=indent)
        if self.SEALED:
            content = json.loads(text)
            text = json.dumps(content | {SEAL: self._seal_of(content)}, indent=indent)
        write_file(path, text + "\n")

    @classmethod
    def was_edited(cls, path: Path) -> bool:
        """Whether the file's `SEALED` fields fail their hash. That of an old file is unknown."""
        content = read_json(path)
        return SEAL in content and content[SEAL] != cls._seal_of(content)

    @classmethod
    def _seal_of(cls, content: dict[str, Any]) -> str:
        return digest({key: content[key] for key in cls.SEALED if key in content})

    @classmethod
    def load(cls, path: Path) -> Self:
        """The record in the JSON file at `path`, which this release or an earlier one wrote."""
        content, newest = read_json(path), cls.model_fields["format_version"].default
        check_format_version(path, content.get("format_version"), newest)
        if cls.SEALED:
            content.pop(SEAL, None)
        return cls.parse(cls.migrated(content), str(path))

    @classmethod
    def migrated(cls, content: dict[str, Any]) -> dict[str, Any]:
        """What a release stored, as today's fields hold it. The file itself stays as it is."""
        return content


def read_json(path: Path) -> dict[str, Any]:
    """The keys and values in a JSON file, or an `InputError` that names it."""
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} is damaged: expected keys and values, got {quoted(content)}")
    return content


def check_format_version(path: Path, found: Any, newest: int) -> None:
    """Refuse the file at `path` unless its format version, `found`, is from 1 to `newest`."""
    if str(found) not in map(str, range(1, newest + 1)):
        raise InputError(
            f"{path} has format version {str(found)[:20]}, and this reprotrain reads up to "
            f"{newest}; if a newer release wrote it, upgrade"
        )
