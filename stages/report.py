"""Judge every experiment and write the report."""

from reprotrain.project.stages import run_stage

run_stage("report")
