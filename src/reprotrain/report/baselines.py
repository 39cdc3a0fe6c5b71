"""Baselines: a result that the user accepted, as the claim for later runs of the same plan."""

from dataclasses import replace

from reprotrain.documents import StoredRecord
from reprotrain.errors import InputError
from reprotrain.recipes.deviations import Deviation, option_deviations
from reprotrain.recipes.plan import Plan
from reprotrain.report.claims import Claim
from reprotrain.report.outcome import Outcome


class Baseline(StoredRecord):
    claim: Claim
    plan: Plan

    @classmethod
    def of(cls, outcome: Outcome) -> "Baseline":
        """`outcome` is as judged without any baseline."""
        if not (outcome.plan and (measured := outcome.measured)):
            raise InputError(f"{outcome.name} has no validated result; run `dvc repro` first")
        if _has_its_recipes_claim(outcome):
            raise InputError(f"{outcome.name} is judged by its recipe's claim, {outcome.claim}")
        several = measured.seeds > 1
        claim = Claim(
            metric=outcome.metric,
            value=round(measured.mean, 3),
            deviation=round(measured.deviation, 3) if several else None,
            statistic=f"the mean of seed{'s' * several} {', '.join(map(str, outcome.values))}",
            weights=outcome.weights,
            origin="baseline",
            source=f"training code {outcome.runs[0].record.provenance.code[:12]}",
        )
        return cls(claim=claim, plan=outcome.plan)

    def applied_to(self, outcome: Outcome) -> Outcome:
        """A baseline never stands in for a claim that the run can be compared with."""
        if not (plan := outcome.plan) or _has_its_recipes_claim(outcome):
            return outcome
        deviations = option_deviations(self.plan.options, plan.options)
        accepted_workers, workers = (
            p.options.workers if p.options.workers_are_maths else None for p in (self.plan, plan)
        )
        for what, accepted, actual in (
            ("the data", self.plan.data.content_hash, plan.data.content_hash),
            ("the starting weights", self.plan.init_hash, plan.init_hash),
            ("workers", accepted_workers, workers),
        ):
            if accepted != actual:
                deviations.append(
                    Deviation(option=what, recipe=accepted, actual=actual, comparable=False)
                )
        # The baseline has accepted the differences from the recipe, which are now only noted.
        noted = (deviation.model_copy(update={"comparable": True}) for deviation in plan.deviations)
        from_baseline = (d.model_copy(update={"reference": "baseline"}) for d in deviations)
        judged = plan.model_copy(update={"deviations": (*noted, *from_baseline)})
        return replace(outcome, claim=self.claim, plan=judged)


def _has_its_recipes_claim(outcome: Outcome) -> bool:
    return outcome.claim is not None and not outcome.differences
