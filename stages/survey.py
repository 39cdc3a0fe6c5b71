"""Check the project, and fingerprint the code and the sources that other stages use."""

from reprotrain.project.params import read_params
from reprotrain.project.stage import stage
from reprotrain.project.survey import survey
from reprotrain.report.claims import read_claims

with stage(surveyed=False):
    read_claims()  # A broken claim should not come to light after the training.
    survey(read_params())
