"""Resolve one experiment into its plan."""

import json
import sys
from dataclasses import replace

from reprotrain.atomic import write_file
from reprotrain.data.store import Store
from reprotrain.engine.planning import make_plan
from reprotrain.errors import concerning
from reprotrain.project import paths
from reprotrain.project.params import read_params
from reprotrain.project.stage import stage
from reprotrain.recipes.plan import Plan
from reprotrain.training import backend_for

with stage(paths.PARAMS, paths.CONFIGS / "recipes"):
    name, params = sys.argv[1], read_params()
    experiment = params.experiment(name)
    overrides = dict(experiment.overrides)
    recipe, data = params.recipe(name), Store(paths.DATA / experiment.dataset).manifest.summary
    if name in params.start_from:
        start = {"init_path": paths.start_weights(name).as_posix()}
        earlier = Plan.load(paths.plan_file(params.start_from[name]))
        # These are the weights that the recipe means only if their own recipe was followed.
        as_meant = all(d.comparable for d in earlier.deviations) and "init_path" not in overrides
        if recipe and recipe.settings.get("init_path") and as_meant:
            recipe = replace(recipe, settings=recipe.settings | start)
        overrides |= start
    with concerning(f"{paths.PARAMS}: experiments.{name}"):
        plan = make_plan(recipe, overrides, data).portable()
        backend_for(plan).check()  # Refuse now, before DVC removes the earlier runs.
    plan.save(paths.plan_file(name))
    write_file(paths.seeds_file(name), json.dumps(sorted(experiment.seeds)) + "\n")
    write_file(paths.ENTRIES / name, params.entry_hash(name))
    print(f"{plan.parameters:,} parameters, {plan.counts.iterations:,} updates for each seed")
