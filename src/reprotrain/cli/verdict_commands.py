"""The commands judge, compare and decide, and the flags and printing that run shares with them.

Help loads this module, so each command imports what it needs.
"""

import json
from argparse import Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from reprotrain.base.errors import InputError
from reprotrain.base.formatting import printable
from reprotrain.cli.flags import FlagGroup, Parser

if TYPE_CHECKING:
    from reprotrain.report.outcome import Outcome

_EXAMPLES_HELP = "The size of the test set"
# The claim's keys that are flags, each with its placeholder and its help.
_CLAIM_KEYS = {
    "runs": ("N", "How many runs the figure comes from [1]"),
    "summary": ("HOW", "How it sums them up: mean, median or best_run [mean]"),
    "deviation": ("X", "Their standard deviation from run to run"),
    "margin": ("X", "How far the mean may fall short and still count"),
    "examples": ("N", _EXAMPLES_HELP),
    "rounding": ("X", "The unit of the figure's last digit [as it is written]"),
    "take": ("WHICH", "Which value of a run: last, best or 'mean of last N' [last]"),
}


def add_commands(command: Callable[[str, str], Parser]) -> None:
    """Add judge, compare and decide, where `command` makes a parser from a name and a summary."""
    judging = command("judge", "Say whether scores that you have reproduce a claim")
    judging.add_argument("scores", metavar="SCORES.csv", help="A table with a row for each seed")
    judging.add_argument("--metric", required=True, metavar="COLUMN", help="The scores' column")
    judging.add_argument("--deterministic", action="store_true", help="One run is the answer")
    add_claim_flags(judging, needs_claim=True)

    comparing = command("compare", "Say whether A is better than B, worse or equivalent")
    add = comparing.add_argument
    add("a", metavar="A", help="An experiment, the folder of one or of a run, or a CSV of scores")
    add("b", metavar="B", help="The same, to compare A against")
    add("--metric", metavar="NAME", help="A declared metric [A's own], or the scores' column")
    add("--margin", type=float, metavar="X", help="The largest difference that is equivalent")
    add("--json", action="store_true", help="Print one JSON object")
    files = comparing.add_argument_group("CSV files")
    _add_metric_flags(files, required=False)
    files.add_argument("--examples", type=int, metavar="N", help=_EXAMPLES_HELP)

    deciding = command("decide", "Add and run seeds until an experiment's verdict is decided")
    deciding.add_argument("experiment", metavar="EXPERIMENT")
    deciding.add_argument("--max-seeds", type=int, metavar="N", help="The most seeds in all [30]")


def add_claim_flags(parser: Parser, needs_claim: bool = False) -> None:
    """Give a parser --unit, --better, --json, and --claim with the claim's other keys."""
    _add_metric_flags(parser, required=True)
    parser.add_argument("--json", action="store_true", help="Print one JSON object")
    add = parser.add_argument_group("the claim, in percent if it is a proportion").add_argument
    add("--claim", required=needs_claim, metavar="X", help="The figure, with the source's digits")
    for key, (metavar, text) in _CLAIM_KEYS.items():
        add(f"--{key}", metavar=metavar, help=text)
    add(
        "--plus-minus",
        nargs=4,
        metavar=("X", "KIND", "COUNT", "OVER"),
        help="What follows its +/-, as in `0.3 standard_error 5 runs`",
    )


def _add_metric_flags(group: FlagGroup, required: bool) -> None:
    units, directions = ("percent", "fraction", "number"), ("higher", "lower")
    add = group.add_argument
    add("--unit", type=str.lower, choices=units, required=required, help="That of the scores")
    add("--better", type=str.lower, choices=directions, required=required)


def claim_entry(arguments: Namespace) -> dict[str, Any] | None:
    """The entry of the claim that the flags state, as a file of claims would have it, if any."""
    from reprotrain.api import judging

    keys = {key: getattr(arguments, key) for key in _CLAIM_KEYS}
    if arguments.plus_minus:
        names = ("value", "kind", "count", "over")
        keys["plus_minus"] = dict(zip(names, arguments.plus_minus, strict=True))
    if arguments.claim is not None:
        return judging.claim_entry(arguments.claim, keys)
    # `take` says something of the runs too.
    if idle := [key for key, value in keys.items() if value is not None and key != "take"]:
        raise InputError(f"--{idle[0].replace('_', '-')} is about a claim, so it needs --claim")
    return None


def show_outcome(outcome: "Outcome", as_json: bool = False) -> None:
    """Print an outcome, and exit with 1 unless it is reproduced or has no claim."""
    print(
        json.dumps(outcome.as_dict(), indent=2) if as_json else printable(str(outcome)), flush=True
    )
    if not outcome.verdict.passes:
        raise SystemExit(1)  # A verdict is an answer, and needs no error message.


def judge(arguments: Namespace) -> None:
    """Print the verdict on a column of scores."""
    from reprotrain.api.judging import declared, given_outcome

    scores, entry = arguments.scores, claim_entry(arguments)
    metric = declared(scores, arguments.metric, arguments.unit, arguments.better)
    show_outcome(given_outcome(scores, metric, entry, arguments.deterministic), arguments.json)


def compare(arguments: Namespace) -> None:
    """Print the comparison of A against B, as text or as JSON."""
    from reprotrain.api import comparing

    keys = ("metric", "margin", "unit", "better", "examples")
    found = comparing.compare(arguments.a, arguments.b, **{k: getattr(arguments, k) for k in keys})
    print(json.dumps(found.as_dict(), indent=2) if arguments.json else found)


def decide(arguments: Namespace) -> None:
    """Add and run seeds until the verdict is decided, and print it."""
    from reprotrain.api.project import Project

    limit = {} if arguments.max_seeds is None else {"max_seeds": arguments.max_seeds}
    show_outcome(Project().decide(arguments.experiment, **limit))
