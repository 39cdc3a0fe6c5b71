"""`compare`: finding the two experiments or runs that a caller names, and comparing them."""

import os
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from reprotrain.api.functions import load_run
from reprotrain.api.judging import declared
from reprotrain.api.project import Project
from reprotrain.api.run import PathLike, Run
from reprotrain.base.errors import InputError, quoted, unknown_name
from reprotrain.project.paths import HERE
from reprotrain.project.studies.study_results import without_seen_parts
from reprotrain.recipes.metrics import Metric
from reprotrain.recipes.plan import STARTING_WEIGHTS
from reprotrain.report.claims import read_claims
from reprotrain.report.given.given_outcome import GivenOutcome, Values
from reprotrain.report.outcome import FinishedRun, Outcome, finished_run
from reprotrain.report.reproductions.entry_checks import VERDICT
from reprotrain.report.studies.comparison import Comparison, compare_outcomes, differences
from reprotrain.report.studies.criterion import Criterion
from reprotrain.runs.engine_files.checkpoints import weights_file
from reprotrain.runs.folder import RunFolder

Side = Outcome | Run | PathLike | Sequence[Run | PathLike]


def compare(
    a: Side | Values,
    b: Side | Values,
    *,
    metric: str | None = None,
    margin: float | None = None,
    unit: str | None = None,
    better: str | None = None,
    examples: int | None = None,
) -> Comparison:
    """Say whether `a` is better than `b`, worse or equivalent, or that their seeds cannot tell.

    Each is scored on its own final weights. Two experiments of one study, given by name, get
    Holm's correction over that study.

    Args:
        a: The name of an experiment of the project in the current folder, an experiment's folder,
            an `Outcome`, a run or its folder, or a list of runs that differ only in their seeds.
            With `unit` and `better`, it is scores that you have, as `judge` takes them.
        b: The same, to compare `a` against.
        metric: A declared metric, by default the one that `a` is judged by, or a CSV file's column.
        margin: The largest difference that counts as equivalent, in the metric's unit. For an
            accuracy or an error it defaults to three binomial deviations of the test set. For
            a proportion it is in points, even where the scores are fractions.
        unit: That of given scores: "percent", "fraction" or "number".
        better: Which of given scores are better: "higher" or "lower".
        examples: The size of the test set of given scores, which sets the default margin.

    Raises:
        InputError: A side has no result, the metric is not declared, or the two were scored on
            different data or by different losses.

    Example:
        >>> plain = [train("fashion_resnet8", seed=s) for s in (1, 2, 3)]
        >>> smooth = [train("fashion_resnet8", label_smoothing=0.1, seed=s) for s in (1, 2, 3)]
        >>> print(compare(smooth, plain))
        >>> compare([91.2, 91.5, 90.9], [90.1, 90.4, 90.0], unit="percent", better="higher").reading
    """
    if unit or better or examples is not None or _are_scores(a) or _are_scores(b):
        return _compare_scores(a, b, declared(a, metric, unit, better), margin, examples)
    may_be_named = isinstance(a, str) or isinstance(b, str)
    names = Project().experiments if may_be_named and HERE.in_project() else []
    if isinstance(a, str) and isinstance(b, str) and a in names and b in names:
        return Project().compare(a, b, metric=metric, margin=margin)
    sides = _outcome_of(a, names), _outcome_of(b, names)
    criterion = Criterion.for_outcomes(sides, metric, margin)
    return compare_outcomes(*sides, without_seen_parts(criterion, sides, {}))


def _are_scores(side: object) -> bool:
    if isinstance(side, str | os.PathLike):
        return Path(side).expanduser().is_file() or Path(side).suffix.lower() == ".csv"
    is_list = isinstance(side, list | tuple) and len(side) > 0 and isinstance(side[0], Real)
    return is_list or hasattr(side, "shape")


