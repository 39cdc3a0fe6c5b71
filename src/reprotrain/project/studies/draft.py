"""A study before it is written into params.yaml: its experiments, and what they will cost.

Nothing here builds a model, so what only the model can refuse is left to the resolve stage.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from reprotrain.base.errors import InputError, concerning
from reprotrain.base.formatting import rough_duration
from reprotrain.data.prepare import describe
from reprotrain.data.request import DataRequest
from reprotrain.project.entries.adding import (
    as_name,
    entry_for,
    rules_of,
    selection_for,
    write_entries,
)
from reprotrain.project.params import (
    MAX_NAME_LENGTH,
    MAX_VARIANTS,
    Experiment,
    Params,
    StudyEntry,
    check_name,
    read_params,
)
from reprotrain.project.paths import PARAMS
from reprotrain.project.run_store import RunStore
from reprotrain.project.stored_runs import planned_runs
from reprotrain.project.studies.grid import ORIGIN, combinations_of, short_keys, variant_names
from reprotrain.recipes.datasets import DataSummary
from reprotrain.recipes.departures import as_typed
from reprotrain.recipes.run_plan import RunPlan
from reprotrain.trainers.option_rules import Settings

MAX_RUNS = 1000
# The fewest that show their own noise.
DEFAULT_SEEDS = (1, 2, 3)
# Roughly the seconds that `dvc repro` spends besides training, on two cores: on DVC and the
# report, on starting each experiment's stages, and on building and scoring each run.
_SECONDS_A_COMMAND, _SECONDS_A_VARIANT, _SECONDS_A_RUN = 20, 12, 4


@dataclass(frozen=True)
class DraftVariant:
    """An experiment that a study is about to add."""

    name: str
    entry: Experiment
    # Its values of the varied options, as plain data.
    options: dict[str, Any]
    # Its seeds that no experiment of the project has finished yet.
    seeds_to_train: tuple[int, ...]
    # The samples that one run trains on, and the seconds that it takes, where those are known.
    samples: float | None
    seconds: float | None


@dataclass(frozen=True)
class StudyDraft:
    """The experiments of a new study. `str()` gives the number of runs, their cost and names."""

    name: str
    variants: tuple[DraftVariant, ...]
    request: DataRequest
    data: DataSummary
    start_from: str | None

    @property
    def experiments(self) -> list[str]:
        """The names of its experiments, in order."""
        return [variant.name for variant in self.variants]

    def write(self) -> None:
        """Write it into the current project's params.yaml. A study of its name is extended."""
        present = read_params().experiments
        new = {v.name: v.entry for v in self.variants if v.name not in present}
        study = {"experiments": self.experiments}
        write_entries(new, self.request, self.start_from, {self.name: study})

    def __str__(self) -> str:
        first = self.variants[0].entry
        runs = len(self.variants) * len(first.seeds)
        missing = [variant for variant in self.variants for _ in variant.seeds_to_train]
        seeds = "1 seed" if len(first.seeds) == 1 else f"{len(first.seeds)} seeds"
        lines = [f"{len(self.variants)} variants x {seeds} = {runs} runs."]
        if len(missing) < runs:
            lines[0] += f" Finished already: {runs - len(missing)}. To train: {len(missing)}."
        if missing:
            lines.append(self._cost(missing))
        if len(first.seeds) == 1:
            lines.append("With one seed each, no difference can be told from noise.")
        width = max(map(len, self.experiments))
        for variant in self.variants:
            values = ", ".join(f"{k}={as_typed(v)}" for k, v in variant.options.items())
            lines.append(f"  {variant.name:{width}}  {values}")
        return "\n".join(filter(None, lines))

    def _cost(self, runs: Sequence[DraftVariant]) -> str:
        sentences = []
        if all(run.samples is not None for run in runs):
            samples = sum(run.samples or 0 for run in runs)
            passes = f"{samples / max(self.data.train_samples, 1):,.1f}".removesuffix(".0")
            sentences.append(
                f"Cost: {samples:,.0f} {self.data.sample_name}, or {passes} passes over the data."
            )
        if all(run.seconds is not None for run in runs):
            training = sum(run.seconds or 0 for run in runs)
            whole = training + _SECONDS_A_COMMAND + _SECONDS_A_VARIANT * len(self.variants)
            whole += _SECONDS_A_RUN * len(runs)
            sentences.append(
                f"One after another, about {rough_duration(whole)} in all. Going by earlier runs "
                f"here, training itself takes about {rough_duration(training)}."
            )
        elif self.data.train_samples:
            recipe = self.variants[0].entry.recipe
            sentences.append(f"`reprotrain plan --config {recipe} --estimate` times one run.")
        return " ".join(sentences)


