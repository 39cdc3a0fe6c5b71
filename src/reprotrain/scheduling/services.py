"""A Prefect server and workers for one project, kept running."""

import logging
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

import psutil
from prefect import get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.exceptions import ObjectAlreadyExists
from prefect.settings import get_current_settings
from prefect.workers.process import ProcessWorker

from reprotrain.errors import InputError, RunError
from reprotrain.project import paths
from reprotrain.project.environment import child_environment
from reprotrain.project.lock import is_alive, project_holder

_PREFECT = (sys.executable, "-m", "prefect", "--no-prompt")
_SECONDS_TO_START, _SECONDS_TO_STOP = 300, 30


def serve(deployments: list[tuple[str, str]], own_server: tuple[str, int] | None) -> None:
    """Deploy prefect.yaml and work on its pools until interrupted."""
    pools = sorted({pool for _, pool in deployments})
    with ExitStack() as servers, ExitStack() as workers:
        server = servers.enter_context(_server(*own_server)) if own_server else None
        _deploy(pools)
        _name_leftovers(deployments, pools)
        start = ("worker", "start", "--type", "process", "--install-policy", "never", "--pool")
        processes = [workers.enter_context(_service(*start, pool)) for pool in pools]
        workers.callback(_stop_our_run)
        print(f"Prefect UI: {get_current_settings().ui_url}", flush=True)
        while all(worker.poll() is None for worker in processes):
            if own_server and server and server.poll() is not None:
                print("The server has ended; starting it again", flush=True)
                servers.close()
                server = servers.enter_context(_server(*own_server))
            time.sleep(1)
        raise RunError("a worker has ended; its output is above")


def _deploy(pools: list[str]) -> None:
    if problem := _api_problem():
        raise InputError(
            f"no Prefect server answers at {get_current_settings().api.url}: {problem}"
        )
    template = ProcessWorker.get_default_base_job_template()
    with get_client(sync_client=True) as client:
        for pool in pools:
            with suppress(ObjectAlreadyExists):
                client.create_work_pool(
                    WorkPoolCreate(name=pool, type="process", base_job_template=template)
                )
    done = subprocess.run(
        [*_PREFECT, "deploy", "--all"], env=child_environment(), capture_output=True, text=True
    )
    if done.returncode:
        last_words = "\n".join((done.stdout + done.stderr).strip().splitlines()[-8:])
        raise InputError(f"Prefect cannot deploy {paths.DEPLOYMENTS}:\n{last_words}")


def _name_leftovers(deployments: list[tuple[str, str]], pools: list[str]) -> None:
    """Deploying only ever adds, and somebody may have made these on purpose."""
    with get_client(sync_client=True) as client:
        for found in client.read_deployments():
            listed = (found.name, found.work_pool_name) in deployments
            if found.work_pool_name in pools and not (listed or found.paused):
                logging.getLogger(__name__).warning(
                    "%s is not in %s, yet still runs; pause or delete it in the UI",
                    found.name,
                    paths.DEPLOYMENTS,
                )


@contextmanager
def _server(host: str, port: int) -> Iterator[subprocess.Popen[bytes]]:
    paths.SERVER_LOG.parent.mkdir(parents=True, exist_ok=True)
    start = ("server", "start", "--host", host, "--port", str(port))
    with paths.SERVER_LOG.open("ab") as log, _service(*start, output=log) as server:
        deadline = time.monotonic() + _SECONDS_TO_START
        while _api_problem():
            if server.poll() is not None or time.monotonic() > deadline:
                raise RunError(f"the Prefect server did not start; see {paths.SERVER_LOG}")
            time.sleep(0.5)
        yield server


def _api_problem() -> Exception | None:
    with get_client(sync_client=True) as client:
        return client.api_healthcheck()


@contextmanager
def _service(*arguments: str, output: IO[bytes] | None = None) -> Iterator[subprocess.Popen[bytes]]:
    # A session of its own keeps Ctrl-C from the server until the runs have reported their end.
    process = subprocess.Popen(
        [*_PREFECT, *arguments],
        env=child_environment() | {"REPROTRAIN_PROJECT": str(Path.cwd())},
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        start_new_session=True,
    )
    try:
        yield process
    finally:
        if process.poll() is None:
            _stop_with_descendants(psutil.Process(process.pid))
        process.wait()


def _stop_our_run() -> None:
    """Before its worker, which would give the training no time to save."""
    with suppress(psutil.NoSuchProcess):
        if (run := project_holder()) and psutil.Process() in run.parents():
            _stop_with_descendants(run)


def _stop_with_descendants(process: psutil.Process) -> None:
    family = [process, *process.children(recursive=True)]
    process.terminate()
    deadline = time.monotonic() + _SECONDS_TO_STOP
    while any(map(is_alive, family)) and time.monotonic() < deadline:
        time.sleep(0.1)
    for member in filter(is_alive, family):
        with suppress(psutil.NoSuchProcess):
            member.kill()
