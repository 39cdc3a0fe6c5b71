"""Removing experiments, and freeing what nothing in a project refers to any more."""

import shutil
import subprocess
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from reprotrain.base.errors import InputError
from reprotrain.project.entries.removing import forget_stages, named_paths, remove_entries
from reprotrain.project.environment import child_environment
from reprotrain.project.lock import editing_project, holding_project
from reprotrain.project.outcomes import change_since_resolving
from reprotrain.project.ownership.own_outputs import OwnOutputs
from reprotrain.project.params import Params, read_params, require_project
from reprotrain.project.paths import ProjectPaths
from reprotrain.project.run_store import RunStore
from reprotrain.project.scratch import begun_runs
from reprotrain.project.stored_runs import keep_finished_runs
from reprotrain.recipes.run_plan import RunPlan
from reprotrain.runs.feature_folders import unused_features
from reprotrain.runs.folder import RunFolder

_EXPERIMENTS_STAGES = {"start", "resolve", "train", "validate"}


@dataclass
class Cleanup:
    """What a clean-up freed, or would free."""

    # Each path, with its size in bytes.
    paths: dict[Path, int] = field(default_factory=dict)
    # What the project has shrunk by, DVC's cache included. None in a dry run.
    freed_bytes: int | None = None
    notes: list[str] = field(default_factory=list)


def remove_experiments(names: Collection[str]) -> list[str]:
    """Take experiments and studies out of params.yaml, dvc.lock and the outputs.

    It returns the experiments that went. The store keeps their runs.
    """
    paths = require_project()
    with editing_project():
        keep_finished_runs(paths=paths)
        gone, outputs = remove_entries(paths, names), OwnOutputs(paths.root)
        for folder in paths.by_experiment:
            for path in folder.glob("[!.]*"):
                if path.name in gone:
                    outputs.delete(path)
        forget_stages(paths, lambda kind, key: kind in _EXPERIMENTS_STAGES and key in gone)
    return gone


def clean(dry_run: bool = False) -> Cleanup:
    """Free the outputs, runs and cached files that no experiment, dataset or commit refers to.

    It deletes only files that reprotrain wrote, and none that an entry or a recipe names.
    """
    paths = require_project()
    with holding_project():
        params, outputs, cleanup = read_params(), OwnOutputs(paths.root), Cleanup()
        keep_finished_runs(paths=paths)
        unused = list(filter(outputs.was_staged, _unused_outputs(params)))
        features: list[Path] = []
        if unresolved := [name for name in params.experiments if not _is_resolved(params, name)]:
            cleanup.notes.append(
                f"All runs are kept, because {unresolved[0]} has no current plan and may need one "
                "of them. Run `dvc repro` first to have them freed."
            )
        else:
            plans = {
                (name, seed): RunPlan.load(paths.seed_plan_file(name, seed))
                for name, experiment in params.experiments.items()
                for seed in experiment.seeds
            }
            unused += _unused_runs(params, plans)
            identities = {plan.identity(seed) for (_, seed), plan in plans.items()}
            features += unused_features(paths.root, identities)
        inputs = _inputs(params)
        own = {path: outputs.own(path) for path in unused if path.resolve() not in inputs}
        own = {path: files for path, files in own.items() if files}
        cleanup.paths = {path.relative_to(paths.root): _size(own[path]) for path in own}
        cleanup.paths |= {folder: _size([folder]) for folder in features}
        if dry_run:
            return cleanup
        before = _size([paths.outputs, paths.dvc_cache, *features])
        for folder in features:
            shutil.rmtree(folder)
        for path in own:
            outputs.delete(path)
        for folder in (*paths.store.glob("[!.]*"), *paths.scratch.glob("*")):
            with suppress(OSError):
                folder.rmdir()
        # No stage runs, since we hold the project.
        for lock in paths.store.glob(f".{'[0-9a-f]' * 16}.lock"):
            lock.unlink()
        entries: dict[str, Collection[str]] = {"prepare": params.datasets}
        entries |= dict.fromkeys(_EXPERIMENTS_STAGES, params.experiments)
        forget_stages(paths, lambda kind, key: kind in entries and key not in entries[kind])
        cleanup.notes += _collect_dvc_garbage(paths)
        cleanup.freed_bytes = before - _size([paths.outputs, paths.dvc_cache])
    return cleanup


def _inputs(params: Params) -> set[Path]:
    """Each path that an entry or a recipe names, with the folders that hold it."""
    settings = [entry.model_dump() for entry in params.datasets.values()]
    settings += [entry.overrides for entry in params.experiments.values()]
    for name in params.catalogue.names:
        with suppress(InputError):
            settings.append(params.catalogue.recipe(name).settings)
    return {place for _, path in named_paths(settings) for place in (path, *path.parents)}


def _is_resolved(params: Params, name: str) -> bool:
    return params.paths.plan_file(name).is_file() and not change_since_resolving(params, name)


def _unused_outputs(params: Params) -> Iterator[Path]:
    paths = params.paths
    for folder in paths.by_experiment:
        yield from (path for path in folder.glob("[!.]*") if path.name not in params.experiments)
    for folder in (paths.data, paths.earlier_data, paths.sources):
        yield from (path for path in folder.glob("[!.]*") if path.stem not in params.datasets)
    # These are copies; release 0.1.0 sent `weights`. What the exchange has of runs stays.
    yield from filter(Path.exists, (paths.exchange / part for part in ("data", "files", "weights")))


def _unused_runs(params: Params, plans: Mapping[tuple[str, int], RunPlan]) -> Iterator[Path]:
    """The stored and scratch runs that none of `plans`, by experiment and seed, can use."""
    paths, store, used = params.paths, RunStore(params.paths.store), set()
    for (name, seed), plan in plans.items():
        used |= {run.path for run in begun_runs(plan, seed, paths.scratch)}
        stored = [run.path for run in store.runs_of(plan, seed)]  # Newest first.
        with suppress(InputError, ValueError):
            published = store.place_of(RunFolder(paths.run_folder(name, seed))).path
            stored = stored[: stored.index(published) + 1]
        used.update(stored)
    runs = (*(run.path for run in store.runs()), *paths.scratch.glob("*/seed-*"))
    yield from (path for path in runs if path not in used)
    yield from (path for path in paths.scratch.glob("*") if path.name not in params.experiments)


def _collect_dvc_garbage(paths: ProjectPaths) -> list[str]:
    """Run `dvc gc` where that is safe, and return why DVC's cache was left alone, if it was."""

    def run(*command: str) -> subprocess.CompletedProcess[str]:
        environment = child_environment()
        return subprocess.run(
            command, cwd=paths.root, env=environment, capture_output=True, text=True
        )

    dvc = partial(run, sys.executable, "-m", "dvc")
    if Path(dvc("cache", "dir").stdout.strip()) != paths.dvc_cache.absolute():
        return ["DVC's cache is left alone, because it is outside the project and may be shared."]
    has_git = dvc("config", "core.no_scm").stdout.strip().lower() != "true"
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "*.dvc"]
    if has_git and run(*listing).stdout:
        return ["DVC's cache is left alone, because it holds your own files too; see `dvc gc`."]
    history = ["--all-commits", "--all-experiments"] if has_git else []
    done = dvc("gc", "--workspace", "--force", *history)
    return [f"DVC's cache is left alone: {done.stderr.strip()}"] if done.returncode else []


def _size(roots: Iterable[Path]) -> int:
    """The bytes of the files below `roots`, counting hard links once."""
    files = (file for root in roots for file in (root, *root.rglob("*")) if file.is_file())
    return sum({state.st_ino: state.st_size for state in map(Path.lstat, files)}.values())