def draft_study(
    recipe: str,
    varied: Mapping[str, Sequence[Any]],
    options: Mapping[str, Any],
    *,
    name: str | None = None,
    seeds: Iterable[int] | None = None,
    start_from: str | None = None,
    one_at_a_time: bool = False,
    pick: bool = False,
) -> StudyDraft:
    """Check a study of the current project, and return it unwritten.

    `options` hold for every variant, as they do for a single experiment. With `pick`, the variants
    are scored on a held-out split, and not on the test set.
    """
    rules = rules_of(params := read_params(), recipe)
    fixed = rules.check(options, f"adding {recipe}")
    combinations = combinations_of(rules, varied, one_at_a_time)
    keys = [rules.varied_key(each, ORIGIN) for each in varied]
    if both := [key for key in keys if key in fixed or keys.count(key) > 1]:
        raise InputError(f"{ORIGIN}: {both[0]} is given twice; vary it or set it, once")
    if pick:
        stated = selection_for(params, recipe, fixed, start_from)
        fixed |= rules.for_picking(stated.settings, keys, describe(stated.data_request))
    typed = [rules.check(values, ORIGIN) for values in combinations]
    plain = [rules.plain({key: settings[key] for key in keys}) for settings in typed]
    # What an old name implies yields to what is stated.
    typed = [settings | fixed | {key: settings[key] for key in keys} for settings in typed]
    if name is not None:
        check_name(name, "the study's name")
    prefix = name or as_name(f"{start_from}-{recipe}" if start_from else recipe)
    name = name or as_name("-".join([prefix, *short_keys(keys).values()]))[:MAX_NAME_LENGTH]
    if seeds is None and "seed" not in fixed:
        earlier = params.experiment(start_from).seeds if start_from else ()
        seeds = earlier if earlier[1:] else DEFAULT_SEEDS
    seeds = None if seeds is None else list(seeds)

    selections = [selection_for(params, recipe, settings, start_from) for settings in typed]
    rules.check_varied(keys, [selection.settings for selection in selections], ORIGIN)
    data = describe(request := selections[0].data_request)
    request = request.model_copy(update={"dataset": data.name})
    variants, timed = [], list(_timed_runs(params))
    for own_name, values, selection in zip(
        variant_names(prefix, plain), plain, selections, strict=True
    ):
        with concerning(f"adding {own_name}"):
            selection.check(data)
        entry = entry_for(params, selection, data, seeds, start_from, f"adding {own_name}")
        if pick and start_from:
            chain = params.lineage(start_from)
            alike = (each for each in chain if params.experiment(each).dataset == entry.dataset)
            rules.require_unseen_start(selection.settings, {e: params.settings(e) for e in alike})
        done = _finished_seeds(params, entry, selection.settings, start_from)
        missing = tuple(seed for seed in entry.seeds if seed not in done)
        cost = rules.rough_cost(selection.settings, data, timed)
        variants.append(DraftVariant(own_name, entry, values, missing, *cost))
    draft = StudyDraft(name, tuple(variants), request, data, start_from)
    _require_room(params, draft)
    return draft


def _require_room(params: Params, draft: StudyDraft) -> None:
    """Refuse a study that is too large, or whose names stand for something else already."""
    if (runs := sum(len(variant.entry.seeds) for variant in draft.variants)) > MAX_RUNS:
        raise InputError(f"the study has {runs:,} runs, and the limit is {MAX_RUNS:,}")
    taken = [draft.name] if draft.name in params.experiments else []
    for variant in draft.variants:
        check_name(variant.name, "a variant's name")
        present = params.experiments.get(variant.name), params.start_from.get(variant.name)
        if variant.name in params.studies or (
            present[0] and present != (variant.entry, draft.start_from)
        ):
            taken.append(variant.name)
    if taken:
        raise InputError(
            f"{PARAMS} already has another {taken[0]!r}; give this study a --name of its own"
        )
    earlier: StudyEntry | None = params.studies.get(draft.name)
    if earlier and (count := len({*earlier.experiments, *draft.experiments})) > MAX_VARIANTS:
        raise InputError(f"{draft.name} would have {count} variants; the limit is {MAX_VARIANTS}")


def _finished_seeds(
    params: Params, entry: Experiment, settings: Settings, start_from: str | None
) -> set[int]:
    """The seeds for which the store has a run of an experiment that comes to the same options.

    The train stage goes by a run's identity, which needs the model, and so may find more.
    """
    rules = rules_of(params, entry.recipe)
    wanted = rules.plain({k: v for k, v in settings.items() if k not in rules.data_keys})
    store, seeds = RunStore(params.paths.store), set()
    for name, other in params.experiments.items():
        source = other.recipe, other.dataset, params.start_from.get(name), other.independent_seeds
        if source == (entry.recipe, entry.dataset, start_from, entry.independent_seeds):
            with suppress(InputError, OSError):
                plans = planned_runs(name, params.paths)
                resolved = RunPlan.load(params.paths.plan_file(name)).settings()
                is_same = all(resolved.get(key) == value for key, value in wanted.items())
                is_same &= other.overrides.keys() <= wanted.keys()
                if is_same or (params.settings(name) == settings and params.is_resolved(name)):
                    seeds |= {s for s, plan in plans.items() if store.runs(plan.identity(s))}
    return seeds


def _timed_runs(params: Params) -> Iterator[tuple[RunPlan, float]]:
    """The plan and the seconds of the newest stored runs."""
    for run in RunStore(params.paths.store).runs()[:MAX_VARIANTS]:
        with suppress(InputError):
            if seconds := run.record().training_seconds:
                yield run.plan(), seconds
