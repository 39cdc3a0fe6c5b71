"""The flow's side of runs that train elsewhere: packing their inputs, and storing their results.

A worker never writes to the project. It leaves what it has under a name of its own in the exchange,
and the flow, which holds the project's lock, takes one finished listing into the store. So a run is
published once, however many workers have trained it.
"""

import base64
import io
import os
from collections.abc import Iterable, Iterator
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZIP_DEFLATED, ZipFile

from reprotrain.base.documents import Document, digest
from reprotrain.base.errors import InputError, RunError
from reprotrain.data.store.reader import MANIFEST
from reprotrain.project.cluster.cluster_file import ClusterSettings
from reprotrain.project.cluster.exchange import (
    Exchange,
    ExchangeAddress,
    FileListing,
    visible_files,
)
from reprotrain.project.graph import remote_options
from reprotrain.project.params import read_params
from reprotrain.project.paths import HERE
from reprotrain.project.run_store import damage_in
from reprotrain.project.scratch import outdated_runs
from reprotrain.project.stages.observed_files import files_for_workers
from reprotrain.project.stored_runs import STORE, planned_runs
from reprotrain.recipes.run_plan import AnyPlan
from reprotrain.runs.folder import RunFolder, file_checksum
from reprotrain.trainers.registry import trainer_for

MAX_SOURCE_BYTES = 20 * 10**6
_DIGITS = 24


class RemoteRun(Document):
    """All that a worker needs to train one run."""

    plan: AnyPlan
    seed: int
    # The experiments that need it. Those with the same maths and seed share a run.
    experiments: tuple[str, ...]
    cores: int
    memory: int
    gpus: int
    # Whether cluster.yaml states that memory. If not, the run may ask for more.
    memory_is_stated: bool = False
    # The fingerprints of the train and validate stages, which the worker's code must have too.
    code: dict[str, str]
    # The project's Python files, as a zip archive in base 64.
    sources: str
    exchange: ExchangeAddress
    # The folder in the exchange for its attempts' listings, and the name of its data's listing.
    place: str
    data: str
    # The other files of the project that it needs. They may be code, which nobody who can write to
    # the exchange may replace, so their checksums come this way. So do their permissions.
    files: FileListing
    checksums_and_modes: dict[str, tuple[str, int]]
    # A stored run that other code trained, if any.
    to_replay: FileListing | None = None

    def __str__(self) -> str:
        return f"{self.experiments[0]} seed {self.seed}"


def open_exchange(settings: ClusterSettings) -> Exchange:
    """The exchange that the settings name, as this machine reaches it."""
    if settings.remote:
        return Exchange(
            ExchangeAddress(options=remote_options(settings.remote), is_shared_folder=False)
        )
    folder = Path(settings.folder or HERE.outputs).expanduser().absolute()
    if not folder.is_dir():
        raise InputError(f"{HERE.cluster}: folder: there is no folder {folder}")
    return Exchange(ExchangeAddress(options={"url": str(folder)}, is_shared_folder=True))


def pack_runs(
    experiments: Iterable[str], settings: ClusterSettings, exchange: Exchange
) -> list[RemoteRun]:
    """Each run that these experiments have to train or replay, once its inputs are sent."""
    params, runs, sources = read_params(), dict[str, RemoteRun](), cache(_zipped_sources)
    code = {s: found for s in ("train", "validate") if (found := HERE.surveyed_code(s))}
    address, estimates = exchange.address, dict[str, int]()
    send_data = cache(partial(_send_data, exchange))
    send_files = cache(partial(send_project_files, exchange))
    data_sources = [request.path for request in params.datasets.values() if request.path]
    if settings.remote:  # Logins stay here. Each machine has its own.
        address = address.model_copy(update={"options": remote_options(settings.remote, True)})
    for name in experiments:
        outdated = outdated_runs(name)
        for seed, plan in planned_runs(name).items():
            trainer = trainer_for(plan)
            stored = [r for r in STORE.whole_runs(plan, seed) if r.path.name not in outdated]
            if not all(trainer.needs_replay(r.record(), plan, code["train"]) for r in stored):
                continue
            # A forced run must not take up what an earlier one left.
            work = [plan.identity(seed), plan.resume_conditions(), code, outdated]
            if (place := f"runs/{digest(work)[:_DIGITS]}") in runs:
                shared = {"experiments": (*runs[place].experiments, name)}
                runs[place] = runs[place].model_copy(update=shared)
                continue
            read = files_for_workers(name, plan, *data_sources)
            files, states = send_files((*trainer.files(plan), *read))
            cores, memory, gpus = settings.request_of(params, name, plan)
            memory_is_stated = "memory" in settings.stated_for(params, name)
            if settings.slurm and not memory_is_stated:
                if name not in estimates:
                    estimates[name] = trainer.job_memory(plan, cores, gpus)
                memory = max(memory, estimates[name])
            earlier = visible_files(stored[0].path) if stored else None
            runs[place] = RemoteRun(
                plan=plan,
                seed=seed,
                experiments=(name,),
                cores=cores,
                memory=memory,
                gpus=gpus,
                memory_is_stated=memory_is_stated,
                code=code,
                sources=sources(),
                exchange=address,
                place=place,
                data=send_data(params.experiment(name).dataset),
                files=files,
                checksums_and_modes=states,
                to_replay=exchange.send(f"{place}/stored/run", earlier) if earlier else None,
            )
    return list(runs.values())


