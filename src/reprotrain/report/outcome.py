"""An experiment's outcome: its runs, its claim and the verdict that follows."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from statistics import fmean
from typing import Any

from reprotrain.base.project_root import project_root, rooted_at
from reprotrain.recipes.departures import Departure
from reprotrain.recipes.metrics import BEST, HELD_OUT, LAST, role_of
from reprotrain.recipes.run_plan import HASH_DIGITS, RunPlan
from reprotrain.report.bindings import binding_of
from reprotrain.report.claims import Claim, read_claims
from reprotrain.report.intervals import (
    SEEDS_FOR_A_DEVIATION,
    Interval,
    assumed_deviation,
    finest_scale,
    student_interval,
    wilson_interval,
)
from reprotrain.report.measurement import UNNAMED, FinishedRun, Measurement, finished_run
from reprotrain.report.verdict import (
    STUDENTS,
    WILSONS,
    Judgement,
    Verdict,
    judge_evaluation,
    judge_seeds,
    unit_mistake,
)
from reprotrain.runs.run_records import RunRecords

__all__ = ["FinishedRun", "Outcome", "departures_from_claim", "finished_run"]

UNCHECKED = "The test set and leakage were not checked."


@dataclass(frozen=True, kw_only=True)
class Outcome(Measurement):
    """An experiment's finished runs beside its claim. `str()` gives the verdict in one line."""

    # It was read from reports/reproductions/, so the project's present recipes say nothing of it.
    recorded: bool = False
    # Why it was recorded as not comparable, where the recorded files do not show that.
    recorded_difference: str | None = None
    # Its prepared data, where a project has that.
    data_folder: Path | None = None
    # How its runs compare with those of the record that they repeat.
    rerun_note: str | None = None
    # The folder of the project whose recipes it is held against.
    root: Path = field(default_factory=project_root)

    def __post_init__(self) -> None:
        if not ((claim := self.claim) and self.plan):
            return
        if not claim.is_declared and claim.metric in self.metrics:
            claim = claim.on(self.metrics[claim.metric])
        # A claim with figures for several epochs is judged at the last one that the runs reach.
        epochs = claim.epochs_within(self.plan)
        object.__setattr__(self, "claim", claim.at(epochs[-1]) if epochs else claim)

    def for_metric(self, metric: str) -> "Outcome":
        """The same runs with no claim, scored by `metric` on their own final weights."""
        return replace(
            self,
            claim=None,
            rerun_note=None,
            chosen_metric=metric,
            claimed_metric=self._claims_metric,
        )

    @property
    def records(self) -> RunRecords:
        """When, how and by what its runs were trained."""
        return RunRecords(tuple(run.record for run in self.runs))

    @property
    def at_earlier_epochs(self) -> dict[int, "Outcome"]:
        """The same runs beside each of the claim's figures for epochs before the judged one."""
        if not (self.claim and self.plan):
            return {}
        return {
            epoch: replace(self, claim=self.claim.at(epoch).model_copy(update={"at_epochs": {}}))
            for epoch in self.claim.epochs_within(self.plan)[:-1]
        }

    def format(self, value: float, sign: str = "") -> str:
        """A value of the metric as text, with the digits that its noise calls for."""
        return self.format_as(self.metric, value, self.judgement.scale, sign)

    @property
    def examples(self) -> int | None:
        """The number of examples behind each value, if it is known."""
        stated = self.claim.examples if self.claim and self.is_comparable else None
        return self._counted_examples or (stated if self.scores else None)

    @property
    def scored_on(self) -> str:
        """The split with its size, such as "297 validation examples"."""
        if not self.examples:
            return f"the {self.split}"
        if self._split_name == UNNAMED:
            return f"{self.examples:,} examples of an unnamed split"
        if not self.is_checked:  # Its name is the user's, and may be any words.
            return f"{self.examples:,} examples of the {self.split}"
        return f"{self.examples:,} {self._split_name} examples"

    @property
    def assumed_deviation(self) -> float:
        """The run-to-run deviation to expect of a proportion like its mean, in points."""
        return assumed_deviation(self.mean or 0, self.examples, self._rate_ends_low)

    @property
    def interval(self) -> Interval | None:
        """The verdict's bounds, cut to what the metric can be. The verdict takes them uncut."""
        return self._within_range(bounds) if (bounds := self.judgement.interval) else None

    @cached_property
    def departures(self) -> tuple[Departure, ...]:
        """Each way in which the plan differs from what the claim, or else the recipe, is about."""
        is_current = not (self.recorded or self.failure)
        with rooted_at(self.root):
            return _departures(self.claim, self.plan, is_current) if self.plan else ()

    @property
    def differences(self) -> list[str]:
        """Why the result cannot be compared with the claim, or with the recipe's."""
        found = [str(departure) for departure in self.departures if not departure.comparable]
        if self.recorded_difference:
            found.append(self.recorded_difference)
        binding = self.claim and self.plan and binding_of(self.plan.recipe, self.claim.source)
        if binding and binding.withdrawn:
            found.append(f"the claim was withdrawn, since {binding.withdrawn}")
        if not ((claim := self.claim) and self.scores):
            return found
        if self.weights != (named := self._claimed_weights):
            what = f"after epoch {claim.epoch}" if claim.epoch else named
            found.append(f"the claim is for the weights {what}, which were not saved")
        if self.metric != claim.metric:
            found.append(f"the claim is for {claim.metric}, which was not measured")
        elif claim.metric not in self.metrics:
            found.append(f"it was scored without a declaration of {claim.metric} under `metrics`")
        elif self.declared != claim.declared:
            found.append(f"it declares {claim.metric} otherwise than the claim's recipe does")
        if claim.summary == "best_epoch" and self.taken != BEST:
            found.append("the claim is for the best epoch, which is chosen on the test set")
        elif claim.taken != self.taken:
            found.append(f"it takes `{self.taken}` where the claim has `take: {claim.taken}`")
        return found + self._other_test_set(claim)

    def _other_test_set(self, claim: Claim) -> list[str]:
        """What is known to differ between the data that it scored and the claim's."""
        found, data = [], self.plan and self.plan.scored_on
        if data and claim.test_set and data.name.casefold() != claim.test_set.casefold():
            found.append(f"its test set is {data.name} where the claim has {claim.test_set}")
        if data and data.content_hash and not data.content_hash.startswith(claim.data_hash or ""):
            ours = data.content_hash[:HASH_DIGITS]
            found.append(f"its data has the hash {ours} where the claim has {claim.data_hash}")
        scored = self._counted_examples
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
        asked = self.plan.precision
        for used in sorted({layout.precision for layout in self.records.layouts} - {asked}):
            notes.append(f"it ran at precision {used} where the plan says {asked}")
        if any(p.trained_in_tf32 for p in self.records.provenances):
            notes.append("its float32 products ran in TF32, which --strict-precision switches off")
        for earlier in self.at_earlier_epochs.values():
            if earlier.sample and earlier.is_comparable:
                mean, verdict = earlier.format(fmean(earlier.sample)), earlier.verdict_text
                notes.append(f"against {earlier.claim}, it has {mean}: {verdict}")
        return [*notes, self.claim.caveat] if self.claim and self.claim.caveat else notes

    @cached_property
    def judgement(self) -> Judgement:
        """The verdict, with its reason, interval and assumptions."""
        if self.failed_because:
            return Judgement(Verdict.FAILED, f"{self.failed_because}.")
        if not (self.plan and self.finished_seeds):
            return Judgement(Verdict.NOT_RUN, "It has not been run.")
        if not self.claim:
            return self._unjudged(Verdict.NO_CLAIM, "There is no claim to compare with.")
        if not self.sample:
            return Judgement(Verdict.NOT_COMPARABLE, "Validation is switched off.")
        if differences := "; ".join(self.differences):
            return self._unjudged(Verdict.NOT_COMPARABLE, f"It differs: {differences}.")
        whole = self._judge(self.values, self.claim, self.examples)
        if self.leakage:
            whole = self.leakage.applied_to(whole, self.claim, self._judge)
        return self._with_doubts(whole, self.claim)

    @property
    def verdict(self) -> Verdict:
        """The verdict alone, which compares equal to its text, such as "reproduced"."""
        return self.judgement.verdict

    @property
    def run_marks(self) -> dict[str, str]:
        """The marks that concern the runs alone, such as "leakage", each with its meaning."""
        marks = {mark: why for run in self.runs for mark, why in run.record.marks.items()}
        if self.leakage:
            marks["leakage"] = self.leakage.sentence(self.split, self.format)
        if skipped := [f"{n:,} of seed {seed}" for seed, n in self.skipped_updates.items()]:
            marks["skipped updates"] = (
                f"Updates skipped for a gradient that was not finite: {', '.join(skipped)}."
            )
        if self.plan and self.plan.seed_overridden:
            marks["seed overridden"] = (
                "The model fixes a seed of its own, so the seeds' spread leaves that noise out."
            )
        if self.plan and self.plan.is_deterministic and len(set(self.values.values())) > 1:
            marks["not deterministic"] = (
                "The recipe says that it is deterministic, but seeds differ."
            )
        if self._repeats:
            what = "whole histories" if self.has_histories else "values"
            marks["identical seeds"] = (
                f"Seeds whose {what} are equal count as one run, since they are no evidence of a "
                f"small spread. That leaves {len(self.sample)} of {len(self.values)}."
            )
        if self.values and self.taken == BEST and role_of(self.metric) != HELD_OUT:
            marks["chosen on the test set"] = (
                "Each figure is its run's best on the data that it reports, which flatters it."
            )
        if self.plan and self.plan.patch:
            marks["patched"] = f"The author's code was changed by the patch {self.plan.patch}."
        return marks

    @property
    def caveats(self) -> list[str]:
        """Sentences on how its figures were taken, on the claim's "±", and on what is unchecked."""
        if not self.sample:
            return []
        sentences, lasts = [], [reading.last for reading in self.readings.values()]
        if self.taken != LAST and lasts:
            finite = [last for last in lasts if last is not None]
            last = self.format(fmean(finite)) if finite == lasts else "not finite"
            sentences.append(f"It takes `{self.taken}`; by the last values it would be {last}.")
        if self.claim and self.claim.plus_minus:
            sentences.append(str(self.claim.plus_minus))
        return sentences if self.is_checked else [*sentences, UNCHECKED]

    @property
    def has_curves(self) -> bool:
        """Whether its runs have a course to plot."""
        return self.trained and self.plan is not None and self.plan.has_curves

    @property
    def run_notes(self) -> list[str]:
        """What the `run_marks` mean."""
        return list(self.run_marks.values())

    @property
    def marks(self) -> str:
        """What qualifies the verdict, such as "provisional". Empty if nothing does."""
        judgement = self.judgement
        marks = [mark for mark in ("suspicious", "provisional") if getattr(judgement, mark)]
        marks += self.run_marks
        if self.claim and self.claim.margin is not None and judgement.threshold is not None:
            marks.append(f"stated margin of {self.claim.margin:g}")
        return ", ".join(marks)

    @property
    def verdict_text(self) -> str:
        """The verdict with its marks."""
        return f"{self.verdict} ({self.marks})" if self.marks else str(self.verdict)

    @property
    def interval_text(self) -> str:
        """The verdict's interval, with what it is and what it covers. Empty if there is none."""
        if not self.interval:
            return ""
        bounds, judgement = " to ".join(map(self.format, self.interval)), self.judgement
        return f"{bounds} ({judgement.method}), which covers {judgement.covers}"

    @property
    def basis(self) -> str:
        """Sentences on the runs' marks, on the verdict's interval and on what was assumed."""
        return " ".join([*self.run_notes, *self._interval_notes, *self._assumed, *self.caveats])

    def as_dict(self) -> dict[str, Any]:
        """The outcome as plain data, as `reprotrain judge --json` prints it."""
        judgement, values = self.judgement, self.values
        return {
            "name": self.name,
            "verdict": str(self.verdict),
            "marks": self.marks,
            "metric": self.metric,
            "unit": "percent" if self.declared.is_percentage else "number",
            "better": self.declared.better,
            "measured": self.mean,
            "deviation": self.deviation,
            "interval": list(self.interval) if self.interval else None,
            "values": {str(seed): values.get(seed) for seed in self.seeds},
            "runs": len(self.sample),
            "lines": {str(seed): reading.line for seed, reading in self.readings.items()},
            "claim": self.claim and self.claim.model_dump(mode="json", exclude_defaults=True),
            "threshold": judgement.threshold,
            "margin": judgement.margin,
            "seeds_needed": judgement.seeds_needed,
            "published_run": judgement.standing and asdict(judgement.standing),
            "reason": judgement.reason,
            "basis": self.basis,
            "notes": self.notes,
        }

    def __str__(self) -> str:
        parts = [f"{self.name}: {self.verdict_text}."]
        if self.mean is not None:
            mean = self.format(self.mean)
            is_unknown = not (self.is_checked or self.examples) and self._split_name == UNNAMED
            where = "" if is_unknown else f" on {self.scored_on}"
            parts.append(f"Measured {self.metric} {mean} ({self.spread_text}){where}.")
        if self.claim:
            parts.append(f"Claim: {self.claim}.")
        # The reason speaks of the verdict's interval, which must not be taken for the seeds' own.
        parts += [*self._interval_notes, self.judgement.reason, *self.run_notes, *self._assumed]
        return " ".join(filter(None, [*parts, *self.caveats, self.rerun_note]))

    @property
    def _interval_notes(self) -> list[str]:
        if not (judgement := self.judgement).interval:
            return []
        is_own = judgement.method == STUDENTS
        what = f"covers {judgement.covers}" if is_own else f"is {self.interval_text}"
        omitted = "All seeds start from the same trained weights, whose noise it omits."
        return [f"The interval {what}.", *[omitted] * self.shares_start]

    @property
    def _assumed(self) -> list[str]:
        assumptions = self.judgement.assumptions
        return [f"Assumed: {'; '.join(assumptions)}."] if assumptions else []

    @property
    def _test_data(self) -> str:
        """The `split` in a sentence. What a command or a file leaves unnamed is its test set."""
        return self.split if self.is_checked or self._split_name != UNNAMED else "test set"

    @property
    def _repeats(self) -> bool:
        """Whether seeds that should have differed ran the same course."""
        return 0 < len(self.sample) < len(self.values) and not self.without_noise

    def _judge(self, values: Mapping[int, float], claim: Claim, examples: int | None) -> Judgement:
        if self.without_noise:
            return judge_evaluation(fmean(values.values()), claim, self.without_noise)
        distinct = {seed: values[seed] for seed in self.distinct_seeds}
        return judge_seeds(distinct, claim, examples, self._rate_ends_low, self._test_data)

    def _with_doubts(self, judgement: Judgement, claim: Claim) -> Judgement:
        """The judgement, with what to mend first if the units look wrong or no seed acted."""
        verdict, reason = judgement.verdict, judgement.reason
        # A floor may be beaten by any amount, and the built-in tasks' units are known.
        is_odd = verdict is not Verdict.REPRODUCED or judgement.suspicious
        if is_odd and not self.is_checked and (clause := unit_mistake(fmean(self.sample), claim)):
            step = f"Next, check the unit and direction of the result and the claim: {clause}."
            if verdict is Verdict.NOT_REPRODUCED:
                return replace(judgement, reason=f"{reason} {step}")
            reason = f"The result is too far from the claim to be taken as it stands. {step}"
        elif verdict is Verdict.INCONCLUSIVE and self._repeats and not self.sample[1:]:
            reason = (
                "Every seed gave the same result, and one run does not decide. Next, see that the "
                "seed reaches the program; if it is meant to change nothing, state `deterministic`."
            )
        else:
            return judgement
        judgement = replace(judgement, seeds_needed=None, standing=None, wants_seeds=False)
        return replace(judgement, verdict=Verdict.INCONCLUSIVE, reason=reason)

    def _unjudged(self, verdict: Verdict, reason: str) -> Judgement:
        """A verdict that compares nothing, with an interval that rests on these runs alone."""
        values = [self.values[seed] for seed in self.distinct_seeds]
        metric = self.metrics.get(self.metric)
        judgement = partial(Judgement, verdict, reason)
        if self.trained and len(values) >= SEEDS_FOR_A_DEVIATION:
            low, high = student_interval(values)
            covers = f"seed noise on this {self._test_data}, by these seeds alone"
            scale = finest_scale(fmean(values), (high - low) / 2, fmean(values))
            return judgement(interval=(low, high), method=STUDENTS, covers=covers, scale=scale)
        if values and metric and metric.is_proportion and self.examples:
            interval = wilson_interval(fmean(values), self.examples)
            covers = f"the choice of examples in the {self.split}, and no seed noise"
            return judgement(interval=interval, method=WILSONS, covers=covers)
        return judgement()


def departures_from_claim(plan: RunPlan) -> tuple[Departure, ...]:
    """How a plan that is yet to run differs from what its recipe's claim, if any, is about."""
    return _departures(read_claims().get(plan.recipe or ""), plan, is_current=True)


def _departures(claim: Claim | None, plan: RunPlan, is_current: bool) -> tuple[Departure, ...]:
    if not claim:
        return plan.deviations
    binding, by_epoch = binding_of(plan.recipe, claim.source), bool(claim.epochs_within(plan))
    return tuple(plan.departures_from_claim(binding, claim.options, by_epoch, is_current))
