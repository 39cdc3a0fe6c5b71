"""The commands that act on a project, such as init, add, check and record."""

import os
import shlex
from argparse import Namespace

from rich.console import Console
from rich.filesize import decimal
from rich.table import Column, Table

from reprotrain.api.project import Project
from reprotrain.base.errors import InputError
from reprotrain.cli.flags import checked_options
from reprotrain.project.entries.adding import add_from_recipe
from reprotrain.project.outcomes import require_reproduced
from reprotrain.project.params import read_params
from reprotrain.project.scaffold import create_project, upgrade_project
from reprotrain.project.studies.study_results import answers, studies_among
from reprotrain.recipes.catalogue import Catalogue
from reprotrain.report.claims import read_claims


def init(arguments: Namespace) -> None:
    """Make a project or, with --upgrade, renew the files that were copied into one."""
    if arguments.upgrade:
        print(upgrade := upgrade_project(arguments.folder))
        upgrade.require_merged()
        return
    for file in create_project(arguments.folder):
        print(f"Kept your {file}")
    print(f"Made a project. To run it: cd {shlex.quote(str(arguments.folder))} && dvc repro")


def recipes(arguments: Namespace) -> None:
    """Print a table of the recipes and their claims."""
    catalogue = Catalogue(arguments.config_path)
    claims = {} if arguments.config_path else read_claims()
    names = Column("Recipe", no_wrap=True, min_width=max(map(len, catalogue.names), default=0))
    table = Table(names, "What it is", "Claim", box=None, pad_edge=False)
    for recipe in map(catalogue.recipe, catalogue.names):
        table.add_row(recipe.name, recipe.description, str(claims.get(recipe.name, "none")))
    Console(markup=False, emoji=False).print(table)


def add(arguments: Namespace) -> None:
    """Write an experiment into params.yaml, and print how it departs from its recipe."""
    if any(map(vars(arguments).get, ("one_at_a_time", "pick", "dry_run"))):
        raise InputError(
            "--one-at-a-time, --pick and --dry-run are for a study, which needs --vary"
        )
    Project()  # It says how to make one, where there is none.
    added = add_from_recipe(
        arguments.config,
        checked_options(arguments),
        name=arguments.name,
        seeds=arguments.seeds,
        start_from=arguments.start_from,
        exist_ok=arguments.exist_ok,
    )
    print(added)


def pick(arguments: Namespace) -> None:
    """Add a study's winner as an experiment on fresh seeds."""
    print(Project().pick(arguments.study))


def remove(arguments: Namespace) -> None:
    """Take experiments or studies out of the project."""
    gone = Project().remove(*arguments.experiments)
    print(
        f"Removed {', '.join(dict.fromkeys([*arguments.experiments, *gone]))}. "
        "Finished runs stay in the store until `reprotrain clean`."
    )


def clean(arguments: Namespace) -> None:
    """Print what nothing refers to and, without --dry-run, free it."""
    cleanup = Project().clean(arguments.dry_run)
    for path, size in cleanup.paths.items():
        print(f"{decimal(size):>10}  {path}")
    for note in cleanup.notes:
        print(note)
    if cleanup.freed_bytes is None:
        print(f"{len(cleanup.paths)} paths would be deleted, and DVC's cache would be pruned.")
    else:
        print(f"Freed {decimal(cleanup.freed_bytes)}, counting DVC's cache.")


def check(arguments: Namespace) -> None:
    """Print the experiments' verdicts, and fail unless every claim is reproduced."""
    outcomes = Project().outcomes(*arguments.experiments)
    params = read_params()
    print(*answers(outcomes, studies_among(params, outcomes)), sep="\n")
    require_reproduced(outcomes, params.variants)


def accept(arguments: Namespace) -> None:
    """Make an experiment's result the baseline for its later runs."""
    print(f"The baseline is in {os.path.relpath(Project().accept(arguments.experiment))}")


def record(arguments: Namespace) -> None:
    """Copy an experiment's or a study's evidence into the record, and renew the record's page."""
    print(Project().record(arguments.experiment, arguments.costs))
