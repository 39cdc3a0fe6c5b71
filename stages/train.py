"""Train every seed of one experiment."""

import json
import sys

from reprotrain.data.store import Store
from reprotrain.engine.workers import leading
from reprotrain.project import paths
from reprotrain.project.scratch import scratch_runs
from reprotrain.project.stage import stage, unchanged
from reprotrain.recipes.plan import Plan
from reprotrain.training import train

name, dataset = sys.argv[1:]
with stage(paths.PLANS / name, paths.code_file("train")):
    plan, store = Plan.load(paths.plan_file(name)), Store(paths.DATA / dataset)
    code = paths.code_file("train").read_text().strip()
    seeds = json.loads(paths.seeds_file(name).read_text())
    identities = {seed: plan.run_identity(seed, code) for seed in seeds}
    with (
        scratch_runs(name, identities) as folders,
        unchanged(paths.DATA / dataset),
        leading(plan, store, plan.options.workers) as group,
    ):
        for seed, folder in folders.items():
            train(plan, store, folder, seed, code=code, group=group)
