"""The commands that act on one run: train, validate, verify, evaluate, predict and export."""

import json
import os
from argparse import Namespace
from pathlib import Path

import pandas as pd

from reprotrain.api import evaluating
from reprotrain.api import functions as api
from reprotrain.api.output_files import free_name, write_output
from reprotrain.api.verification import verify_runs
from reprotrain.base.errors import InputError, RunError
from reprotrain.base.formatting import csv_text, printable
from reprotrain.cli.flags import checked_options
from reprotrain.data.given_images import encoded_images
from reprotrain.report.outcome import Outcome

_EVALUATIONS = Path("logs/evaluations")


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


def evaluate(arguments: Namespace) -> None:
    """Score a classifier on labelled images, print the figures, and write the predictions."""
    run, source = api.load_run(arguments.run), checked_options(arguments)
    result = evaluating.evaluate(run, arguments.weights, **source)
    images = Path(source.get("data_dir") or source.get("dataset") or "validation").expanduser()
    name = f"{run.path.parent.name}-{run.path.name}-{arguments.weights}-{images.resolve().name}"
    file = arguments.csv or free_name(_EVALUATIONS / f"{name.removeprefix('logs-')}.csv")
    _write_table(file, result.table)
    if arguments.json:
        print(json.dumps(result.as_dict() | {"seed": run.seed, "predictions": str(file)}))
    else:
        lines = [f"The {arguments.weights} weights of seed {run.seed}", *str(result).split("\n")]
        print(*map(printable, lines), f"\nPredictions: {file}", sep="\n")


def predict(arguments: Namespace) -> None:
    """Print the likeliest classes of each image file as text or JSON, or write them as CSV."""
    if arguments.top < 1:
        raise InputError(f"--top is {arguments.top}; it must be 1 or more")
    run = api.load_run(arguments.run)
    pixel_range = run.pixel_range(arguments.weights)
    images = encoded_images(arguments.files, pixel_range, arguments.skip_broken)
    table = run.probabilities(images, arguments.weights)
    csv, rows = arguments.csv, []
    for file, row in table.iterrows():
        best = row.sort_values(ascending=False, kind="stable").head(arguments.top).items()
        ranked = [{"class": name, "probability": float(value)} for name, value in best]
        if csv:
            others = {f"{k}_{n}": v for n, e in enumerate(ranked[1:], 2) for k, v in e.items()}
            rows.append({"file": file} | ranked[0] | others)
        if arguments.json:
            print(json.dumps({"file": file, "classes": ranked}))
        elif not csv:
            guesses = ", ".join("{class} {probability:.3f}".format_map(each) for each in ranked)
            print(printable(f"{file}: {guesses}"))
    if csv:
        _write_table(csv, pd.DataFrame(rows))


def _write_table(file: Path, table: pd.DataFrame) -> None:
    if file.is_dir():
        raise InputError(f"--csv is the folder {file}; name a file")
    rows = ({str(k): v for k, v in row.items()} for row in table.round(6).to_dict("records"))
    write_output(file, os.fsencode(csv_text(rows)))  # A file's name need not be UTF-8.


def export(arguments: Namespace) -> None:
    """Write a run's classifier as a SavedModel or as an ONNX file."""
    is_onnx = arguments.format == "onnx"
    output = arguments.output or Path("model.onnx" if is_onnx else "saved_model")
    api.load_run(arguments.run).export(output, arguments.weights, arguments.format)
    if is_onnx:
        print(f"Wrote {output}. Under ONNX Runtime, it agrees with the run's own predictions")
    else:
        print(f"Wrote a SavedModel to {output}, with a model card in its README.md")


def _print_outcome(outcome: Outcome) -> None:
    for note in outcome.notes:
        print(f"Noted: {note}")
    print(f"Verdict for {outcome}")
