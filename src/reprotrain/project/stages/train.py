"""The `train` stage: gathering an experiment's runs from the store, and training the others."""

import json

from reprotrain.data.store.reader import Store
from reprotrain.project import paths
from reprotrain.project.scratch import scratch_runs
from reprotrain.project.stages.process import stage
from reprotrain.recipes.plan import Plan


def main(name: str, dataset: str) -> None:
    """Publish a finished run for every seed of the experiment `name`."""
    with stage(paths.PLANS / name, paths.DATA / dataset, paths.code_file("train")):
        plan, store = Plan.load(paths.plan_file(name)), Store(paths.DATA / dataset)
        code = paths.code_file("train").read_text().strip()
        seeds = json.loads(paths.seeds_file(name).read_text())
        with scratch_runs(name, {seed: plan.identity(seed) for seed in seeds}) as folders:
            missing = [seed for seed in seeds if not folders[seed].take_known_run(plan, seed, code)]
            for seed in (seed for seed in seeds if seed not in missing):
                print(f"Seed {seed} was trained before, and is taken from the store", flush=True)
            if not missing:
                return
            from reprotrain.training import train
            from reprotrain.workers.roles import leading

            with leading(plan, store, plan.options.workers) as group:
                for seed in missing:
                    train(plan, store, folders[seed], seed, code=code, group=group)
