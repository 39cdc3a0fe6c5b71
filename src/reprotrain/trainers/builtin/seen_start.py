"""Whether a plan's starting weights were trained on the examples that it is scored on.

Those have leaked. A held-out part with any favours the variant that changes the weights least, so
it must choose nothing.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

import numpy as np

from reprotrain.base.errors import InputError
from reprotrain.base.hub import is_pretrained
from reprotrain.base.project_root import project_root
from reprotrain.data.prepare import find_stores
from reprotrain.data.splits.leaked_images import Indices, StoredSplit, leaked_images
from reprotrain.data.splits.run_parts import ScoredPart, scored_parts, trained_indices
from reprotrain.data.store.reader import Store
from reprotrain.recipes.datasets import DataKind
from reprotrain.recipes.metrics import HELD_OUT, REPORTED
from reprotrain.recipes.plan import Plan
from reprotrain.recipes.run_plan import RunPlan
from reprotrain.recipes.schema.parts import OWN_VALIDATION
from reprotrain.runs.engine_files.checkpoints import read_details, weights_file
from reprotrain.runs.folder import RunFolder
from reprotrain.runs.references import original_checksum


def with_seen_examples(plan: Plan) -> Plan:
    """The plan with the scored images that its start was trained on, as far as can be traced."""
    if not plan.init_hash:
        return plan
    found: dict[str, tuple[int, ...]] = {}
    root = project_root()
    folders = chain(root.glob("outputs/runs/*/seed-*"), root.glob("outputs/store/*/*"))
    with suppress(InputError):
        for origin, other in _earlier_trainings(plan, {}, [*map(RunFolder, folders)]):
            for _, part, seen in _seen_examples(plan, other, origin, root / "outputs/data"):
                if len(seen):
                    found[part.split] = tuple(sorted({*found.get(part.split, ()), *seen.tolist()}))
    return plan.with_seen(found)


def why_seen(
    plan: Plan, earlier: Mapping[str, RunPlan], runs: Iterable[RunFolder], datasets: Path
) -> str | None:
    """The reason to rule a plan out of a choice, as `Trainer.why_seen` gives it."""
    if not (plan.init_hash and plan.options.held_out):
        return None
    try:
        for origin, other in _earlier_trainings(plan, earlier, list(runs)):
            parts = _seen_examples(plan, other, origin, datasets)
            if count := sum(len(seen) for role, _, seen in parts if role == HELD_OUT):
                return (
                    f"Its starting weights were trained on {count:,} of the examples that it holds "
                    f"out, in {origin}. Train that with the same held_out"
                )
    except InputError as error:
        return f"Its starting weights may have been trained on what it holds out: {error}"
    return None


def _earlier_trainings(
    plan: Plan, experiments: Mapping[str, RunPlan], runs: Sequence[RunFolder]
) -> Iterator[tuple[str, Plan]]:
    """The name and plan of each of our trainings that the weights went through, latest first."""
    for name, earlier in experiments.items():
        assert isinstance(earlier, Plan)  # No other trainer writes weights that ours can read.
        yield name, (plan := earlier)
    visited = set()
    while (source := plan.options.init_path) and not is_pretrained(source):
        file = weights_file(Path(source))
        if file in visited or not file.is_file():
            raise InputError(f"{source}, which they go back to, is no longer there")
        visited.add(file)
        if "iteration" not in read_details(file):  # Not ours, and so of unknown training.
            return
        run = _run_that_wrote(file, runs)
        yield str(run.path), (plan := run.plan_as(Plan))


def _run_that_wrote(file: Path, runs: Iterable[RunFolder]) -> RunFolder:
    """The run that a file of weights is in, or that it was copied from."""
    checksum, beside = original_checksum(file), RunFolder(file.resolve().parent)
    for run in (beside, *runs):
        with suppress(InputError):
            checksums = run.record().checksums
            if checksum in checksums.values() or (run is beside and not checksums):
                return run
    raise InputError(f"the run that wrote {file} is not at hand. Let init_path name its folder")


def _seen_examples(
    plan: Plan, earlier: Plan, origin: str, datasets: Path
) -> Iterator[tuple[str, ScoredPart, Indices]]:
    """The role of each part that `plan` scores, the part, and what `earlier` trained on of it."""
    if not earlier.steps or {earlier.data.kind, plan.data.kind} != {DataKind.IMAGES}:
        return
    same_data = earlier.data.content_hash == plan.data.content_hash
    is_same_part = plan.scored_on.parts[HELD_OUT] == earlier.scored_on.parts[HELD_OUT]
    if same_data and (is_same_part or plan.options.held_out in (None, OWN_VALIDATION)):
        return
    store, other = _store_of(plan, "it", datasets), _store_of(earlier, origin, datasets)
    trained = trained_indices(other, earlier.options, earlier.data)
    parts = scored_parts(store, plan.options, plan.data)
    for role, part in zip((REPORTED, HELD_OUT), parts, strict=True):
        if part and not same_data:
            exact = part.published and other.is_published
            seen = leaked_images(StoredSplit(store, part.split), other, trained, exact)
            yield role, part, part.indices[seen[part.indices]]
        elif part and role == HELD_OUT:
            yield role, part, np.intersect1d(part.indices, trained)


def _store_of(plan: Plan, owner: str, datasets: Path) -> Store:
    if not (store := next(find_stores(plan.data, [datasets]), None)):
        raise InputError(f"the data of {owner}, {plan.data.name}, is not at hand to compare with")
    return store
