"""`add --vary`. It is apart from the other project commands, whose imports take seconds."""

from argparse import Namespace

from reprotrain.cli.flags import checked_options
from reprotrain.project.paths import PARAMS
from reprotrain.project.studies.draft import draft_study
from reprotrain.project.studies.grid import parse_varied


def add(arguments: Namespace) -> None:
    """Print a study's runs and their cost and then, without --dry-run, write it."""
    draft = draft_study(
        arguments.config,
        parse_varied(arguments.vary),
        checked_options(arguments),
        name=arguments.name,
        seeds=arguments.seeds,
        start_from=arguments.start_from,
        one_at_a_time=arguments.one_at_a_time,
        pick=arguments.pick,
    )
    print(draft)
    if not arguments.dry_run:
        draft.write()
        print(f"Added the study {draft.name} to {PARAMS}. `dvc repro` trains it and answers it.")
