"""The record's page: each claim with its verdict and evidence, or the cost of finding out."""

import re
import shlex
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any, ClassVar

from reprotrain.base.atomic import write_file
from reprotrain.base.documents import StoredRecord
from reprotrain.base.formatting import printable, rough_duration
from reprotrain.errors import InputError
from reprotrain.recipes.departures import Departure, as_written
from reprotrain.recipes.options import OPTION_INFO
from reprotrain.recipes.plan import Plan
from reprotrain.recipes.reference import flag
from reprotrain.report.claims import Claim
from reprotrain.report.plots import accuracy_plot, svg_file
from reprotrain.report.render import render
from reprotrain.report.reproductions.evidence import (
    PLAN,
    VERDICT,
    RecordedStudy,
    other_claim,
    recorded_outcome,
    stored_verdicts,
    study_files,
)
from reprotrain.report.studies.study import Study
from reprotrain.report.studies.study_plots import seeds_plot
from reprotrain.report.verdict import Verdict
from reprotrain.runs.run_json import RunRecord

# About what two CPU cores reach on ResNet-20.
_FLOPS_PER_SECOND = 1e11
_CURVE = "curve.svg"


class Costs(StoredRecord):
    """The content of costs.json: the floating-point operations in a run of each claimed recipe."""

    FILE: ClassVar[str] = "costs.json"
    flops: dict[str, float]


@dataclass(frozen=True)
class _Entry:
    """A folder of the record, as the page shows it."""

    folder: Path
    # The content of its verdict.json.
    stored: Mapping[str, Any]
    claims: Mapping[str, Claim]

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def other_claim(self) -> Claim | None:
        return other_claim(self.stored, self.claims)

    @property
    def claim(self) -> Claim | None:
        """Its recipe's claim, if its verdict is on that. A shortened run is no attempt at it."""
        if self.other_claim or self.stored["verdict"] in (Verdict.NOT_COMPARABLE, Verdict.NO_CLAIM):
            return None
        return self.claims[self.stored["recipe"]].at(self.stored["claim"].get("epoch"))

    @property
    def measured(self) -> float | None:
        return fmean(values.values()) if (values := self.stored["values"]) else None

    @property
    def marks(self) -> str:
        stored = {**self.stored, "leakage": self.stored.get("leaked_images")}
        return ", ".join(filter(stored.get, ("suspicious", "provisional", "leakage")))

    @property
    def curve(self) -> str | None:
        return f"{self.name}/{_CURVE}" if (self.folder / _CURVE).is_file() else None

    @cached_property
    def runs(self) -> list[RunRecord]:
        found = map(RunRecord.load, self.folder.glob("seed-*/run.json"))
        return sorted(found, key=lambda run: run.seed)

    @property
    def hardware(self) -> list[str]:
        trained = (p for run in self.runs for p in run.provenances if p.role != "replayed")
        # Release 0.1.0 wrote "1 cores".
        return list(dict.fromkeys(p.all_hardware.replace(" 1 cores", " 1 core") for p in trained))

    @property
    def command(self) -> str:
        """One line of commands that repeat it. In a curriculum `a+b`, `b` starts from `a`."""
        recipe, plan = self.stored["recipe"], Plan.load(self.folder / PLAN)
        # Without starting weights, `a+b` is one recipe laid over another.
        steps = recipe.split("+") if plan.init_hash else [recipe]
        # An experiment's name allows fewer characters than a recipe's.
        names = [*(re.sub(r"[^A-Za-z0-9_-]", "_", step) for step in steps[:-1]), self.name]
        commands = []
        for number, (step, name) in enumerate(zip(steps, names, strict=True)):
            words = ["reprotrain", "add", step]
            words += ["--name", name] if number or name != step else []
            words += ["--start-from", names[number - 1]] if number else []
            words += ["--seeds", *self.stored["values"]]
            words += _override_flags(plan) if number == len(steps) - 1 else []
            commands.append(shlex.join([*words, "--exist-ok"]))
        return printable(" && ".join([*commands, "dvc repro"]))


