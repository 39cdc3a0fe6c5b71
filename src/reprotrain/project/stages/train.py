"""The `train` stage: gathering an experiment's runs from the store, and training the others."""

import json
from collections.abc import Mapping, Sequence

from reprotrain.data.store.reader import Store
from reprotrain.project import paths
from reprotrain.project.parallel.turns import as_first_begun
from reprotrain.project.scratch import ScratchFolder, scratch_runs
from reprotrain.project.stages.process import stage
from reprotrain.recipes.plan import Plan
from reprotrain.runs.events import Listener, TrainingEnded, emit


def main(name: str, dataset: str) -> None:
    """Publish a finished run for every seed of the experiment `name`."""
    with stage(paths.PLANS / name, paths.DATA / dataset, paths.code_file("train")):
        plan, store = Plan.load(paths.plan_file(name)), Store(paths.DATA / dataset)
        code = _fingerprint("train")
        seeds = json.loads(paths.seeds_file(name).read_text())
        identities = {seed: plan.identity(seed) for seed in seeds}
        with scratch_runs(name, identities) as folders:
            missing = [seed for seed in seeds if not folders[seed].take_known_run(plan, seed, code)]
            for seed in (seed for seed in seeds if seed not in missing):
                print(f"Seed {seed} was trained before, and is taken from the store", flush=True)
                updates = plan.counts.iterations
                emit(TrainingEnded(seed=seed, done=updates, total=updates), [])
            with as_first_begun([name, *identities.values()], missing) as order:
                if missing:
                    _train(plan, store, {seed: folders[seed] for seed in missing}, order)


def _train(
    plan: Plan, store: Store, folders: Mapping[int, ScratchFolder], order: Sequence[int]
) -> None:
    from reprotrain.project.parallel.seeds import for_each_seed
    from reprotrain.training import train
    from reprotrain.workers.roles import leading

    code = _fingerprint("train")
    # A project may have no validate stage.
    validation_code = _fingerprint("validate") if paths.code_file("validate").is_file() else None

    def train_seed(seed: int, listener: Listener) -> None:
        with leading(plan, store, plan.options.workers) as group:
            train(
                plan,
                store,
                folders[seed],
                seed,
                code=code,
                group=group,
                listeners=[listener],
                validation_code=validation_code,
            )

    for_each_seed(plan, list(folders), train_seed, order)


def _fingerprint(stage_name: str) -> str:
    return paths.code_file(stage_name).read_text().strip()
