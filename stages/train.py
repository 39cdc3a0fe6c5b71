"""Train every seed of one experiment."""

import json
import sys

from reprotrain.data.store import MANIFEST, Store
from reprotrain.engine.training import train
from reprotrain.project import paths
from reprotrain.project.scratch import scratch_runs
from reprotrain.project.stage import stage
from reprotrain.recipes.plan import Plan

name, dataset = sys.argv[1:]
with stage(paths.PLANS / name, paths.DATA / dataset / MANIFEST, paths.code_file("train")):
    plan, store = Plan.load(paths.plan_file(name)), Store(paths.DATA / dataset)
    code = paths.code_file("train").read_text().strip()
    seeds = json.loads(paths.seeds_file(name).read_text())
    with scratch_runs(name, {seed: plan.run_identity(seed, code) for seed in seeds}) as folders:
        for seed, folder in folders.items():
            train(plan, store, folder, seed, code=code)
