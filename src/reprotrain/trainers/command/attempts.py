"""One seed's attempt at a command, in a fresh copy of its source, and the run that it leaves."""

import re
import secrets
import shutil
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import Event

from reprotrain.base.atomic import replacing_folder, write_file
from reprotrain.base.errors import InputError, RunError
from reprotrain.base.machine.nvidia import nvidia_driver
from reprotrain.base.written import refuse_to_replace
from reprotrain.runs.events import Listener, Notice, RunStarted, TrainingEnded, emit
from reprotrain.runs.folder import RunFolder
from reprotrain.runs.redaction import Redactor
from reprotrain.runs.run_json import GpuSetup, Provenance, RunRecord, Traffic, describe_hardware
from reprotrain.trainers.command.command_lines import DATA, OUT, filled_text
from reprotrain.trainers.command.command_plan import CommandPlan
from reprotrain.trainers.command.command_recipe import MetricSource
from reprotrain.trainers.command.execution import Devices, Execution, visible_gpus
from reprotrain.trainers.command.histories import UnreadableMetricError, scalar_events
from reprotrain.trainers.command.outside_files import OutsideFiles, input_change
from reprotrain.trainers.command.resolving import WORK, Inputs
from reprotrain.trainers.command.stored_output import (
    LOG,
    MAX_LISTED_FILES,
    SUMMARY,
    CommandResult,
    OutputSummary,
    missing_output,
    read_result,
    rewrite_curves,
)
from reprotrain.trainers.command.trees import source_trees as trees
from reprotrain.trainers.command.trees.command_cache import cache_place

MAX_MATCHED_FILES = 64
# The name of an event file has the time, the host and the process.
_AFTER_TFEVENTS = re.compile(r"(?<=tfevents)\..*")


def run_seed(
    plan: CommandPlan,
    inputs: Inputs,
    folder: RunFolder,
    seed: int,
    devices: Devices,
    listeners: Sequence[Listener],
    stop: Event,
) -> CommandResult:
    """Leave a finished run in `folder`, by running the command unless there is one to keep."""
    with folder.claimed():
        with suppress(InputError):  # Nothing resumes, so a failed attempt is of no further use.
            if not folder.record().finished and folder.plan().trainer == plan.trainer:
                folder.clear()
        for earlier in folder.candidates(plan, seed, ""):
            if earlier.record().finished and _is_usable(earlier, plan):
                folder.take_over(earlier)
                result = read_result(folder, plan)
                folder.begin(plan, folder.record())
                rewrite_curves(folder, result)
                emit(Notice(text="It has run before, and is kept", seed=seed), listeners)
                return result
        folder.clear()
        provenance = _provenance(plan, devices)
        record = RunRecord(identity=plan.identity(seed), seed=seed, provenance=provenance)
        folder.begin(plan, record)
        emit(RunStarted(folder=folder.path, seed=seed, done=0, total=1), listeners)
        try:
            attempt = partial(_attempt, plan, inputs, folder, seed, devices, stop)
            result = _read_or_keep(plan, folder, record.identity, attempt)
            write_file(folder.training_csv, result.curves())
            folder.finish(folder.record(), result.output.seconds, Traffic())
        finally:
            emit(TrainingEnded(seed=seed, done=int(folder.record().finished), total=1), listeners)
    return result


def _is_usable(run: RunFolder, plan: CommandPlan) -> bool:
    return not (missing_output(run, plan) or input_change(run))


def _read_or_keep(
    plan: CommandPlan, folder: RunFolder, identity: str, attempt: Callable[[], None]
) -> CommandResult:
    """The result of an attempt. Output that gives none is kept, for a corrected pattern to read."""
    unread = RunFolder(cache_place("unread", identity))
    if unread.record_file.exists() and _is_usable(unread, plan):
        with suppress(UnreadableMetricError):
            result = read_result(unread, plan)
            for name in result.output.files():
                shutil.move(unread.path / name, _new_file(folder, name))
            folder.record().changed(user_code=unread.record().user_code).save(folder.record_file)
            return result
    attempt()
    try:
        return read_result(folder, plan)
    except UnreadableMetricError:
        with replacing_folder(unread.path) as kept:
            for name in (
                *OutputSummary.load(folder.path / SUMMARY).files(),
                folder.record_file.name,
            ):
                shutil.copyfile(folder.path / name, kept / name)
        raise


def _new_file(run: RunFolder, name: str) -> Path:
    """The path for one more of a run's files, which its record names from now on."""
    refuse_to_replace(filter(Path.exists, [run.path / name]), "choose another folder")
    run.record().changed(files=(*run.record().files, name)).save(run.record_file)
    return run.path / name


