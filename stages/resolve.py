"""Resolve one experiment into its plan."""

from reprotrain.project.stages import run_stage

run_stage("resolve")
