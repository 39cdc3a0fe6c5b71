"""The record of reproductions: the runs kept in reports/reproductions, and its table of claims."""

import csv
import json
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from typing import Any, ClassVar

from reprotrain.base.atomic import write_file
from reprotrain.base.documents import StoredRecord, check_format_version
from reprotrain.base.formatting import rough_duration
from reprotrain.errors import InputError
from reprotrain.recipes.plan import Plan
from reprotrain.report.baselines import upgraded_baseline
from reprotrain.report.claims import Claim
from reprotrain.report.outcome import FinishedRun, Outcome
from reprotrain.report.render import render
from reprotrain.report.tables import VERDICT_FORMAT, verdict_json
from reprotrain.report.verdict import Verdict
from reprotrain.runs.folder import RunFolder
from reprotrain.runs.run_json import RunRecord
from reprotrain.runs.scores import VALIDATION_CSV, Score, Scores

VERDICT = "verdict.json"
# About what two CPU cores reach on ResNet-20.
_FLOPS_PER_SECOND = 1e11
# Claims that agree in these are one claim, however much more one of them says.
_FIGURE = {"metric", "lower_is_better", "value", "band", "floor", "deviation", "margin"}
_IDENTITY = _FIGURE | {"weights", "epoch", "origin"}


class Costs(StoredRecord):
    """The content of costs.json: the floating-point operations in a run of each claimed recipe."""

    FILE: ClassVar[str] = "costs.json"
    flops: dict[str, float]


def record_page(folder: Path, claims: Mapping[str, Claim]) -> str:
    """The Markdown page that lists each of `claims` beside the verdicts recorded in `folder`."""
    runs = {path.parent.name: _read(path) for path in sorted(folder.glob(f"[!.]*/{VERDICT}"))}
    for run in runs.values():
        run["time"], run["commands"] = rough_duration(run["training_seconds"]), _commands(run)
        run["measured"] = fmean(run["values"].values()) if run["values"] else None  # Unrounded.
        run["other_claim"] = _other_claim(run, claims)
        run["epoch"] = (run.get("claim") or {}).get("epoch")
        run["leakage"] = run.get("leaked_images")
        run["marks"] = ", ".join(filter(run.get, ("suspicious", "provisional", "leakage")))
    # A shortened run is no attempt at its recipe's claim.
    attempts = {
        name: run
        for name, run in runs.items()
        if not run["other_claim"] and run["verdict"] not in ("not comparable", "no claim")
    }
    flops = Costs.load(folder / Costs.FILE).flops if (folder / Costs.FILE).is_file() else {}
    costs = {
        name: f"{n:.1e} FLOP, {rough_duration(n / _FLOPS_PER_SECOND)}" for name, n in flops.items()
    }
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
    """Write the page of the record in `folder` as its README.md, and return that file."""
    write_file(page := folder / "README.md", record_page(folder, claims))
    return page


def judge_again(folder: Path, claims: Mapping[str, Claim]) -> dict[str, tuple[str, str]]:
    """Renew each entry's verdict.json by today's rule, from the entry's plan and CSVs.

    Returns the earlier and the new verdict of each entry whose verdict changed.
    """
    changed = {}
    for path in sorted(folder.glob(f"[!.]*/{VERDICT}")):
        earlier, outcome = _read(path)["verdict"], recorded_outcome(path.parent, claims)
        if outcome.recorded_difference:
            continue
        write_file(path, verdict_json(outcome))
        if outcome.verdict != earlier:
            changed[path.parent.name] = earlier, str(outcome.verdict)
    return changed


def recorded_outcome(entry: Path, claims: Mapping[str, Claim]) -> Outcome:
    """The outcome of a folder in the record, against the claim that it was recorded with.

    Where `claims` still has that figure, what it says of it today is taken.
    """
    stored, plan = _read(entry / VERDICT), Plan.load(entry / "plan.json")
    claim = (_other_claim(stored, claims) or claims[stored["recipe"]]) if stored["claim"] else None
    if claim and claim.origin == "baseline":
        accepted = tuple(d.model_copy(update={"comparable": True}) for d in plan.deviations)
        claim, plan = upgraded_baseline(claim), plan.model_copy(update={"deviations": accepted})
    found = (_recorded_run(RunFolder(path)) for path in entry.glob("seed-*"))
    runs = {run.record.seed: run for run in found}
    seeds = tuple(map(int, stored["values"])) or tuple(sorted(runs))
    scored = {seed for seed, run in runs.items() if run.scores}
    if lost := [seed for seed in stored["values"] if int(seed) not in scored]:
        raise InputError(f"{entry / f'seed-{lost[0]}' / VALIDATION_CSV} is missing")
    ordered = tuple(runs[seed] for seed in seeds)
    outcome = Outcome(entry.name, plan, claim, seeds, ordered, stored["command"], recorded=True)
    outcome = replace(outcome, recorded_leakage=stored.get("leaked_images", 0))
    # An entry does not hold all that can make it so, such as a baseline's plan.
    if stored["verdict"] == Verdict.NOT_COMPARABLE != outcome.verdict:
        difference = stored["reason"].removeprefix("It differs: ").removesuffix(".")
        return replace(outcome, recorded_difference=difference)
    return outcome


def _recorded_run(folder: RunFolder) -> FinishedRun:
    record, path = RunRecord.load(folder.record_file), folder.path / VALIDATION_CSV
    if not path.is_file():
        return FinishedRun(folder, record, None)
    try:
        rows = tuple(map(_score, csv.DictReader(path.read_text(encoding="utf-8").splitlines())))
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged: {error}") from None
    if all(row.is_average for row in rows):
        raise InputError(f"{path} is damaged: it has no checkpoint's row")
    return FinishedRun(folder, record, Scores(identity=record.identity, rows=rows))


def _score(row: Mapping[str, str]) -> Score:
    columns = list(row)
    metrics = columns[columns.index("epoch") + 1 : columns.index("val_time")]
    metrics += columns[columns.index("latency") + 1 :]
    return Score(
        name=row["name"],
        iteration=int(row["iteration"]),
        epoch=float(row["epoch"]),
        metrics={name: float(row[name]) for name in metrics},
        samples=int(row["val_size"]),
        seconds=float(row["val_time"]),
        details={},
    )


def _read(path: Path) -> dict[str, Any]:
    try:
        content = dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged: {error}") from None
    check_format_version(path, content.get("format_version", 1), VERDICT_FORMAT)
    return content


def _other_claim(run: Mapping[str, Any], claims: Mapping[str, Claim]) -> Claim | None:
    """The claim that an entry was judged by, if it is a baseline or has changed since."""
    if not run.get("claim"):
        return None
    judged, current = Claim(**run["claim"]), claims.get(run["recipe"])
    current = current and current.at(judged.epoch)
    if current and judged.model_dump(include=_IDENTITY) == current.model_dump(include=_IDENTITY):
        return None
    return judged


def _commands(run: Mapping[str, Any]) -> str:
    """The commands that repeat an entry. In a curriculum `a+b`, `b` starts from `a`."""
    steps, seeds = (run["recipe"] or "").split("+"), " ".join(run["values"])
    starts = ["", *(f" --name {b} --start-from {a}" for a, b in pairwise(steps))]
    if epoch := (run.get("claim") or {}).get("epoch"):
        seeds += f" --epochs {epoch}"
    added = (
        f"reprotrain add {s}{start} --seeds {seeds}" for s, start in zip(steps, starts, strict=True)
    )
    return " && ".join([*added, "dvc repro"])
