"""An experiment's outcome: its runs, its claim and the verdict that follows."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from reprotrain.recipes.plan import Plan
from reprotrain.report.claims import Claim
from reprotrain.report.verdict import (
    ASSUMED_DEVIATION,
    Estimate,
    Judgement,
    Verdict,
    estimate,
    judge,
)
from reprotrain.runs.folder import RunFolder
from reprotrain.runs.record import RunRecord
from reprotrain.runs.scores import FINAL, VALIDATION_JSON, Score, Scores

_PERCENTAGE = (0.0, 100.0)
# Inserted phonemes can take their error past 100%.
_RANGES = {"rank": (1.0, math.inf), "phoneme_error": (0.0, math.inf)}


@dataclass(frozen=True)
class Run:
    folder: RunFolder
    record: RunRecord
    scores: Scores | None


def finished_run(plan: Plan, folder: RunFolder, validation: Path) -> Run | None:
    """The run in `folder`, if it is of this plan and was trained and validated to the end."""
    if not folder.record_file.is_file():
        return None
    record = folder.record()
    if not record.finished or folder.plan().resume_conditions() != plan.resume_conditions():
        return None
    if (validation / VALIDATION_JSON).is_file():
        scores = Scores.load(validation / VALIDATION_JSON)
        if scores.identity == record.identity:
            return Run(folder, record, scores)
    return None if plan.options.validation else Run(folder, record, None)


@dataclass(frozen=True)
class Outcome:
    name: str
    plan: Plan | None
    claim: Claim | None
    seeds: tuple[int, ...]
    runs: tuple[Run, ...]
    command: str
    failure: str | None = None

    @property
    def finished(self) -> bool:
        return len(self.runs) == len(self.seeds)

    @property
    def weights(self) -> str:
        """The weights that are judged: the final ones, or the average that the claim names."""
        named = self.claim.weights if self.claim else FINAL
        return named if all(run.scores and run.scores.of(named) for run in self.runs) else FINAL

    @property
    def scores(self) -> dict[int, Score]:
        found = {run.record.seed: run.scores and run.scores.of(self.weights) for run in self.runs}
        return {seed: score for seed, score in found.items() if score}

    @property
    def metric(self) -> str:
        """The claim's, if the runs have it, or else their first."""
        claimed = self.claim.metric if self.claim else Claim.model_fields["metric"].default
        available = next((list(score.metrics) for score in self.scores.values()), [claimed])
        return str(claimed if claimed in available else available[0])

    @property
    def values(self) -> dict[int, float]:
        return {seed: score.metrics[self.metric] for seed, score in self.scores.items()}

    @cached_property
    def measured(self) -> Estimate | None:
        # The seeds that survived are not a fair sample.
        if not (self.finished and self.values):
            return None
        return estimate(list(self.values.values()), self.claim.deviation if self.claim else None)

    @property
    def interval(self) -> tuple[float, float] | None:
        """The bounds to show, cut to what the metric can be. The verdict takes them uncut."""
        if not self.measured:
            return None
        least, most = next(
            (limits for ending, limits in _RANGES.items() if self.metric.endswith(ending)),
            _PERCENTAGE,
        )
        return max(self.measured.lower, least), min(self.measured.upper, most)

    @property
    def differences(self) -> list[str]:
        """Why the result cannot be compared with the recipe's."""
        found = [str(d) for d in self.plan.deviations if not d.comparable] if self.plan else []
        if self.claim and self.scores and self.weights != self.claim.weights:
            found.append(f"the claim is for the weights {self.claim.weights}, which were not saved")
        if self.claim and self.scores and self.metric != self.claim.metric:
            found.append(f"the claim is for {self.claim.metric}, which was not measured")
        return found

    @property
    def notes(self) -> list[str]:
        """What differs, or was assumed, and still leaves the result comparable."""
        if not self.plan:
            return []
        notes = [str(deviation) for deviation in self.plan.deviations if deviation.comparable]
        asked = self.plan.options.precision
        for used in sorted({run.record.layout.precision for run in self.runs} - {asked}):
            notes.append(f"it ran at precision {used} where the plan says {asked}")
        if self.measured and not (self.claim and self.claim.deviation):
            notes.append(f"a run-to-run deviation of {ASSUMED_DEVIATION} points is assumed")
        return [*notes, self.claim.caveat] if self.claim and self.claim.caveat else notes

    @cached_property
    def judgement(self) -> Judgement:
        if self.failure:
            return Judgement(Verdict.FAILED, f"{self.failure}.")
        if not self.plan:
            return Judgement(Verdict.FAILED, "It has not been run.")
        if not self.finished:
            missing = sorted(set(self.seeds) - {run.record.seed for run in self.runs})
            return Judgement(Verdict.FAILED, f"No result for seed {', '.join(map(str, missing))}.")
        if not self.claim:
            return Judgement(Verdict.NO_CLAIM, "There is no claim to compare with.")
        if not self.measured:
            return Judgement(Verdict.NOT_COMPARABLE, "Validation is switched off.")
        if self.differences:
            return Judgement(Verdict.NOT_COMPARABLE, f"It differs: {'; '.join(self.differences)}.")
        return judge(self.measured, self.claim)

    @property
    def verdict_text(self) -> str:
        return self.judgement.verdict + (" (suspicious)" if self.judgement.suspicious else "")

    def __str__(self) -> str:
        parts = [f"{self.name}: {self.verdict_text}."]
        if (measured := self.measured) and (interval := self.interval):
            seeds = f"{measured.seeds} seed{'s' * (measured.seeds > 1)}"
            parts.append(
                f"Measured {self.metric} {measured.mean:.2f} "
                f"({interval[0]:.2f} to {interval[1]:.2f}, {seeds})."
            )
        if self.claim:
            parts.append(f"Claim: {self.claim}.")
        return " ".join([*parts, self.judgement.reason])
