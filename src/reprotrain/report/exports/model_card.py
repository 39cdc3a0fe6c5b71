"""The model card that goes with an export: what the model is, how well it did, and its limits."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from reprotrain.base.atomic import write_file
from reprotrain.base.documents import digest
from reprotrain.recipes.plan import Plan
from reprotrain.report import tables
from reprotrain.report.intervals import wilson_interval
from reprotrain.report.outcome import FinishedRun, Outcome
from reprotrain.report.render import render
from reprotrain.runs.run_json import RunRecord

_FILE = "README.md"
_SEAL = "<!-- An export replaces this card only while it is unedited: {} -->\n"
_CLASSES_SHOWN = 20


def model_card(
    outcome: Outcome,
    plan: Plan,
    record: RunRecord,
    run: FinishedRun | None,
    weights: str,
    classes: Sequence[str],
) -> str:
    """The card, in Markdown, of one run's `weights`.

    `outcome` is that of its whole experiment, and `run` has its own scores if it was validated.
    """
    score = run.scores.of(weights) if run and run.scores else None
    own = replace(outcome, runs=(run,) if run else ())
    has_classes = score and "confusion" in score.details and own.weights == weights
    accuracy = score.metrics.get("val_acc") if score else None
    card = render(
        "model_card.md",
        outcome=outcome,
        plan=plan,
        record=record,
        weights=weights,
        score=score,
        interval=wilson_interval(accuracy, score.samples)
        if score and accuracy is not None
        else None,
        classes=classes,
        shown=_CLASSES_SHOWN,
        by_class=list(tables.per_class(own)[:_CLASSES_SHOWN].itertuples()) if has_classes else [],
    )
    return card.encode(errors="replace").decode()  # A class has the name of a folder.


@contextmanager
def renewing_card(folder: Path, card: str) -> Iterator[None]:
    """Write `card` into `folder` once the block has exported a model there.

    An earlier card is out of the block's way meanwhile. One that was edited stays, so that the
    export refuses the folder as it does for any file of the user's.
    """
    file = folder / _FILE
    earlier = file.read_text("utf-8", "replace") if file.is_file() else ""
    if is_unedited := earlier == _sealed(earlier.rpartition("\n<!--")[0]):
        file.unlink()
    try:
        yield
    except BaseException:
        if is_unedited:
            write_file(file, earlier)
        raise
    write_file(file, _sealed(card))


def _sealed(card: str) -> str:
    return f"{card}\n{_SEAL.format(digest(card)[:16])}"
