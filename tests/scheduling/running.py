"""A running `reprotrain schedule`, and questions to its server."""

from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import Popen

import httpx

from tests.cluster.servers import free_port
from tests.processes import CLI, eventually, logged_iteration, started, wait_for_iteration
from tests.projects import experiments, write_params

NEVER = "0 0 29 2 *"
LOGIN = ("user", "password")


@dataclass
class Schedule:
    project: Path
    process: Popen
    api: httpx.Client
    log: Path

    def post(self, address, **body):
        """The server's answer. It says 503 while its database is busy, and is then asked again."""

        def answer():
            response = self.api.post(address, json=body)
            return response.status_code != httpx.codes.SERVICE_UNAVAILABLE and response

        return eventually(answer).raise_for_status().json()

    def find(self, what, **filters):
        with suppress(httpx.TransportError):
            return self.post(f"/{what}/filter", **filters)
        return []

    def deployment(self, name):
        return self.find("deployments", deployments={"name": {"any_": [name]}})[0]["id"]

    def start(self, name="nightly", **parameters):
        address = f"/deployments/{self.deployment(name)}/create_flow_run"
        return self.post(address, parameters=parameters)["id"]

    def ending(self, run):
        ended = {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED", "CANCELLED"]}}
        wanted = {"id": {"any_": [run]}, "state": ended}
        return eventually(lambda: self.find("flow_runs", flow_runs=wanted))[0]["state"]

    def artifacts(self, run):
        found = self.find("artifacts", flow_runs={"id": {"any_": [run]}})
        return {artifact["key"]: artifact["data"] for artifact in found}

    def train(self, overrides):
        write_params(self.project, experiments=experiments(first={"overrides": overrides}))
        reached, run = logged_iteration(self.scratch), self.start(force=False, check=False)
        wait_for_iteration(self.process, self.scratch, reached + 10)
        return run

    @property
    def scratch(self):
        return self.project / "outputs/scratch/first"


@contextmanager
def scheduling(project, log):
    port = free_port()
    url = f"http://127.0.0.1:{port}/api"
    command = ["env", f"PREFECT_SERVER_API_AUTH_STRING={':'.join(LOGIN)}", *CLI, "schedule"]
    with (
        log.open("w") as output,
        started([*command, "--port", port], project, output) as process,
        httpx.Client(base_url=url, auth=LOGIN, timeout=60, trust_env=False) as api,
    ):
        try:
            address = f"Prefect UI: http://127.0.0.1:{port}\n"
            eventually(lambda: address in log.read_text() or process.poll() is not None)
            assert process.poll() is None, log.read_text()
            yield Schedule(project, process, api, log)
        finally:
            process.terminate()
            process.wait()
