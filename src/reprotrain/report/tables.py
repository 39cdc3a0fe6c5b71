"""The report's numbers, as data frames and JSON."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean, stdev
from typing import Any

import pandas as pd

from reprotrain.base.formatting import csv_text
from reprotrain.recipes.departures import as_written
from reprotrain.recipes.nested import value_at
from reprotrain.report.intervals import finest_scale
from reprotrain.report.outcome import Outcome
from reprotrain.report.studies.study import Study
from reprotrain.report.verdict import stored_figure
from reprotrain.runs.scores import format_number

MAX_CONFUSION_CLASSES = 20
# The version of verdict.json. The first has no `format_version`.
VERDICT_FORMAT = 3
# The key of verdict.json under which it has the other terms that its claim had since training.
EARLIER_CLAIMS = "earlier_claims"
# A claim's keys that are stored only if it has them, so that no older entry changes.
_LATER_KEYS = ("at_epochs", "values_without_leakage")


def summary_row(outcome: Outcome, rounded: bool = True) -> dict[str, Any]:
    """An experiment's row of summary.csv, by column. The file has its figures `rounded`."""
    claim, plan, judgement = outcome.claim, outcome.plan, outcome.judgement
    records = outcome.records
    lower, upper = outcome.interval or (None, None)
    own_lower, own_upper = outcome.own_interval or (None, None)
    clean = outcome.values_without_leakage

    def stored(value: float | None) -> float | None:
        metric = outcome.metrics.get(outcome.metric)
        return stored_figure(value, metric) if value and rounded else value

    return {
        "experiment": outcome.name,
        "recipe": plan and plan.recipe,
        "dataset": plan and plan.scored_on and plan.scored_on.name,
        "metric": outcome.metric,
        "claim": claim and claim.target,
        "claim_origin": claim and claim.origin_text,
        "measured": stored(outcome.mean),
        "lower": stored(lower),
        "upper": stored(upper),
        "threshold": stored(judgement.threshold),
        "seeds": len(outcome.finished_seeds),
        "weights": outcome.weights,
        "verdict": str(judgement.verdict),
        "suspicious": judgement.suspicious,
        "reason": judgement.reason,
        "training_seconds": round(records.training_seconds, 1),
        "workers": max((layout.workers for layout in records.layouts), default=None),
        "sent_bytes": records.traffic.sent_bytes,
        "waiting_seconds": round(records.traffic.waiting_seconds, 1),
        "provisional": judgement.provisional,
        "test_examples": outcome.examples,
        "interval_covers": judgement.covers,
        "assumed": "; ".join(judgement.assumptions) or None,
        "split": outcome.split if outcome.scores else None,
        "leaked_images": outcome.leakage.leaked if outcome.leakage else 0,
        "deviation": stored(outcome.deviation),
        "own_lower": stored(own_lower),
        "own_upper": stored(own_upper),
        "margin": stored(judgement.margin),
        "without_leakage": stored(fmean(clean.values())) if clean else None,
        "interval_method": judgement.method,
        "marks": outcome.marks or None,
        "skipped_updates": max(outcome.skipped_updates.values(), default=0),
        "seed_overridden": bool(plan and plan.seed_overridden),
    }


def summary_csv(outcomes: Sequence[Outcome], studies: Sequence[Study] = ()) -> str:
    """The text of summary.csv: a row for each experiment, with the options that studies vary."""
    rows = ((summary_row(outcome), _study_cells(outcome, studies)) for outcome in outcomes)
    return csv_text([row | varied | row for row, varied in rows])  # No option replaces a column.


def runs_csv(outcomes: Sequence[Outcome], studies: Sequence[Study] = ()) -> str:
    """The text of runs.csv: a row for each finished run, with its judged weights' metrics."""
    rows = []
    for outcome in outcomes:
        scores, varied = outcome.scores, _study_cells(outcome, studies)
        for run in outcome.runs:
            record = run.record
            metrics = scores[record.seed].metrics if record.seed in scores else {}
            rows.append(
                {
                    "experiment": outcome.name,
                    "seed": record.seed,
                    **varied,
                    "weights": outcome.weights,
                    **{name: float(format_number(value)) for name, value in metrics.items()},
                    "training_seconds": record.training_seconds,
                    "finished_at": record.finished_at and record.finished_at.isoformat(),
                    "hardware": record.provenance.all_hardware,
                    "identity": record.identity,
                    "weights_checksum": record.weights_checksum,
                    "split": outcome.split if scores else None,
                    "marks": ", ".join(replace(outcome, runs=(run,)).run_marks) or None,
                }
            )
    return csv_text(rows) if rows else "experiment,seed\n"


