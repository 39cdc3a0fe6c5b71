"""The commands that act on one run: train, validate, verify, predict and export."""

import json
from argparse import Namespace
from collections.abc import Mapping

from reprotrain import api
from reprotrain.cli.flags import checked_options
from reprotrain.errors import InputError, RunError
from reprotrain.report.claims import Claim
from reprotrain.report.outcome import Outcome
from reprotrain.run import lone_outcome
from reprotrain.runs.folder import RunFolder
from reprotrain.verification import verify_runs


def train(arguments: Namespace) -> None:
    """Train and validate the run that the flags describe, and print its verdict."""
    options = checked_options(arguments)
    run = api.train(arguments.config, config_path=arguments.config_path, in_process=True, **options)
    _print_outcome(run.outcome)


def validate(arguments: Namespace) -> None:
    """Score a finished run's checkpoints, and print its verdict."""
    _print_outcome(
        api.validate(arguments.run, in_process=True, **checked_options(arguments)).outcome
    )


def verify(arguments: Namespace) -> None:
    """Replay stored runs and print what was checked. Fail at the first one that differs."""
    for path, replay in verify_runs(arguments.run, checked_options(arguments)):
        print(f"{path}: {'differs' if replay.difference else 'verified'}")
        for check in replay.agreed:
            print(f"  Agrees: {check}")
        for check in replay.skipped:
            print(f"  Not checked: {check}")
        if replay.difference:
            raise RunError(f"{path} is not what its plan, seed and data give: {replay.difference}")


def predict(arguments: Namespace) -> None:
    """Print the likeliest classes of each image file, as text or as JSON."""
    if arguments.top < 1:
        raise InputError(f"--top is {arguments.top}; it must be 1 or more")
    table = api.load_run(arguments.run).probabilities(arguments.files, arguments.weights)
    for file, row in table.iterrows():
        best = row.sort_values(ascending=False, kind="stable").head(arguments.top).items()
        if arguments.json:
            ranked = [{"class": name, "probability": float(value)} for name, value in best]
            print(json.dumps({"file": file, "classes": ranked}))
        else:
            print(f"{file}: {', '.join(f'{name} {value:.3f}' for name, value in best)}")


def export(arguments: Namespace) -> None:
    """Write a run's classifier as a SavedModel."""
    api.load_run(arguments.run).export(arguments.output, arguments.weights)
    print(f"Wrote a SavedModel to {arguments.output}, with a model card in its README.md")


def print_verdict(folder: RunFolder, claims: Mapping[str, Claim]) -> None:
    """Print the verdict on the single run in `folder`, after any notes on it."""
    _print_outcome(lone_outcome(folder, claims))


def _print_outcome(outcome: Outcome) -> None:
    for note in outcome.notes:
        print(f"Noted: {note}")
    print(f"Verdict for {outcome}")
