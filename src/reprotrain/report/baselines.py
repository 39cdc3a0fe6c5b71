"""Baselines: a result that the user accepted, as the claim for later runs of the same plan."""

import re
from dataclasses import replace

from reprotrain.base.documents import StoredRecord
from reprotrain.errors import InputError
from reprotrain.recipes.departures import Departure, option_departures
from reprotrain.recipes.plan import Plan
from reprotrain.report.claims import Claim
from reprotrain.report.outcome import Outcome


class Baseline(StoredRecord):
    """An accepted result and the plan that gave it. Since version 2 it keeps each seed's value."""

    format_version: int = 2
    claim: Claim
    plan: Plan

    @classmethod
    def of(cls, outcome: Outcome) -> "Baseline":
        """The baseline that accepts `outcome`, which was judged without any baseline."""
        if not (outcome.plan and (measured := outcome.measured)):
            raise InputError(f"{outcome.name} has no validated result; run `dvc repro` first")
        if outcome.is_comparable:
            raise InputError(f"{outcome.name} is judged by its recipe's claim, {outcome.claim}")
        seeds = "seeds" if measured.seeds > 1 else "seed"
        claim = Claim(
            metric=outcome.metric,
            value=round(measured.mean, 3),
            runs=measured.seeds,
            seeds=tuple(outcome.values),
            values=tuple(outcome.values.values()),
            statistic=f"the mean of {seeds} {', '.join(map(str, outcome.values))}",
            weights=outcome.weights,
            origin="baseline",
            source=f"training code {outcome.runs[0].record.provenance.code[:12]}",
        )
        return cls(claim=claim, plan=outcome.plan)

    def applied_to(self, outcome: Outcome) -> Outcome:
        """`outcome` with this baseline as its claim, unless it can be compared with its own."""
        if not (plan := outcome.plan) or outcome.is_comparable:
            return outcome
        departures = option_departures(self.plan.options, plan.options)
        accepted_workers, workers = (
            p.options.workers if p.options.workers_are_maths else None for p in (self.plan, plan)
        )
        for what, accepted, actual in (
            ("the data", self.plan.data.content_hash, plan.data.content_hash),
            ("the starting weights", self.plan.init_hash, plan.init_hash),
            ("workers", accepted_workers, workers),
        ):
            if accepted != actual:
                departures.append(
                    Departure(option=what, recipe=accepted, actual=actual, comparable=False)
                )
        # The baseline has accepted the differences from the recipe, which are now only noted.
        noted = (d.model_copy(update={"comparable": True}) for d in outcome.departures)
        from_baseline = (d.model_copy(update={"reference": "baseline"}) for d in departures)
        judged = plan.model_copy(update={"deviations": (*noted, *from_baseline)})
        return replace(outcome, claim=upgraded_baseline(self.claim), plan=judged)


def upgraded_baseline(claim: Claim) -> Claim:
    """A baseline's claim with its seeds, which version 1 named only in `statistic`.

    That version's standard deviation is dropped, since it was pooled with an assumed one.
    """
    if claim.seeds or not re.fullmatch(r"the mean of seeds? \d+(, \d+)*", claim.statistic):
        return claim
    seeds = tuple(map(int, re.findall(r"\d+", claim.statistic)))
    return claim.model_copy(update={"seeds": seeds, "runs": len(seeds), "deviation": None})
