"""Read one dataset's source into the prepared store."""

from reprotrain.project.stages import run_stage

run_stage("prepare")
