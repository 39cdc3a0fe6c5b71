"""Made-up results on top of the recorded quickstart runs, so that no test here has to train."""

import shutil
from dataclasses import replace
from functools import cache

from reprotrain.base.atomic import write_file
from reprotrain.data.request import DataRequest
from reprotrain.project.params import read_params
from reprotrain.project.paths import HERE
from reprotrain.project.scaffold import create_project
from reprotrain.report.claims import read_claims
from reprotrain.report.reproductions.evidence import recorded_outcome
from reprotrain.runs.folder import RunFolder
from tests.projects import write_params
from tests.report.outcomes import RECORD, with_own_weights


@cache
def _quickstart():
    return recorded_outcome(RECORD / "quickstart", read_claims())


def made_up(name, values, metric="val_acc", examples=2000, first_seed=1, **options):
    """An outcome whose seeds end at these values, and whose plan has these options."""
    outcome = _quickstart()
    runs = []
    for seed, value in enumerate(values, first_seed):
        run = outcome.runs[seed % 3]
        shift = value - run.scores.rows[-1].metrics["val_acc"]
        rows = [
            row.model_copy(
                update={"metrics": {metric: row.metrics["val_acc"] + shift}, "samples": examples}
            )
            for row in run.scores.rows
        ]
        rows[-1] = rows[-1].model_copy(update={"metrics": {metric: value}})
        scores = run.scores.model_copy(update={"rows": tuple(rows)})
        runs.append(replace(run, record=with_own_weights(run.record, seed, name), scores=scores))
    plan = outcome.plan.model_copy(
        update={"options": outcome.plan.options.model_copy(update=options)}
    )
    seeds = tuple(range(first_seed, first_seed + len(values)))
    return replace(outcome, name=name, plan=plan, seeds=seeds, runs=tuple(runs))


def with_scores(outcome, **fields):
    """`outcome` with these fields in each of its scores."""

    def changed(run):
        rows = tuple(row.model_copy(update=fields) for row in run.scores.rows)
        return replace(run, scores=run.scores.model_copy(update={"rows": rows}))

    return replace(outcome, runs=tuple(map(changed, outcome.runs)))


def with_plan(outcome, **fields):
    return replace(outcome, plan=outcome.plan.model_copy(update=fields))


def empty_project(folder):
    """A project with no experiment, and only the recipes of the quickstart."""
    create_project(folder)
    for file in folder.glob("configs/*/*.yml"):  # Every command would parse them.
        if file.name != "quickstart.yml":
            file.unlink()
    write_params(folder, datasets={}, experiments={})
    return folder


def pretend_to_run(name, values, metric="val_acc"):
    """Write the outputs that `dvc repro` would, for an experiment of the current project."""
    params = read_params()
    assert params.datasets[params.experiment(name).dataset] == DataRequest(
        dataset="fashion-mnist-sample"
    )
    entry = params.experiment(name)
    outcome = made_up(name, values, metric, first_seed=entry.seeds[0], **entry.overrides)
    outcome.plan.save(HERE.plan_file(name))
    write_file(HERE.seeds_file(name), str(list(outcome.seeds)))
    write_file(HERE.entries / name, params.entry_hash(name))
    for run in outcome.runs:
        folder = RunFolder(HERE.run_folder(name, run.record.seed))
        checksums = run.record.checksums | run.folder.checksums()
        folder.begin(outcome.plan, run.record.changed(checksums=checksums))
        shutil.copyfile(run.folder.training_csv, folder.training_csv)
        run.scores.write(HERE.validation_folder(name, run.record.seed))
