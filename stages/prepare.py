"""Read one dataset's source into the prepared store."""

import sys

from reprotrain.data.prepare import prepare
from reprotrain.project import paths
from reprotrain.project.params import read_params
from reprotrain.project.sources import remember_source
from reprotrain.project.stage import stage

with stage(paths.PARAMS):
    name = sys.argv[1]
    request = read_params().datasets[name]
    data = prepare(request, paths.DATA / name).manifest.summary
    remember_source(name, request)
    print(
        f"{data.name}: {data.train_samples:,} training and {data.validation_samples:,} "
        f"validation {data.sample_name}"
        + f" in {data.class_count} classes"
        * (data.class_count > 0)
    )
