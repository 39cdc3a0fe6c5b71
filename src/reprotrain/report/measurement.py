"""What an experiment's runs measured: the metric, its split, its values and what weakens them."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean, stdev
from typing import TYPE_CHECKING

from reprotrain.recipes.metrics import (
    HELD_OUT,
    LAST,
    Metric,
    ScoredSplit,
    metric_named,
    role_of,
    stem_of,
    task_metrics,
)
from reprotrain.recipes.run_plan import RunPlan
from reprotrain.report.claims import Claim
from reprotrain.report.intervals import (
    SEEDS_FOR_A_DEVIATION,
    Interval,
    finest_scale,
    student_interval,
)
from reprotrain.report.leakage import Leakage
from reprotrain.report.verdict import STUDENTS
from reprotrain.runs.folder import RunFolder
from reprotrain.runs.run_json import RunRecord
from reprotrain.runs.scores import FINAL, VALIDATION_JSON, Score, Scores, SourceLine
from reprotrain.runs.skipped_updates import skipped_in_log, too_many_skipped

if TYPE_CHECKING:
    import pandas as pd

# A tenth of the peak, with room for the rounding in training.csv.
_LOW_RATE = 0.1001
UNNAMED = "unnamed"


@dataclass(frozen=True)
class FinishedRun:
    """A finished run's folder, its run.json and its validation scores, if it was validated."""

    folder: RunFolder
    record: RunRecord
    scores: Scores | None

    @property
    def history(self) -> "pd.DataFrame":
        """The rows of its training.csv. A run need not have that file, or any column of it."""
        import pandas as pd  # It is slow to import, and most verdicts need no history.

        log = self.folder.training_csv
        return pd.read_csv(log) if log.is_file() else pd.DataFrame()


def finished_run(plan: RunPlan, folder: RunFolder, validation: Path) -> FinishedRun | None:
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
    return None if plan.is_scored else FinishedRun(folder, record, None)


