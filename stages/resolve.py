"""Resolve one experiment into its plan."""

import json
import sys

from reprotrain.atomic import write_file
from reprotrain.data.store import Store
from reprotrain.engine.layout import fitting_layout
from reprotrain.engine.planning import make_plan
from reprotrain.errors import concerning
from reprotrain.project import paths
from reprotrain.project.params import read_params
from reprotrain.project.stage import stage

with stage(paths.PARAMS, paths.CONFIGS / "recipes"):
    name, params = sys.argv[1], read_params()
    experiment = params.experiment(name)
    overrides = dict(experiment.overrides)
    if name in params.start_from:
        overrides["init_path"] = paths.start_weights(name).as_posix()
    recipe, data = params.recipe(name), Store(paths.DATA / experiment.dataset).manifest.summary
    with concerning(f"{paths.PARAMS}: experiments.{name}"):
        plan = make_plan(recipe, overrides, data).portable()
        fitting_layout(plan)  # Refuse now, before DVC removes the earlier runs.
    plan.save(paths.plan_file(name))
    write_file(paths.seeds_file(name), json.dumps(sorted(experiment.seeds)) + "\n")
    print(f"{plan.parameters:,} parameters, {plan.counts.iterations:,} updates for each seed")
