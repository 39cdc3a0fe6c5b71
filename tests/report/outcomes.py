"""Outcomes of the recorded runs, and the same with other results."""

from dataclasses import replace

import reprotrain.trainers.registry  # noqa: F401  # It imports each trainer's kind of plan.
from reprotrain.base.documents import digest
from reprotrain.report.claims import read_claims
from reprotrain.report.reproductions.evidence import recorded_outcome
from reprotrain.runs.run_json import WEIGHTS_FILE
from tests.processes import ROOT

RECORD = ROOT / "reports/reproductions"


def recorded(name, **changes):
    """A recorded experiment, as if it had just run in the current folder's project."""
    claims = read_claims()
    outcome = recorded_outcome(RECORD / name, claims)
    return replace(
        outcome, **{"recorded": False, "claim": claims.get(outcome.plan.recipe)} | changes
    )


def with_own_weights(record, seed, experiment=""):
    """`record` as that of another seed, whose weights are like no other's."""
    checksums = record.checksums | {WEIGHTS_FILE: digest([experiment, seed])}
    return record.changed(seed=seed, checksums=checksums)


def with_results(outcome, values, **score):
    """`outcome` with these values, by seed."""
    first, runs = outcome.runs[0], []
    for seed, value in values.items():
        row = first.scores.rows[-1].model_copy(update={"metrics": {outcome.metric: value}} | score)
        record = with_own_weights(first.record, seed)
        scores = first.scores.model_copy(update={"rows": (row,)})
        runs.append(replace(first, record=record, scores=scores))
    return replace(outcome, seeds=tuple(values), runs=tuple(runs))
