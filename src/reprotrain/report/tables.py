"""The report's numbers, as data frames and JSON."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import pandas as pd

from reprotrain.base.formatting import csv_text
from reprotrain.report.outcome import Outcome
from reprotrain.runs.run_json import TimedStep, Traffic
from reprotrain.runs.training_csv import format_number

MAX_CONFUSION_CLASSES = 20
# The version of verdict.json. The first has no `format_version`.
VERDICT_FORMAT = 2


def summary_row(outcome: Outcome) -> dict[str, Any]:
    """An experiment's row of summary.csv, by column."""
    claim, plan, judgement = outcome.claim, outcome.plan, outcome.judgement
    traffic = sum((run.record.traffic for run in outcome.runs), Traffic())
    lower, upper = outcome.interval or (None, None)
    numbers = {
        "measured": outcome.measured and outcome.measured.mean,
        "lower": lower,
        "upper": upper,
        "threshold": judgement.threshold,
    }
    return {
        "experiment": outcome.name,
        "recipe": plan and plan.recipe,
        "dataset": plan and plan.data.name,
        "metric": outcome.metric,
        "claim": claim and claim.target,
        "claim_origin": claim and claim.origin_text,
        **{name: value and round(value, 3) for name, value in numbers.items()},
        "seeds": len(outcome.runs),
        "weights": outcome.weights,
        "verdict": str(judgement.verdict),
        "suspicious": judgement.suspicious,
        "reason": judgement.reason,
        "training_seconds": round(sum(run.record.training_seconds for run in outcome.runs), 1),
        "workers": max((run.record.layout.workers for run in outcome.runs), default=None),
        "sent_bytes": traffic.sent_bytes,
        "waiting_seconds": round(traffic.waiting_seconds, 1),
        "provisional": judgement.provisional,
        "test_examples": outcome.examples,
        "interval_covers": judgement.covers,
        "assumed": "; ".join(judgement.assumptions) or None,
    }


def summary_csv(outcomes: Sequence[Outcome]) -> str:
    """The text of summary.csv, which has a row for each experiment."""
    return csv_text(map(summary_row, outcomes))


def metrics_json(outcomes: Sequence[Outcome]) -> str:
    """The text of metrics.json: each experiment's result, interval and verdict.

    It has few columns, because `dvc metrics show` prints them all on one line.
    """
    metrics = {}
    for row in map(summary_row, outcomes):
        named = {row["metric"]: row["measured"], "lower": row["lower"], "upper": row["upper"]}
        known = {name: value for name, value in named.items() if value is not None}
        metrics[row["experiment"]] = known | {"verdict": row["verdict"]}
    return json.dumps(metrics, indent=2) + "\n"


def verdict_json(outcome: Outcome) -> str:
    """The text of a recorded experiment's verdict.json: its summary, claim and seeds' values."""
    details = {
        "claim": outcome.claim and outcome.claim.model_dump(exclude_none=True),
        # As validation.csv has them, so that judging the record again changes no digit.
        "values": {seed: float(format_number(v)) for seed, v in outcome.values.items()},
        "notes": outcome.notes,
        "command": outcome.command,
    }
    return (
        json.dumps({"format_version": VERDICT_FORMAT} | summary_row(outcome) | details, indent=2)
        + "\n"
    )


def training_curves(outcome: Outcome) -> pd.DataFrame:
    """The rows of every run's training.csv, with a column for the seed."""
    return pd.concat(
        pd.read_csv(run.folder.training_csv).assign(seed=run.record.seed) for run in outcome.runs
    )


def validation_curves(outcome: Outcome) -> pd.DataFrame:
    """The judged metric at each checkpoint of every run, with its seed and epoch."""
    rows = [
        {
            "seed": run.record.seed,
            "epoch": score.epoch,
            outcome.metric: score.metrics[outcome.metric],
        }
        for run in outcome.runs
        for score in (run.scores.rows if run.scores else ())
        if not score.is_average
    ]
    return pd.DataFrame(rows, columns=["seed", "epoch", outcome.metric])


def mean_curve(curves: pd.DataFrame, column: str) -> str:
    """The mean of `column` over the seeds at each epoch, as CSV text."""
    return curves.groupby("epoch")[[column]].mean().round(4).to_csv()


def _confusion_cells(outcome: Outcome) -> tuple[list[str], pd.DataFrame]:
    details = [score.details for score in outcome.scores.values()]
    cells = [cell for detail in details for cell in detail["confusion"]]
    frame = pd.DataFrame(cells, columns=["label", "guess", "count"])
    return list(details[0]["classes"]), frame.groupby(["label", "guess"], as_index=False).sum()


def per_class(outcome: Outcome) -> pd.DataFrame:
    """Each class's accuracy over all seeds and its commonest mistake, worst class first."""
    classes, cells = _confusion_cells(outcome)
    totals = cells.groupby("label")["count"].sum()
    right = cells[cells.label == cells.guess].set_index("label")["count"]
    wrong = cells[cells.label != cells.guess].sort_values("count", kind="stable")
    mistakes = wrong.drop_duplicates("label", keep="last").set_index("label")["guess"]
    # A model may have more logits than classes.
    names = defaultdict(lambda: "no class", enumerate(classes))
    table = pd.DataFrame(
        {
            "name": totals.index.map(names),
            "accuracy": 100 * right.reindex(totals.index, fill_value=0) / totals,
            "mistaken_for": mistakes.map(names).astype(str).reindex(totals.index, fill_value=""),
        }
    )
    return table.sort_values("accuracy", kind="stable")


def confusion(outcome: Outcome) -> pd.DataFrame:
    """The confusion matrix, in percent of each true class (row).

    Of more than `MAX_CONFUSION_CLASSES` classes, it has only the worst.
    """
    classes, cells = _confusion_cells(outcome)
    shown = sorted(per_class(outcome).index[:MAX_CONFUSION_CLASSES])
    # Only the cells that are shown are laid out: all of them would take classes squared.
    cells["share"] = 100 * cells["count"] / cells.groupby("label")["count"].transform("sum")
    cells = cells[cells.label.isin(shown) & cells.guess.isin(shown)]
    shares = cells.pivot_table(index="label", columns="guess", values="share", fill_value=0)
    names = dict(enumerate(classes))
    return shares.reindex(index=shown, columns=shown, fill_value=0).rename(
        index=names, columns=names
    )


def time_shares(steps: Sequence[TimedStep]) -> pd.DataFrame:
    """For each shard, the percentages of an update spent forward, backward and idle."""
    frame = pd.DataFrame(steps)
    frame["share"] = 100 * (frame["end"] - frame["start"]) / frame["end"].max()
    frame["direction"] = frame["forward"].map({True: "forward", False: "backward"})
    shares = frame.pivot_table(index="shard", columns="direction", values="share", aggfunc="sum")
    return shares.assign(idle=100 - shares.sum(axis=1))
