"""The `resolve` stage: from an experiment's entry to its plan."""

import json
from dataclasses import replace

from reprotrain.base.atomic import write_file
from reprotrain.data.store.reader import Store
from reprotrain.errors import concerning
from reprotrain.project import paths
from reprotrain.project.params import Params, read_params
from reprotrain.project.stages.process import stage
from reprotrain.project.stages.seed_plans import save_seed_plans
from reprotrain.recipes.catalogue import Recipe
from reprotrain.recipes.counts import check_length
from reprotrain.recipes.plan import Plan
from reprotrain.recipes.settings import Settings


def main(name: str) -> None:
    """Write the plan and the seeds of the experiment `name`."""
    with stage(paths.PARAMS, paths.CONFIGS / "recipes"):
        params = read_params()
        experiment, entry = params.experiment(name), params.entry_hash(name)
        data = Store(paths.DATA / experiment.dataset).manifest.summary
        recipe, overrides = _with_starting_weights(params, name)
        with concerning(f"{paths.PARAMS}: experiments.{name}"):
            check_length(params.settings(name), data)
            from reprotrain.backends import backend_for
            from reprotrain.engine.planning import make_plan

            plan = make_plan(recipe, overrides, data).portable()
            backend_for(plan).check()  # Refuse now, before DVC removes the earlier runs.
        save_seed_plans(name, experiment, plan)
        plan.save(paths.plan_file(name))
        write_file(paths.seeds_file(name), json.dumps(sorted(experiment.seeds)) + "\n")
        write_file(paths.ENTRIES / name, entry)
        print(f"{plan.parameters:,} parameters, {plan.counts.iterations:,} updates for each seed")


def _with_starting_weights(params: Params, name: str) -> tuple[Recipe | None, Settings]:
    """An experiment's recipe and overrides, with `init_path` set if it starts from another one."""
    recipe, overrides = params.recipe(name), params.experiment(name).overrides
    if name not in params.start_from:
        return recipe, overrides
    start = {"init_path": paths.start_weights(name).as_posix()}
    earlier = Plan.load(paths.plan_file(params.start_from[name]))
    # These are the weights that the recipe means only if their own recipe was followed.
    as_meant = all(d.comparable for d in earlier.deviations) and "init_path" not in overrides
    if recipe and recipe.settings.get("init_path") and as_meant:
        recipe = replace(recipe, settings=recipe.settings | start)
    return recipe, overrides | start
