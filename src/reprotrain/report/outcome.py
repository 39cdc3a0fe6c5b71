"""An experiment's outcome: its runs, its claim and the verdict that follows."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean

import pandas as pd

from reprotrain.data.store.reader import leakage_note
from reprotrain.recipes.departures import Departure, only_ends_elsewhere
from reprotrain.recipes.plan import Plan
from reprotrain.report.bindings import Binding, binding_of, pinned_departures
from reprotrain.report.claims import (
    Claim,
    checkpoint_after,
    is_proportion,
    metric_range,
    read_claims,
    scored_examples,
)
from reprotrain.report.intervals import (
    Interval,
    MeanEstimate,
    assumed_deviation,
    estimate_mean,
    student_interval,
    wilson_interval,
)
from reprotrain.report.verdict import (
    SEEDS_FOR_A_DEVIATION,
    Judgement,
    Verdict,
    judge_evaluation,
    judge_seeds,
)
from reprotrain.runs.checkpoints import Checkpoint
from reprotrain.runs.folder import RunFolder
from reprotrain.runs.run_json import Provenance, RunRecord
from reprotrain.runs.scores import FINAL, VALIDATION_JSON, Score, Scores, split_scored

# A tenth of the peak, with room for the rounding in training.csv.
_LOW_RATE = 0.1001


@dataclass(frozen=True)
class FinishedRun:
    """A finished run's folder, its run.json and its validation scores, if it was validated."""

    folder: RunFolder
    record: RunRecord
    scores: Scores | None


def finished_run(plan: Plan, folder: RunFolder, validation: Path) -> FinishedRun | None:
    """The run in `folder`, if it is of this plan and was trained and validated to the end."""
    if not folder.record_file.is_file():
        return None
    record = folder.record()
    if not record.finished or folder.plan().resume_conditions() != plan.resume_conditions():
        return None
    if (validation / VALIDATION_JSON).is_file():
        scores = Scores.load(validation / VALIDATION_JSON)
        if scores.are_of(record):
            return FinishedRun(folder, record, scores)
    return None if plan.options.validation else FinishedRun(folder, record, None)