def _study_cells(outcome: Outcome, studies: Sequence[Study]) -> dict[str, Any]:
    """The studies that an experiment belongs to, and its value of each option that any varies."""
    own = {s.name: v for s in studies for v in s.variants if v.name == outcome.name}
    known = outcome.plan.settings() if outcome.plan else {}
    for variant in own.values():
        known |= variant.options
    varied = {key: csv_cell(value_at(known, key)) for study in studies for key in study.keys}
    return {"study": " ".join(own) or None} | varied


def csv_cell(value: Any) -> Any:
    """An option's value for a CSV file: a list or mapping as YAML, and anything else as it is."""
    return as_written(value) if isinstance(value, list | dict) else value


def metrics_json(outcomes: Sequence[Outcome]) -> str:
    """The text of metrics.json: each experiment's result, interval, verdict, marks and split.

    It has few columns, because `dvc metrics show` prints them all on one line.
    """
    metrics = {}
    for row in map(summary_row, outcomes):
        named = {row["metric"]: row["measured"]}
        named |= {key: row[key] for key in ("lower", "upper", "verdict", "marks", "split")}
        metrics[row["experiment"]] = {k: value for k, value in named.items() if value is not None}
    return json.dumps(metrics, indent=2) + "\n"


def verdict_json(outcome: Outcome, earlier_claims: Sequence[Mapping[str, Any]] = ()) -> str:
    """The text of a recorded experiment's verdict.json: its summary, claim and seeds' values."""
    claim = outcome.claim.model_dump(exclude_none=True) if outcome.claim else {}
    details: dict[str, Any] = {
        "claim": {k: v for k, v in claim.items() if v or k not in _LATER_KEYS} or None,
        # As validation.csv has them, so that judging the record again changes no digit.
        "values": {seed: float(format_number(v)) for seed, v in outcome.values.items()},
        "notes": [*outcome.notes, *(caveat.removesuffix(".") for caveat in outcome.caveats)],
        "command": outcome.command,
    }
    if lines := {seed: reading.line for seed, reading in outcome.readings.items()}:
        details["lines"] = lines
    if earlier_claims:
        details[EARLIER_CLAIMS] = earlier_claims
    content = {"format_version": VERDICT_FORMAT} | summary_row(outcome) | details
    return json.dumps(content, indent=2) + "\n"


def training_curves(outcome: Outcome, column: str) -> pd.DataFrame:
    """A column of every run's training.csv as `value`, by seed and epoch, if they have it."""
    curves = pd.concat(run.history.assign(seed=run.record.seed) for run in outcome.runs)
    if not outcome.has_epochs:
        curves["epoch"] = curves["iteration"]
    curves = curves.reindex(columns=["seed", "iteration", "epoch", column])
    return curves.rename(columns={column: "value"}).dropna(subset=["epoch", "value"])


def validation_curves(outcome: Outcome, metric: str | None = None) -> pd.DataFrame:
    """A metric, by default the judged one, as `value` at each checkpoint, by seed and epoch."""
    metric = metric or outcome.metric
    if not outcome.has_epochs:  # Its history is all that it has, and one value is no curve.
        history = training_curves(outcome, metric)
        return history if (history["epoch"] > 1).any() else history[:0]
    rows = [
        (run.record.seed, score.epoch, score.metrics[metric])
        for run in outcome.runs
        for score in (run.scores.rows if run.scores else ())
        if not score.is_average and metric in score.metrics
    ]
    return pd.DataFrame(rows, columns=["seed", "epoch", "value"])


def all_metrics(outcome: Outcome) -> dict[str, str]:
    """Each metric of the judged weights as text: its mean and deviation over the distinct runs."""
    repeats, shown = outcome.values.keys() - outcome.distinct_seeds, {}
    scores = [score for seed, score in outcome.scores.items() if seed not in repeats]
    for name in dict.fromkeys(name for s in scores for name in (*s.metrics, *s.not_finite)):
        values = [score.metrics[name] for score in scores if name in score.metrics]
        if len(values) < len(scores):
            shown[name] = "not finite"
            continue
        figures = [fmean(values), stdev(values)] if values[1:] else values
        scale = finest_scale(figures[0], *figures) if values[1:] else None
        shown[name] = " ± ".join(outcome.format_as(name, figure, scale) for figure in figures)
    return shown


def mean_curve(curves: pd.DataFrame, column: str) -> str:
    """The mean of the curves over the seeds at each epoch, as CSV text with this column."""
    return curves.groupby("epoch")["value"].mean().rename(column).to_csv(float_format="%.7g")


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
