"""The files of a run, and the rules for starting in a folder that already has some."""

import csv
import json
import re
import secrets
import string
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import TypeVar

from reprotrain.base.arrays import Arrays
from reprotrain.base.atomic import is_partial, write_file
from reprotrain.base.documents import file_hash, text_hash
from reprotrain.base.errors import InputError
from reprotrain.base.machine.locks import locked
from reprotrain.base.written import keep_copy, refuse_to_replace, remove_files
from reprotrain.recipes.datasets import DataSummary
from reprotrain.recipes.run_plan import RunPlan
from reprotrain.runs.run_json import WEIGHTS_FILE, RunRecord, TimedStep, Traffic
from reprotrain.runs.scores import VALIDATION_CSV, VALIDATION_JSON, Scores
from reprotrain.runs.tensor_files import DamagedFileError, read_arrays

_Plan = TypeVar("_Plan", bound=RunPlan)

WEIGHTS_SUFFIX = ".safetensors"
_NUMBERED_FILE = re.compile(
    r"(ckpt-\d+|weight_avg_(N|exp|ema)_[\d.e-]+)\.safetensors|ckpt-\d+\.score\.json"
)
_SNAPSHOT_FILE = re.compile(r"snapshot-\d+\.(safetensors|damaged)|frozen\.safetensors")
_START_ANEW = "choose another folder, or give --restart to replace it"


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Keep other trainers out. The kernel releases the lock however this process ends."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"cannot make the folder {folder}: {error.strerror}") from None
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(folder, wait=False))
        except BlockingIOError:
            raise InputError(f"another process is training in {folder}") from None
        yield


def file_checksum(path: Path) -> str:
    """A file's SHA-256. Line ends in text do not count, since Git may change them."""
    may_exceed_memory = path.suffix in (WEIGHTS_SUFFIX, ".log")
    return file_hash(path) if may_exceed_memory else text_hash(path)


