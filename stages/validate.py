"""Score the checkpoints of every seed of one experiment."""

from reprotrain.project.stages import run_stage

run_stage("validate")
