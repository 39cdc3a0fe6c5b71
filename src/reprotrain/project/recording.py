"""Keeping a project's experiments and studies in the record, reports/reproductions/."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from reprotrain.base.atomic import replacing_folder
from reprotrain.errors import InputError
from reprotrain.project import paths
from reprotrain.project.outcomes import project_outcome
from reprotrain.project.params import Params, StudyEntry
from reprotrain.project.studies.study_results import Outcomes, project_study
from reprotrain.recipes.catalogue import Recipe
from reprotrain.report.bindings import BINDINGS_FILE, binding_of
from reprotrain.report.claims import read_claims
from reprotrain.report.outcome import Outcome
from reprotrain.report.reproductions.evidence import RecordedStudy, judge_again, write_entry
from reprotrain.report.reproductions.record_page import Costs, write_record
from reprotrain.report.studies.study import Study
from reprotrain.runs.scores import VALIDATION_CSV


@dataclass(frozen=True)
class RecordUpdate:
    """What `Project.record` wrote. `str()` says it in a line or a few."""

    # The folder in reports/reproductions/ of the experiment or study, if one was named.
    entry: Path | None
    # The page with the table of claims.
    table: Path
    # The earlier and the present verdict of each entry whose verdict has changed.
    changed_verdicts: dict[str, tuple[str, str]]

    def __str__(self) -> str:
        lines = [f"Recorded in {os.path.relpath(self.entry)}"] if self.entry else []
        for name, (earlier, now) in self.changed_verdicts.items():
            lines.append(f"Judged again, {name} is {now}; it was {earlier}")
        return "\n".join([*lines, f"The table of claims is {os.path.relpath(self.table)}"])


def update_record(
    params: Params, name: str | None, outcome_of: Outcomes, costs: bool
) -> RecordUpdate:
    """Record the experiment or study `name`, if any, judge every entry again and renew the page."""
    claims, entry = read_claims(), None
    if name in params.studies:
        entry = _record_study(project_study(params, name, outcome_of), params.study(name))
    elif name:
        entry = record_reproduction(params, name)
    changed_verdicts = judge_again(paths.REPRODUCTIONS, claims)
    own = [n for n, claim in claims.items() if _ships_claims() or not binding_of(n, claim.source)]
    if costs:
        _count_costs(map(params.catalogue.recipe, own))
    table = write_record(paths.REPRODUCTIONS, claims, own)
    return RecordUpdate(entry and entry.absolute(), table.absolute(), changed_verdicts)


def record_reproduction(params: Params, name: str) -> Path:
    """Copy an experiment's evidence to where Git keeps it and `dvc repro` does not write."""
    return _record_experiments([project_outcome(params, name)])[0]


def _record_experiments(outcomes: Sequence[Outcome]) -> list[Path]:
    """Record all of these experiments, or none if one has no result, and return their folders."""
    for outcome in outcomes:
        if not outcome.finished:
            raise InputError(
                f"experiment {outcome.name} has no result to record. {outcome.judgement.reason} "
                "Run `dvc repro` first"
            )
    entries = [paths.REPRODUCTIONS / outcome.name for outcome in outcomes]
    for entry, outcome in zip(entries, outcomes, strict=True):
        csvs = {s: paths.validation_folder(outcome.name, s) / VALIDATION_CSV for s in outcome.seeds}
        write_entry(entry, outcome, paths.plan_file(outcome.name), csvs)
    return entries


def _record_study(study: Study, entry: StudyEntry) -> Path:
    """Record a finished study, and return its own folder."""
    winner = [study.winner] if study.winner else []
    _record_experiments([*(variant.outcome for variant in study.variants), *winner])
    variants = {variant.name: variant.options for variant in study.variants}
    stored = RecordedStudy(
        variants=variants, metric=entry.metric, margin=entry.margin, winner=entry.winner
    )
    with replacing_folder(paths.REPRODUCTIONS / study.name) as folder:
        stored.save(folder / RecordedStudy.FILE)
    return paths.REPRODUCTIONS / study.name


def _ships_claims() -> bool:
    """Whether this project is reprotrain's own checkout, whose claims are the shipped ones."""
    return Path("src/reprotrain/report", BINDINGS_FILE.name).is_file()


def _count_costs(recipes: Iterable[Recipe]) -> None:
    """Write the number of operations in one run of each recipe into the record."""
    from reprotrain.estimating import run_flops  # It loads TensorFlow.

    costs = Costs(flops={recipe.name: flops for recipe in recipes if (flops := run_flops(recipe))})
    costs.save(paths.REPRODUCTIONS / Costs.FILE)
