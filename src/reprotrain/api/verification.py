"""Verifying stored runs on demand: finding them and their data, and replaying them.

A replay repeats parts of a run with the present code, and compares the results. The record is the
runs that a project keeps in reports/reproductions/.
"""

import logging
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from reprotrain.base.errors import InputError, unknown_name
from reprotrain.base.written import WrittenFiles
from reprotrain.data.prepare import find_cached, find_stores, prepare_cached
from reprotrain.data.request import DataRequest
from reprotrain.data.store.reader import Store
from reprotrain.project.outcomes import change_since_resolving
from reprotrain.project.params import read_params
from reprotrain.project.paths import HERE
from reprotrain.recipes.datasets import DataSummary
from reprotrain.recipes.settings import Settings
from reprotrain.report.claims import read_claims
from reprotrain.report.reproductions.entry_checks import VERDICT, has_checksums
from reprotrain.report.reproductions.evidence import read_verdict, recorded_outcome
from reprotrain.runs.folder import RunFolder
from reprotrain.runs.integrity import edited_evidence, not_as_written
from reprotrain.runs.run_json import Replay
from reprotrain.trainers.registry import trainer_for

logger = logging.getLogger(__name__)


def verify_runs(target: str | Path, settings: Settings) -> Iterator[tuple[Path, Replay]]:
    """Replay each run of a folder, an experiment or an entry of the record, and change none.

    `settings` may name a `device`, and the data's source as `data_dir` and so on.
    """
    source = {key: value for key, value in settings.items() if key != "device"}
    for run in find_runs(target):
        if difference := _edited_file(run):
            yield run.path, Replay(difference=difference)
            continue
        data, device = partial(_data_folder, run, source), settings.get("device")
        found = trainer_for(run.plan()).replay(run, _validation(run), data, device)
        checksums = run.record().checksums
        if present := [name for name in checksums if (run.path / name).is_file()]:
            found.agreed.insert(0, f"the checksums of {len(present)} of {len(checksums)} files")
        if (entry := _entry_of(run)) and has_checksums(entry):
            found.agreed.insert(0, "the checksums of the entry's files, and its verdict")
        elif entry:
            found.agreed.insert(0, "the entry's verdict, with its plan and CSVs")
            found.skipped.append("the entry's checksums: it has none, until `reprotrain record`")
        yield run.path, found


def _edited_file(run: RunFolder) -> str | None:
    """What shows that a file which the run's verdict rests on was changed, as a clause."""
    validation = _validation(run)
    if difference := edited_evidence(run, validation):
        return difference
    if entry := _entry_of(run):
        return _edit_in_entry(entry)
    if validation == run.path:
        return None
    plan = validation.parents[2] / HERE.plan_file(validation.parent.name).relative_to(HERE.outputs)
    return not_as_written(plan) if plan.is_file() and run.plan().was_edited(plan) else None


def _entry_of(run: RunFolder) -> Path | None:
    """The entry of the record that holds a run, if one does."""
    folder = run.path.parent if run.path.name else run.path.resolve().parent
    verdict = folder / VERDICT
    return folder if verdict.is_file() or verdict in WrittenFiles(folder).changed() else None


def _edit_in_entry(entry: Path) -> str | None:
    claims = read_claims()
    try:
        stored, verdict = read_verdict(entry)["verdict"], recorded_outcome(entry, claims).verdict
    except InputError as error:
        return str(error)
    if stored == verdict:
        return None
    return (
        f"{entry / VERDICT} says {stored}, and by today's rule its files give {verdict}; "
        "`reprotrain record` judges it again"
    )


def find_runs(target: str | Path) -> list[RunFolder]:
    """The runs that a folder, an experiment's name or the name of a recorded entry stands for."""
    name, folders, known = str(target), [Path(target).expanduser()], []
    if HERE.params.is_file() and not _runs_in(folders[0]):
        params = read_params()
        known = [*params.experiments, *(p.name for p in HERE.reproductions.glob("[!.]*/"))]
        folders += [HERE.runs / name, HERE.reproductions / name]
        if name in params.experiments and (change := change_since_resolving(params, name)):
            logger.warning("%s: %s. This is about the runs that it has", name, change)
    if runs := next(filter(None, map(_runs_in, folders)), None):
        return runs
    if name in known:
        raise InputError(f"experiment {name} has no finished run; run `dvc repro` first")
    if folders[0].exists() or not known:
        raise InputError(f"{target} is not a run folder: it has no run.json and no seed-N folder")
    raise InputError(unknown_name("experiment or run folder", name, known))


def _runs_in(folder: Path) -> list[RunFolder]:
    records = [*folder.glob("run.json")] or sorted(folder.glob("seed-*/run.json"))
    return [RunFolder(record.parent) for record in records]


def find_data(run: RunFolder, wanted: DataSummary, source: Settings) -> Store:
    """The data that a run was trained on: from `source`, or else wherever it can be found."""
    if source:
        named: Settings = {"dataset": wanted.name}
        store = prepare_cached(DataRequest(**named | source))
    else:
        store = next(stores_at_hand(run, wanted), None) or find_cached(wanted)
    run.require_trained_on(store.manifest.summary)
    return store


def _data_folder(run: RunFolder, source: Settings, wanted: DataSummary) -> Path:
    return find_data(run, wanted, source).folder


def stores_at_hand(run: RunFolder, wanted: DataSummary) -> Iterator[Store]:
    """Yield the wanted data from the run's project, the current one, the cache or $DATA_DIR."""
    projects = (*run.path.resolve().parents, Path())
    yield from find_stores(wanted, (root / HERE.data for root in projects))
    if wanted.match in ("hash", "counts") and (folder := os.environ.get("DATA_DIR")):
        with suppress(InputError):
            store = prepare_cached(DataRequest(dataset=wanted.name, data_dir=folder))
            if store.manifest.summary.holds(wanted):
                yield store


def _validation(run: RunFolder) -> Path:
    """The folder of a run's validation files, which a project keeps apart from the run."""
    *outputs, runs, experiment, seed = ("", "", "", *run.path.resolve().parts)
    apart = Path(*outputs, HERE.validation.name, experiment, seed)
    return apart if runs == HERE.runs.name and apart.is_dir() else run.path
