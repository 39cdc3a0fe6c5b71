"""`Project`: a folder of experiments, as scripts, notebooks and the command line use it."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import pandas as pd

from reprotrain.api.run import Run
from reprotrain.base.errors import InputError, RunError, quoted
from reprotrain.base.field_types import MAX_SEEDS
from reprotrain.base.project_root import rooted_at
from reprotrain.project.cleanup import Cleanup, clean, remove_experiments
from reprotrain.project.dvc_commands import Dvc
from reprotrain.project.entries.adding import AddedExperiment, add_from_recipe, add_seeds
from reprotrain.project.graph import REPORT, last_stage
from reprotrain.project.lock import editing_project, holding_project
from reprotrain.project.outcomes import (
    accept_baseline,
    note_ending,
    project_outcome,
    require_reproduced,
)
from reprotrain.project.params import Params, read_params
from reprotrain.project.paths import PARAMS, ProjectPaths
from reprotrain.project.recording import RecordUpdate, update_record
from reprotrain.project.scaffold import Upgrade, create_project, upgrade_project
from reprotrain.project.studies.draft import StudyDraft, draft_study
from reprotrain.project.studies.study_results import (
    compare_experiments,
    project_study,
    studies_among,
)
from reprotrain.project.studies.winner import AddedWinner, add_winner
from reprotrain.project.waves import USUAL_MAX_SEEDS, next_wave
from reprotrain.recipes.settings import plain_values
from reprotrain.report.outcome import Outcome
from reprotrain.report.studies.comparison import Comparison
from reprotrain.report.studies.study import Study
from reprotrain.report.tables import summary_csv
from reprotrain.report.verdict import Verdict
from reprotrain.runs.folder import RunFolder


class Project:
    """A Git and DVC project, whose params.yaml lists experiments.

    It works from any current folder. Paths among an experiment's options are relative to the
    project's root, and paths that a method returns are absolute. It never changes the current
    folder, so each thread may use a project of its own.

    Example:
        >>> project = Project.init("study")
        >>> project.add("fashion_resnet8", name="longer", seeds=[1, 2], epochs=6)
        >>> project.reproduce("longer")
        >>> project.summary()[["experiment", "measured", "verdict"]]
        >>> project.runs("longer")[0].training
    """

    def __init__(self, root: str | os.PathLike[str] = ".") -> None:
        self.root = Path(root).expanduser().resolve()
        if not (self.root / PARAMS).is_file():
            raise InputError(
                f"there is no {PARAMS} in {self.root}, so that is not a project's root; "
                "`reprotrain init` makes one"
            )

    def __repr__(self) -> str:
        return f"Project({str(self.root)!r})"

    @classmethod
    def init(cls, folder: str | os.PathLike[str]) -> Self:
        """Make a project in `folder` and return it. Files that are there are left as they are.

        If the DAG's outputs would land on any of them, it raises an `InputError` that names those.
        """
        create_project(Path(folder).expanduser())
        return cls(folder)

    def upgrade(self) -> Upgrade:
        """Renew the files that `init` copied, keep the user's edits, and return what was done.

        The result's `conflicts` has the files that are left to be merged by hand.
        """
        return upgrade_project(self.root)

    @property
    def experiments(self) -> list[str]:
        """The names of the experiments, in the order of params.yaml."""
        with self._opened() as params:
            return list(params.experiments)

    def add(
        self,
        recipe: str,
        *,
        name: str | None = None,
        seeds: Iterable[int] | None = None,
        start_from: str | None = None,
        exist_ok: bool = False,
        **options: Any,
    ) -> AddedExperiment:
        """Write an experiment into params.yaml, and return its name and departures from `recipe`.

        Args:
            recipe: The name of a recipe, as `reprotrain recipes` lists them.
            name: The experiment's name; by default the recipe's.
            seeds: One run is trained for each; by default only seed 0.
            start_from: An experiment from whose weights this one starts. This one inherits its
                recipe, overrides and data, and lays `recipe` and `options` over them.
            exist_ok: Whether to keep an experiment of this name that has the same maths, and give
                it the seeds that it lacks. Otherwise a name that is taken is an error.
            **options: Options that replace the recipe's, or that choose the data.

        Example:
            >>> name, departures = project.add("fashion_resnet8", seeds=[1, 2, 3], epochs=6)
        """
        with rooted_at(self.root):
            settings = plain_values(options)
            return add_from_recipe(recipe, settings, name, seeds, start_from, exist_ok=exist_ok)

    def add_study(
        self,
        recipe: str,
        vary: Mapping[str, Iterable[Any]],
        *,
        one_at_a_time: bool = False,
        pick: bool = False,
        name: str | None = None,
        seeds: Iterable[int] | None = None,
        start_from: str | None = None,
        **options: Any,
    ) -> StudyDraft:
        """Write a study into params.yaml, and return its `name` and its `experiments`.

        Args:
            recipe: The recipe that every variant begins with.
            vary: The values to try, by option. There is a variant for each combination.
            one_at_a_time: Whether each variant instead changes one option from its first value.
            pick: Whether they are scored on a held-out split only, so that `pick` can choose one.
            name: The study's name, with which its experiments' names begin.
            seeds: Each variant is trained with these; by default 1, 2 and 3.
            start_from: As for `add`.
            **options: As for `add`. They hold for every variant.

        Example:
            >>> study = project.add_study("fashion_resnet8", {"label_smoothing": [0, 0.1]})
            >>> project.reproduce(study.name)
            >>> print(project.study(study.name))
        """
        varied = plain_values(vary)
        for key, values in varied.items():
            if isinstance(values, str) or not isinstance(values, Iterable):
                raise InputError(f"vary: {key} needs a list of values, not {quoted(values)}")
            varied[key] = [plain_values({key: value})[key] for value in values]
        with rooted_at(self.root):
            draft = draft_study(
                recipe,
                varied,
                plain_values(options),
                name=name,
                seeds=seeds,
                start_from=start_from,
                one_at_a_time=one_at_a_time,
                pick=pick,
            )
            draft.write()
        return draft

    def pick(self, study: str) -> AddedWinner:
        """Add the best variant of a finished study as an experiment on fresh seeds, and return it.

        The study must compare on a held-out split. `reproduce` then scores the winner on the test
        set.
        """
        found = self.study(study)
        with self._opened() as params:
            return add_winner(params, found)

    def remove(self, *names: str) -> list[str]:
        """Take experiments or studies out of the project, and return the experiments that went.

        Their runs stay in the store until `clean`.
        """
        with rooted_at(self.root):
            gone = remove_experiments(names)
            read_params().warn_of_unused_baselines()
        return gone

    def clean(self, dry_run: bool = False) -> Cleanup:
        """Free the outputs, runs and cached files that nothing refers to, and return which.

        Its paths are relative to the root. With `dry_run`, nothing is deleted.
        """
        with rooted_at(self.root):
            return clean(dry_run)

    def reproduce(self, *experiments: str) -> list[Outcome]:
        """Run `dvc repro` for these experiments, or for all, and return their outcomes.

        Its output is printed as it comes. A stage that fails raises a `RunError`; a claim that is
        missed does not, which is what `check` is for. An interrupt saves the running training.

        Example:
            >>> (outcome,) = project.reproduce("quickstart")
            >>> outcome.verdict == "reproduced"
        """
        with self._opened() as params, holding_project(), Dvc() as dvc:
            chosen = params.chosen(experiments)
            for name in chosen:
                note_ending(name, None, params.paths)
            try:
                if experiments:
                    dvc.run(["repro", *map(last_stage, chosen)], print)
                    dvc.run(["repro", "--single-item", REPORT], print)
                else:
                    dvc.run(["repro"], print)
            except (InputError, RunError) as error:
                raise RunError(f"`dvc repro` failed: {error}") from None
        return self.outcomes(*chosen)

    def decide(self, name: str, max_seeds: int = USUAL_MAX_SEEDS) -> Outcome:
        """Add seeds to an experiment and run them, a wave at a time, and return its last outcome.

        It stops when the verdict is decided, at `max_seeds` seeds in all, or when the published
        figure's own noise keeps the verdict open and the seeds have settled what they can.

        Example:
            >>> print(project.decide("quickstart", max_seeds=12))
        """
        if not (isinstance(max_seeds, int) and 0 < max_seeds <= MAX_SEEDS):
            raise InputError(f"max_seeds = {quoted(max_seeds)}: expected 1 to {MAX_SEEDS:,}")
        outcome = self.outcome(name)
        if not (outcome.claim or ProjectPaths(self.root).baseline_file(name).is_file()):
            with self._opened() as params:
                params.recipe(name)  # The claim of a recipe that cannot be read is left out.
            raise InputError(f"{name} has no claim to decide; write one in configs/claims/")
        if outcome.verdict in (Verdict.NOT_RUN, Verdict.FAILED):
            (outcome,) = self.reproduce(name)
        while True:
            have = len(outcome.seeds)
            if (wave := next_wave(outcome.judgement, have, max_seeds)).seeds == have:
                print(f"{name}: stopping at {have} seed{'s' * (have > 1)}, since {wave.why}.")
                return outcome
            print(f"{name}: going from {have} to {wave.seeds} seeds, since {wave.why}.", flush=True)
            first = max(outcome.seeds) + 1
            with rooted_at(self.root), editing_project():
                add_seeds(read_params(), name, range(first, first + wave.seeds - have), "deciding")
            (outcome,) = self.reproduce(name)

    def outcome(self, name: str) -> Outcome:
        """Return an experiment's results beside its claim. `str()` of it gives the verdict."""
        with self._opened() as params:
            params.warn_of_unused_baselines()
            return self._judged(params, name)

    def outcomes(self, *names: str) -> list[Outcome]:
        """Return the outcomes of these experiments, or of all, from the last `reproduce`."""
        with self._opened() as params:
            params.warn_of_unused_baselines()
            return [self._judged(params, name) for name in params.chosen(names)]

    def check(self, *names: str) -> list[Outcome]:
        """Return what `outcomes` does, or raise a `RunError` unless each claim is reproduced."""
        outcomes = self.outcomes(*names)
        with self._opened() as params:
            require_reproduced(outcomes, params.variants)
        return outcomes

    def compare(
        self, a: str, b: str, *, metric: str | None = None, margin: float | None = None
    ) -> Comparison:
        """Return experiment `a` against experiment `b`, as `reprotrain.compare` describes it."""
        with self._opened() as params:
            return compare_experiments(params, a, b, partial(self._judged, params), metric, margin)

    def study(self, name: str) -> Study:
        """Return a study's variants and comparisons. `str()` of it gives the answer."""
        with self._opened() as params:
            return project_study(params, name, partial(self._judged, params))

    def summary(self) -> pd.DataFrame:
        """Return a row for each experiment, with the columns of reports/summary.csv."""
        if not (outcomes := self.outcomes()):
            return pd.DataFrame()
        with self._opened() as params:
            table = io.StringIO(summary_csv(outcomes, studies_among(params, outcomes)))
        # Names such as NA are not missing values.
        return pd.read_csv(table, keep_default_na=False, na_values=[""])

    def runs(self, name: str) -> list[Run]:
        """Return an experiment's finished runs, in the order of its seeds.

        Each one's verdict is that of the whole experiment. A run that is outdated, because the
        experiment has changed since, is left out.
        """
        judge, runs = partial(self.outcome, name), []
        for finished in judge().runs:
            validation = ProjectPaths(self.root).validation_folder(name, finished.record.seed)
            runs.append(Run(finished.folder.path, validation, judge, home=self.root))
        return runs

    def accept(self, name: str) -> Path:
        """Make an experiment's result the baseline for its later runs, and return the new file."""
        with self._opened() as params:
            return self.root / accept_baseline(params, name)

    def record(self, name: str | None = None, costs: bool = False) -> RecordUpdate:
        """Copy an experiment or a study to reports/reproductions/, and renew the page there.

        Args:
            name: The experiment or study. Without one, the entries there are only judged again.
            costs: Whether to count each claim's operations anew, which loads TensorFlow.
        """
        with self._opened() as params:
            return update_record(params, name, partial(self._judged, params), costs)

    @contextmanager
    def _opened(self) -> Iterator[Params]:
        """A block in which this thread's relative paths and user's modules are the project's."""
        with rooted_at(self.root):
            yield read_params()

    def _judged(self, params: Params, name: str) -> Outcome:
        """Return an experiment's outcome, which no longer depends on the current folder."""
        outcome = project_outcome(params, name)
        runs = (replace(run, folder=RunFolder(self.root / run.folder.path)) for run in outcome.runs)
        outcome = replace(outcome, runs=tuple(runs))
        _ = outcome.departures, outcome.judgement  # These read the project's recipes, once.
        return outcome
