"""The files under outputs/ that are ours, and keeping DVC and `clean` away from all others.

Each output holds a document of ours, such as run.json or a manifest, which tells what belongs to
it. DVC's record stands in where that is damaged, and shows what has been edited.
"""

import json
import logging
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from reprotrain.base.written import files_below, keep_copy, refuse_to_replace, remove_files
from reprotrain.project.ownership.dvc_record import DvcRecord
from reprotrain.project.ownership.report_files import users_report_files
from reprotrain.project.paths import HERE, ProjectPaths
from reprotrain.runs.folder import RunFolder

logger = logging.getLogger(__name__)

# The names of these runs' folders hold a hash of the run, which no user would have chosen.
_HASHED_RUN = re.compile(
    r"scratch/[^/]+/seed-\d+-[0-9a-f]{12}(-[0-9a-f]{8})?|store/[0-9a-f]{16}/\d{8}-\d{6}-[0-9a-f]{8}"
)
_HASH = r"[0-9a-f]{64}\s*"
_LARGE_SUFFIXES = (".arrow", ".safetensors")


class OwnOutputs:
    """The outputs of the project at `root`, with which all paths begin.

    An output is what lies under one experiment's or dataset's name, or one stored or scratch run.
    """

    def __init__(self, root: Path = Path()) -> None:
        self._paths, self._dvc = ProjectPaths(root), DvcRecord(root)

    def own(self, output: Path) -> list[Path]:
        """The files at or below `output` that reprotrain wrote."""
        if output.is_symlink() and output.is_dir():
            return []
        place, files = output.relative_to(self._paths.root), files_below(output)
        if self._is_hashed_run(output):
            # The store renews a hard link under a hidden name, at which it may be killed.
            return [*RunFolder(output).named_files(), *output.glob(".*.link")]
        describe = _DESCRIBED.get(place) or _DESCRIBED.get(place.parent)
        own = set(describe(output) if describe else ())
        # Plans persist, so DVC lists whatever the user has put among them.
        if not own.issuperset(files) and not (own and place.parent == HERE.plans):
            own.update(self._dvc.listed(output))
        return [file for file in files if file in own]

    def foreign(self, output: Path) -> list[Path]:
        """The user's files at or below `output`."""
        if output.is_symlink() and output.is_dir():
            return [output]
        own = set(self.own(output))
        return [file for file in files_below(output) if file not in own]

    def was_staged(self, output: Path) -> bool:
        """Whether a stage wrote `output` under this name, and the user did not copy it there."""
        paths = self._paths
        if output.parent == paths.data:
            note = paths.source_file(output.name)
        elif output.parent in (paths.runs, paths.validation, paths.plans):
            note = paths.entries / output.name
        else:
            return True
        return bool(self.own(note) or self._dvc.listed(output))

    def in_the_way(self, experiments: Iterable[str], datasets: Iterable[str]) -> list[Path]:
        """The user's files that the stages of these experiments and datasets would delete."""
        outputs = self._of_the_dag(experiments, datasets)
        found = [file for output in outputs for file in self.foreign(output)]
        return users_report_files(self._paths.root) + found

    def make_room(self, experiments: Iterable[str], datasets: Iterable[str]) -> None:
        """Raise an `InputError` if files are `in_the_way`. Keep copies of ours that were edited."""
        experiments, datasets = list(experiments), list(datasets)
        refuse_to_replace(self.in_the_way(experiments, datasets))
        for output in self._of_the_dag(experiments, datasets):
            self._keep_edits(output)

    def delete(self, output: Path) -> None:
        """Delete our files of `output`, and the folders which that leaves empty."""
        self._keep_edits(output)
        for run in map(RunFolder, [output, *output.glob("seed-*")]):
            keep_edited(self._paths, run.edited_files())
        remove_files(self.own(output), output)

    def _keep_edits(self, output: Path) -> None:
        if output != self._paths.fingerprints:  # DVC caches none of these.
            small = (file for file in files_below(output) if file.suffix not in _LARGE_SUFFIXES)
            keep_edited(self._paths, self._dvc.edited(output, small))

    def _of_the_dag(self, experiments: Iterable[str], datasets: Iterable[str]) -> Iterator[Path]:
        paths = self._paths
        yield paths.fingerprints
        yield from (folder / name for name in experiments for folder in paths.by_experiment)
        for name in datasets:
            yield from (paths.data / name, paths.earlier_data / name, paths.source_file(name))
        for folder in (paths.scratch, paths.store):
            yield from filter(self._is_hashed_run, sorted(folder.glob("*/*")))

    def _is_hashed_run(self, output: Path) -> bool:
        return bool(_HASHED_RUN.fullmatch(output.relative_to(self._paths.outputs).as_posix()))


