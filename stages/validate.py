"""Score the checkpoints of every seed of one experiment."""

import sys

from reprotrain.atomic import write_file
from reprotrain.data.store import Store
from reprotrain.engine.evaluation import validate
from reprotrain.project import paths
from reprotrain.project.stage import stage
from reprotrain.runs.folder import RunFolder

name, dataset = sys.argv[1:]
with stage(paths.DATA / dataset, paths.RUNS / name, paths.code_file("validate")):
    store = Store(paths.DATA / dataset)
    for run in map(RunFolder, sorted((paths.RUNS / name).glob("seed-*"))):
        output = paths.validation_folder(name, run.record().seed)
        if run.plan().options.validation:
            validate(run, store, output)
        else:
            write_file(output / "skipped.txt", "The plan switches validation off.\n")