def _override_flags(plan: Plan) -> list[str]:
    """The words that turn a plan's recipe into the plan's maths."""
    words = [word for departure in plan.deviations for word in _flags(departure)]
    # Workers are layout, and so no departure, even where their number changes the weights.
    needs_workers = plan.options.workers_are_maths
    return [*words, flag("workers"), str(plan.options.workers)] if needs_workers else words


def _flags(departure: Departure) -> list[str]:
    """The words that give a run this departure, such as a length that stops at a claim's epoch."""
    key, value = departure.option, departure.actual
    if key not in OPTION_INFO or key == "init_path" or departure.obstacle or value is None:
        return []
    if isinstance(value, bool):
        return [flag(key if value else f"no_{key}")]
    values = value if isinstance(value, list) else [value]
    return [flag(key), *(as_written(each).removesuffix(".0") for each in values)]


def record_page(
    folder: Path, claims: Mapping[str, Claim], listed: Collection[str] | None = None
) -> str:
    """The Markdown page that lists each of `claims` beside the verdicts recorded in `folder`.

    Of the claims that have not been run, it has only those in `listed`, if that is given.
    """
    entries = [_Entry(path, stored, claims) for path, stored in stored_verdicts(folder).items()]
    attempts = [entry for entry in entries if entry.claim]
    published = [e for e in attempts if e.claim and e.claim.origin in ("published", "plot")]
    studies = _recorded_studies(folder, claims)
    variants = {variant.name for study in studies for variant in study.variants}
    tried = {entry.stored["recipe"] for entry in attempts}
    flops = Costs.load(folder / Costs.FILE).flops if (folder / Costs.FILE).is_file() else {}
    return render(
        "record.md",
        claims=claims,
        published=published,
        tally=Counter(entry.stored["verdict"] for entry in published).most_common(),
        unpublished=[entry for entry in attempts if entry not in published],
        studies=studies,
        pictured=[s.name for s in studies if (folder / s.name / RecordedStudy.PICTURE).is_file()],
        others=[entry for entry in entries if not (entry.claim or entry.name in variants)],
        untried=[n for n in claims if n not in tried and (listed is None or n in listed)],
        flops=flops,
        flops_per_second=_FLOPS_PER_SECOND,
        rough_duration=rough_duration,
    )


def write_record(
    folder: Path, claims: Mapping[str, Claim], listed: Collection[str] | None = None
) -> Path:
    """Write `record_page` as the README.md of `folder`, and return that file.

    It draws only the pictures that are missing, so that another matplotlib changes no old entry.
    """
    for path, stored in stored_verdicts(folder).items():
        entry = _Entry(path, stored, claims)
        if entry.claim and entry.runs and not entry.curve:
            outcome = recorded_outcome(path, claims)
            is_logged = all(run.folder.training_csv.is_file() for run in outcome.runs)
            if is_logged and outcome.plan and outcome.plan.counts.iterations:
                write_file(path / _CURVE, svg_file(accuracy_plot(outcome)))
    for study in _recorded_studies(folder, claims):
        picture = folder / study.name / RecordedStudy.PICTURE
        if study.ranking and not picture.is_file():
            write_file(picture, svg_file(seeds_plot(study)))
    write_file(page := folder / "README.md", record_page(folder, claims, listed))
    return page


def _recorded_studies(folder: Path, claims: Mapping[str, Claim]) -> list[Study]:
    studies = []
    for file in study_files(folder):
        stored = RecordedStudy.load(file)
        for name in filter(None, [*stored.variants, stored.winner]):
            if not (folder / name / VERDICT).is_file():
                raise InputError(f"{file} lists {name}, which is not in the record")
        outcomes = [recorded_outcome(folder / name, claims) for name in stored.variants]
        options = list(stored.variants.values())
        study = Study.of(file.parent.name, outcomes, options, stored.metric, stored.margin)
        winner = recorded_outcome(folder / stored.winner, claims) if stored.winner else None
        studies.append(replace(study, winner=winner))
    return studies
