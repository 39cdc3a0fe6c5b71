"""How the harness gives a job to a contender's process, and gets its answers."""

import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any, Self

# PyTorch's own environment, which `make bench` installs. It has no reprotrain.
TORCH_PYTHON = Path(__file__).parents[1] / ".venv/pytorch/bin/python"


def job() -> dict[str, Any]:
    """The job that the harness gave to this contender's process."""
    return dict(json.loads(sys.argv[1]))


def peak_bytes() -> int:
    """The most resident memory that this process has had."""
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux that figure starts from the parent's peak.
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


def answer(value: object) -> None:
    """Send a value from this contender's process to the harness."""
    print("answer", json.dumps(value), flush=True)


def serve_rounds(one_round: Callable[[], object]) -> None:
    """Time one round whenever the harness asks, and answer with its seconds."""
    for _ in sys.stdin:
        start = time.perf_counter()
        one_round()
        answer(time.perf_counter() - start)


class Contender:
    """A library under test, in its own process so that its threads and settings touch no other.

    With `checkout`, it imports the reprotrain of that other checkout. A module whose name has
    "torch" in it runs in PyTorch's environment.
    """

    def __init__(self, module: str, checkout: Path | None = None, **job: object) -> None:
        python = TORCH_PYTHON if "torch" in module else sys.executable
        self._process = subprocess.Popen(
            [python, "-m", f"bench.{module}", json.dumps(job, default=str)],
            env=os.environ | ({"PYTHONPATH": str(checkout / "src")} if checkout else {}),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()

    def peak_of_a_round(self) -> int:
        """The most bytes that the process holds during one more round.

        Mapped files do not count, since the system decides how much of them is resident.
        """
        import psutil  # PyTorch's environment lacks it, and imports this module too.

        process, peak = psutil.Process(self._process.pid), 0
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(self.ask)
            while wait([running], timeout=0.005).not_done:
                memory = process.memory_info()
                peak = max(peak, memory.rss - getattr(memory, "shared", 0))
        return peak

    def ask(self) -> Any:
        """Ask the process for its next measurement, and wait for the answer."""
        print(file=self._process.stdin, flush=True)
        for line in self._process.stdout or ():
            if line.startswith("answer "):
                return json.loads(line.removeprefix("answer "))
        raise RuntimeError(f"{self._process.args!r} ended without an answer")


def ask_in_turns(contenders: Mapping[str, Contender], rounds: int) -> list[dict[str, Any]]:
    """Each round's answers by name. Every other round goes in reverse order."""
    turns = list(contenders.items())
    return [
        {name: contender.ask() for name, contender in turns[:: -1 if number % 2 else 1]}
        for number in range(rounds)
    ]
