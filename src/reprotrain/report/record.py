"""The record: one table of every claim, beside what the recorded runs measured."""

import json
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from typing import Any, ClassVar

from reprotrain.atomic import write_file
from reprotrain.documents import StoredRecord
from reprotrain.durations import span
from reprotrain.errors import InputError
from reprotrain.report.claims import Claim
from reprotrain.report.render import render

VERDICT = "verdict.json"
# About what two CPU cores reach on ResNet-20.
_FLOPS_PER_SECOND = 1e11
_PROSE = {"statistic", "source", "caveat"}


class Costs(StoredRecord):
    """Operations in one run of each claimed recipe."""

    FILE: ClassVar[str] = "costs.json"
    flops: dict[str, float]


def record_page(folder: Path, claims: Mapping[str, Claim]) -> str:
    runs = {path.parent.name: _read(path) for path in sorted(folder.glob(f"[!.]*/{VERDICT}"))}
    for run in runs.values():
        run["time"], run["commands"] = span(run["training_seconds"]), _commands(run)
        run["measured"] = fmean(run["values"].values()) if run["values"] else None  # Unrounded.
        run["other_claim"] = _other_claim(run, claims)
    # A shortened run is no attempt at its recipe's claim.
    attempts = {
        name: run
        for name, run in runs.items()
        if not run["other_claim"] and run["verdict"] not in ("not comparable", "no claim")
    }
    flops = Costs.load(folder / Costs.FILE).flops if (folder / Costs.FILE).is_file() else {}
    costs = {name: f"{n:.1e} FLOP, {span(n / _FLOPS_PER_SECOND)}" for name, n in flops.items()}
    tried = {run["recipe"] for run in attempts.values()}
    return render(
        "record.md",
        claims=claims,
        attempts=attempts,
        untried=[name for name in claims if name not in tried],
        others={name: run for name, run in runs.items() if name not in attempts},
        costs=costs,
        gigaflops=round(_FLOPS_PER_SECOND / 1e9),
    )


def write_record(folder: Path, claims: Mapping[str, Claim]) -> Path:
    write_file(page := folder / "README.md", record_page(folder, claims))
    return page


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged: {error}") from None


def _other_claim(run: Mapping[str, Any], claims: Mapping[str, Claim]) -> Claim | None:
    """What it was judged by, if that is a baseline, or a claim that has changed since."""
    if not run.get("claim"):
        return None
    judged, current = Claim(**run["claim"]), claims.get(run["recipe"])
    if current and judged.model_dump(exclude=_PROSE) == current.model_dump(exclude=_PROSE):
        return None
    return judged


def _commands(run: Mapping[str, Any]) -> str:
    """A recipe `a+b` is a curriculum, in which each step starts from the one before."""
    steps, seeds = (run["recipe"] or "").split("+"), " ".join(run["values"])
    starts = [
        "",
        *(f" --name {b} --start-from {a}" for a, b in pairwise(steps)),
    ]
    added = (
        f"reprotrain add {s}{start} --seeds {seeds}" for s, start in zip(steps, starts, strict=True)
    )
    return " && ".join([*added, "dvc repro"])
