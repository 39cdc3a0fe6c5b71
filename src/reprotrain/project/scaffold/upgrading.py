"""Renewing a project's files, by a three-way merge of the user's, the original and the new one."""

import subprocess
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from tempfile import TemporaryDirectory

from reprotrain.base.atomic import write_file
from reprotrain.base.errors import InputError, RunError
from reprotrain.base.project_root import rooted_at
from reprotrain.base.project_template import (
    TEMPLATE_VERSION,
    VERSION_FILE,
    template_folder,
    template_version,
)
from reprotrain.base.yaml_files import read_mapping
from reprotrain.project.lock import holding_project
from reprotrain.project.paths import PARAMS
from reprotrain.project.scaffold import template
from reprotrain.project.scaffold.template import DEFAULTS, README, read_with_lf


class FileChange(StrEnum):
    """What an upgrade did with one file. Each value completes a sentence about that file."""

    ADDED = "is new"
    REPLACED = "was replaced by the new version"
    MERGED = "has the new version's changes merged with yours"
    REMOVED = "is no longer needed, and was removed"
    OBSOLETE = "is no longer needed, but is kept because you edited it"
    LEFT_DELETED = "stays deleted; `reprotrain init` without --upgrade would put it back"


@dataclass(frozen=True)
class Upgrade:
    """What an upgrade did, with paths relative to the project's root."""

    changes: dict[Path, FileChange]
    # Each file whose edits could not be merged, and the file beside it that has the new version.
    conflicts: dict[Path, Path]

    def __str__(self) -> str:
        lines = [f"{file} {change}." for file, change in self.changes.items()]
        lines += [
            f"{file} is left as it is, because your edits could not be merged. "
            f"Take what you need from {new}, and delete that."
            for file, new in self.conflicts.items()
        ]
        return "\n".join(lines) or "The project's files are up to date."

    def require_merged(self) -> None:
        """Raise a `RunError` that names the files that still have to be merged by hand, if any."""
        if self.conflicts:
            files = ", ".join(map(str, self.conflicts))
            raise RunError(f"once you have merged {files} by hand, upgrade again to finish")


def upgrade_project(folder: Path) -> Upgrade:
    """Renew the files that `create_project` copied into `folder`, and keep the user's edits.

    A file that was not edited is replaced, and an edited one is merged. Where that fails, the
    user's file stays and the new version is written beside it, as FILE.new. params.yaml and
    README.md are never changed, and nothing is committed.
    """
    if not (folder / PARAMS).is_file():
        raise InputError(f"{folder} is not a project, because it has no {PARAMS}")
    if folder.resolve() == template_folder().resolve():
        raise InputError(f"{folder} is reprotrain's own checkout; `git pull` renews it")
    shipped, originals = template.shipped_files(), template.read_originals(folder)
    template.require_git_and_room(folder, shipped)
    version, upgrade = template_version(folder), Upgrade({}, {})
    with rooted_at(folder), holding_project():
        if not (folder / VERSION_FILE).exists():
            _keep_augmentation(folder / DEFAULTS, upgrade)
            # Until every file is renewed, old stages may remain beside a new survey.
            write_file(folder / VERSION_FILE, f"{version}\n")
        for file in sorted(shipped.keys() | originals.keys()):
            if file in (PARAMS, README) and ((folder / file).exists() or file in originals):
                continue
            done = _renew(folder / file, originals.get(file), shipped.get(file))
            if isinstance(done, Path):
                upgrade.conflicts[file] = done.relative_to(folder)
            elif done:
                upgrade.changes[file] = done
        template.write_originals(folder, shipped)
        if not upgrade.conflicts:
            write_file(folder / VERSION_FILE, f"{TEMPLATE_VERSION}\n")
    return upgrade


def _keep_augmentation(file: Path, upgrade: Upgrade) -> None:
    """Write down the default that a project with no version was made under, to keep its maths."""
    if (exists := file.exists()) and "augment_own_models" in read_mapping(file):
        return
    lines = file.read_bytes().splitlines() if exists else []
    kept = [line for line in lines if line.strip() != b"{}"]
    write_file(file.resolve(), b"\n".join([*kept, template.DEFAULTS_TEXT.format("true").encode()]))
    upgrade.changes[DEFAULTS] = FileChange.MERGED if exists else FileChange.ADDED


def _renew(file: Path, original: bytes | None, new: bytes | None) -> FileChange | Path | None:
    """Bring a file from `original` to `new`. Return the change, or on a conflict the new file."""
    if not (file.exists() or file.is_symlink()):
        if new is not None and original is None:
            write_file(file, new)
            return FileChange.ADDED
        return None if new in (None, original) else FileChange.LEFT_DELETED
    # A link may lead to a file that other projects share, so it is never written to.
    is_plain = file.is_file() and not file.is_symlink()
    users_version = read_with_lf(file) if file.is_file() else None
    if new is None:
        if is_unedited := is_plain and users_version == original:
            file.unlink()
        return FileChange.REMOVED if is_unedited else FileChange.OBSOLETE
    if new == users_version:
        return None
    offer = _offer_path(file, new, original)
    if new == original:
        return offer if offer.exists() else None
    if not is_plain or (merged := _merged(users_version, original, new)) is None:
        write_file(offer, new)
        return offer
    mode, has_crlf = file.stat().st_mode, b"\r\n" in file.read_bytes()
    write_file(file, merged.replace(b"\n", b"\r\n") if has_crlf else merged)
    file.chmod(mode)
    return FileChange.REPLACED if users_version == original else FileChange.MERGED


def _offer_path(file: Path, new: bytes, original: bytes | None) -> Path:
    """Return FILE.new, or FILE.new.new and so on where the user has written to that."""
    offer = Path(f"{file}.new")
    if not offer.exists() or (offer.is_file() and read_with_lf(offer) in (new, original)):
        return offer
    return _offer_path(offer, new, original)


def _merged(users_version: bytes | None, original: bytes | None, new: bytes) -> bytes | None:
    """Return the user's version with the changes from `original` to `new`; None on a conflict."""
    if users_version is None or original is None:
        return None
    if users_version == original:
        return new
    with TemporaryDirectory() as temporary:
        versions = {"mine": users_version, "original": original, "new": new}
        for name, content in versions.items():
            Path(temporary, name).write_bytes(content)
        command = ["git", "merge-file", "--stdout", *versions]
        done = subprocess.run(command, cwd=temporary, capture_output=True)
    return None if done.returncode else done.stdout
