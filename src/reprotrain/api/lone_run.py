"""The outcome of a run that belongs to no experiment, as `train` leaves one."""

from collections.abc import Mapping
from pathlib import Path

from reprotrain.base.errors import InputError
from reprotrain.recipes.catalogue import Catalogue
from reprotrain.recipes.plan import Plan
from reprotrain.report.claims import Claim
from reprotrain.report.outcome import Outcome, finished_run
from reprotrain.runs.folder import RunFolder


def lone_outcome(folder: RunFolder, claims: Mapping[str, Claim], validation: Path) -> Outcome:
    """The outcome of a single run, apart from any other seeds, against its recipe's claim.

    `validation` is the folder of its validation files.
    """
    plan = _against_claimed_recipe(folder.plan_as(Plan), claims)
    run = finished_run(plan, folder, validation)
    outcome = Outcome(
        name=plan.recipe or folder.path.name,
        plan=plan,
        claim=claims.get(plan.recipe or ""),
        seeds=(folder.record().seed,),
        runs=(run,) if run else (),
        command=f"reprotrain validate {folder.path}",
        failure=None if run else "It has not been trained and validated to the end",
    )
    _ = outcome.departures, outcome.judgement  # These read the current folder's recipes, once.
    return outcome


def _against_claimed_recipe(plan: Plan, claims: Mapping[str, Claim]) -> Plan:
    """The plan with its departures from the recipe that its claim is about.

    That is the recipe in `configs/`, even if the run took one of the same name from another file.
    A run of no claimed recipe gets the claim of any whose maths its options spell out.
    """
    from reprotrain.engine.planning import held_to_recipe

    catalogue = Catalogue()
    for name in [plan.recipe] if plan.recipe in claims else claims:
        try:
            recipe = catalogue.recipe(name or "")
            if name != plan.recipe and recipe.settings.get("init_path") != plan.options.init_path:
                continue  # Resolving it might ask Hugging Face.
            held = held_to_recipe(plan, recipe)
        except InputError:
            continue  # The claim's recipe is gone or broken.
        if name == plan.recipe or all(departure.comparable for departure in held.deviations):
            return held
    return plan