@dataclass(frozen=True)
class Outcome:
    """An experiment's finished runs beside its claim. `str()` gives the verdict in one line."""

    # The experiment's name.
    name: str
    plan: Plan | None
    # What it is judged against: its recipe's claim, a baseline, or nothing.
    claim: Claim | None
    # The seeds that were asked for. `runs` has those that finished.
    seeds: tuple[int, ...]
    runs: tuple[FinishedRun, ...]
    # The command that repeats the experiment.
    command: str
    # Why the experiment has no valid result, if it was run and has none.
    failure: str | None = None
    # It was read from reports/reproductions/, so the project's present recipes say nothing of it.
    recorded: bool = False
    # Why it was recorded as not comparable, where the recorded files do not show that.
    recorded_difference: str | None = None
    # The `leaked_images` that it was recorded with.
    recorded_leakage: int = 0
    # Its prepared data, where a project has that.
    data_folder: Path | None = None
    # How its runs compare with those of the record that they repeat.
    rerun_note: str | None = None

    def __post_init__(self) -> None:
        # A claim with figures for several epochs is judged at the last one that the runs reach.
        if self.claim and self.plan and (epochs := self.claim.epochs_within(self.plan)):
            object.__setattr__(self, "claim", self.claim.at(epochs[-1]))

    @property
    def at_earlier_epochs(self) -> dict[int, "Outcome"]:
        """The same runs beside each of the claim's figures for epochs before the judged one."""
        if not (self.claim and self.plan):
            return {}
        claims = {epoch: self.claim.at(epoch) for epoch in self.claim.epochs_within(self.plan)[:-1]}
        return {
            epoch: replace(self, claim=claim.model_copy(update={"at_epochs": {}}))
            for epoch, claim in claims.items()
        }

    @property
    def finished(self) -> bool:
        """Whether every seed has a result."""
        return len(self.runs) == len(self.seeds)

    @property
    def weights(self) -> str:
        """The weights that are judged: the final ones, or those that the claim names."""
        named = self._claimed_weights
        return named if all(run.scores and run.scores.of(named) for run in self.runs) else FINAL

    @property
    def scores(self) -> dict[int, Score]:
        """The validation of the judged weights, by seed."""
        found = {run.record.seed: run.scores and run.scores.of(self.weights) for run in self.runs}
        return {seed: score for seed, score in found.items() if score}

    @property
    def metric(self) -> str:
        """The metric that is shown: the claim's if the runs have it, or else their first."""
        claimed = self.claim.metric if self.claim else Claim.model_fields["metric"].default
        available = next((list(score.metrics) for score in self.scores.values()), [claimed])
        return str(claimed if claimed in available else available[0])

    @property
    def values(self) -> dict[int, float]:
        """The metric's value, by seed."""
        metric = self.metric
        return {seed: score.metrics[metric] for seed, score in self.scores.items()}

    @property
    def provenances(self) -> list[Provenance]:
        """The code, libraries and hardware of each process that trained or replayed a run."""
        return [provenance for run in self.runs for provenance in run.record.provenances]

    @property
    def codes(self) -> dict[str, str]:
        """What each version of the training code did, such as "began, resumed", by fingerprint."""
        roles: dict[str, dict[str, None]] = {}
        for provenance in self.provenances:
            roles.setdefault(provenance.code, {})[provenance.role] = None
        return {code: ", ".join(done) for code, done in roles.items()}

    @cached_property
    def shares_start(self) -> bool:
        """Whether several seeds were trained on from the very same given weights."""
        if not (self.plan and self.plan.init_hash and self.plan.counts.iterations):
            return False
        return len(self.runs) > 1 and len({run.folder.plan().init_hash for run in self.runs}) == 1

    @property
    def examples(self) -> int | None:
        """The number of test examples behind each value, if it is known."""
        if not (score := next(iter(self.scores.values()), None)):
            return None
        if not score.counts(self.metric):
            return None
        stated = self.claim.examples if self.claim and self.is_comparable else None
        return scored_examples(self.metric, score.samples) or stated

    @property
    def split(self) -> str:
        """The name of the data that the metric is measured on."""
        return split_scored(self.metric)

    @property
    def leaked_images(self) -> int:
        """The number of the test images that are among the training images too."""
        rows = (row for run in self.runs if run.scores for row in run.scores.rows)
        return max([self.recorded_leakage, *(row.details.get("leaked_images", 0) for row in rows)])

    @cached_property
    def measured(self) -> MeanEstimate | None:
        """The mean over all seeds. None if any is missing, since survivors are no fair sample."""
        if not (self.finished and (values := list(self.values.values()))):
            return None
        prior = self.claim.deviation if self.claim and self.is_comparable else None
        if is_proportion(self.metric) and not prior:
            prior = assumed_deviation(fmean(values), self.examples, self._rate_ends_low)
        return estimate_mean(values, prior)

    @property
    def interval(self) -> Interval | None:
        """The bounds to show, cut to what the metric can be. The verdict takes them uncut."""
        if not (bounds := self.judgement.interval):
            return None
        least, most = metric_range(self.metric)
        return max(bounds[0], least), min(bounds[1], most)

    @cached_property
    def departures(self) -> tuple[Departure, ...]:
        """Each way in which the plan differs from what the claim, or else the recipe, is about."""
        if not self.plan:
            return ()
        found = self._binding.departures(self.plan) if self._binding else [*self.plan.deviations]
        if self._binding and not (self.recorded or self.failure):
            found += self._binding.edited_steps()
        if self.claim and self.claim.options:
            listed = {(departure.option, str(departure.recipe)) for departure in found}
            pinned = pinned_departures(self.claim.options, self.plan.options)
            found += [d for d in pinned if (d.option, str(d.recipe)) not in listed]
        if self.claim and self.claim.epochs_within(self.plan):
            found = [
                d.model_copy(update={"comparable": True})
                if only_ends_elsewhere(d, self.plan.options)
                else d
                for d in found
            ]
        return tuple(found)

    @property
    def differences(self) -> list[str]:
        """Why the result cannot be compared with the claim, or with the recipe's."""
        found = [str(departure) for departure in self.departures if not departure.comparable]
        if self.recorded_difference:
            found.append(self.recorded_difference)
        if self._binding and self._binding.withdrawn:
            found.append(f"the claim was withdrawn, since {self._binding.withdrawn}")
        if not ((claim := self.claim) and (score := next(iter(self.scores.values()), None))):
            return found
        if self.weights != (named := self._claimed_weights):
            what = f"after epoch {claim.epoch}" if claim.epoch else named
            found.append(f"the claim is for the weights {what}, which were not saved")
        if self.metric != claim.metric:
            found.append(f"the claim is for {claim.metric}, which was not measured")
        if claim.summary == "best_epoch":
            found.append("the claim is for the best epoch, which is chosen on the test set")
        scored = scored_examples(self.metric, score.samples)
        if scored and claim.examples and scored != claim.examples:
            found.append(f"it scored {scored:,} examples where the claim has {claim.examples:,}")
        return found

    @property
    def is_comparable(self) -> bool:
        """Whether there is a claim, and the result can be compared with it."""
        return self.claim is not None and not self.differences

    @property
    def notes(self) -> list[str]:
        """What differs, or was assumed, and still leaves the result comparable."""
        if not self.plan:
            return []
        notes = [str(departure) for departure in self.departures if departure.comparable]
        asked = self.plan.options.stated_precision
        for used in sorted({run.record.layout.precision for run in self.runs} - {asked}):
            notes.append(f"it ran at precision {used} where the plan says {asked}")
        if any(p.trained_in_tf32 for run in self.runs for p in run.record.provenances):
            notes.append("its float32 products ran in TF32, which --strict-precision switches off")
        for earlier in self.at_earlier_epochs.values():
            if earlier.measured and earlier.is_comparable:
                mean, verdict = earlier.measured.mean, earlier.verdict_text
                notes.append(f"against {earlier.claim}, it has {mean:.2f}: {verdict}")
        return [*notes, self.claim.caveat] if self.claim and self.claim.caveat else notes

    @cached_property
    def judgement(self) -> Judgement:
        """The verdict, with its reason, interval and assumptions."""
        if self.failure:
            return Judgement(Verdict.FAILED, f"{self.failure}.")
        if not (self.plan and self.runs):
            return Judgement(Verdict.NOT_RUN, "It has not been run.")
        if not self.finished:
            missing = sorted(set(self.seeds) - {run.record.seed for run in self.runs})
            return Judgement(Verdict.FAILED, f"No result for seed {', '.join(map(str, missing))}.")
        if not self.claim:
            return self._unjudged(Verdict.NO_CLAIM, "There is no claim to compare with.")
        if not self.measured:
            return Judgement(Verdict.NOT_COMPARABLE, "Validation is switched off.")
        if differences := "; ".join(self.differences):
            return self._unjudged(Verdict.NOT_COMPARABLE, f"It differs: {differences}.")
        if not self.plan.counts.iterations:
            return judge_evaluation(self.measured.mean, self.claim)
        return judge_seeds(self.values, self.claim, self.examples, self._rate_ends_low)

    @property
    def verdict(self) -> Verdict:
        """The verdict alone, which compares equal to its text, such as "reproduced"."""
        return self.judgement.verdict

    @property
    def marks(self) -> str:
        """What qualifies the verdict, such as "provisional". Empty if nothing does."""
        judgement = self.judgement
        marks = {"suspicious": judgement.suspicious, "provisional": judgement.provisional}
        marks["leakage"] = bool(self.leaked_images)
        return ", ".join(mark for mark, applies in marks.items() if applies)

    @property
    def verdict_text(self) -> str:
        """The verdict with its marks."""
        return f"{self.verdict} ({self.marks})" if self.marks else str(self.verdict)

    @property
    def basis(self) -> str:
        """Sentences on any leakage, on what the interval covers and on what was assumed."""
        judgement, sentences = self.judgement, []
        if self.leaked_images and self.plan:
            note = leakage_note(self.leaked_images, self.plan.data.validation_samples)
            sentences.append(f"Leakage: {note}.")
        if judgement.covers:
            sentences.append(f"The interval covers {judgement.covers}.")
        if judgement.interval and self.shares_start:
            sentences.append("All seeds start from the same trained weights, whose noise it omits.")
        if judgement.assumptions:
            sentences.append(f"Assumed: {'; '.join(judgement.assumptions)}.")
        return " ".join(sentences)

    def __str__(self) -> str:
        parts = [f"{self.name}: {self.verdict_text}."]
        if measured := self.measured:
            bounds = "{:.2f} to {:.2f}, ".format(*self.interval) if self.interval else ""
            seeds = "1 seed" if measured.seeds == 1 else f"{measured.seeds} seeds"
            split = self.split.split()[0]
            size = f" on {self.examples:,} {split} examples" if self.examples else ""
            parts.append(f"Measured {self.metric} {measured.mean:.2f} ({bounds}{seeds}){size}.")
        if self.claim:
            parts.append(f"Claim: {self.claim}.")
        return " ".join(filter(None, [*parts, self.judgement.reason, self.basis, self.rerun_note]))

    @property
    def _claimed_weights(self) -> str:
        if not (self.claim and self.claim.epoch and self.plan):
            return self.claim.weights if self.claim else FINAL
        update = checkpoint_after(self.plan, self.claim.epoch)
        return FINAL if update == self.plan.counts.iterations else Checkpoint.at(update).name

    @property
    def _binding(self) -> Binding | None:
        return binding_of(self.plan.recipe, self.claim.source) if self.plan and self.claim else None

    @cached_property
    def _rate_ends_low(self) -> bool:
        """Whether the rate before the judged weights is at most a tenth of the highest logged."""
        if not (log := self.runs[0].folder.training_csv).is_file():
            return False
        rows = pd.read_csv(log, usecols=["iteration", "lr"])
        last = next((score.iteration for score in self.scores.values()), rows.iteration.max())
        rates = rows.lr[rows.iteration <= last]
        return bool(rates.max() > 0 and rates.iloc[-1] <= _LOW_RATE * rates.max())

    def _unjudged(self, verdict: Verdict, reason: str) -> Judgement:
        """A verdict that compares nothing, with an interval that rests on these runs alone."""
        judgement, values = Judgement(verdict, reason), list(self.values.values())
        trained = self.plan and self.plan.counts.iterations
        if trained and len(values) >= SEEDS_FOR_A_DEVIATION:
            covers = f"seed noise on this {self.split}, by these seeds alone"
            return replace(judgement, interval=student_interval(values), covers=covers)
        if values and is_proportion(self.metric) and self.examples:
            bounds = wilson_interval(fmean(values), self.examples)
            covers = "the choice of test examples (Wilson's), and no seed noise"
            return replace(judgement, interval=bounds, covers=covers)
        return judgement


def departures_from_claim(plan: Plan) -> tuple[Departure, ...]:
    """How a plan that is yet to run differs from what its recipe's claim, if any, is about."""
    return Outcome("", plan, read_claims().get(plan.recipe or ""), (), (), "").departures
