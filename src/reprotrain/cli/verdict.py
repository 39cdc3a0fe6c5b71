"""The verdict on a single run, outside a project."""

from collections.abc import Mapping

from reprotrain.errors import InputError
from reprotrain.recipes.catalogue import Catalogue
from reprotrain.recipes.plan import Plan
from reprotrain.report.claims import Claim
from reprotrain.report.outcome import Outcome, finished_run
from reprotrain.runs.folder import RunFolder


def print_verdict(folder: RunFolder, claims: Mapping[str, Claim]) -> None:
    plan = _against_claimed_recipe(folder.plan(), claims)
    run = finished_run(plan, folder, folder.path)
    outcome = Outcome(
        name=plan.recipe or folder.path.name,
        plan=plan,
        claim=claims.get(plan.recipe or ""),
        seeds=(folder.record().seed,),
        runs=(run,) if run else (),
        command=f"reprotrain validate {folder.path}",
        failure=None if run else "It has not been trained and validated to the end",
    )
    for note in outcome.notes:
        print(f"Noted: {note}")
    print(f"Verdict for {outcome}")


def _against_claimed_recipe(plan: Plan, claims: Mapping[str, Claim]) -> Plan:
    """Compare with the recipe that a claim is about, not with a namesake from another file.

    Flags alone find their claim too, where they spell out a claimed recipe's maths.
    """
    from reprotrain.engine.planning import recipe_departures

    catalogue = Catalogue()
    for name in [plan.recipe] if plan.recipe in claims else claims:
        try:
            recipe = catalogue.recipe(name or "")
            if name != plan.recipe and recipe.settings.get("init_path") != plan.options.init_path:
                continue  # Resolving it might ask Hugging Face.
            deviations = recipe_departures(recipe, plan.options, plan.data)
        except InputError:
            continue  # The claim's recipe is gone or broken.
        if name == plan.recipe or all(deviation.comparable for deviation in deviations):
            return plan.model_copy(update={"recipe": name, "deviations": deviations})
    return plan
