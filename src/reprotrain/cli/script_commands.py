"""The commands that are only for an author's own script: `run`, and the plan of its recipe."""

import json
import os
import re
import sys
from argparse import Namespace
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from reprotrain.base.documents import digest
from reprotrain.base.errors import InputError, RunError, StopRequestError
from reprotrain.base.field_types import MAX_SEEDS
from reprotrain.base.formatting import printable
from reprotrain.cli.flags import ORIGIN, checked_options
from reprotrain.cli.verdict_commands import claim_entry, show_outcome
from reprotrain.recipes.catalogue import Catalogue
from reprotrain.recipes.departures import as_written
from reprotrain.report.claims import Claim
from reprotrain.runs.events import Event, Notice
from reprotrain.runs.folder import RunFolder
from reprotrain.trainers.command import typed_command
from reprotrain.trainers.command.command_lines import filled_words, joined_words, split_line
from reprotrain.trainers.command.command_recipe import CommandRecipe
from reprotrain.trainers.command.command_trainer import SelectedCommand
from reprotrain.trainers.command.resolving import resolve_command
from reprotrain.trainers.command.seed_pool import run_seeds
from reprotrain.trainers.command.stored_output import CommandResult
from reprotrain.trainers.command.trees.command_cache import own_cache

# The flags of `run` that are keys of a recipe, and of its metric.
_RECIPE_KEYS = ("data", "time_limit", "cores", "gpus", "memory", "deterministic", "terminal")
_METRIC_KEYS = ("pattern", "unit", "better", "take")
# A shell changes these by itself.
_VOLATILE = ("_", "OLDPWD", "SHLVL")


def run(arguments: Namespace) -> None:
    """Run a command for each seed, and print its verdict and the recipe that would keep it."""
    seeds = arguments.seeds or ([1] if arguments.deterministic else [1, 2, 3])
    if not (len(set(seeds)) == len(seeds) <= MAX_SEEDS and 0 <= min(seeds) <= max(seeds) < 2**63):
        raise InputError(f"--seeds takes up to {MAX_SEEDS} numbers from 0, each once")
    written = _typed_recipe(arguments)
    recipe, entry = CommandRecipe.checked(written, ORIGIN), claim_entry(arguments)
    name, (line,) = typed_command.name_for(recipe.command[0]), recipe.command
    metrics = {key: metric.declared(key) for key, metric in recipe.metrics.items()}
    claim = Claim.parse(entry, ORIGIN, metrics) if entry else None
    if "{seed}" not in line and not recipe.deterministic:
        _say("The command has no {seed}, so its runs differ only if it draws a seed of its own.")

    # Nothing tells when a variable or a file outside the copy has changed. So runs are kept only
    # until there is a verdict, for the same command to go on after Ctrl-C or a wrong pattern.
    variables = {key: value for key, value in os.environ.items() if key not in _VOLATILE}
    with own_cache(digest(ascii([Path.cwd(), line, sorted(variables.items())]))) as cache:
        plan, failure = resolve_command(recipe), None
        folder = cache / "runs" / plan.maths_hash()
        try:
            first = run_seeds(plan, seeds, folder, [_show_progress])[seeds[0]]
            if arguments.repeat:
                _repeat(first, seeds[0], folder / "again")
        except RunError as error:
            if isinstance(error, StopRequestError) or not arguments.json:
                raise
            failure = error
        from reprotrain.report.outcome import Outcome, finished_run

        places = [] if failure else [folder / f"seed-{seed}" for seed in seeds]
        runs = tuple(filter(None, (finished_run(plan, RunFolder(at), at) for at in places)))
        cause = str(failure) if failure else None
        outcome = Outcome(name, plan, claim, tuple(seeds), runs, line, cause)
        with suppress(SystemExit):  # There is more to say first.
            show_outcome(outcome, arguments.json)
        if failure:
            raise failure
    steps = _how_to_keep(name, written, entry, seeds, plan.source.files)
    print(steps, file=sys.stderr if arguments.json else sys.stdout, flush=True)
    if not outcome.verdict.passes:
        raise SystemExit(1)


def _repeat(first: CommandResult, seed: int, folder: Path) -> None:
    """Run a seed again, and say whether it gives the same run. That is no further evidence."""
    again = run_seeds(first.plan, [seed], folder, [_show_progress])[seed]
    if again.history_hash == first.history_hash:
        _say(f"Seed {seed} gave the same run again, so it fixes the run.")
    else:
        _say(f"Seed {seed} gave another run this time, so something in the command is not seeded.")


