"""A project's store of runs, and how the runs in its outputs get there."""

import json
import logging
import os
import stat
from contextlib import suppress
from functools import cache
from pathlib import Path

from reprotrain.base.atomic import write_file
from reprotrain.base.documents import digest
from reprotrain.base.errors import InputError, unknown_name
from reprotrain.project.ownership.own_outputs import keep_edited
from reprotrain.project.params import read_params
from reprotrain.project.paths import HERE, ProjectPaths
from reprotrain.project.run_store import RunStore, damage_in
from reprotrain.recipes.run_plan import RunPlan
from reprotrain.runs.folder import RunFolder, exclusive
from reprotrain.runs.scores import VALIDATION_CSV, VALIDATION_JSON, Scores

logger = logging.getLogger(__name__)

STORE = RunStore(HERE.store)


def planned_runs(experiment: str, paths: ProjectPaths = HERE) -> dict[int, RunPlan]:
    """The plan of each seed that the resolve stage gave an experiment's train stage."""
    seeds, load = json.loads(paths.seeds_file(experiment).read_bytes()), cache(RunPlan.load)
    return {seed: load(paths.seed_plan_file(experiment, seed)) for seed in seeds}


def keep_finished_runs(experiment: str = "*", paths: ProjectPaths = HERE) -> None:
    """Put the runs that the outputs hold into the store, before DVC can delete them.

    They may have come from `dvc pull`, from DVC's cache or from an earlier release.
    """
    store = RunStore(paths.store)
    for run in map(RunFolder, paths.scratch.glob(f"{experiment}/seed-*")):
        if not run.is_ours():
            continue
        # One that is being trained has no lock of its own, but its experiment has.
        with suppress(InputError), exclusive(run.path.parent):
            keep_if_finished(run, store)
    # The sizes and times of the published runs whose checksums were right when last read.
    checked, checked_file = {}, paths.store / ".checked.json"
    with suppress(OSError, ValueError):
        checked = dict(json.loads(checked_file.read_bytes()))
    for run in map(RunFolder, sorted(paths.runs.glob(f"{experiment}/seed-*"))):
        if run.path.parent.name.startswith(".") or not run.is_ours():
            continue
        place = str(run.path.relative_to(paths.root))
        files = ((file.name, file.stat()) for file in run.named_files() if file.exists())
        stamp = digest({name: [state.st_size, state.st_mtime_ns] for name, state in files})
        if checked.get(place) != stamp and (damage := damage_in(run)):
            logger.warning(f"{damage}; the run will be restored or trained again")
            keep_edited(paths, run.edited_files())
            _distrust_cached_copies(run)
            continue
        checked[place] = stamp
        _keep_validation(paths, run, store.add(run))
    present = {place: stamp for place, stamp in checked.items() if (paths.root / place).exists()}
    write_file(checked_file, json.dumps(present))


def keep_if_finished(run: RunFolder, store: RunStore = STORE) -> None:
    """Move a finished run from its scratch folder to the store."""
    with suppress(InputError):
        if not run.record().finished:
            return
        if damage := damage_in(run):
            logger.warning(f"a scratch folder is dropped, because {damage}")
        elif damage_in(store.place_of(run)):
            store.add(run)
        run.remove()


def _keep_validation(paths: ProjectPaths, published: RunFolder, stored: RunFolder) -> None:
    """Copy a run's validation.csv into the store, for a replay to compare its score with."""
    folder = paths.validation / published.path.relative_to(paths.runs)
    with suppress(InputError, OSError):
        rows, kept = (folder / VALIDATION_CSV).read_bytes(), stored.path / VALIDATION_CSV
        is_new = not kept.is_file() or kept.read_bytes() != rows
        if is_new and Scores.load(folder / VALIDATION_JSON).are_of(published.record()):
            write_file(kept, rows)


def _distrust_cached_copies(run: RunFolder) -> None:
    """Have DVC test its cached copies of a damaged run, by making the run's files writable.

    An output may be the very file that DVC's cache holds, and DVC trusts a read-only one.
    """
    for file in run.own_files():
        with suppress(OSError):
            file.chmod(file.stat().st_mode | stat.S_IWUSR)


def folder_named(name: str | os.PathLike[str]) -> Path:
    """The folder that a command means by a path, an experiment's name or `NAME/seed-2`.

    A path that holds a run comes first.
    """
    path = Path(name).expanduser()
    holds_run = RunFolder.within(path).record_file.is_file()
    if holds_run or path.is_absolute() or not (path.parts and HERE.in_project()):
        return path
    experiments = read_params().experiments
    if path.parts[0] not in experiments:
        if path.exists() or path.parts[1:]:
            return path
        raise InputError(unknown_name("experiment or run folder", str(name), experiments))
    if not (HERE.runs / path).is_dir():
        raise InputError(f"{name} has no finished run; run `dvc repro` first")
    return HERE.runs / path
