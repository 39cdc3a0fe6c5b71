"""The `validate` stage: scoring the checkpoints of an experiment's runs."""

from reprotrain.base.atomic import write_file
from reprotrain.data.store.reader import Store
from reprotrain.engine.evaluation import validate
from reprotrain.project import paths
from reprotrain.project.stages.process import stage
from reprotrain.project.stored_runs import keep_finished_runs
from reprotrain.runs.folder import RunFolder
from reprotrain.workers.roles import leading


def main(name: str, dataset: str) -> None:
    """Write the validation files of every seed of the experiment `name`."""
    with stage(paths.DATA / dataset, paths.RUNS / name, paths.code_file("validate")):
        store = Store(paths.DATA / dataset)
        runs = [RunFolder(path) for path in sorted((paths.RUNS / name).glob("seed-*"))]
        plan = runs[0].plan()
        with leading(plan, store, plan.options.workers if plan.options.validation else 1) as group:
            for run in runs:
                output = paths.validation_folder(name, run.record().seed)
                if plan.options.validation:
                    validate(run, store, output, group)
                else:
                    write_file(output / "skipped.txt", "The plan switches validation off.\n")
        # DVC has cached the runs by now, so the store can share its files.
        keep_finished_runs(name)
