"""The record's page: each claim with its verdict and evidence, or the cost of finding out."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import stdev
from typing import Any, ClassVar

from reprotrain.base.atomic import write_file
from reprotrain.base.documents import StoredDocument, digest
from reprotrain.base.errors import InputError
from reprotrain.base.formatting import printable, rough_duration
from reprotrain.base.written import RECORD_NAME, WrittenFiles
from reprotrain.recipes.departures import as_typed
from reprotrain.recipes.metrics import Metric, task_metrics
from reprotrain.recipes.run_plan import RunPlan
from reprotrain.report.claims import Claim
from reprotrain.report.plots import accuracy_plot, svg_file
from reprotrain.report.render import render
from reprotrain.report.reproductions.claim_changes import describe_changes, terms_of
from reprotrain.report.reproductions.entry_checks import CURVE, PLAN, VERDICT, entry_files
from reprotrain.report.reproductions.evidence import (
    RecordedStudy,
    other_claim,
    recorded_outcome,
    stored_verdicts,
    study_files,
)
from reprotrain.report.studies.criterion import Criterion
from reprotrain.report.studies.study import Study
from reprotrain.report.studies.study_plots import seeds_plot
from reprotrain.report.tables import EARLIER_CLAIMS, summary_row, validation_curves
from reprotrain.report.verdict import Verdict
from reprotrain.report.verdict_plot import VerdictRow, verdicts_plot
from reprotrain.runs.integrity import not_as_written
from reprotrain.runs.run_json import RunRecord

# About what two CPU cores reach on ResNet-20.
_FLOPS_PER_SECOND = 1e11
PAGE, PICTURE = "README.md", "verdicts.svg"
# Where the page goes while the user has a README.md of their own, or has edited ours.
_PAGE_APART = "RECORD.md"
# A copy of the page of a release that kept no checksums, which may have had edits.
_EARLIER_PAGE = "README.earlier.md"
_OPENING = b"`reprotrain record` writes this page"
_DISPUTED = "with differing verdicts"


class Costs(StoredDocument):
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
    def is_published(self) -> bool:
        return bool(self.claim and self.claim.origin in ("published", "plot"))

    @property
    def row(self) -> VerdictRow | None:
        """Its row of the page's picture, if it has one."""
        claim = self.claim
        return VerdictRow.of(self.name, claim, self.stored, self.marks) if claim else None

    @cached_property
    def figures(self) -> Mapping[str, Any]:
        """`stored` with the digits that it rounds off, where the entry's runs still give them.

        Rounded twice, 0.5346 would be shown as 0.54.
        """
        try:
            outcome = recorded_outcome(self.folder, self.claims)
        except InputError:
            return self.stored
        rounded, exact = summary_row(outcome), summary_row(outcome, rounded=False)
        return {
            key: exact[key] if key in exact and rounded[key] == value else value
            for key, value in self.stored.items()
        }

    @property
    def measured(self) -> float | None:
        return self.figures.get("measured")

    @property
    def marks(self) -> str:
        stored = {**self.stored, "leakage": self.stored.get("leaked_images")}
        older = ", ".join(filter(stored.get, ("suspicious", "provisional", "leakage")))
        changed = "claim changed after the run" if self.claim_changes else ""
        return ", ".join(filter(None, [stored.get("marks", older), changed]))

    @property
    def claim_changes(self) -> list[str]:
        """How the claim that it is judged by differs from those that stood earlier."""
        claim = Claim(**self.stored["claim"]) if self.stored["claim"] else None
        return describe_changes(self.stored.get(EARLIER_CLAIMS, ()), claim)

    @property
    def later_changes(self) -> list[str]:
        """How its recipe's claim has changed since it was recorded."""
        judged, present = self.other_claim, self.claims.get(self.stored["recipe"])
        if not (judged and present) or judged.origin == "baseline":
            return []
        return describe_changes([terms_of(judged)], present)

    @property
    def split(self) -> str:
        return str(self.stored.get("split") or "")

    def format(self, value: float) -> str:
        """A value of its metric, with the digits that its interval or its seeds call for."""
        lower, upper = (self.stored.get(key) for key in ("lower", "upper"))
        values = list(self.stored["values"].values())
        noise = stdev(values) if values[1:] else None
        noise = noise if lower is None or upper is None else (upper - lower) / 2
        return self._metric.format(value, noise) if self._metric else f"{value:.4g}"

    @cached_property
    def _metric(self) -> Metric | None:
        file = self.folder / PLAN
        known = RunPlan.load(file).metrics if file.is_file() else task_metrics()
        return known.get(self.stored["metric"])

    @property
    def curve(self) -> str | None:
        return f"{self.name}/{CURVE}" if (self.folder / CURVE).is_file() else None

    @cached_property
    def runs(self) -> list[RunRecord]:
        found = map(RunRecord.load, self.folder.glob("seed-*/run.json"))
        return sorted(found, key=lambda run: run.seed)

    @property
    def hardware(self) -> list[str]:
        trained = (p for run in self.runs for p in run.provenances if p.role != "replayed")
        return list(dict.fromkeys(p.all_hardware for p in trained))

    @property
    def command(self) -> str:
        """One line of commands that repeat it. In a curriculum `a+b`, `b` starts from `a`."""
        recipe, plan = self.stored["recipe"], RunPlan.load(self.folder / PLAN)
        # Without starting weights, `a+b` is one recipe laid over another.
        steps = recipe.split("+") if plan.init_hash else [recipe]
        # An experiment's name allows fewer characters than a recipe's.
        names = [*(re.sub(r"[^A-Za-z0-9_-]", "_", step) for step in steps[:-1]), self.name]
        commands = []
        for number, (step, name) in enumerate(zip(steps, names, strict=True)):
            words = ["reprotrain", "add", step]
            words += ["--name", name] if number or name != step else []
            words += ["--start-from", names[number - 1]] if number else []
            words += ["--seeds", *(str(run.seed) for run in self.runs)]
            words += _override_flags(plan) if number == len(steps) - 1 else []
            commands.append(shlex.join([*words, "--exist-ok"]))
        return printable(" && ".join([*commands, "dvc repro"]))


