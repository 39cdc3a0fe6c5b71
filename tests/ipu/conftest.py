import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

DOUBLE = Path(__file__).parent / "double"
# What the Poplar SDK 3.4 has, without Graphcore's additions.
STOCK = ["tensorflow-cpu==2.6.3", "keras==2.6.0", "numpy==1.19.5", "protobuf==3.19.6"]
# Stands for `python -m MODULE`, with the two things of the SDK's age that the runner needs.
AS_THE_SDKS_VERSION = """
import inspect, runpy, sys, tensorflow
tensorflow.__version__, inspect.getargspec = "2.6.3", inspect.getfullargspec
runpy.run_module(sys.argv[2], run_name="__main__")
"""


@pytest.fixture(scope="session")
def stock_python(request):
    """Python 3.8 with TensorFlow 2.6.3. It is installed once, into pytest's cache."""
    folder = request.config.cache.mkdir("python38") / "env"
    python = folder / "bin/python"
    if not (folder / "complete").exists():
        if not shutil.which("micromamba"):
            pytest.skip("micromamba, which installs Python 3.8, is not on the PATH")
        shutil.rmtree(folder, ignore_errors=True)
        create = [
            "micromamba",
            "create",
            "-y",
            "-p",
            folder,
            "-c",
            "conda-forge",
            "python=3.8",
            "pip",
        ]
        for command in (create, [python, "-m", "pip", "install", *STOCK]):
            if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
                pytest.skip(
                    f"Python 3.8 with TensorFlow 2.6.3 did not install: {done.stderr[-300:]}"
                )
        (folder / "complete").touch()
    return python


def with_the_double(folder, *interpreter):
    """A script that starts `interpreter` with the double as Graphcore's part of TensorFlow."""
    script = folder / "python"
    settings = "TF_CPP_MIN_LOG_LEVEL=3 XLA_FLAGS=--xla_backend_optimization_level=0"
    path, python = shlex.quote(str(DOUBLE)), shlex.join(map(str, interpreter))
    script.write_text(
        f'#!/bin/sh\nunset TF_ENABLE_ONEDNN_OPTS\n{settings} PYTHONPATH={path} exec {python} "$@"\n'
    )
    script.chmod(0o755)
    return script


@pytest.fixture(scope="session")
def doubled_python(stock_python, tmp_path_factory):
    return with_the_double(tmp_path_factory.mktemp("sdk"), stock_python)


@pytest.fixture
def present_sdk(request, tmp_path, monkeypatch):
    """The double on this environment's own TensorFlow, which needs no installing."""
    if not request.config.getoption("--real-ipus"):
        script = with_the_double(tmp_path, sys.executable, "-c", AS_THE_SDKS_VERSION)
        monkeypatch.setenv("REPROTRAIN_IPU_PYTHON", str(script))


@pytest.fixture
def sdk(request, monkeypatch):
    if not request.config.getoption("--real-ipus"):
        monkeypatch.setenv("REPROTRAIN_IPU_PYTHON", str(request.getfixturevalue("doubled_python")))
        monkeypatch.setenv("PATH", f"{DOUBLE}{os.pathsep}{os.environ['PATH']}")
