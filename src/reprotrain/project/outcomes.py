"""The outcomes of a project's experiments: judging them, and accepting them as baselines."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path

from reprotrain.base.atomic import write_file
from reprotrain.data.store.reader import Store
from reprotrain.errors import InputError, RunError
from reprotrain.own_code import is_source_of
from reprotrain.project import paths
from reprotrain.project.params import Params
from reprotrain.project.prepared_data import prepared_from
from reprotrain.recipes.plan import Plan
from reprotrain.report.baselines import Baseline
from reprotrain.report.claims import read_claims
from reprotrain.report.outcome import Outcome, finished_run
from reprotrain.report.reproductions.reruns import beside_the_record
from reprotrain.report.verdict import Verdict
from reprotrain.runs.folder import RunFolder


def project_outcome(params: Params, name: str) -> Outcome:
    """Return an experiment's results, judged by its recipe's claim or else by its baseline."""
    outcome, baseline = _against_its_recipe(params, name), paths.baseline_file(name)
    outcome = Baseline.load(baseline).applied_to(outcome) if baseline.is_file() else outcome
    return replace(outcome, rerun_note=beside_the_record(outcome, paths.REPRODUCTIONS))


def require_reproduced(outcomes: Iterable[Outcome], variants: Collection[str] = ()) -> None:
    """Raise a `RunError` that names each outcome that has a claim and does not reproduce it.

    The experiments in `variants` belong to studies, and so depart from their recipes on purpose.
    """

    def passes(outcome: Outcome) -> bool:
        is_varied = outcome.name in variants and outcome.verdict is Verdict.NOT_COMPARABLE
        return is_varied or outcome.verdict in (Verdict.REPRODUCED, Verdict.NO_CLAIM)

    if short := [outcome for outcome in outcomes if not passes(outcome)]:
        raise RunError("; ".join(map(_shortfall, short)))


def _shortfall(outcome: Outcome) -> str:
    recorded = paths.REPRODUCTIONS / outcome.name
    if outcome.verdict is Verdict.NOT_RUN and recorded.is_dir():  # As in a fresh clone.
        return f"{outcome.name}: not run here, though {recorded} records an earlier result"
    return f"{outcome.name}: {outcome.verdict}"


def note_ending(name: str, error: Exception | None) -> None:
    """Write down the error that an experiment ended with, or with None withdraw that note.

    Without the note, an earlier training's results would pass for those of one that failed.
    """
    if error:
        write_file(paths.FAILURES / name, f"It stopped at {error}")
    else:
        (paths.FAILURES / name).unlink(missing_ok=True)


def accept_baseline(params: Params, name: str) -> Path:
    """Make an experiment's result the baseline for its later runs, and return the new file."""
    Baseline.of(_against_its_recipe(params, name)).save(paths.baseline_file(name))
    return paths.baseline_file(name)


def _against_its_recipe(params: Params, name: str) -> Outcome:
    """Return the outcome without any baseline. A result of another plan counts as missing."""
    experiment = params.experiment(name)
    load = cache(Plan.load)
    plan = load(paths.plan_file(name)) if paths.plan_file(name).is_file() else None
    runs = (
        plan
        and finished_run(
            load(paths.seed_plan_file(name, seed)),
            RunFolder(paths.run_folder(name, seed)),
            paths.validation_folder(name, seed),
        )
        for seed in experiment.seeds
    )
    failure = _why_results_are_void(params, name)
    return Outcome(
        name=name,
        plan=plan,
        claim=read_claims().get(experiment.recipe or ""),
        seeds=experiment.seeds,
        runs=() if failure else tuple(run for run in runs if run),
        command=f"dvc repro validate@{name}",
        failure=failure,
        data_folder=(paths.DATA / experiment.dataset).absolute(),
    )


def _why_results_are_void(params: Params, name: str) -> str | None:
    if (note := paths.FAILURES / name).is_file():
        return note.read_text(encoding="utf-8")
    return change_since_resolving(params, name)


def change_since_resolving(params: Params, name: str) -> str | None:
    """What has changed since an experiment's plan was made, as a sentence; None if nothing has."""
    resolved, dataset = paths.ENTRIES / name, params.experiment(name).dataset
    if not paths.plan_file(name).is_file():
        return None
    plan = Plan.load(paths.plan_file(name))
    if params.experiment(name).independent_seeds != paths.seed_plans_folder(name).is_dir():
        return "Its independent_seeds has changed since it ran"
    if request := prepared_from(dataset):
        content = Store(paths.DATA / dataset).manifest.summary.content_hash
        if request != params.datasets[dataset] or content != plan.data.content_hash:
            return f"Its dataset, {dataset}, has changed since it ran"
    try:
        if plan.model_hash and not is_source_of(plan.options.model, plan.model_hash):
            return f"The source of its model, {plan.options.model}, has changed since it ran"
        if resolved.is_file() and not params.has_entry(name, resolved.read_text()):
            return "Its entry, its recipe or what it starts from has changed since it ran"
    except InputError as error:
        return f"It can no longer be resolved: {error}"
    return None
