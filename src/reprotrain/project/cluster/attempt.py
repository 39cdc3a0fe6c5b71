"""One attempt at a run on a worker's machine, as a program: `python -m` this module.

It reads the run as JSON from standard input, resumes from the most advanced listing in the
exchange, and sends each new snapshot there. On SIGTERM, which comes when the worker has died or the
run was cancelled, it saves and ends. Its argument is the number of the worker's GPUs.
"""

import base64
import io
import os
import secrets
import shutil
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import chdir, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZipFile

from reprotrain.base.atomic import replacing_folder
from reprotrain.base.console import show_warnings
from reprotrain.base.errors import InputError, RunError, StopRequestError, exit_on_error
from reprotrain.base.machine.cores import usable_cores
from reprotrain.base.machine.locks import locked
from reprotrain.base.machine.signals import exit_on_signals
from reprotrain.base.machine.user_cache import cache_folder
from reprotrain.base.project_root import rooted_at
from reprotrain.project.cluster.exchange import Exchange, FolderSender
from reprotrain.project.cluster.remote_runs import RemoteRun, fetch_files
from reprotrain.project.parallel.reservations import Reservation, reserve
from reprotrain.project.paths import HERE
from reprotrain.project.run_store import damage_in
from reprotrain.recipes.run_plan import RunPlan
from reprotrain.runs.events import Event, UpdatesDone
from reprotrain.runs.folder import RunFolder
from reprotrain.runs.listeners import progress_display
from reprotrain.trainers.allocations import Allocation
from reprotrain.trainers.registry import trainer_for
from reprotrain.user_code.fingerprint import script_fingerprint


class _OwnFolder(RunFolder):
    """A folder that holds only copies, so a run there that will not do is simply replaced."""

    def candidates(self, plan: RunPlan, seed: int, code: str) -> Iterator[RunFolder]:
        if self.record_file.is_file():
            yield self

    def turn_down(self, candidate: RunFolder, difference: str) -> None:
        print(f"The replay disagrees, so that run is not used: {difference}", flush=True)
        self.clear()

    def updates_saved(self) -> int:
        names = (file.stem for file in self.scratch.glob("snapshot-*.safetensors"))
        return max((int(name.removeprefix("snapshot-")) for name in names), default=0)


class _Output(io.TextIOWrapper):
    """The pipe to the worker. If that dies, a lost line must not cut the saving short."""

    def write(self, text: str) -> int:
        with suppress(BrokenPipeError):
            super().write(text)
        return len(text)


def main() -> None:
    """Make an attempt at the run on standard input, in a temporary copy of its project."""
    pipe = io.FileIO(sys.stdout.fileno(), "w", closefd=False)
    sys.stdout = sys.stderr = _Output(pipe, errors="replace", write_through=True)
    show_warnings()
    with exit_on_error(), exit_on_signals():
        run = RemoteRun.model_validate_json(sys.stdin.buffer.read())
        reservation = _reserve(run, int(sys.argv[1]))
        print(f"Training {run} on {reservation or 'this machine'}", flush=True)
        with TemporaryDirectory(prefix="reprotrain-") as project, chdir(project):
            ZipFile(io.BytesIO(base64.b64decode(run.sources))).extractall()
            _require_same_code(run)
            _train(run, Exchange(run.exchange))


def _reserve(run: RemoteRun, gpus_of_worker: int) -> Reservation | None:
    """Keep this process to cores and GPUs that no other attempt on this machine has.

    Under Slurm the worker declares no GPU, since its job can see only those that it asked for.
    """
    if run.cores > usable_cores():
        raise InputError(f"it asks for {run.cores} cores, and its worker has {usable_cores()}")
    if not run.gpus:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    if sys.platform != "linux":
        return None
    allocation = Allocation(run.cores, run.gpus if gpus_of_worker else 0)
    # The cache may be on a disk that other machines share.
    with rooted_at(cache_folder() / "machines" / socket.gethostname()):
        reservation = reserve(allocation, gpus_of_worker)
    reservation.confine()
    return reservation


def _require_same_code(run: RemoteRun) -> None:
    for stage, code in run.code.items():
        if script_fingerprint(HERE.stages / f"{stage}.py") != code:
            raise InputError(
                "its worker has another version of reprotrain, TensorFlow, Keras or NumPy; "
                "install the project's requirements.txt there"
            )


def _train(run: RemoteRun, exchange: Exchange) -> None:
    data, folder = _fetch_data(run, exchange), _OwnFolder(HERE.scratch / "run")
    fetch_files(run, exchange)
    for listing in filter(None, [*exchange.listings(run.place), run.to_replay]):
        if exchange.fetch(listing, folder.path) and not (listing.finished and damage_in(folder)):
            break
        shutil.rmtree(folder.path, ignore_errors=True)
    sender = FolderSender(exchange, f"{run.place}/{secrets.token_hex(8)}", folder.path)
    sent = folder.updates_saved()

    def send_new_snapshot(event: Event) -> None:
        nonlocal sent
        # The loop waits for its listeners, so the folder is as a kill would leave it.
        if isinstance(event, UpdatesDone) and (done := folder.updates_saved()) > sent:
            sent = done
            try:
                sender.send(done)
            except RunError as error:
                print(f"warning: a snapshot was not sent: {error}", flush=True)

    listeners, codes = [progress_display(), send_new_snapshot], run.code
    try:
        trainer_for(run.plan).train(
            run.plan, data, folder, run.seed, listeners, codes["train"], codes.get("validate")
        )
    except (StopRequestError, SystemExit):  # The worker's own end sends a second signal.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if done := folder.updates_saved():
            sender.send(done)
        raise
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    sender.send(run.plan.steps or 0, finished=True)


def _fetch_data(run: RemoteRun, exchange: Exchange) -> Path:
    """The run's prepared data, where it lies in a shared folder or else in the user's cache."""
    if not (listing := exchange.listing(run.data)):
        raise InputError(
            f"its worker cannot see the flow's files in {run.exchange.options['url']}; "
            f"name a folder that all machines share, or a DVC remote, in {HERE.cluster}"
        )
    if run.exchange.is_shared_folder:
        return exchange.folder_of(run.data)
    folder = cache_folder() / "exchanged" / run.data
    with locked(folder.with_name(f".{folder.name}.lock")):
        if not folder.is_dir():
            with replacing_folder(folder) as partial:
                if not exchange.fetch(listing, partial):
                    raise RunError("a part of its data is gone from the exchange")
    return folder


if __name__ == "__main__":
    main()
