"""The `reprotrain` command. A command's module is imported when it runs, so help is quick."""

import importlib
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from reprotrain.base.console import show_warnings
from reprotrain.base.errors import InputError, exit_on_error
from reprotrain.cli import verdict_commands
from reprotrain.cli.flags import Parser, add_option_flag, add_option_flags, add_parameter_flags
from reprotrain.recipes.datasets import SOURCE_SETTINGS

# A command is the function of its name, in one of these modules or else in `NAME_command`.
_SHARED_MODULES = {
    "project_commands": "init recipes add remove clean check accept record pick",
    "run_commands": "train validate verify evaluate predict export",
    "script_commands": "run",
    "tracking_commands": "track tensorboard",
    "verdict_commands": "judge compare decide",
}
_RUN_HELP = "A run's folder, or an experiment's folder or name"


def build_parsers(parameters: Mapping[str, Any] | None = None) -> tuple[Parser, dict[str, Parser]]:
    """The parser of the whole command line, and each command's own parser by its name.

    With a command recipe's `parameters`, their flags take the place of the engine's options.
    """
    parser = Parser(
        prog="reprotrain",
        description="Rerun published training recipes, and say whether they were reproduced.",
    )
    parser.add_argument("--version", action="version", version=version("reprotrain"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, usage: str | None = None) -> Parser:
        usage = usage and f"reprotrain {name} {usage}"
        return commands.add_parser(name, help=summary, description=summary, usage=usage)

    def add_overrides(to: Parser) -> None:
        add_option_flags(to) if parameters is None else add_parameter_flags(to, parameters)

    _add_run_flags(
        command(
            "run",
            "Run a script once for each seed, and judge the number it prints; needs no project",
            "[--seeds S...] --pattern REGEX --unit U --better B [--claim X] -- COMMAND...",
        )
    )
    init = command("init", "Make a Git and DVC project, unless it would overwrite your files")
    init.add_argument("folder", type=Path, metavar="DIR")
    init.add_argument(
        "--upgrade", action="store_true", help="Renew a project's copied files, and keep your edits"
    )
    command("recipes", "List the recipes and their claims").add_argument(
        "--config-path", type=Path, metavar="FILE", help="List this file's recipes"
    )

    add = command(
        "add",
        "Write an experiment, or a study of several, into params.yaml",
        "RECIPE [--vary KEY=A,B,C] [--data-dir DIR] [OPTIONS]",
    )
    add.add_argument("config", metavar="RECIPE")
    add.add_argument("--name", help="The experiment's or study's name [the recipe's]")
    add.add_argument(
        "--seeds", nargs="+", metavar="N", help="One run for each [0; in a study 1 2 3]"
    )
    add.add_argument(
        "--start-from", metavar="EXPERIMENT", help="Lay RECIPE over this one, from its weights"
    )
    add.add_argument(
        "--exist-ok", action="store_true", help="If params.yaml has it, only add missing seeds"
    )
    study = add.add_argument_group("a study")
    study.add_argument(
        "--vary", action="append", metavar="KEY=A,B,C", help="Try these values; repeat for a grid"
    )
    study.add_argument(
        "--one-at-a-time", action="store_true", help="Change one option from its first value"
    )
    study.add_argument(
        "--pick", action="store_true", help="Compare on a held-out split, to pick a winner"
    )
    study.add_argument("--dry-run", action="store_true", help="Only show the runs and their cost")
    add_overrides(add)

    recipe_usage = "[--config NAME] [--config-path FILE] [OPTIONS]"
    plan = command("plan", "Show what would run, and how on this machine", recipe_usage)
    plan.add_argument("--json", action="store_true", help="Print one JSON object")
    plan.add_argument(
        "--estimate", action="store_true", help="Time a few updates, for the duration and memory"
    )
    train = command("train", "Prepare, train and validate one run; needs no project", recipe_usage)
    for resolving in (plan, train):
        resolving.add_argument("--config", metavar="NAME", help="Start from this recipe")
        resolving.add_argument("--config-path", type=Path, metavar="FILE", help="A recipe file")
        add_overrides(resolving)

    inspect = command("inspect", "Show how a source of data is read, with a contact sheet")
    inspect.add_argument("source", metavar="SOURCE", help="A folder, file or known dataset")
    inspect.add_argument("--sheet", type=Path, metavar="FILE", help="A PNG [one in the cache]")
    inspect.add_argument("--all", action="store_true", help="Open every image of a large source")
    inspect.add_argument("--json", action="store_true", help="Print one JSON object")
    inspect.add_argument("--config", metavar="NAME", help="Also draw what this recipe's model gets")
    inspect.add_argument("--config-path", type=Path, metavar="FILE", help="A recipe file")
    add_option_flags(inspect, ("dataset", *SOURCE_SETTINGS))

    validate = command("validate", "Score a finished run's checkpoints")
    validate.add_argument("run", type=Path, metavar="RUN", help=_RUN_HELP)
    add_option_flag(validate, "workers")
    verify = command("verify", "Replay stored runs; exit with 1 if this code gives another result")
    verify.add_argument(
        "run", metavar="RUN_OR_EXPERIMENT", help="A folder, an experiment or an entry of the record"
    )
    for rereading in (validate, verify):
        add_option_flag(rereading, "device")
        source = rereading.add_argument_group("The data, if it is not in the project or the cache")
        for key in ("data_dir", *SOURCE_SETTINGS):
            add_option_flag(source, key)

    remove = command("remove", "Take experiments or studies out of params.yaml and the outputs")
    remove.add_argument("experiments", nargs="+", metavar="EXPERIMENT")
    clean = command("clean", "Show and free the runs and outputs that nothing refers to")
    clean.add_argument("--dry-run", action="store_true", help="Only show them")

    check = command("check", "Exit with 1 unless every claim is reproduced")
    check.add_argument("experiments", nargs="*", metavar="EXPERIMENT", help="[all]")

    verdict_commands.add_commands(command)

    pick = command("pick", "Add a study's winner on fresh seeds, to be scored on the test set")
    pick.add_argument("study", metavar="STUDY")

    accept = command("accept", "Make an experiment's result the baseline for its later runs")
    accept.add_argument("experiment", metavar="EXPERIMENT")

    record = command("record", "Copy an experiment's evidence to reports/reproductions/")
    record.add_argument(
        "experiment", nargs="?", metavar="EXPERIMENT", help="Or a study [only renew the page]"
    )
    record.add_argument("--costs", action="store_true", help="Count each claim's operations anew")

    track = command("track", "Send finished runs to the MLflow server that params.yaml names")
    board = command("tensorboard", "Show finished runs and their options in TensorBoard")
    for showing in (track, board):
        showing.add_argument("experiments", nargs="*", metavar="EXPERIMENT", help="[all]")
    board.add_argument("--port", type=int, default=6006, help="On this machine only [6006]")

    evaluate = command(
        "evaluate", "Score a classifier on any labelled images, and list its mistakes"
    )
    predict = command("predict", "Print the likeliest classes of image files or folders")
    export = command("export", "Write a classifier as a SavedModel or an ONNX file")
    for serving in (evaluate, predict, export):
        serving.add_argument("run", type=Path, metavar="RUN", help=_RUN_HELP)
        serving.add_argument("--weights", default="final", metavar="NAME", help="[final]")
    evaluate.add_argument(
        "--csv", type=Path, metavar="FILE", help="For the predictions [one in logs/evaluations/]"
    )
    evaluate.add_argument("--json", action="store_true", help="Print one JSON object")
    test_set = evaluate.add_argument_group("The images; by default the run's validation data")
    for key in ("data_dir", "dataset", *SOURCE_SETTINGS):
        add_option_flag(test_set, key)
    predict.add_argument("files", type=Path, nargs="+", metavar="FILE_OR_FOLDER")
    predict.add_argument("--csv", type=Path, metavar="FILE", help="Write a table, and print none")
    predict.add_argument("--skip-broken", action="store_true", help="Pass over unreadable files")
    predict.add_argument("--top", type=int, default=3, metavar="N", help="Classes to show [3]")
    predict.add_argument("--json", action="store_true", help="Print a JSON line for each file")
    export.add_argument(
        "--format",
        type=str.lower,
        choices=("saved_model", "onnx"),
        default="saved_model",
        help="[saved_model]",
    )
    export.add_argument("--output", type=Path, metavar="PATH", help="[saved_model, or model.onnx]")

    doctor = command("doctor", "Show what this machine has, and check its GPU against its CPU")
    add_option_flag(doctor, "device")

    _add_benchmark_flags(command("benchmark", "Run benchmarks.yml files in Graphcore's format"))

    schedule = command("schedule", "Deploy prefect.yaml, and run a Prefect server and worker")
    schedule.add_argument(
        "--port",
        type=int,
        default=4200,
        help="Unless PREFECT_API_URL is set [4200]",
    )
    return parser, dict(commands.choices)


def _add_run_flags(parser: Parser) -> None:
    add = parser.add_argument
    add("words", nargs="+", metavar="COMMAND", help="It runs in a copy of this folder, with {seed}")
    add("--seeds", nargs="+", type=int, metavar="S", help="One run for each [1 2 3]")
    add("--pattern", required=True, metavar="REGEX", help=r"Such as 'accuracy: (\S+)'")
    add("--metric", default="score", metavar="NAME", help="What to call the number [score]")
    verdict_commands.add_claim_flags(parser)
    add = parser.add_argument_group("how it runs").add_argument
    add("--data", metavar="PATH", help="A folder here that is only read, and is not copied")
    add("--time-limit", metavar="TIME", help="For one seed, such as '30 min' [1 day]")
    add("--cores", type=int, metavar="N", help="For one seed [its share of them]")
    add("--gpus", type=int, metavar="N", help="For one seed [0]")
    add("--memory", metavar="SIZE", help="What one seed needs [1 GB]")
    add("--deterministic", action="store_true", help="No seed is meant to change the result")
    add("--repeat", action="store_true", help="Run a seed twice, to see if it fixes the run")
    add("--terminal", action="store_true", help="Give it a pseudo-terminal")


def _add_benchmark_flags(parser: Parser) -> None:
    add = parser.add_argument
    add("--spec", type=Path, nargs="+", metavar="FILE", help="[configs/benchmarks.yml]")
    add("--benchmark", nargs="+", default=[], metavar="NAME", help="Run only these")
    add("--include-convergence", action="store_true", help="Run those named *_conv too")
    add("--list", action="store_true", help="Print the variants and their commands")
    add("--local", action="store_true", help="Run the command inside poprun or mpirun by itself")
    add("--timeout", type=float, metavar="SECONDS", help="Longest time for a variant")
    add("--stop-on-error", action="store_true", help="Run nothing after a failure")
    add("--log-dir", type=Path, metavar="DIR", help="Where results go [a new folder in logs/]")


def _parameters_in(argv: Sequence[str]) -> Mapping[str, Any] | None:
    """What can be overridden of the recipe that a command line names, unless it is the engine's."""
    words = [word for word in argv if word not in ("-h", "--help", "--help-all")]
    if not (words[1:] and words[0] in ("add", "plan", "train")):
        return None
    from reprotrain.recipes.catalogue import Catalogue
    from reprotrain.trainers.registry import trainer_of

    with suppress(InputError):  # The command itself will say what is wrong.
        arguments, others = build_parsers({})[0].parse_known_args(words)
        if arguments.config:
            catalogue = Catalogue(getattr(arguments, "config_path", None))
            # Before a recipe, the value of a flag that is not known yet passes for it.
            names = [arguments.config, *(others if words[0] == "add" else ())]
            name = next((n for n in names if n.split("+")[0] in catalogue.names), names[0])
            recipe = catalogue.recipe(name)
            return trainer_of(recipe).options.flags(recipe.settings)
    return None


def main(argv: Sequence[str] | None = None) -> None:
    """Run the command in `argv`, or `sys.argv`. Exit with 2 for bad input and 1 for a failure."""
    show_warnings()
    with exit_on_error():
        parameters = _parameters_in(sys.argv[1:] if argv is None else argv)
        parser, commands = build_parsers(parameters)
        arguments, leftovers = parser.parse_known_args(argv)
        if leftovers:
            commands[arguments.command].reject(leftovers)
        name = arguments.command
        shared = (module for module, names in _SHARED_MODULES.items() if name in names.split())
        module = next(shared, f"{name}_command")
        if getattr(arguments, "vary", None):
            module = "study_command"
        elif parameters is not None and name in ("plan", "train"):
            module = "script_commands"
        getattr(importlib.import_module(f"reprotrain.cli.{module}"), name)(arguments)