def _provenance(plan: CommandPlan, devices: Devices) -> Provenance:
    gpus = None
    if devices.gpus:
        driver, visible = nvidia_driver(), visible_gpus()
        cards = dict(zip(visible, (card.name for card in driver.cards), strict=False))
        gpus = GpuSetup(
            cards=tuple(cards.get(g, "GPU") for g in devices.gpus), driver=driver.version
        )
    return Provenance(
        code=plan.source.content_hash,
        versions=plan.environment.versions(),
        hardware=describe_hardware(len(devices.cores)),
        gpus=gpus,
    )


def _attempt(
    plan: CommandPlan, inputs: Inputs, run: RunFolder, seed: int, devices: Devices, stop: Event
) -> None:
    """Run the command, and leave its log, its metrics' files and their summary in `run`."""
    stated, place = plan.stated, cache_place("attempts", secrets.token_hex(8))
    # As a partial folder, it is tidied away by a later attempt if this process is killed.
    with replacing_folder(place) as scratch:
        trees.copy_files(inputs.files, scratch)
        work, out, data = scratch / WORK, scratch / OUT, inputs.data or scratch / DATA
        out.mkdir()
        if not inputs.data and not any(data.glob("*")):  # `prepare` has written where it ran.
            data = work / DATA if (work / DATA).is_dir() else work
        if stated.data_in_source:
            trees.link(work / stated.data_in_source, data)
        relative = stated.values(seed, out=f"../{OUT}")
        sought = {m.kept_as: m for m in stated.metrics.values() if m.file}
        globs = {name: filled_text(str(m.file), relative) for name, m in sought.items()}
        for name, metric in sought.items():
            _discard_results(_matches(scratch, globs[name]), metric)
        before, data_before = _states(scratch), inputs.data and _states(inputs.data, True)
        stand_ins = {data: "{data}", work: ".", out: "{out}", scratch: ".."}
        stand_ins[inputs.python.parents[1] / "lib"] = "{environment}/lib"
        redactor = Redactor(stand_ins, stated.user_variables())
        outside = OutsideFiles(stated, seed)
        values, start = stated.values(seed, data, out), time.monotonic()
        execution = Execution(
            stated, inputs.python, work, values, stated.env, redactor, devices, stop
        )
        execution.run(stated.command, _new_file(run, LOG))
        seconds = time.monotonic() - start
        run.record().changed(user_code=outside.inputs()).save(run.record_file)
        if inputs.data and _states(inputs.data, True) != data_before:
            raise RunError(
                f"{stated.data} changed while it ran; what writes there goes in `prepare`"
            )
        after = _states(scratch)
        written = {scratch / name for name in after if after[name] != before.get(name)}

        def shown(file: Path) -> str:
            return redactor(_AFTER_TFEVENTS.sub("", str(file)).encode(errors="replace")).decode()

        kept, count = dict[str, dict[str, str]](), 0
        for name, metric in sought.items():
            kept[name], files = {}, [f for f in _matches(scratch, globs[name]) if f in written]
            if len(files) > MAX_MATCHED_FILES:
                raise RunError(f"{metric.file} matches more than {MAX_MATCHED_FILES} files")
            for file in files:
                kept[name][copy := f"output-{(count := count + 1)}.log"] = shown(file)
                _store(file, metric, _new_file(run, copy), redactor)
        made = {shown(f): f.lstat().st_size for f in sorted(written)[:MAX_LISTED_FILES]}
        summary = OutputSummary(seconds=seconds, kept=kept, made=made, made_count=len(written))
        summary.save(_new_file(run, SUMMARY))
    shutil.rmtree(place, ignore_errors=True)


def _states(folder: Path, follow_links: bool = False) -> dict[str, tuple[int, int, int]]:
    return trees.file_states(trees.files_in(folder, follow_links))


def _matches(scratch: Path, pattern: str) -> list[Path]:
    """The attempt's files that a metric's `file` names, or the event files in such a folder."""
    found = (path.resolve() for path in (scratch / WORK).glob(pattern))
    files = (f for path in found for f in (path.rglob("*tfevents*") if path.is_dir() else [path]))
    return sorted({file for file in files if file.is_file() and scratch in file.parents})


def _discard_results(files: Iterable[Path], metric: MetricSource) -> None:
    """Remove results that came with the source. A table keeps its header, for rows to follow."""
    for file in files:
        if metric.file_format == "csv":
            with file.open("rb") as table:
                header = next((row for row in table if str(metric.key).encode() in row), b"")
            file.write_bytes(header)
        else:
            file.unlink()


def _store(file: Path, metric: MetricSource, copy: Path, redactor: Redactor) -> None:
    with file.open("rb") as original, copy.open("wb") as stored:
        pieces = iter(partial(original.read, 2**20), b"")
        for piece in scalar_events(file) if metric.file_format == "tensorboard" else pieces:
            stored.write(redactor.feed(piece))
        stored.write(redactor.feed(b""))
