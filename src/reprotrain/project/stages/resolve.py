"""The `resolve` stage: from an experiment's entry to its plan.

Loading TensorFlow takes longer than planning does. So a stage that has loaded it also plans the new
variants of its study, whose own stages then only write those plans out.
"""

import json
import random
import shutil
from contextlib import suppress
from pathlib import Path

from reprotrain.base.atomic import replacing_folder, write_file
from reprotrain.base.console import held_warnings
from reprotrain.base.documents import digest
from reprotrain.base.errors import concerning
from reprotrain.data.store.reader import Store
from reprotrain.project.params import Experiment, Params, read_params
from reprotrain.project.paths import HERE
from reprotrain.project.stages.observed_files import ObservedFiles, observed_stamp
from reprotrain.project.stages.process import stage
from reprotrain.recipes.run_plan import RunPlan
from reprotrain.trainers.protocol import Start
from reprotrain.trainers.registry import trainer_for, trainer_of
from reprotrain.user_code.observer import observing


def main(name: str) -> None:
    """Write the plan and the seeds of the experiment `name`."""
    with stage(HERE.params, HERE.configs / "recipes"), observing(HERE.data):
        params = read_params()
        experiment, entry = params.experiment(name), params.entry_hash(name)
        is_planned = (early := _early_plan_file(params, name)).is_file()
        if is_planned:
            plan, observed = RunPlan.load(early), ObservedFiles.at(_observed_beside(early))
        else:
            plan, observed = _checked_plan(params, name)
        _save_seed_plans(name, experiment, plan)
        plan.save(HERE.plan_file(name))
        observed.keep(HERE.observed_file(name))
        write_file(HERE.seeds_file(name), json.dumps(sorted(experiment.seeds)) + "\n")
        write_file(HERE.entries / name, entry)
        print(
            f"{plan.label}, {plan.steps:,} updates for each seed"
            if plan.steps and plan.has_curves
            else plan.label
        )
        if not is_planned:
            others = _other_variants(params, name)
            # A flow runs several such stages at once, which in one order would each plan them all.
            for variant in random.sample(others, len(others)):
                _plan_early(params, variant)


def _checked_plan(params: Params, name: str) -> tuple[RunPlan, ObservedFiles]:
    experiment, recipe, start = params.experiment(name), params.recipe(name), None
    if earlier := params.start_from.get(name):
        start = Start(HERE.start_weights(name), RunPlan.load(HERE.plan_file(earlier)))
    data, stamp = HERE.data / experiment.dataset, observed_stamp(HERE, name)
    with concerning(f"{HERE.params}: experiments.{name}"), observing() as observation:
        plan = trainer_of(recipe).make_plan(recipe, experiment.overrides, data, start)
        return plan, ObservedFiles.in_planning(plan, stamp, observation)


def _save_seed_plans(name: str, experiment: Experiment, plan: RunPlan) -> None:
    """Write `plan` once for each independent seed, with that seed's starting weights."""
    if not experiment.independent_seeds:
        shutil.rmtree(HERE.seed_plans_folder(name), ignore_errors=True)
        return
    starts = {seed: HERE.seed_start_weights(name, seed) for seed in experiment.seeds}
    with replacing_folder(HERE.seed_plans_folder(name)) as folder:
        for seed, own in trainer_for(plan).seed_plans(plan, starts).items():
            own.save(folder / f"seed-{seed}.json")


def _other_variants(params: Params, name: str) -> list[str]:
    """The other variants of an experiment's studies that have its data, and start from no run."""
    studies = [study.experiments for study in params.studies.values() if name in study.experiments]
    return [
        variant
        for variant in dict.fromkeys(variant for study in studies for variant in study)
        if variant != name
        and variant not in params.start_from
        and params.experiment(variant).dataset == params.experiment(name).dataset
    ]


def _plan_early(params: Params, name: str) -> None:
    """Plan a new or changed experiment. If it fails or warns, that is left to its own stage."""
    with suppress(Exception), held_warnings() as warnings:
        if (file := _early_plan_file(params, name)).is_file() or params.is_resolved(name):
            return
        plan, observed = _checked_plan(params, name)
        if not warnings:
            observed.keep(_observed_beside(file))
            plan.save(file)


def _early_plan_file(params: Params, name: str) -> Path:
    data = Store(HERE.data / params.experiment(name).dataset).manifest.summary
    return HERE.early_plans / f"{digest([params.entry_hash(name), data.model_dump()])}.json"


def _observed_beside(early_plan: Path) -> Path:
    return early_plan.with_suffix(".observed")
