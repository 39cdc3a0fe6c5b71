"""Workers on two hosts: network namespaces of this test's own, joined by a virtual cable."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.processes import run, wait_for_iteration
from tests.projects import ENDLESS
from tests.workers import command, ending, job

pytestmark = pytest.mark.slow

ADDRESSES = ("192.0.2.1", "192.0.2.2")


def ip(arguments):
    subprocess.run(["ip", *arguments.split()], check=True, capture_output=True)


@pytest.fixture
def hosts():
    """For each host, the words that run a command there."""
    if os.geteuid() or not shutil.which("ip"):
        pytest.skip("network namespaces need root and iproute2")
    names = [f"reprotrain-{os.getpid()}-{side}" for side in "ab"]
    try:
        for name in names:
            ip(f"netns add {name}")
        ip(f"link add cable netns {names[0]} type veth peer name cable netns {names[1]}")
        for name, address in zip(names, ADDRESSES, strict=True):
            ip(f"-n {name} address add {address}/24 dev cable")
            ip(f"-n {name} link set cable up")
            ip(f"-n {name} link set lo up")
        yield [["ip", "netns", "exec", name] for name in names]
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name], capture_output=True)


def test_two_hosts_train_together_without_a_shared_run_folder(hosts, tiny_source, tmp_path):
    line = command(tiny_source, replicas=2, quantization_bits=1, epochs=8)
    lines = [[*hosts[0], *line], [*hosts[1], *line, "--logs-path", "elsewhere"]]
    with job(lines, tmp_path, [f"{address}:5000" for address in ADDRESSES]) as workers:
        (first, output), (second, _) = map(ending, workers)
    assert (first, second) == (0, 0), output
    assert "Measured val_acc 100.00" in output
    assert not (tmp_path / "elsewhere").exists()


def test_a_job_on_loopback_is_closed_to_the_other_host(hosts, tiny_source, tmp_path):
    line = [*hosts[0], *command(tiny_source, replicas=2, **ENDLESS)]
    connect = [sys.executable, "-c", "import socket, sys; socket.create_connection(sys.argv[1:])"]
    with job([line, line], tmp_path, ["127.0.0.1:5000", "127.0.0.1:5001"]) as (first, _):
        wait_for_iteration(first, tmp_path, 1)
        for port in (5000, 5001):
            run([*hosts[0], *connect, "127.0.0.1", port], tmp_path)
            assert "refused" in run([*hosts[1], *connect, ADDRESSES[0], port], tmp_path, status=1)