class RunFolder:
    """The folder of one run, with the paths of its files."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.arguments = path / "arguments.json"
        self.plan_file = path / "plan.json"
        self.record_file = path / "run.json"
        self.timeline_file = path / "timeline.json"
        self.training_csv = path / "training.csv"
        self.log = path / "log.txt"
        self.weights = path / WEIGHTS_FILE
        self.fitted_file = path / f"preprocessing{WEIGHTS_SUFFIX}"
        self.probes_file = path / "probes.json"
        self.early_scores_file = path / "early_scores.json"
        self.scratch = path / "scratch"
        self.frozen_file = self.scratch / f"frozen{WEIGHTS_SUFFIX}"

    @classmethod
    def new(cls, parent: Path, name: str) -> "RunFolder":
        """A folder that does not exist yet, named as Graphcore names them."""
        while True:
            tag = "".join(secrets.choice(string.ascii_uppercase + string.digits) for _ in range(3))
            path = parent / f"{name}_v{version('reprotrain')}_{tag}"
            if not path.exists():
                return cls(path)

    @staticmethod
    def within(path: Path) -> "RunFolder":
        """The run at `path` or, if that is an experiment's folder, its run with the lowest seed."""
        seeds = (file.parent for file in path.glob("seed-*/*.json"))
        return RunFolder(min(seeds, key=lambda seed: (len(seed.name), seed), default=path))

    def checkpoint(self, name: str) -> Path:
        """The file of the checkpoint or average with this name."""
        return self.path / f"{name}{WEIGHTS_SUFFIX}"

    def pruned_score(self, name: str) -> Path:
        """The file that keeps a checkpoint's score after `keep_ckpts` has deleted it."""
        return self.path / f"{name}.score.json"

    def plan(self) -> RunPlan:
        """The run's plan, whichever trainer's it is."""
        return self.plan_as(RunPlan)  # type: ignore[type-abstract]

    def plan_as(self, kind: type[_Plan]) -> _Plan:
        """The run's plan. In reports/reproductions/, all seeds share one in the folder above."""
        shared = self.path.parent / self.plan_file.name
        if not self.plan_file.is_file() and self.record_file.is_file() and shared.is_file():
            return kind.load(shared)
        if not self.plan_file.is_file():
            problem = f"{self.path} is not a run folder: it has no {self.plan_file.name}"
            if (run := self.within(self.path).path) != self.path:
                problem += f". Name one of its runs, such as {run}"
            raise InputError(problem)
        return kind.load(self.plan_file)

    def record(self) -> RunRecord:
        """The content of run.json."""
        return RunRecord.load(self.record_file)

    def require_finished(self) -> None:
        """Raise an `InputError` unless all of the run's updates are done."""
        if not self.record().finished:
            raise InputError(f"{self.path} has not finished training; repeat its command to resume")

    def require_trained_on(self, data: DataSummary) -> None:
        """Raise an `InputError` unless `data` has the content that the run was trained on."""
        if (own := self.plan().scored_on) and data.content_hash != own.content_hash:
            raise InputError(
                f"{self.path} was trained on other data: {own.name} with content hash "
                f"{own.content_hash}, not {data.content_hash}"
            )

    def timeline(self) -> list[TimedStep]:
        """When the pipeline's steps ran in the update before the latest checkpoint."""
        steps = json.loads(self.timeline_file.read_bytes()) if self.timeline_file.exists() else []
        return [TimedStep(*step) for step in steps]

    def fitted(self) -> Arrays:
        """The statistics that preprocessing took from the training data, such as a mean image."""
        return read_arrays(self.fitted_file)[0] if self.fitted_file.exists() else {}

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep other trainers out of the folder while the block runs."""
        with exclusive(self.path):
            self.remove_partial_files()
            yield

    def remove_partial_files(self) -> None:
        """Delete what a killed trainer was in the middle of writing."""
        for folder in (self.path, self.scratch):
            for abandoned in filter(is_partial, folder.glob(".*")):
                abandoned.unlink()

    def earlier_run(self, plan: RunPlan, seed: int) -> RunRecord | None:
        """The run that is here, if any. One with other maths, data or seed is an error."""
        if not self.is_ours():
            # A training that was killed as it began has left only this very plan.
            with suppress(InputError):
                if self.named_files() == [self.plan_file] and not plan.resume_obstacle(self.plan()):
                    return None
            refuse_to_replace(self.named_files(), "choose another folder")
        if not self.record_file.exists():
            if left := [path for path in self._results() if path.exists()]:
                raise InputError(f"{left[0]} is not from a run that can be resumed; {_START_ANEW}")
            return None
        record = self.record()
        other_seed = f"seed is {record.seed}, not {seed}" if record.seed != seed else None
        if obstacle := plan.resume_obstacle(self.plan()) or other_seed:
            raise InputError(f"{self.path} holds a run where {obstacle}; {_START_ANEW}")
        return record

    def candidates(self, plan: RunPlan, seed: int, code: str) -> Iterator["RunFolder"]:
        """The earlier runs that a training here may keep or continue, best first."""
        if record := self.earlier_run(plan, seed):
            required = [self.weights.name] if record.layout else []
            if record.finished and (damage := self.damage(*required)):
                raise InputError(f"{damage}; {_START_ANEW}")
            yield self

    def take_over(self, candidate: "RunFolder") -> None:
        """Make one of the `candidates` the run of this folder.

        Here the only candidate is this folder itself, so there is nothing to do.
        """

    def turn_down(self, candidate: "RunFolder", difference: str) -> None:
        """Refuse one of the `candidates`, which the present code does not repeat."""
        raise InputError(
            f"{candidate.path} holds a run that the present code does not repeat: {difference}; "
            + _START_ANEW
        )

    def has_snapshot(self) -> bool:
        """Whether an unfinished run has anything to resume from."""
        return any(self.scratch.glob(f"snapshot-*{WEIGHTS_SUFFIX}"))

    def damage(self, *required: str) -> str | None:
        """The first file that fails its checksum, or is `required` and missing, as a clause."""
        for name in required:
            if not (self.path / name).is_file():
                return f"{self.path / name} is missing"
        checksums = self.record().checksums
        for file in self._checked_files():
            if file.name in checksums and checksums[file.name] != file_checksum(file):
                return f"{file} is not the file that the run wrote: its checksum differs"
            if not checksums and file.suffix == WEIGHTS_SUFFIX:
                try:
                    read_arrays(file)
                except DamagedFileError as error:
                    return str(error)
        return None

    def checksums(self) -> dict[str, str]:
        """The SHA-256 of each file that training wrote and that never changes."""
        return {file.name: file_checksum(file) for file in self._checked_files()}

    def _checked_files(self) -> list[Path]:
        changing = {VALIDATION_CSV, VALIDATION_JSON}
        changing |= {self.timeline_file.name, self.early_scores_file.name}
        files = (file for file in self._results() if file.parent == self.path and file.is_file())
        return sorted(file for file in files if file.name not in changing)

    def begin(self, plan: RunPlan, record: RunRecord) -> None:
        """Write the plan, and then run.json, which marks the folder as a run."""
        plan = plan.portable()
        arguments = plan.settings() | {"seed": record.seed}
        plan.save(self.plan_file)
        write_file(self.arguments, json.dumps(arguments, indent=2) + "\n")
        record.save(self.record_file)

    def save_timeline(self, steps: Sequence[TimedStep]) -> None:
        """Write the times of one update's pipeline steps, for the report's picture."""
        write_file(self.timeline_file, json.dumps(steps) + "\n")

    def finish(self, record: RunRecord, seconds: float, traffic: Traffic) -> None:
        """Mark the run as finished, with its files' checksums, and delete its snapshots."""
        record.save(self.record_file)  # It may name more files than it did as the run began.
        ending = {
            "finished": True,
            "finished_at": datetime.now(UTC).replace(microsecond=0),
            "training_seconds": round(seconds, 1),
            "traffic": traffic,
            "checksums": self.checksums(),
        }
        record.changed(**ending).save(self.record_file)
        for snapshot in self._snapshots():
            snapshot.unlink()
        with suppress(OSError):  # The user may keep files of their own there.
            self.scratch.rmdir()

    def is_ours(self) -> bool:
        """Whether reprotrain began a run here, as its run.json or else its plan shows."""
        with suppress(InputError):
            return bool(self.record())
        with suppress(InputError):  # A plan alone may be one that the user saved.
            has_more = self.record_file.exists() or self.arguments.exists()
            return has_more and bool(RunPlan.load(self.plan_file))
        return False

    def named_files(self) -> list[Path]:
        """The files here that have the names of a run's files, whoever wrote them."""
        # The record is first, so that an interrupted deletion is never taken for a run.
        files = (self.record_file, *self._results(), self.log, self.arguments, self.plan_file)
        return [file for file in files if file.is_symlink() or file.exists()]

    def own_files(self) -> list[Path]:
        """The files of the run that is here, if any, less those that the user put beside them."""
        checksums = self._recorded_checksums()
        added = {file for file in self._checked_files() if checksums and file.name not in checksums}
        return [file for file in self.named_files() if file not in added] if self.is_ours() else []

    def edited_files(self) -> list[Path]:
        """The run's files that are no longer as it wrote them, where it has a record of that."""
        recorded = ((self.path / name, sha) for name, sha in self._recorded_checksums().items())
        return [file for file, sha in recorded if file.is_file() and file_checksum(file) != sha]

    def keep_edited_validation(self) -> None:
        """Keep a copy of validation.csv beside it, unless it has what validation.json has."""
        if (file := self.path / VALIDATION_CSV).is_file():
            with suppress(InputError, ValueError, csv.Error):
                written = [score.row() for score in Scores.load(self.path / VALIDATION_JSON).rows]
                found = csv.DictReader(file.read_text("utf-8").splitlines())
                pairs = zip(written, found, strict=True)
                if all(ours.get(k, "") == cell for ours, row in pairs for k, cell in row.items()):
                    return
            keep_copy(file, self.path)

    def clear(self) -> None:
        """Remove the files of the run that is here, if any, so that another can begin.

        It raises an `InputError` if a table was edited, or another run would write over a file of
        the user's. Of weights that have changed, as by damage, it keeps a copy.
        """
        own, edited = self.own_files(), self.edited_files()
        if own:
            foreign = [file for file in self.named_files() if file not in own]
            foreign += [file for file in edited if file.suffix != WEIGHTS_SUFFIX]
            refuse_to_replace(foreign, "choose another folder")
            self.keep_edited_validation()
        for file in edited:
            keep_copy(file, self.path)
        for file in own:
            file.unlink()

    def remove(self) -> None:
        """Delete a run in a folder that reprotrain named, and the folder unless more is in it."""
        remove_files(self.named_files(), self.path)

    def _recorded_checksums(self) -> dict[str, str]:
        with suppress(InputError):
            names = {file.name for file in self._results()}
            return {name: sha for name, sha in self.record().checksums.items() if name in names}
        return {}

    def _snapshots(self) -> list[Path]:
        return [file for file in self.scratch.glob("*") if _SNAPSHOT_FILE.fullmatch(file.name)]

    def _results(self) -> list[Path]:
        numbered = sorted(
            file for file in self.path.glob("*") if _NUMBERED_FILE.fullmatch(file.name)
        )
        named = (self.training_csv, self.weights, self.timeline_file, self.fitted_file)
        scores = (self.early_scores_file, self.path / VALIDATION_CSV, self.path / VALIDATION_JSON)
        files = [*named, self.probes_file, *scores, *numbered, *self._snapshots()]
        with suppress(InputError):
            files += [self.path / name for name in self.record().files]
        return list(dict.fromkeys(files))
