"""What the releases stored, in format versions 1 and 2. write_archive.py made the archives.

    project/          a project with its own stages/, flows/, dvc.yaml, configs/ and source/
      `finished`      ResNet-8 with augmentation, two seeds, and a claim
      `own`           the model of nets.py, with a baseline, history and an entry in the record
      `killed`        two seeds in outputs/scratch, killed by SIGKILL; version 1 had finished one
      `parts`         from version 2: a loss and a step of parts.py
      `later`         from version 2: it starts from `own`
      `rate`          from version 2: a study with a winner, and with entries in the record
    runs/finished     a run folder of `reprotrain train`
    runs/killed       the same, killed by SIGKILL
    norms.json        for each killed run, the weights' norms once the release has finished it

A killed run of 24 updates has a snapshot of update 12, later rows in its
training.csv, and part of a checkpoint.
"""

import json
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.processes import GIT

VERSIONS = (1, 2)


def unpack(folder, version=1):
    """Unpack an archive into `folder`, and return its project as a Git and DVC repository."""
    with tarfile.open(Path(__file__).with_name(f"version-{version}.tar.xz")) as tar:
        # The `data` filter would make DVC's cache writable. Debian 12's Python has no filters.
        tar.extraction_filter = getattr(tarfile, "tar_filter", None)
        tar.extractall(folder)
    project = folder / "project"
    for arguments in (["init"], ["add", "."], ["commit", "--message", "Unpack"]):
        subprocess.run([*GIT, *arguments], cwd=project, check=True, capture_output=True)
    return project


def assert_ends_as_under_the_release(folder, run):
    """The resumed `run`, a path within `folder`, has the release's norms up to rounding."""
    weights = load_file(folder / run / "weights.safetensors")
    norms = {name: np.linalg.norm(value.astype(np.float64)) for name, value in weights.items()}
    assert norms == pytest.approx(json.loads((folder / "norms.json").read_text())[run], rel=1e-3)
