"""DVC's record of what stages wrote: dvc.lock, and the listings of folders in its cache.

It covers what earlier releases wrote, and what `dvc pull` and `dvc checkout` bring. It is read
without DVC, which takes seconds to start.
"""

import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import yaml
from configobj import ConfigObj, ConfigObjError

from reprotrain.base.written import files_below
from reprotrain.project.paths import ProjectPaths

_FOLDER_SUFFIX = ".dir"


class DvcRecord:
    """What DVC has on record for the project at `root`. Paths begin with `root`."""

    def __init__(self, root: Path = Path()) -> None:
        self._paths = ProjectPaths(root)

    def listed(self, output: Path) -> dict[Path, str]:
        """The MD5 of each file that dvc.lock has at or below `output`, as far as it can be told."""
        listing: dict[Path, str] = {}
        for path in (output, output / "seeds", output / "weights.safetensors"):
            if md5 := self._outputs.get(path):
                listing |= self._listing(path, md5)
        return listing

    def unchanged(self, output: Path) -> set[Path]:
        """The files of `output` that are as a stage left them, in this commit or in another."""
        now = _md5s(files_below(output))
        whole = _folder_md5(output, now) if output.is_dir() else now.get(output, "")
        if self._cached(whole).is_file():
            return set(now)
        return {file for file, _ in now.items() & self.listed(output).items()}

    def edited(self, output: Path, files: Iterable[Path]) -> list[Path]:
        """Those of an output's `files` whose content no stage on record has written."""
        listed = self.listed(output)
        now = _md5s(file for file in files if file in listed)
        return [f for f, md5 in now.items() if md5 != listed[f] and not self._cached(md5).is_file()]

    def _listing(self, path: Path, md5: str) -> dict[Path, str]:
        if not md5.endswith(_FOLDER_SUFFIX):
            return {path: md5}
        with suppress(OSError, ValueError):
            entries = json.loads(self._cached(md5).read_bytes())
            return {path / entry["relpath"]: entry["md5"] for entry in entries}
        # Without the cache, the folder's own hash still vouches for the whole. Data is too large.
        if path.parent != self._paths.data and path.is_dir():
            now = _md5s(files_below(path))
            return now if _folder_md5(path, now) == md5 else {}
        return {}

    def _cached(self, md5: str) -> Path:
        return self._cache / "files" / "md5" / md5[:2] / md5[2:]

    @cached_property
    def _cache(self) -> Path:
        dvc = self._paths.dvc_cache.parent
        for file in (dvc / "config.local", dvc / "config"):
            with suppress(ConfigObjError, KeyError):
                return dvc / Path(ConfigObj(str(file))["cache"]["dir"]).expanduser()
        return self._paths.dvc_cache

    @cached_property
    def _outputs(self) -> dict[Path, str]:
        # A lock file that is missing or in conflict vouches for nothing.
        with suppress(OSError, yaml.YAMLError, AttributeError, KeyError, TypeError):
            lock = yaml.load(self._paths.dvc_lock.read_bytes(), yaml.CBaseLoader)
            outputs = (out for stage in lock["stages"].values() for out in stage.get("outs", ()))
            return {self._paths.root / out["path"]: out.get("md5", "") for out in outputs}
        return {}


def _md5s(files: Iterable[Path]) -> dict[Path, str]:
    found = {}
    for file in filter(Path.is_file, files):
        with file.open("rb") as stream:
            md5 = hashlib.file_digest(stream, lambda: hashlib.md5(usedforsecurity=False))
        found[file] = md5.hexdigest()
    return found


def _folder_md5(folder: Path, md5s: dict[Path, str]) -> str:
    """The hash that DVC gives a folder with these files."""
    by_name = {file.relative_to(folder).as_posix(): md5 for file, md5 in md5s.items()}
    listing = json.dumps([{"md5": md5, "relpath": name} for name, md5 in sorted(by_name.items())])
    return hashlib.md5(listing.encode(), usedforsecurity=False).hexdigest() + _FOLDER_SUFFIX
