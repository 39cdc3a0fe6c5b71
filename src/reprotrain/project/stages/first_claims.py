"""The claim that each experiment had when it was first trained, which the record compares with.

A claim stays as it was written, so that training does not depend on the code that judges.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any

from reprotrain.base.documents import StoredDocument, digest
from reprotrain.base.errors import InputError
from reprotrain.base.yaml_files import named_entries, yaml_files
from reprotrain.project.params import Params
from reprotrain.project.paths import ProjectPaths
from reprotrain.recipes.run_plan import RunPlan


class FirstClaim(StoredDocument):
    """A recipe's entry under configs/claims/, or None, when it first trained with some maths."""

    recipe: str
    entry: Any


def note_first_claim(params: Params, name: str) -> None:
    """Write down the claim of the experiment `name`, unless its like has been trained before."""
    paths = params.paths
    with suppress(InputError):  # The report stage refuses a bad claim, which need not stop a run.
        recipe, plan = params.experiment(name).recipe, RunPlan.load(paths.plan_file(name))
        if recipe and not (file := _file(paths, recipe, plan)).exists():
            _present_claim(paths, recipe).save(file)


def replaced_claim(paths: ProjectPaths, recipe: str, plan: RunPlan) -> FirstClaim | None:
    """The claim that this plan of a recipe was first trained under, if it has been edited since."""
    first = FirstClaim.load(file) if (file := _file(paths, recipe, plan)).is_file() else None
    return None if first == _present_claim(paths, recipe) else first


def _present_claim(paths: ProjectPaths, recipe: str) -> FirstClaim:
    entries = named_entries(yaml_files(paths.configs / "claims"))
    return FirstClaim(recipe=recipe, entry=entries[recipe][1] if recipe in entries else None)


def _file(paths: ProjectPaths, recipe: str, plan: RunPlan) -> Path:
    # Another name for the experiment, or further seeds, do not make its claim new.
    return paths.reports / "history" / "claims" / f"{digest([recipe, plan.maths_hash()])[:16]}.json"
