"""The outcomes of a project's experiments: judging them, and accepting them as baselines."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from reprotrain.base.atomic import write_file
from reprotrain.base.console import held_warnings
from reprotrain.base.errors import InputError, RunError
from reprotrain.base.machine.user_cache import cache_folder
from reprotrain.base.project_root import located
from reprotrain.data.prepare import prepare
from reprotrain.data.request import DataRequest
from reprotrain.data.sources.opening import request_stamp
from reprotrain.data.store.reader import Store
from reprotrain.project.params import Params
from reprotrain.project.paths import HERE, ProjectPaths
from reprotrain.project.prepared_data import prepared_from
from reprotrain.recipes.datasets import DataSummary
from reprotrain.recipes.run_plan import RunPlan
from reprotrain.report.baselines import Baseline
from reprotrain.report.claims import read_claims
from reprotrain.report.outcome import Outcome, finished_run
from reprotrain.report.reproductions.reruns import beside_the_record
from reprotrain.report.verdict import Verdict
from reprotrain.runs.folder import RunFolder
from reprotrain.runs.scores import VALIDATION_JSON, Scores
from reprotrain.trainers.registry import trainer_for


def project_outcome(params: Params, name: str) -> Outcome:
    """Return an experiment's results, judged by its recipe's claim or else by its baseline."""
    outcome, baseline = _against_its_recipe(params, name), params.paths.baseline_file(name)
    outcome = Baseline.load(baseline).applied_to(outcome) if baseline.is_file() else outcome
    return replace(outcome, rerun_note=beside_the_record(outcome, params.paths.reproductions))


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
    recorded = HERE.reproductions / outcome.name
    if outcome.verdict is Verdict.NOT_RUN and located(recorded).is_dir():  # As in a fresh clone.
        return f"{outcome.name}: not run here, though {recorded} records an earlier result"
    return f"{outcome.name}: {outcome.verdict}"


def note_ending(name: str, error: Exception | None, paths: ProjectPaths = HERE) -> None:
    """Write down the error that an experiment ended with, or with None withdraw that note.

    Without the note, an earlier training's results would pass for those of one that failed.
    """
    if error:
        write_file(paths.failures / name, f"It stopped at {error}")
    else:
        (paths.failures / name).unlink(missing_ok=True)


def accept_baseline(params: Params, name: str) -> Path:
    """Make an experiment's result the baseline for its later runs, and return the new file."""
    Baseline.of(_against_its_recipe(params, name)).save(params.paths.baseline_file(name))
    return params.paths.baseline_file(name)


def _against_its_recipe(params: Params, name: str) -> Outcome:
    """Return the outcome without any baseline. A result of another plan counts as missing."""
    experiment = params.experiment(name)
    load = cache(RunPlan.load)
    plan = load(params.paths.plan_file(name)) if params.paths.plan_file(name).is_file() else None
    runs = (
        plan
        and finished_run(
            load(params.paths.seed_plan_file(name, seed)),
            RunFolder(params.paths.run_folder(name, seed)),
            params.paths.validation_folder(name, seed),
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
        data_folder=(params.paths.data / experiment.dataset).absolute(),
    )


def _why_results_are_void(params: Params, name: str) -> str | None:
    if (note := params.paths.failures / name).is_file():
        return note.read_text(encoding="utf-8")
    if change := change_since_resolving(params, name):
        return f"{change}. It needs another `dvc repro`"
    for file in sorted((params.paths.validation / name).glob(f"seed-*/{VALIDATION_JSON}")):
        if Scores.was_edited(file):
            return f"The scores in {file.relative_to(params.paths.root)} were edited"
    is_unpublished = not any((params.paths.runs / name).glob("seed-*"))
    if is_unpublished and (note := params.paths.training_failure_file(name)).is_file():
        return note.read_text(encoding="utf-8")
    return None


def change_since_resolving(params: Params, name: str) -> str | None:
    """What has changed since an experiment's plan was made, as a sentence; None if nothing has."""
    if not params.paths.plan_file(name).is_file():
        return None
    if params.experiment(name).independent_seeds != params.paths.seed_plans_folder(name).is_dir():
        return "Its independent_seeds has changed since it ran"
    try:
        for each in params.lineage(name):
            if _data_has_changed(params, each):
                whose = "Its dataset" if each == name else f"The dataset of {each}"
                return f"{whose}, {params.experiment(each).dataset}, has changed since it ran"
        if change := _code_change(params, name):
            return f"{change[0].upper()}{change[1:]} since it ran"
        if (params.paths.entries / name).is_file() and not params.is_resolved(name):
            return "Its entry, recipe or code, or what it starts from, has changed since it ran"
    except InputError as error:
        return f"It can no longer be resolved: {error}"
    return None


def _code_change(params: Params, name: str) -> str | None:
    """What has changed of the user's code and files, for an experiment's plan or its runs."""
    plan = RunPlan.load(params.paths.plan_file(name))
    records = sorted((params.paths.runs / name).glob("seed-*/run.json"))
    trainer = trainer_for(plan)
    changes = (trainer.run_change(RunFolder(record.parent)) for record in records)
    return trainer.plan_change(plan) or next(filter(None, changes), None)


def _data_has_changed(params: Params, name: str) -> bool:
    """Whether an experiment's entry, prepared data or source gives other data than its plan has."""
    paths, dataset = params.paths, params.experiment(name).dataset
    if not (paths.plan_file(name).is_file() and (source := prepared_from(dataset, paths))):
        return False
    plan, request = RunPlan.load(paths.plan_file(name)), source.request
    prepared = Store(paths.data / dataset).manifest.summary
    if request != params.datasets[dataset] or not plan.fits(prepared):
        return True
    if not (request.path and request.path.exists()):  # As after `dvc pull`.
        return False
    if dataset not in params.source_stamps:
        params.source_stamps[dataset] = request_stamp(request)
    stamp = params.source_stamps[dataset]
    if stamp == source.stamp:
        return False
    # A stamp changes when the files are only copied or touched, so their content decides.
    return not plan.fits(_summary_of_source(request, stamp))


def _summary_of_source(request: DataRequest, stamp: str) -> DataSummary:
    """The summary of what a source holds now, which is read once for each stamp."""
    file = cache_folder() / "summaries" / f"{stamp}.json"
    with suppress(OSError, ValueError):
        return DataSummary.model_validate_json(file.read_bytes())
    file.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=file.parent) as folder, held_warnings():
        summary = prepare(request, Path(folder, "data")).manifest.summary
    write_file(file, summary.model_dump_json())
    return summary
