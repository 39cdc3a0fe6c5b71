"""Comparing a rerun with the entry of the record that has the same maths, data and seeds."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any

from reprotrain.base.errors import InputError
from reprotrain.base.project_template import template_folder
from reprotrain.recipes.run_plan import RunPlan
from reprotrain.report.outcome import Outcome
from reprotrain.report.reproductions.entry_checks import PLAN
from reprotrain.report.reproductions.evidence import stored_verdicts
from reprotrain.report.studies.comparison import differences
from reprotrain.runs.folder import RunFolder
from reprotrain.runs.run_json import RunRecord


def beside_the_record(outcome: Outcome, own_record: Path) -> str | None:
    """A sentence on how an outcome's runs compare with recorded ones, if it repeats any.

    The project's own record is searched first, and then the one that ships.
    """
    if not (outcome.plan and outcome.values):
        return None
    judged = {"recipe": outcome.plan.recipe, "metric": outcome.metric, "weights": outcome.weights}
    for folder in (own_record, template_folder() / "reports/reproductions"):
        with suppress(InputError):  # `reprotrain record` reports a damaged entry.
            verdicts = stored_verdicts(folder).items()
            for entry, stored in sorted(verdicts, key=lambda each: each[0].name != outcome.name):
                is_alike = judged.items() <= stored.items()
                if is_alike and (repeated := _repeated_runs(outcome, entry, stored)):
                    return _sentence(outcome, entry, stored["values"], repeated)
    return None


def _repeated_runs(
    outcome: Outcome, entry: Path, stored: Mapping[str, Any]
) -> dict[int, RunRecord]:
    """The entry's runs that the outcome has trained again, by seed."""
    repeated = {}
    for run in outcome.runs:
        seed, folder = run.record.seed, RunFolder(entry / run.folder.path.name)
        if str(seed) not in stored["values"] or seed not in outcome.values:
            continue
        recorded = folder.record()
        is_the_same_training = (recorded.finished_at, recorded.training_seconds) == (
            run.record.finished_at,
            run.record.training_seconds,
        )
        identities = {each.plan().identity(seed) for each in (folder, run.folder)}
        if len(identities) == 1 and not is_the_same_training:
            repeated[seed] = recorded
    return repeated


def _sentence(
    outcome: Outcome, entry: Path, values: Mapping[str, float], repeated: Mapping[int, RunRecord]
) -> str:
    checksums = {run.record.seed: run.record.weights_checksum for run in outcome.runs}
    known = [seed for seed, run in repeated.items() if run.weights_checksum and checksums[seed]]
    same = [seed for seed in known if repeated[seed].weights_checksum == checksums[seed]]
    subject = f"Beside the record's {entry.name}, on {_seeds(repeated)}"
    if same == list(repeated):
        return f"{subject}: the same weights, bit for bit."
    here = fmean(outcome.values[seed] for seed in repeated)
    there = fmean(values[str(seed)] for seed in repeated)
    figures = f"{outcome.format(here)} here and {outcome.format(there)} there"
    sentence = f"{subject}: {outcome.metric} {figures}."
    if not (other := [seed for seed in known if seed not in same]):
        return sentence
    sentence += f" The weights of {_seeds(other)} differ"
    # Runs of other versions of the user's model share an identity.
    assert outcome.plan
    record = next(run.record for run in outcome.runs if run.record.seed == other[0])
    recorded = RunPlan.load(entry / PLAN), repeated[other[0]]
    if causes := list(differences((outcome.plan, record), recorded)):
        return f"{sentence}, and so does {causes[0]}."
    return (
        f"{sentence}, as rounding makes them on another processor or number of cores; "
        f"the record has {repeated[other[0]].provenance.all_hardware}."
    )


def _seeds(seeds: Iterable[int]) -> str:
    listed = list(map(str, seeds))
    return f"seed{'s' * (len(listed) > 1)} {', '.join(listed)}"
