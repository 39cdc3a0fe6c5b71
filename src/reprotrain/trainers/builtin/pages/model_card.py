"""The model card that goes with an export: what the model is, how well it did, and its limits."""

from collections.abc import Sequence
from dataclasses import replace

from reprotrain.recipes.plan import Plan
from reprotrain.report import tables
from reprotrain.report.intervals import wilson_interval
from reprotrain.report.outcome import FinishedRun, Outcome
from reprotrain.report.render import render
from reprotrain.runs.run_json import RunRecord
from reprotrain.runs.scores import Score

_CLASSES_SHOWN = 20


def model_card(
    outcome: Outcome,
    plan: Plan,
    record: RunRecord,
    run: FinishedRun | None,
    weights: str,
    classes: Sequence[str],
    format: str = "saved_model",
) -> str:
    """The card, in Markdown, of one run's `weights` in an export's `format`.

    `outcome` is that of its whole experiment, and `run` has its own scores if it was validated.
    """
    score = run.scores.of(weights) if run and run.scores else None
    own = replace(outcome, runs=(run,) if run else ())
    has_classes = score and "confusion" in score.details and own.weights == weights
    accuracy = score.metrics.get("val_acc") if score else None
    examples = score and (score.split("val_acc").examples or score.samples)
    card = render(
        "model_card.md",
        __package__,
        outcome=outcome,
        plan=plan,
        record=record,
        weights=weights,
        results=_results(own, score) if score else {},
        interval=wilson_interval(accuracy, examples) if examples and accuracy is not None else None,
        classes=classes,
        is_onnx=format == "onnx",
        shown=_CLASSES_SHOWN,
        by_class=list(tables.per_class(own)[:_CLASSES_SHOWN].itertuples()) if has_classes else [],
    )
    return card.encode(errors="replace").decode()  # A class has the name of a folder.


def _results(outcome: Outcome, score: Score) -> dict[str, list[str]]:
    """Each figure of a score as text, by the split that it was measured on."""
    results: dict[str, list[str]] = {}
    for name, value in score.metrics.items():
        size = f" of {examples:,} images" if (examples := score.split(name).examples) else ""
        figures = results.setdefault(outcome.for_metric(name).split + size, [])
        figures.append(f"{name} {outcome.format_as(name, value)}")
    return results
