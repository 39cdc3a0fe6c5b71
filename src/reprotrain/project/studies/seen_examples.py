"""Whether an experiment's starting weights were trained on the examples that it holds out.

Such a part favours the variant that changes the weights least, so it must choose nothing.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from reprotrain.base.errors import InputError
from reprotrain.project.paths import ProjectPaths
from reprotrain.project.run_store import RunStore
from reprotrain.recipes.run_plan import RunPlan
from reprotrain.report.outcome import Outcome
from reprotrain.report.studies.criterion import Criterion
from reprotrain.runs.folder import RunFolder
from reprotrain.trainers.registry import trainer_for


def without_seen_parts(
    criterion: Criterion, outcomes: Iterable[Outcome], start_from: Mapping[str, str]
) -> Criterion:
    """The criterion, with each outcome ruled out whose start was trained on what it is scored on.

    `start_from` has that section of params.yaml, if the outcomes are of its experiments.
    """
    measured = (outcome for outcome in outcomes if outcome.runs and criterion.is_held_out)
    reasons = {o.name: _why_seen(o.name, o.plan, start_from) for o in measured if o.plan}
    return replace(criterion, ruled_out={name: why for name, why in reasons.items() if why})


def _why_seen(name: str, plan: RunPlan, start_from: Mapping[str, str]) -> str | None:
    paths, earlier = ProjectPaths.current(), {}
    try:
        while name := start_from.get(name, ""):
            earlier[name] = RunPlan.load(paths.plan_file(name))
    except InputError as error:
        return f"Its starting weights may have been trained on what it holds out: {error}"
    folders = (*paths.runs.glob("*/seed-*"), *paths.root.glob("logs/*"))
    runs = [*map(RunFolder, folders), *RunStore(paths.store).runs()]
    why = trainer_for(plan).why_seen(plan, earlier, runs, paths.data)
    return why and why.replace(f"{paths.root.absolute()}/", "")  # The record keeps this sentence.