@dataclass(frozen=True)
class Measurement:
    """An experiment's finished runs, with their values of one metric. `Outcome` judges them."""

    # The experiment's name.
    name: str
    plan: RunPlan | None
    # What it is judged against: its recipe's claim, a baseline, or nothing.
    claim: Claim | None
    # The seeds that were asked for. `runs` has those that finished.
    seeds: tuple[int, ...]
    runs: tuple[FinishedRun, ...]
    # The command that repeats the experiment.
    command: str
    # Why the experiment has no valid result, if it was run and has none.
    failure: str | None = None
    _: KW_ONLY
    # The `leaked_images` that it was recorded with.
    recorded_leakage: int = 0
    # The metric to show where there is no claim, if not the runs' first.
    chosen_metric: str | None = None
    # The metric of a claim that was set aside, which an older plan may not declare.
    claimed_metric: Metric | None = None

    @property
    def finished(self) -> bool:
        """Whether every seed has a result."""
        return len(self.finished_seeds) == len(self.seeds)

    @property
    def finished_seeds(self) -> list[int]:
        """The seeds that have a result."""
        return [run.record.seed for run in self.runs]

    @cached_property
    def weights(self) -> str:
        """The weights that are judged: the final ones, or those that the claim names."""
        named = self._claimed_weights
        return named if all(run.scores and run.scores.of(named) for run in self.runs) else FINAL

    @cached_property
    def scores(self) -> dict[int, Score]:
        """The validation of the judged weights, by seed."""
        found = {run.record.seed: run.scores and run.scores.of(self.weights) for run in self.runs}
        return {seed: score for seed, score in found.items() if score}

    @property
    def first_score(self) -> Score | None:
        """The first of the `scores`, which tells what all of them have."""
        return next(iter(self.scores.values()), None)

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        """The metrics that are declared for it, by name."""
        found = dict(self.plan.metrics) if self.plan else task_metrics()
        # A plan may be older than its recipe's declaration. Its fractions were not converted.
        if (claimed := self._claims_metric) and claimed.unit != "fraction":
            found.setdefault(claimed.name, claimed)
        return found

    @cached_property
    def metric(self) -> str:
        """The metric that is shown: the claim's, the same on another split, or the runs' first."""
        if self.chosen_metric and not self.claim:
            return self.chosen_metric
        wanted = self.claim.metric if self.claim else next(iter(self.metrics))
        if score := self.first_score:
            scored = [*score.metrics, *score.not_finite]
        elif self.plan and self.claim and self.claim.is_declared:
            scored = list(self.metrics)  # A variant to pick from lacks the claim's metric.
        else:
            return wanted
        stem = stem_of(wanted)
        return max(scored, key=lambda n: (n == wanted, stem_of(n) == stem, n in self.metrics))

    @property
    def declared(self) -> Metric:
        """The direction and unit of `metric`. An `InputError` says how to declare one."""
        return metric_named(self.metric, self.metrics)

    @property
    def values(self) -> dict[int, float]:
        """The metric's value, by seed, where that is finite."""
        found = {seed: score.metrics.get(self.metric) for seed, score in self.scores.items()}
        return {seed: value for seed, value in found.items() if value is not None}

    @cached_property
    def courses(self) -> dict[int, tuple[float, str | None]]:
        """Each seed's value, with a hash of its whole history or its weights where that is known.

        Seeds that agree in both have run the same course.
        """
        hashes = {run.record.seed: run.record.weights_checksum for run in self.runs}
        return {
            seed: (value, self.scores[seed].history_hash or hashes.get(seed))
            for seed, value in self.values.items()
        }

    @cached_property
    def distinct_seeds(self) -> list[int]:
        """The seeds that count as runs: of those that ran one course, only the first.

        Final values alone often tie by chance, so those count as one only if all are equal.
        """
        first = {course: seed for seed, course in reversed(self.courses.items())}
        if not self.trained or (len(first) > 1 and not self.has_histories):
            return list(self.values)
        return [seed for seed in self.values if seed in first.values()]

    @property
    def has_histories(self) -> bool:
        """Whether its `courses` tell of more than each run's final values."""
        if (score := self.first_score) and score.readings:
            return any(reading.matches > 1 for reading in score.readings.values())
        return any(course for _, course in self.courses.values())

    @cached_property
    def sample(self) -> list[float]:
        """The distinct runs' values. Empty unless every seed has one: survivors are no sample."""
        values = self.values
        is_complete = not self.failed_because and len(values) == len(self.seeds)
        return [values[seed] for seed in self.distinct_seeds] if is_complete else []

    @property
    def readings(self) -> dict[int, SourceLine]:
        """The line of output that each seed's value came from, where it was read from one."""
        found = {seed: score.readings.get(self.metric) for seed, score in self.scores.items()}
        return {seed: reading for seed, reading in found.items() if reading}

    @property
    def taken(self) -> str:
        """Which of each run's values is its figure, such as "last" or "best"."""
        return (
            self.plan.taken(self.metric) if self.plan and self.metric in self.plan.metrics else LAST
        )

    @property
    def is_deterministic(self) -> bool:
        """Whether its recipe says that one run is the answer, and no seed contradicts that."""
        return (
            bool(self.plan and self.plan.is_deterministic) and len(set(self.values.values())) == 1
        )

    @property
    def without_noise(self) -> str | None:
        """Why its result has no seed noise, as a sentence with no full stop, if it has none."""
        if not self.trained:
            return "Nothing was trained"
        return "The recipe is deterministic" if self.is_deterministic else None

    @property
    def is_checked(self) -> bool:
        """Whether reprotrain saw the data that it was scored on, and did not take a user's word."""
        data = self.plan and self.plan.scored_on
        return bool(data and not data.is_declared)

    @cached_property
    def has_epochs(self) -> bool:
        """Whether its curves go by epoch, and not by each value's place in the history."""
        return not any(
            "iteration" in (rows := run.history) and "epoch" not in rows for run in self.runs[:1]
        )

    @property
    def mean(self) -> float | None:
        """The mean of the `sample`, if there is one."""
        return fmean(self.sample) if self.sample else None

    @property
    def deviation(self) -> float | None:
        """The seeds' own standard deviation, with nothing assumed. One seed has none."""
        return stdev(self.sample) if self.sample[1:] else None

    def mean_text(self, as_text: Callable[[float], str]) -> str:
        """The mean, with "±" and the deviation if there are several seeds."""
        known = (value for value in (self.mean, self.deviation) if value is not None)
        return " ± ".join(map(as_text, known)) or "no result"

    @property
    def own_interval(self) -> Interval | None:
        """Student's 95% interval for the mean, from three or more trained seeds alone."""
        if len(self.sample) < SEEDS_FOR_A_DEVIATION or not self.trained:
            return None
        return self._within_range(student_interval(self.sample))

    @property
    def spread_text(self) -> str:
        """The seeds with their own spread, such as "2 seeds; standard deviation 0.05"."""
        count, runs = len(self.finished_seeds), len(self.sample)
        seeds = "1 seed" if count == 1 else f"{count} seeds"
        if 0 < runs < count:
            seeds += f", counted as {'one run' if runs == 1 else f'{runs} runs'}"
        if (deviation := self.deviation) is None:
            return seeds
        scale = finest_scale(fmean(self.sample), deviation)
        text = f"{seeds}; standard deviation {self.format_as(self.metric, deviation, scale)}"
        if not self.own_interval:
            return text
        low, high = (self.format_as(self.metric, end, scale) for end in self.own_interval)
        return f"{text}, {STUDENTS} {low} to {high}"

    def format_as(self, name: str, value: float, noise: float | None = None, sign: str = "") -> str:
        """A value of any of the runs' columns as text. An undeclared one gets four digits."""
        metric = self.metrics.get(name)
        return metric.format(value, noise, sign) if metric else f"{value:{sign}.4g}"

    @property
    def trained(self) -> bool:
        """Whether its runs train, and do not only evaluate given weights."""
        return self.plan is not None and self.plan.steps != 0

    @cached_property
    def shares_start(self) -> bool:
        """Whether several seeds were trained on from the very same given weights."""
        if not (self.plan and self.plan.init_hash and self.trained):
            return False
        return len(self.runs) > 1 and len({run.folder.plan().init_hash for run in self.runs}) == 1

    @property
    def split(self) -> str:
        """The data that the metric is measured on, such as "test set" or "validation split"."""
        return "test set" if self._split_name == "test" else f"{self._split_name} split"

    @cached_property
    def leakage(self) -> Leakage | None:
        """What is known of the scored examples that were trained on too, if any were."""
        if not (self.plan and (score := self.first_score)):
            return None
        # Older scores have the count in their last row alone, and older entries in none.
        rows = (row for run in self.runs if run.scores for row in run.scores.rows)
        leaked = max((row.split(self.metric).leaked for row in rows), default=0)
        if not (score.splits or role_of(self.metric) == HELD_OUT):
            leaked = max(leaked, self.recorded_leakage)
        if not leaked:
            return None
        data = self.plan.scored_on
        split, is_known = self._scored_split, bool(data and data.is_published)
        others = {
            seed: each.without_leakage[self.metric]
            for seed, each in self.scores.items()
            if self.metric in each.without_leakage
        }
        is_published = split.is_published if score.splits else is_known
        return Leakage(
            leaked, split.examples, is_published, others if len(others) == len(self.runs) else {}
        )

    @property
    def values_without_leakage(self) -> Mapping[int, float]:
        """The metric's value on the examples that have not leaked, by seed, if some have."""
        return self.leakage.values_without if self.leakage else {}

    @cached_property
    def skipped_updates(self) -> dict[int, int]:
        """How many updates each seed skipped, loss scaling apart, if it skipped any."""
        found = {
            run.record.seed: max(run.record.skipped_updates, skipped_in_log(run.folder))
            for run in self.runs
        }
        return {seed: count for seed, count in found.items() if count}

    @cached_property
    def failed_because(self) -> str | None:
        """Why it has no valid result although it was run, as a sentence with no full stop."""
        if self.failure or not (self.plan and self.finished_seeds):
            return self.failure
        if missing := sorted(set(self.seeds) - set(self.finished_seeds)):
            return f"No result for seed {', '.join(map(str, missing))}"
        updates = self.plan.steps or 0
        for seed, count in self.skipped_updates.items():
            if too_many_skipped(count, updates):
                return (
                    f"Seed {seed} skipped {count:,} of its {updates:,} updates, whose gradients "
                    "were not finite"
                )
        if lost := [str(seed) for seed, s in self.scores.items() if self.metric in s.not_finite]:
            return f"Its {self.metric} is not finite for seed {', '.join(lost)}"
        return None

    @property
    def _claims_metric(self) -> Metric | None:
        return self.claim.declared if self.claim and self.claim.is_declared else self.claimed_metric

    @property
    def _scored_split(self) -> ScoredSplit:
        return score.split(self.metric) if (score := self.first_score) else ScoredSplit()

    @property
    def _counted_examples(self) -> int | None:
        metric = self.metrics.get(self.metric)
        return None if metric and not metric.counts_samples else self._scored_split.examples

    @property
    def _split_name(self) -> str:
        if name := self._scored_split.name:
            return name
        if role_of(self.metric) == HELD_OUT:
            return "held-out"
        data = self.plan and self.plan.scored_on
        return (data and data.split) or UNNAMED

    @property
    def _claimed_weights(self) -> str:
        """The name that a run has, or would have, for the weights that the claim is about."""
        if not (self.claim and self.claim.epoch and self.plan):
            return self.claim.weights if self.claim else FINAL
        step = self.plan.step_after(self.claim.epoch)
        if step is None:
            return f"epoch {self.claim.epoch}"
        return FINAL if step == self.plan.steps else f"ckpt-{step}"

    @cached_property
    def _rate_ends_low(self) -> bool:
        """Whether the rate before the judged weights is at most a tenth of the highest logged."""
        if not (self.runs and self.plan and self.plan.steps):
            return False
        if not {"iteration", "lr"} <= {*(rows := self.runs[0].history)}:
            return False
        last = next((score.iteration for score in self.scores.values()), rows.iteration.max())
        rates = rows.lr[rows.iteration <= last]
        return bool(rates.max() > 0 and rates.iloc[-1] <= _LOW_RATE * rates.max())

    def _within_range(self, bounds: Interval) -> Interval:
        least, most = self.declared.range if self.metric in self.metrics else bounds
        return max(bounds[0], least), min(bounds[1], most)
