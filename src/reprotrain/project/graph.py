"""The DAG as DVC reads it from dvc.yaml, and running one of its stages."""

import os
import re
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from graphlib import TopologicalSorter
from pathlib import Path

from reprotrain.errors import InputError, RunError

NO_USAGE_REPORTING = {
    "DO_NOT_TRACK": "1",
    "DVC_NO_ANALYTICS": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
}


def read_graph(root: Path) -> dict[str, set[str]]:
    """Each stage with the stages that it waits for, those nearest the start first."""
    os.environ.update(NO_USAGE_REPORTING)
    from dvc.exceptions import DvcException
    from dvc.repo import Repo

    try:
        with Repo(str(root)) as repo:
            graph = repo.index.graph  # Its edges point upstream.
            waits = {stage.addressing: {s.addressing for s in graph[stage]} for stage in graph}
    except DvcException as error:
        cause = f": {error.__cause__}" if error.__cause__ else ""
        raise InputError(f"DVC cannot read the project: {error}{cause}") from None
    return {stage: waits[stage] for stage in TopologicalSorter(waits).static_order()}


def reproduce_stage(root: Path, stage: str, show: Callable[[str], None]) -> None:
    """Have DVC run `stage` if it is stale, and pass on its output line by line."""
    environment = os.environ | NO_USAGE_REPORTING
    environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    command = [sys.executable, "-m", "dvc", "--wait-for-lock", "repro", "--single-item", stage]
    # DVC has one exit status for all failures, and names the stage's own in its last words.
    status, message = None, ""
    with subprocess.Popen(
        command,
        cwd=root,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        start_new_session=True,
    ) as process:
        try:
            for line in filter(None, map(str.rstrip, process.stdout or ())):
                show(line)
                if line.startswith("error: "):
                    message = line.removeprefix("error: ")
                elif found := re.match(r"ERROR: failed to reproduce .* exited with (\d+)$", line):
                    status = int(found[1])
        except BaseException:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)
            raise
    if process.returncode:
        failure = InputError if status == InputError.exit_status else RunError
        raise failure(f"{stage}: {message or 'it failed; its output is above'}")
