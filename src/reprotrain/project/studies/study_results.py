"""The results of a project's studies, and comparisons between its experiments."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from reprotrain.base.errors import InputError, concerning
from reprotrain.project.outcomes import project_outcome
from reprotrain.project.params import Params
from reprotrain.project.paths import ProjectPaths
from reprotrain.project.run_store import RunStore
from reprotrain.recipes.catalogue import Recipe
from reprotrain.recipes.metrics import Metric
from reprotrain.recipes.nested import value_at
from reprotrain.recipes.run_plan import RunPlan
from reprotrain.report.outcome import Outcome
from reprotrain.report.studies.comparison import Comparison, compare_outcomes
from reprotrain.report.studies.criterion import Criterion
from reprotrain.report.studies.study import Study
from reprotrain.report.verdict import Verdict
from reprotrain.runs.folder import RunFolder
from reprotrain.trainers.registry import trainer_for

# What returns the outcome of the experiment with a name.
Outcomes = Callable[[str], Outcome]

# For an option that a variant does not state, until it has a plan.
_UNSTATED = "default"


def project_study(
    params: Params,
    name: str,
    outcome_of: Outcomes,
    metric: str | None = None,
    margin: float | None = None,
) -> Study:
    """Return the study `name`, by its own metric and margin unless others are given."""
    entry = params.study(name)
    outcomes = [outcome_of(experiment) for experiment in entry.experiments]
    if metric in (None, entry.metric) and margin is None:  # A margin is in its metric's unit.
        margin = entry.margin
    varied = _varied_options(params, outcomes)
    with concerning(f"study {name}"):
        criterion = _criterion(params, outcomes, metric or entry.metric, margin)
    study = Study.of(name, outcomes, varied, criterion)
    return replace(study, winner=outcome_of(entry.winner)) if entry.winner else study


def studies_among(params: Params, outcomes: Sequence[Outcome]) -> list[Study]:
    """Return the studies that have any of these outcomes' experiments."""
    known = {outcome.name: outcome for outcome in outcomes}
    return [
        project_study(params, name, lambda each: known.get(each) or project_outcome(params, each))
        for name, entry in params.studies.items()
        if known.keys() & entry.members
    ]


def answers(outcomes: Sequence[Outcome], studies: Sequence[Study]) -> list[str]:
    """Return the verdicts and then the studies' answers, as the console shows them.

    That a study's variant differs from its recipe goes without saying.
    """
    variants = {variant.name for study in studies for variant in study.variants}
    variants |= {study.winner.name for study in studies if study.winner}
    expected = (Verdict.NOT_COMPARABLE, Verdict.NO_CLAIM)
    judged = (o for o in outcomes if not (o.name in variants and o.verdict in expected))
    return [*map(str, judged), *map(str, studies)]


def compare_experiments(
    params: Params, a: str, b: str, outcome_of: Outcomes, metric: str | None, margin: float | None
) -> Comparison:
    """Return experiment `a` against `b`, corrected for the largest study that has them both."""
    if a == b:
        raise InputError(f"A and B are both {a}; name two experiments")
    sizes = {
        name: len(entry.experiments)
        for name, entry in params.studies.items()
        if {a, b} <= {*entry.experiments}
    }
    if not sizes:
        pair = [outcome_of(a), outcome_of(b)]
        return compare_outcomes(pair[0], pair[1], _criterion(params, pair, metric, margin))
    study = project_study(params, max(sizes, key=sizes.__getitem__), outcome_of, metric, margin)
    sides = study.variant(a), study.variant(b)
    if comparison := study.comparison(*sides):
        return comparison
    raise InputError(study.criterion.obstacle(sides[0].outcome, sides[1].outcome))


def _criterion(
    params: Params, outcomes: Sequence[Outcome], metric: str | None, margin: float | None
) -> Criterion:
    """The criterion, which rules out a held-out part that the starting weights have seen."""
    declared: dict[str, Metric] = {}
    for outcome in outcomes:  # Those that have no plan yet declare their metrics too.
        declared |= Recipe(outcome.name, "", params.settings(outcome.name)).metrics
    criterion = Criterion.for_outcomes(outcomes, metric, margin, declared)
    return without_seen_parts(criterion, outcomes, params.start_from)


def without_seen_parts(
    criterion: Criterion, outcomes: Iterable[Outcome], start_from: Mapping[str, str]
) -> Criterion:
    """The criterion, with each outcome ruled out whose start was trained on what it is scored on.

    Such a part favours the variant that changes the weights least, so it must choose nothing.
    `start_from` has that section of params.yaml, if the outcomes are of its experiments.
    """
    measured = (outcome for outcome in outcomes if outcome.runs and criterion.is_held_out)
    reasons = {o.name: _why_seen(o.name, o.plan, start_from) for o in measured if o.plan}
    return replace(criterion, ruled_out={name: why for name, why in reasons.items() if why})


def _why_seen(name: str, plan: RunPlan, start_from: Mapping[str, str]) -> str | None:
    paths, earlier = ProjectPaths.current(), {}
    try:
        while name := start_from.get(name, ""):
            earlier[name] = RunPlan.load(paths.plan_file(name))
    except InputError as error:
        return f"Its starting weights may have been trained on what it holds out: {error}"
    folders = (*paths.runs.glob("*/seed-*"), *paths.root.glob("logs/*"))
    runs = [*map(RunFolder, folders), *RunStore(paths.store).runs()]
    why = trainer_for(plan).why_seen(plan, earlier, runs, paths.data)
    return why and why.replace(f"{paths.root.absolute()}/", "")  # The record keeps this sentence.


def _varied_options(params: Params, outcomes: list[Outcome]) -> list[dict[str, Any]]:
    """For each experiment, its value of all that the experiments' entries do not agree on.

    They are read from the entries, so that the table stays true when a user edits one.
    """
    entries = [params.experiment(outcome.name) for outcome in outcomes]
    keys = dict.fromkeys(key for entry in entries for key in entry.overrides)
    rows = []
    for outcome, entry in zip(outcomes, entries, strict=True):
        resolved = outcome.plan.settings() if outcome.plan else {}
        known = resolved | params.rules(outcome.name).plain(params.settings(outcome.name))
        row = {"recipe": entry.recipe, "dataset": entry.dataset}
        row["start_from"] = params.start_from.get(outcome.name)
        rows.append(row | {key: value_at(known, key, _UNSTATED) for key in keys})
    varied = [key for key, value in rows[0].items() if any(row[key] != value for row in rows)]
    return [{key: row[key] for key in varied} for row in rows]
