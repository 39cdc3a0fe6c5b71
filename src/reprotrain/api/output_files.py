"""The single files that are written where the user says, such as that of --csv."""

from itertools import count
from pathlib import Path

from reprotrain.base.atomic import write_file
from reprotrain.base.documents import digest
from reprotrain.base.errors import InputError
from reprotrain.base.machine.user_cache import cache_folder
from reprotrain.base.written import WrittenFiles


def write_output(file: Path, content: bytes) -> None:
    """Write `file`, or raise an `InputError` if the user has one there that is not empty."""
    written = _record_of(file)
    try:
        written.write(file, content)
    except OSError as error:
        # With a read-only cache there is no record, which costs only a refusal the next time.
        if not Path(error.filename or "").is_relative_to(cache_folder()) or written.foreign(file):
            raise
        write_file(file, content)


def require_free_output(file: Path) -> None:
    """Raise an `InputError` now if `write_output` would not replace what is at `file`."""
    if file.is_dir():
        raise InputError(f"{file} is a folder; name a file")
    if parent := next(filter(Path.is_file, file.parents), None):
        raise InputError(f"{parent} is a file, so it cannot hold {file.name}")
    _record_of(file).require_free(file)


def free_name(file: Path) -> Path:
    """Return `file` or, if that is the user's, the first of NAME-2, NAME-3 ... that is not."""
    names = (file.with_stem(f"{file.stem}-{n}") if n > 1 else file for n in count(1))
    return next(name for name in names if not _record_of(name).foreign(name))


def _record_of(file: Path) -> WrittenFiles:
    """A file's own record. It is in the cache, so that the user's folder gains nothing else."""
    name = digest(ascii(str(file.parent.resolve() / file.name)))[:32]
    written = WrittenFiles(file.parent, record=cache_folder() / "written" / f"{name}.json")
    if file.is_file() and not file.stat().st_size:  # As mktemp leaves it.
        written.adopt([file])
    return written
