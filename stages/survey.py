"""Check the project, and fingerprint the code and the sources that other stages use."""

from reprotrain.project.stages import run_stage

run_stage("survey")