def _override_flags(plan: RunPlan) -> Iterator[str]:
    """The words that turn a plan's recipe into the plan's maths."""
    for key, value in plan.overrides().items():
        yield f"--{'no_' * (value is False)}{key}".replace("_", "-")
        if not isinstance(value, bool):
            yield from map(as_typed, value if isinstance(value, list) else [value])


def _attempts(entries: Sequence[_Entry]) -> list[_Entry]:
    """The entries that are judged by their recipe's claim, but for those that repeat another.

    A study's variant may be the very runs of an experiment, whose name is the shorter.
    """
    attempts, first = [entry for entry in entries if entry.claim], dict[str, _Entry]()
    for entry in sorted(attempts, key=lambda entry: len(entry.name)):
        judged = [entry.stored[key] for key in ("recipe", "claim", "values", "verdict")]
        runs = [(run.identity, str(run.finished_at)) for run in entry.runs]
        first.setdefault(digest([*judged, entry.marks, runs]), entry)
    return [entry for entry in attempts if entry in first.values()]


def _tally(attempts: Sequence[_Entry]) -> Counter[str]:
    """The number of claims with each verdict. A claim counts once, however often it was run."""
    verdicts = defaultdict[tuple[str, int | None], set[str]](set)
    for entry in attempts:
        claim = entry.stored["recipe"], entry.stored["claim"].get("epoch")
        verdicts[claim].add(entry.stored["verdict"])
    return Counter(min(each) if len(each) == 1 else _DISPUTED for each in verdicts.values())


def record_page(
    folder: Path, claims: Mapping[str, Claim], listed: Collection[str] | None = None
) -> str:
    """The Markdown page that lists each of `claims` beside the verdicts recorded in `folder`.

    Of the claims that have not been run, it has only those in `listed`, if that is given.
    """
    entries = [_Entry(path, stored, claims) for path, stored in stored_verdicts(folder).items()]
    attempts = _attempts(entries)
    published = [entry for entry in attempts if entry.is_published]
    studies, unanswered = _recorded_studies(folder, claims)
    variants = {variant.name for study in studies for variant in study.variants}
    rest = [entry for entry in entries if entry not in attempts]
    tried = {entry.stored["recipe"] for entry in attempts}
    flops = Costs.load(folder / Costs.FILE).flops if (folder / Costs.FILE).is_file() else {}
    return render(
        "record.md",
        claims=claims,
        published=published,
        tally=_tally(published),
        unpublished=[entry for entry in attempts if entry not in published],
        picture=PICTURE if any(entry.row for entry in attempts) else None,
        studies=studies,
        unanswered=unanswered,
        pictured=[s.name for s in studies if (folder / s.name / RecordedStudy.PICTURE).is_file()],
        others=[e for e in rest if e.name not in variants or e.claim_changes],
        untried=[n for n in claims if n not in tried and (listed is None or n in listed)],
        flops=flops,
        flops_per_second=_FLOPS_PER_SECOND,
        rough_duration=rough_duration,
    )