def keep_edited(paths: ProjectPaths, files: Iterable[Path]) -> None:
    """Copy changed files of the outputs to outputs/edited/, before they are written again."""
    for file in files:
        if copy := keep_copy(file, paths.edited / file.parent.relative_to(paths.outputs)):
            logger.warning("%s has changed since it was written; a copy is kept as %s", file, copy)


def _runs(folder: Path) -> Iterator[Path]:
    for run in map(RunFolder, _matching(folder, r"seed-\d+")):
        yield from run.own_files()


def _scores(folder: Path) -> Iterator[Path]:
    for seed in _matching(folder, r"seed-\d+"):
        if _document(seed / "validation.json", "identity", "rows"):
            yield from (seed / "validation.json", seed / "validation.csv")
        yield from _with_text([seed / "skipped.txt"], "The plan switches validation off.*")
    # A kill between the two writes leaves only the table.
    yield from _with_text(folder.glob("seed-*/validation.csv"), "name,iteration,epoch,.*latency.*")


def _plans(folder: Path) -> Iterator[Path]:
    plans = [folder / "plan.json", *_matching(folder / "seeds", r"seed-\d+\.json")]
    if ours := [file for file in plans if _document(file, "recipe", "deviations")]:
        yield from (*ours, folder / "seeds.json")
    if _document(folder / "user_code.json"):
        yield folder / "user_code.json"


def _starts(folder: Path) -> Iterator[Path]:
    for note in _with_text([folder / "from.txt"], r"[\w-]*\s*"):
        yield from (note, folder / "weights.safetensors")
        yield from _matching(folder / "seeds", r"seed-\d+\.safetensors")


def _data(folder: Path) -> Iterator[Path]:
    if _document(folder / "manifest.json", "summary", "classes"):
        yield from _matching(folder, r"manifest\.json|(train|validation|test)\.arrow")


def _source(file: Path) -> list[Path]:
    return [file] if _document(file, "request", "stamp") else []


def _fingerprints(folder: Path) -> Iterator[Path]:
    yield from _with_text(files_below(folder), _HASH)
    # The first release left those of most experiments blank.
    yield from _with_text(folder.glob("experiments/*"), "\n")
    yield from (folder / "experiments" / name for name in ("studies.json", "tracking.json"))


def _file_listings(folder: Path) -> Iterator[Path]:
    for file in folder.glob("*.json"):
        if listing := _document(file, "files"):
            yield from (file, *(folder.parent / place for place in listing["files"].values()))


def _scratch_notes(folder: Path) -> Iterator[Path]:
    yield from _with_text([folder / "retraining.json"], r"\[.*\]")
    yield folder / "failure.txt"


# What belongs to an output, by the output or by the folder that holds it.
_DESCRIBED: dict[Path, Callable[[Path], Iterable[Path]]] = {
    HERE.runs: _runs,
    HERE.validation: _scores,
    HERE.plans: _plans,
    HERE.starts: _starts,
    HERE.entries: lambda file: _with_text([file], _HASH),
    HERE.failures: lambda file: _with_text([file], "It stopped at .*"),
    HERE.data: _data,
    HERE.earlier_data: lambda folder: [*_data(folder / "data"), *_source(folder / "source.json")],
    HERE.sources: _source,
    HERE.fingerprints: _fingerprints,
    HERE.exchange: _file_listings,
    HERE.scratch: _scratch_notes,
}


def _matching(folder: Path, pattern: str) -> list[Path]:
    return [path for path in folder.glob("*") if re.fullmatch(pattern, path.name)]


def _document(file: Path, *keys: str) -> dict[str, Any]:
    """The content of `file` if it is a stored document with these keys, and otherwise nothing."""
    with suppress(OSError, ValueError, RecursionError):
        content = json.loads(file.read_bytes())
        if isinstance(content, dict) and content.keys() >= {"format_version", *keys}:
            return content
    return {}


def _with_text(files: Iterable[Path], pattern: str) -> Iterator[Path]:
    """Those of `files` whose text, up to a million characters, matches `pattern`."""
    for file in filter(Path.is_file, files):
        with file.open(errors="replace") as stream:
            if re.fullmatch(pattern, stream.read(2**20), re.DOTALL):
                yield file