def bring_home(run: RemoteRun, exchange: Exchange) -> bool:
    """Take a finished, undamaged result of `run` into the store, if the exchange has one."""
    for listing in (listing for listing in exchange.listings(run.place) if listing.finished):
        with TemporaryDirectory(prefix=".arriving-", dir=HERE.outputs) as temporary:
            folder = RunFolder(Path(temporary))
            if exchange.fetch(listing, folder.path) and _is_result_of(run, folder):
                # If it was stored before and only replayed, its record has changed.
                STORE.add(folder).begin(folder.plan(), folder.record())
                exchange.remove(run.place)
                return True
    return False


def updates_saved(run: RemoteRun, exchange: Exchange) -> int:
    """The number of updates from which the next worker would resume `run`."""
    return max((listing.done for listing in exchange.listings(run.place)), default=0)


def _is_result_of(run: RemoteRun, folder: RunFolder) -> bool:
    if damage_in(folder):
        return False
    # Under another version of a library of the user's it is still whole, and is replayed here.
    record, wanted = folder.record().changed(user_code=None), run.plan.identity(run.seed)
    is_known = not trainer_for(run.plan).needs_replay(record, run.plan, run.code["train"])
    return record.finished and is_known and folder.plan().identity(record.seed) == wanted


def _send_data(exchange: Exchange, dataset: str) -> str:
    """Send a prepared dataset, and return the name of its listing."""
    files = visible_files(HERE.data / dataset)
    # A manifest stands for the other files, which may be large.
    telling = [path for path in files if path == MANIFEST] or files
    name = f"data/{digest({path: file_checksum(files[path]) for path in telling})[:_DIGITS]}"
    exchange.send(name, files)
    return name


def send_project_files(
    exchange: Exchange, named: Iterable[Path]
) -> tuple[FileListing, dict[str, tuple[str, int]]]:
    """Send the project's files at and below those paths. Workers need their own of any others."""
    inside = (path for path in named if not (path.is_absolute() or ".." in path.parts))
    files = {f.as_posix(): f for path in inside for f in (path, *path.rglob("*")) if f.is_file()}
    states = {path: (file_checksum(f), f.stat().st_mode & 0o777) for path, f in files.items()}
    return exchange.send(f"files/{digest(states)[:_DIGITS]}", files), states


def fetch_files(run: RemoteRun, exchange: Exchange) -> None:
    """Put the files of the project that `run` needs into the current folder."""
    if not exchange.fetch(run.files, Path()):
        raise RunError("a file that it starts from is gone from the exchange")
    for path, (checksum, mode) in run.checksums_and_modes.items():
        if file_checksum(Path(path)) != checksum:
            raise InputError(f"{path} has changed in the exchange; delete {HERE.exchange.name}")
        Path(path).chmod(mode)


def _zipped_sources() -> str:
    archive, size = io.BytesIO(), 0
    with ZipFile(archive, "w", ZIP_DEFLATED, strict_timestamps=False) as zipped:
        for file in _python_files():
            if (size := size + file.stat().st_size) > MAX_SOURCE_BYTES:
                raise InputError(
                    f"the project's Python files, which go to the workers, pass the limit of "
                    f"{MAX_SOURCE_BYTES:,} bytes at {file}; install large packages there instead"
                )
            zipped.write(file)
    return base64.b64encode(archive.getvalue()).decode()


def _python_files() -> Iterator[Path]:
    """The files that can be imported from the project's root, outside outputs and environments."""
    for parent, folders, files in os.walk("."):
        folders[:] = [
            name
            for name in folders
            if name.isidentifier()
            and Path(parent, name) != HERE.outputs
            and not any(Path(parent, name, mark).exists() for mark in ("pyvenv.cfg", "conda-meta"))
        ]
        yield from (Path(parent, name) for name in files if name.endswith(".py"))
