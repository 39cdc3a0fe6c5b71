"""Score the checkpoints of every seed of one experiment."""

import sys

from reprotrain.atomic import write_file
from reprotrain.data.store import Store
from reprotrain.engine.evaluation import validate
from reprotrain.engine.workers import leading
from reprotrain.project import paths
from reprotrain.project.stage import stage
from reprotrain.runs.folder import RunFolder

name, dataset = sys.argv[1:]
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
