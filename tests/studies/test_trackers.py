"""A project's runs in a real MLflow server and a real TensorBoard, both on loopback."""

import math
import os
import re
import socket
import subprocess
import sys
from dataclasses import replace
from http.server import BaseHTTPRequestHandler
from importlib.metadata import version
from pathlib import Path
from unittest.mock import patch

import httpx
import pandas as pd
import pytest
from uv import find_uv_bin

from reprotrain import InputError
from reprotrain.cli.main import main
from reprotrain.project.params import read_params
from reprotrain.project.paths import HERE
from reprotrain.project.tracking.tracked_runs import MAX_POINTS, tracked_runs
from reprotrain.runs.folder import RunFolder
from reprotrain.runs.redaction import Redactor
from tests.cluster.servers import free_port
from tests.processes import CLI, eventually, started
from tests.projects import repro, stages_run, write_params
from tests.studies.made_up import empty_project, made_up, pretend_to_run, with_scores
from tests.web import serving

PLAIN = {"recipe": "fashion_resnet8", "dataset": "fashion-mnist-sample", "seeds": [1, 2]}
SCRIPT = r"""
script:
  command: python train.py {seed} {lr} {hf_token}
  parameters: {lr: 0.5, hf_token: s3cr3t}
  metrics: {AP@50: {pattern: 'AP (\S+)', unit: percent, better: higher}}
"""
TRAIN = (
    "import sys\nfor n in range(3): print('AP', 10 * n + int(sys.argv[1]) + float(sys.argv[2]))\n"
)