def _typed_recipe(arguments: Namespace) -> dict[str, Any]:
    """The recipe that the command line states, as a file would have it."""
    given = {
        key: value
        for key, value in vars(arguments).items()
        if value is not None and value is not False
    }
    line = typed_command.typed_line(arguments.words)
    if "data" in given:
        given["data"] = os.path.relpath(given["data"])
    source, obstacle = typed_command.source_for(line, given.get("data"))
    if obstacle:
        _say(f"The command gets only the files that it names, since {obstacle}.")
    return {
        "command": line,
        **({"source": source} if source else {}),
        **{key: given[key] for key in _RECIPE_KEYS if key in given},
        "metrics": {arguments.metric: {key: given[key] for key in _METRIC_KEYS if key in given}},
    }


def _how_to_keep(
    name: str,
    written: dict[str, Any],
    claim: dict[str, Any] | None,
    seeds: list[int],
    files: tuple[str, ...],
) -> str:
    """The steps that make an experiment of a typed command."""
    needed = sorted({file.split("/")[0] for file in (*files, written.get("data")) if file})
    copying = f"copy {', '.join(needed)} into its root, and " if needed else ""
    if "source" in written:
        data = {"data": f"code/{name}/{written['data']}"} if "data" in written else {}
        written = written | {"source": f"code/{name}"} | data
        copying = f"copy this folder to its code/{name}, and "
    parts = [f"\nTo keep this in a project, which `reprotrain init DIR` makes, {copying}add:"]
    for kind, entry in (("recipes", written), ("claims", claim)):
        if entry:
            text = yaml.safe_dump({name: entry}, sort_keys=False, width=10**6, allow_unicode=True)
            text = re.sub(r"(?m): '(-?[\d.]+)'$", r": \1", text)  # Our reader keeps the digits.
            parts.append(f"# configs/{kind}/{name}.yml\n{text.rstrip()}")
    if (program := split_line(written["command"])[0]).startswith("/"):
        parts.append(
            f"{program} is only on this machine. For others to repeat this, write its bare name, "
            "and state the packages as `environment: {requirements: [...]}`."
        )
    listed = " ".join(map(str, seeds))
    return "\n\n".join([*parts, f"Then: reprotrain add {name} --seeds {listed} && dvc repro"])


def _show_progress(event: Event) -> None:
    if isinstance(event, Notice):
        _say(f"[seed {event.seed}] {event}")


def _say(line: str) -> None:
    sys.stderr.write(f"{printable(line)}\n")  # One write, since several threads call this.


def plan(arguments: Namespace) -> None:
    """Print what a command recipe would run, as text or as JSON. None of its code is run."""
    from reprotrain.report.outcome import departures_from_claim

    if arguments.estimate:
        raise InputError("--estimate times the engine's updates; a command has to run to be timed")
    recipe = Catalogue(arguments.config_path).recipe(arguments.config)
    plan = SelectedCommand(recipe, checked_options(arguments)).plan(download=False)
    if arguments.json:
        print(json.dumps(plan.model_dump(mode="json"), indent=2))
        return
    stated, values = plan.stated, plan.stated.values("{seed}", "{data}", "{out}")
    lines = [f"{recipe.name}: {plan.label}"]
    for when, listed in (("Once", stated.prepare), ("For each seed", stated.command)):
        lines += (f"{when}: {joined_words(filled_words(split_line(x), values))}" for x in listed)
    shown = stated.model_dump(exclude_defaults=True, exclude={"command", "prepare"})
    shown["source"] = shown.get("source") or list(plan.source.files)
    lines += (f"{key}: {as_written(value)}" for key, value in shown.items())
    pins = plan.environment
    packages = ", ".join(pins.packages) if stated.environment else "reprotrain's own packages"
    lines.append(f"It runs in Python {pins.python}, with {packages or 'no packages'}.")
    lines += (departure.line for departure in departures_from_claim(plan))
    print(*map(printable, lines), sep="\n")


def train(arguments: Namespace) -> None:
    """Say what to type in place of `train`, which is the engine's."""
    raise InputError(
        f"{arguments.config} is a command recipe, which `train` does not run. In a project, type: "
        f"reprotrain add {arguments.config} --seeds 1 2 3 && dvc repro"
    )
