import socket
from pathlib import Path

import pytest


@pytest.fixture
def project(cli):
    cli("init .")


def test_a_port_in_use_is_refused(cli, project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"cannot listen on port {port}" in cli(f"schedule --port {port}", status=2)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name: x", "lists no deployments"),
        ("deployments: [{name: a}]", "1 needs a name, and a work_pool"),
    ],
)
def test_deployments_are_checked_before_a_server_starts(cli, project, text, cause):
    Path("prefect.yaml").write_text(text)
    assert cause in cli("schedule", status=2)