def _compare_scores(
    a: Any, b: Any, metric: Metric, margin: float | None, examples: int | None
) -> Comparison:
    if examples is not None and not (isinstance(examples, Integral) and examples > 0):
        raise InputError(f"examples = {quoted(examples)}: expected a whole number above 0")
    one, other = (GivenOutcome.of(n, v, metric, None, examples) for n, v in (("A", a), ("B", b)))
    return compare_outcomes(one, other, Criterion.for_outcomes([one, other], metric.name, margin))


def _outcome_of(side: Any, experiments: Sequence[str]) -> Outcome:
    if isinstance(side, Outcome):
        return side
    if isinstance(side, str) and side in experiments:
        return Project().outcome(side)
    if isinstance(side, str | os.PathLike):
        folder = Path(side).expanduser()
        if not folder.is_dir():
            hint = (
                f" and {unknown_name('experiment', str(side), experiments)}" if experiments else ""
            )
            raise InputError(f"there is no folder {side}{hint}")
        seeds = sorted(folder.glob("seed-*"), key=lambda path: (len(path.name), path))
        return _outcome_of_runs(str(side), [load_run(path) for path in seeds or [folder]])
    items = [side] if isinstance(side, Run) else side
    is_list = isinstance(items, Sequence) and len(items) > 0
    if not (is_list and all(isinstance(item, Run | str | os.PathLike) for item in items)):
        raise InputError(f"a comparison takes experiments, runs or folders, not {quoted(side)}")
    runs = [item if isinstance(item, Run) else load_run(item) for item in items]
    others = f" and {len(runs) - 1} more" if runs[1:] else ""
    return _outcome_of_runs(runs[0].path.name + others, runs)


def _outcome_of_runs(name: str, runs: Sequence[Run]) -> Outcome:
    """The outcome of just these runs, which must be the seeds of one experiment."""
    plan, by_seed = RunFolder(runs[0].path).plan(), dict[int, Run]()
    for run in runs:
        unlike = differences(
            *((f.plan(), f.record()) for f in map(RunFolder, (runs[0].path, run.path)))
        )
        if STARTING_WEIGHTS in unlike and _start_from_sibling_runs(runs[0], run):
            unlike.pop(STARTING_WEIGHTS, None)
        if unlike:
            raise InputError(
                f"{runs[0].path} and {run.path} are not seeds of one experiment: they differ in "
                f"{next(iter(unlike))}"
            )
        if run.seed in by_seed:
            raise InputError(
                f"{by_seed[run.seed].path} and {run.path} both have seed {run.seed}, which would "
                "count one run twice"
            )
        by_seed[run.seed] = run
    claim = read_claims().get(plan.recipe or "")
    outcome = Outcome(name, plan, claim, tuple(by_seed), (), command="", recorded=True)
    return replace(outcome, runs=tuple(map(_finished, runs)))


def _start_from_sibling_runs(a: Run, b: Run) -> bool:
    """Whether two runs start from the same weights of different seeds of one earlier experiment."""
    one, other = (weights_file(Path(run.plan.options.init_path or "")) for run in (a, b))
    if one != other and one.parent == other.parent:
        return one.parent.parent.parent == HERE.starts  # Where independent seeds have theirs.
    try:
        earlier = [RunFolder(file.parent).plan().readable_maths() for file in (one, other)]
    except InputError:
        return False
    is_alike = all(
        earlier[1].get(k, v) == v for k, v in earlier[0].items() if k != STARTING_WEIGHTS
    )
    return is_alike and one != other and one.name == other.name


def _finished(run: Run) -> FinishedRun:
    if (run.path.parent / VERDICT).is_file():  # The record keeps only the CSVs.
        found = next((each for each in run.outcome.runs if each.record.seed == run.seed), None)
    else:
        folder = RunFolder(run.path)
        found = finished_run(folder.plan(), folder, run.validation_folder)
    if not found:
        raise InputError(f"{run.path} has not been trained and validated to the end")
    return found
