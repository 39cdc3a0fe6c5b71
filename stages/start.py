"""Hand an experiment the weights of the one that it starts from."""

from reprotrain.project.stages import run_stage

run_stage("start")
