"""Where a run finds its worker: among those of a running Dask scheduler, or in a new Slurm job."""

import asyncio
import logging
import secrets
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol

from dask_jobqueue.slurm import SLURMJob
from distributed import LocalCluster, Security
from prefect_dask import DaskTaskRunner

from reprotrain.errors import InputError, RunError
from reprotrain.project import paths
from reprotrain.project.cluster.cluster_file import ClusterSettings, SlurmSettings
from reprotrain.project.cluster.remote_runs import RemoteRun
from reprotrain.scheduling.dask_worker import CORES, GPUS, MEMORY
from reprotrain.scheduling.flow_log import FLOW_LOG, say
from reprotrain.workers.job import LOOPBACK

SLURM_LOGS = FLOW_LOG.with_name("slurm")
_SECONDS_TO_CONNECT = 30


@dataclass(frozen=True)
class WorkerSlot:
    """A place for one attempt at a run."""

    # The Dask resources that take a task there.
    resources: dict[str, float]
    # Says why no worker will ever take the task, or returns None while one may.
    why_lost: Callable[[], str | None] = lambda: None


class WorkerPool(Protocol):
    """A connection to a Dask scheduler, and a way to have workers there."""

    # The `distributed.Client` that prefect-dask made.
    client: Any

    def slot_for(self, run: RemoteRun) -> AbstractContextManager[WorkerSlot]:
        """A block during which a worker with what `run` asks for is there, or is on its way."""


@contextmanager
def open_pool(settings: ClusterSettings) -> Iterator[WorkerPool]:
    """Connect to the scheduler that the settings name, or start one for Slurm's jobs."""
    with ExitStack() as stack:
        try:
            if settings.slurm:
                pool: WorkerPool = _SlurmJobs(settings.slurm, stack)
            else:
                connection = {"timeout": _SECONDS_TO_CONNECT}
                runner = DaskTaskRunner(address=settings.scheduler, client_kwargs=connection)
                pool = _StandingWorkers(stack.enter_context(runner).client)
        except (OSError, RuntimeError) as error:
            what = "start a Dask scheduler" if settings.slurm else "reach the Dask scheduler"
            raise RunError(f"cannot {what} of {paths.CLUSTER}: {error}") from None
        yield pool


class _StandingWorkers:
    """The workers that somebody else keeps on a scheduler."""

    def __init__(self, client: Any) -> None:
        self.client = client
        if not self._declared():
            say(f"Waiting for a worker to join {client.scheduler.address}")
        while not (declared := self._declared()):
            time.sleep(1)
        self._resources = declared
        if not any(MEMORY in resources for resources in declared):
            say(
                "warning: no worker declares `memory`, so runs are placed without regard to it",
                stderr=True,
            )

    def _declared(self) -> list[dict[str, float]]:
        workers = self.client.scheduler_info(n_workers=-1)["workers"].values()
        return [worker["resources"] for worker in workers]

    @contextmanager
    def slot_for(self, run: RemoteRun) -> Iterator[WorkerSlot]:
        known = {name for resources in self._resources for name in resources} | {GPUS}
        asked = {CORES: run.cores, MEMORY: run.memory, GPUS: run.gpus}
        needed = {name: float(n) for name, n in asked.items() if n and name in known}
        offers = [*self._resources, *self._declared()]
        if not any(all(offer.get(name, 0) >= n for name, n in needed.items()) for offer in offers):
            wanted = " ".join(f"{name}={n:.0f}" for name, n in needed.items())
            raise InputError(f'no worker was started with --resources "{wanted}" or more')
        yield WorkerSlot(needed)


class _SlurmJobs:
    """A scheduler of our own, and for each attempt a Slurm job whose worker serves only it."""

    def __init__(self, settings: SlurmSettings, stack: ExitStack) -> None:
        # Whoever can talk to a scheduler can run code on it, so it takes only these certificates.
        security = Security.temporary()
        cluster = LocalCluster(
            n_workers=0,
            processes=False,
            protocol="tls",
            host=settings.listen,
            scheduler_port=settings.port,
            security=security,
            dashboard_address=f"{LOOPBACK}:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
        )
        stack.enter_context(cluster)
        self.client = stack.enter_context(DaskTaskRunner(cluster=cluster)).client
        self._settings, self._address = settings, cluster.scheduler_address
        private = stack.enter_context(TemporaryDirectory(prefix=".tls-", dir=paths.OUTPUTS))
        self._certificates = Path(private)
        for name, content in security.get_tls_config_for_role("worker").items():
            if name != "ciphers":
                (self._certificates / name).write_text(content)
        SLURM_LOGS.mkdir(parents=True, exist_ok=True)

    @contextmanager
    def slot_for(self, run: RemoteRun) -> Iterator[WorkerSlot]:
        tag = f"run-{secrets.token_hex(6)}"
        job = slurm_job(self._settings, run, tag, self._address, self._certificates)
        try:
            asyncio.run(job.start())
        except RuntimeError as error:
            raise InputError(
                f"Slurm refused its job: {str(error).strip().splitlines()[-1]}"
            ) from None
        try:
            yield WorkerSlot({tag: 1}, lambda: _why_ended(job.job_id))
        finally:
            asyncio.run(job.close())


def slurm_job(
    settings: SlurmSettings, run: RemoteRun, tag: str, scheduler: str, certificates: Path
) -> Any:
    """The unsubmitted job for one attempt at `run`, whose worker has the one resource `tag`."""
    arguments = ["--resources", f"{tag}=1", "--no-dashboard"]
    arguments += ["--dashboard-address", f"{LOOPBACK}:0"]
    if settings.listen in (LOOPBACK, "localhost"):  # A worker would listen on every interface.
        arguments += ["--host", LOOPBACK, "--protocol", "tls"]
    for name in ("ca_file", "cert", "key"):
        arguments += [f"--tls-{name.replace('_', '-')}", str(certificates / name)]
    gpus = [f"--gres=gpu:{run.gpus}"] if run.gpus else []
    return SLURMJob(
        scheduler,
        name=tag,
        job_name=f"{run.experiments[0]}-seed-{run.seed}",
        queue=settings.partition,
        account=settings.account,
        walltime=settings.time,
        job_cpu=run.cores,
        memory=run.memory,
        # The worker itself only waits for the attempt's process.
        cores=1,
        processes=1,
        nanny=False,
        python=f"{shlex.quote(sys.executable)} -P",
        job_extra_directives=[f"--output={SLURM_LOGS}/%j.log", *gpus, *settings.directives],
        job_script_prologue=list(settings.setup),
        worker_extra_args=list(map(shlex.quote, arguments)),
    )


def _why_ended(job_id: str) -> str | None:
    """That a job has left Slurm's queue, as a clause. None while it is there, or Slurm is away."""
    done = subprocess.run(
        ["squeue", "--noheader", "--jobs", job_id], capture_output=True, text=True
    )
    is_gone = "Invalid job id" in done.stderr if done.returncode else not done.stdout.strip()
    return f"its Slurm job ended first; see {SLURM_LOGS / job_id}.log" if is_gone else None