def write_record(
    folder: Path, claims: Mapping[str, Claim], listed: Collection[str] | None = None
) -> Path:
    """Write `record_page` as the README.md of `folder`, or beside an edited one, and return it.

    Of the entries' pictures it draws only those that are missing, so that another matplotlib
    changes no old entry.
    """
    rows: dict[bool, list[VerdictRow]] = {True: [], False: []}
    entries = [_Entry(path, stored, claims) for path, stored in stored_verdicts(folder).items()]
    for entry in _attempts(entries):
        rows[entry.is_published] += filter(None, [entry.row])
        path = entry.folder
        is_logged = len([*path.glob("seed-*/training.csv")]) == len(entry.runs) > 0
        outcome = recorded_outcome(path, claims) if is_logged and not entry.curve else None
        if (
            outcome
            and outcome.has_curves
            and (outcome.has_epochs or len(validation_curves(outcome)))
        ):
            entry_files(path).write(path / CURVE, svg_file(accuracy_plot(outcome)))
    for study in _recorded_studies(folder, claims)[0]:
        picture = folder / study.name / RecordedStudy.PICTURE
        if study.ranking and not picture.is_file():
            RecordedStudy.files(picture.parent).write(picture, svg_file(seeds_plot(study)))
    text, written, page = record_page(folder, claims, listed), page_files(folder), folder / PAGE
    if any(rows.values()):
        groups = {"Published claims": rows[True], "This project's own targets": rows[False]}
        written.write(folder / PICTURE, svg_file(verdicts_plot(groups)))
    else:
        written.remove(folder / PICTURE)
    if written.foreign(page) and not (page.is_file() and page.read_bytes() == text.encode()):
        page = folder / _PAGE_APART
    else:
        written.remove(folder / _PAGE_APART)
    written.write(page, text)
    return page


def page_files(folder: Path) -> WrittenFiles:
    """The files that reprotrain wrote beside the entries."""
    page, costs = folder / PAGE, folder / Costs.FILE
    if (folder / RECORD_NAME).exists():
        return WrittenFiles(folder)
    earlier = []
    if page.is_file() and _OPENING in (content := page.read_bytes()):
        # It is not put on record, and so is the user's to keep or delete.
        if not (copy := folder / _EARLIER_PAGE).exists():
            write_file(copy, content)
        earlier += [page] if copy.read_bytes() == content else []
    with suppress(InputError):
        Costs.load(costs)
        earlier.append(costs)
    return WrittenFiles(folder, earlier)


def _recorded_studies(
    folder: Path, claims: Mapping[str, Claim]
) -> tuple[list[Study], dict[str, str]]:
    """The record's studies, and the metric of each that was recorded without declaring it."""
    studies, undeclared = [], {}
    for file in study_files(folder):
        stored = RecordedStudy.load(file)
        if RecordedStudy.files(file.parent).foreign(file):
            raise InputError(
                f"{not_as_written(file)}. Restore it from Git, or delete it and record "
                f"{file.parent.name} again"
            )
        for name in filter(None, [*stored.variants, stored.winner]):
            if not (folder / name / VERDICT).is_file():
                raise InputError(f"{file} lists {name}, which is not in the record")
        outcomes = [recorded_outcome(folder / name, claims) for name in stored.variants]
        options = list(stored.variants.values())
        metric = stored.metric or outcomes[0].metric
        if not any(metric in outcome.metrics for outcome in outcomes):
            undeclared[file.parent.name] = metric
            continue
        criterion = Criterion.for_outcomes(outcomes, stored.metric, stored.margin)
        criterion = replace(criterion, ruled_out=stored.ruled_out)
        study = Study.of(file.parent.name, outcomes, options, criterion)
        winner = recorded_outcome(folder / stored.winner, claims) if stored.winner else None
        studies.append(replace(study, winner=winner))
    return studies, undeclared