@pytest.fixture(autouse=True)
def _own_variables():
    """Sending sets MLflow's variables, and no test may inherit any."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("MLFLOW_")}
    own = {
        "no_proxy": "127.0.0.1",
        "MLFLOW_HTTP_REQUEST_TIMEOUT": "300",
    }  # The machine may be busy.
    with patch.dict(os.environ, kept | own, clear=True):
        yield


def set_up(values=(85, 86), **entry):
    experiments = {"plain": PLAIN | entry}
    write_params(Path(), datasets={"fashion-mnist-sample": {}}, experiments=experiments)
    pretend_to_run("plain", values)


def track(address, name):
    write_params(Path(), tracking={"mlflow": address, "project": name})
    main(["track"])


@pytest.mark.parametrize(
    ("tracking", "message"),
    [
        ({"mlflow": "https://me:s3cr3t@127.0.0.1"}, "MLFLOW_TRACKING_PASSWORD"),
        ("https://127.0.0.1?token=s3cr3t", "MLFLOW_TRACKING_TOKEN"),
        ({"mlflow": "127.0.0.1:5000"}, "expected an address"),
        ({"mlfow": "http://127.0.0.1"}, "nearest known one is 'mlflow'"),
    ],
)
def test_a_bad_address_is_refused_without_repeating_its_secret(project, tracking, message):
    write_params(project.root, tracking=tracking)
    with pytest.raises(InputError, match=message) as raised:
        read_params()
    assert "s3cr3t" not in str(raised.value)


@pytest.mark.parametrize(
    ("name", "text", "shown"),
    [
        ("model_arguments.hf_token", "s3cr3t", "***"),
        ("model_arguments.apiKey", "s3cr3t", "***"),
        ("pad_token", "0", "0"),
        ("tokeniser", "bert", "bert"),
        ("weights", "https://me:s3cr3t@127.0.0.1/w?sig=1", "https://127.0.0.1/w"),
        ("command", "[run --api-key s3cr3t --key {key}]", "[run --api-key *** --key {key}]"),
        ("steps", "[{fetch: {password: s3cr3t, n: 2}}]", "[{fetch: {password: ***, n: 2}}]"),
        ("note", "it is of-the-user", "it is ***"),
    ],
)
def test_secrets_in_options_are_hidden(name, text, shown):
    os.environ["MLFLOW_TRACKING_TOKEN"] = "of-the-user"
    assert Redactor({}).value(name, text) == shown


def test_long_curves_are_thinned_and_values_that_are_not_finite_become_nan(tmp_path):
    outcome = with_scores(made_up("x", [85]), not_finite=("val_loss",))
    (run,), folder = outcome.runs, RunFolder(tmp_path)
    folder.begin(outcome.plan, run.record)
    rows = {"iteration": range(5000), "loss": [*range(4999), math.inf]}
    pd.DataFrame(rows).to_csv(folder.training_csv, index=False)
    (tracked,) = tracked_runs(replace(outcome, runs=(replace(run, folder=folder),)))
    *finite, (last, value) = tracked.curves["training/loss"].items()
    assert (len(finite) + 1, finite[0], last) == (MAX_POINTS, (0, 0), 4999)
    assert all(step == value for step, value in finite)
    assert all(map(math.isnan, [value, *tracked.curves["val_loss"].values()]))
    assert list(tracked.curves["val_acc"].values()) == [85]


class Mlflow:
    """A server, read through its REST interface and not through the client that wrote to it."""

    def __init__(self, url):
        self.url, self._http = url, httpx.Client(base_url=url, trust_env=False, timeout=120)

    def is_up(self):
        try:
            return self._http.get("/health").is_success
        except httpx.TransportError:
            return False

    def get(self, path, **query):
        return self._http.get(f"/api/2.0/mlflow/{path}", params=query).json()

    def post(self, path, **body):
        return self._http.post(f"/api/2.0/mlflow/{path}", json=body).raise_for_status().json()

    def experiment(self, name):
        found = self.get("experiments/get-by-name", experiment_name=name)
        return found["experiment"]["experiment_id"]

    def runs(self, name, view="ACTIVE_ONLY"):
        found = self.post("runs/search", experiment_ids=[self.experiment(name)], run_view_type=view)
        runs = [
            run["info"]
            | {kind: {e["key"]: e["value"] for e in es} for kind, es in run["data"].items()}
            for run in found.get("runs", [])
        ]
        return sorted(runs, key=lambda run: run["run_name"])

    def curve(self, run, key):
        points = self.get(
            "metrics/get-history", run_id=run["run_id"], metric_key=key, max_results=9999
        )
        return sorted((int(point["step"]), point["value"]) for point in points["metrics"])


@pytest.fixture(scope="module")
def mlflow(tmp_path_factory):
    """The whole of MLflow does not install beside our pandas, so it gets its own environment."""
    folder, port = tmp_path_factory.mktemp("mlflow"), free_port()
    subprocess.run([find_uv_bin(), "venv", "-q", "--python", sys.executable, folder], check=True)
    install = [find_uv_bin(), "pip", "install", "-q", "--python", folder / "bin/python"]
    subprocess.run([*install, f"mlflow=={version('mlflow-skinny')}"], check=True)
    command = ["env", "MLFLOW_DISABLE_TELEMETRY=true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false"]
    command += [folder / "bin/mlflow", "server", "--backend-store-uri", "sqlite:///runs.db"]
    with started(
        [*command, "--host", "127.0.0.1", "--port", port, "--workers", 1], folder
    ) as process:
        server = Mlflow(f"http://127.0.0.1:{port}")
        eventually(lambda: process.poll() is not None or server.is_up())
        yield server


class Gateway(BaseHTTPRequestHandler):
    """Passes requests on to MLflow, and loses the answer of the one that brings `left` to 0."""

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.logins.add(self.headers.get("Authorization"))
        headers = {"Content-Type": "application/json"}
        answer = self.server.mlflow._http.request(
            self.command, self.path, content=body, headers=headers
        )
        self.server.left -= 1
        if self.server.left:
            self.send_response(answer.status_code)
            self.end_headers()
            self.wfile.write(answer.content)

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.mark.slow
def test_mlflow_gets_each_run_once_and_shows_nothing_stale(project, mlflow, capsys):
    long = {f"a{n}": "x" * 7000 * (n == 0) for n in range(150)}
    set_up(overrides={"model_arguments": long})
    track(mlflow.url, "once")
    track(mlflow.url, "once")
    assert re.findall(r"with (\d) new", capsys.readouterr().out) == ["2", "0"]
    first, second = mlflow.runs("once/plain", "ALL")
    assert (first["run_name"], first["status"]) == ("plain/seed-1", "FINISHED")
    assert (first["metrics"]["val_acc"], second["metrics"]["val_acc"]) == (85, 86)
    assert (first["params"]["momentum"], second["params"]["seed"]) == ("0.9", "2")
    logged = pd.read_csv(HERE.run_folder("plain", 1) / "training.csv")
    assert mlflow.curve(first, "training/lr") == list(zip(logged.iteration, logged.lr, strict=True))
    assert len(mlflow.curve(first, "validation/val_acc")) == 3

    theirs = mlflow.post("runs/create", experiment_id=first["experiment_id"], run_name="theirs")
    set_up(values=(70, 71, 72), seeds=[2, 3, 4])
    track(mlflow.url, "once")
    *ours, other = mlflow.runs("once/plain")
    assert [run["metrics"]["val_acc"] for run in ours] == [70, 71, 72]
    assert other["run_id"] == theirs["run"]["info"]["run_id"]
    assert {run["tags"]["verdict"] for run in ours} == {"not reproduced"}

    claims = Path("configs/claims/quickstart.yml")
    claims.write_text(
        "fashion_resnet8: {value: 71, margin: 9, deviation: 1, statistic: any run, "
        "origin: measured, source: a test}"
    )
    track(mlflow.url, "once")
    tags = mlflow.runs("once/plain")[0]["tags"]
    assert (tags["verdict"], tags["marks"]) == ("reproduced", "stated margin of 9")
    claims.write_text("")
    track(mlflow.url, "once")
    *now, _ = mlflow.runs("once/plain")
    assert [run["run_id"] for run in now] == [run["run_id"] for run in ours]
    assert (now[0]["tags"]["verdict"], {"marks", "claim"} & {*now[0]["tags"]}) == (
        "no claim",
        set(),
    )

    HERE.plan_file("plain").unlink()  # As in a fresh clone.
    track(mlflow.url, "once")
    assert len(mlflow.runs("once/plain")) == 4
    HERE.sender.unlink()  # As in someone else's project of the same name.
    set_up()
    track(mlflow.url, "once")
    assert len(mlflow.runs("once/plain")) == 6
    mlflow.post("experiments/delete", experiment_id=first["experiment_id"])
    track(mlflow.url, "once")
    assert "deleted there: once/plain" in capsys.readouterr().out


@pytest.mark.slow
def test_a_send_that_breaks_at_any_request_is_completed_by_the_next(project, mlflow, capsys):
    set_up(values=[85], seeds=[1])
    pd.DataFrame({"iteration": range(700), "a": 1.5, "b": math.inf}).to_csv(
        HERE.run_folder("plain", 1) / "training.csv", index=False
    )
    os.environ["MLFLOW_TRACKING_TOKEN"] = "s3cr3t"
    with serving(Gateway, mlflow=mlflow, logins=set(), left=10**6) as gateway:
        track(gateway.url, "whole")
        (whole,), requests = mlflow.runs("whole/plain"), 10**6 - gateway.left
        assert requests > 6
        for number in range(1, requests + 1):
            gateway.left = number
            with pytest.raises(SystemExit, match="1"):
                track(gateway.url, f"broken-{number}")
            track(gateway.url, f"broken-{number}")
            (run,) = mlflow.runs(f"broken-{number}/plain", "ALL")
            assert all(run[key] == whole[key] for key in ("status", "params", "metrics", "tags"))
            assert mlflow.curve(run, "training/b") == [(step, "NaN") for step in range(700)]
    assert gateway.logins == {"Bearer s3cr3t"}
    assert "s3cr3t" not in str([capsys.readouterr(), whole])


@pytest.fixture
def scripted(tmp_path, monkeypatch):
    """A project with an experiment of a command, which is yet to run."""
    monkeypatch.chdir(empty_project(tmp_path / "paper"))
    Path("configs/recipes/script.yml").write_text(SCRIPT)
    Path("train.py").write_text(TRAIN)
    main(["add", "script", "--seeds", "1", "2"])
    return Path.cwd()


@pytest.mark.slow
def test_the_dag_sends_only_if_told_to_and_until_the_runs_have_arrived(scripted, mlflow):
    with serving(Gateway, mlflow=mlflow, logins=set(), left=-1) as gateway:
        os.environ["MLFLOW_TRACKING_URI"] = gateway.url
        assert "MLflow" not in repro(scripted)
        assert gateway.left == -1
        write_params(scripted, tracking={"mlflow": gateway.url})
        gateway.left = 1
        output = repro(scripted)
        assert stages_run(output) == {"report"}
        assert len([line for line in output.splitlines() if "MLflow" in line]) == 1
        assert f"warning: MLflow at {gateway.url} did not take the runs" in output
        assert "with 2 new runs" in repro(scripted)
    first, _ = mlflow.runs("paper/script")
    assert mlflow.curve(first, "training/AP at 50") == [(1, 1.5), (2, 11.5), (3, 21.5)]
    assert (first["metrics"]["AP at 50"], first["params"]["lr"]) == (21.5, "0.5")
    assert "s3cr3t" not in str(first)


@pytest.mark.slow
def test_a_server_that_is_down_or_never_answers_is_given_up(project, capsys):
    set_up()
    os.environ["MLFLOW_HTTP_REQUEST_TIMEOUT"] = "1"
    with socket.create_server(("127.0.0.1", 0)) as silent, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for server, cause in ((silent, "TimeoutError"), (closed, "Connection refused")):
            with pytest.raises(SystemExit, match="1"):
                track(f"http://127.0.0.1:{server.getsockname()[1]}", "down")
            (line,) = capsys.readouterr().err.splitlines()
            assert f"({cause})" in line
    assert sys.modules["mlflow.telemetry"].get_telemetry_client() is None


@pytest.mark.slow
def test_tensorboard_shows_both_trainers_runs_without_tensorflow(scripted):
    repro(scripted, "validate@script")
    script, data = read_params().experiment("script"), {"fashion-mnist-sample": {}}
    experiments = {"script": script.model_dump(mode="json"), "plain": PLAIN}
    datasets = {k: v.model_dump(exclude_defaults=True) for k, v in read_params().datasets.items()}
    write_params(scripted, datasets=datasets | data, experiments=experiments)
    pretend_to_run("plain", [85, 86])
    with started([*CLI, "tensorboard", "--port", 0], scripted, subprocess.PIPE) as process:
        line = process.stdout.readline()
        address = re.search(r"http://127.0.0.1:\d+", line)
        assert address, line
        http = httpx.Client(base_url=f"{address[0]}/data/plugin", trust_env=False, timeout=120)
        query = {"sliceSize": 9, "allowedStatuses": ["STATUS_UNKNOWN"]}
        groups = http.post("hparams/session_groups", json=query).json()["sessionGroups"]
        points = http.get(
            "scalars/scalars", params={"run": "script/seed-2", "tag": "training/AP@50"}
        )
        assert [point[1:] for point in points.json()] == [[1, 2.5], [2, 12.5], [3, 22.5]]
        if (maps := Path(f"/proc/{process.pid}/maps")).exists():
            assert "libtensorflow" not in maps.read_text()
    shown = {group["name"]: group for group in groups}
    assert sorted(shown) == [f"{name}/seed-{n}" for name in ("plain", "script") for n in (1, 2)]
    assert {"lr": 0.5, "hf_token": "***"}.items() <= shown["script/seed-1"]["hparams"].items()
    plain = shown["plain/seed-2"]
    assert (plain["hparams"]["momentum"], plain["hparams"]["seed"]) == (0.9, 2)
    assert {m["name"]["tag"]: m["value"] for m in plain["metricValues"]}["val_acc"] == 86
