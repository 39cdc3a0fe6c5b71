"""Training under DVC, which deletes a stage's outputs before it runs the stage.

Runs therefore live in scratch folders named by their identity, and are linked into the outputs
once all have finished. An interrupted run resumes there, and a finished seed is never repeated.
"""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from reprotrain.atomic import replacing_folder
from reprotrain.project import paths
from reprotrain.project.stage import ChangedInputError
from reprotrain.runs.folder import RunFolder, exclusive


@contextmanager
def scratch_runs(experiment: str, identities: Mapping[int, str]) -> Iterator[dict[int, RunFolder]]:
    """A folder for each seed. They are published if the block succeeds."""
    scratch = paths.SCRATCH / experiment
    folders = {seed: scratch / f"seed-{seed}-{hashed[:12]}" for seed, hashed in identities.items()}
    with exclusive(scratch):
        try:
            yield {seed: RunFolder(folder) for seed, folder in folders.items()}
        except ChangedInputError:
            shutil.rmtree(scratch)  # They are not the runs that their names say.
            raise
        with replacing_folder(paths.RUNS / experiment) as published:
            for seed, folder in folders.items():
                target = published / paths.run_folder(experiment, seed).name
                shutil.copytree(folder, target, copy_function=link_or_copy)
        for outdated in set(scratch.glob("seed-*")) - set(folders.values()):
            shutil.rmtree(outdated)


def clear_scratch(experiment: str) -> None:
    with exclusive(paths.SCRATCH / experiment):
        shutil.rmtree(paths.SCRATCH / experiment)


def link_or_copy(source: str | Path, target: str | Path) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)
