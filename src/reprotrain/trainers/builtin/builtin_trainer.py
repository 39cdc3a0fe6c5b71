"""The built-in trainer. Only the methods that build a model load TensorFlow."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from reprotrain.base.atomic import write_file
from reprotrain.data.store.reader import Store
from reprotrain.recipes.catalogue import Recipe
from reprotrain.recipes.datasets import DataSummary
from reprotrain.recipes.plan import Plan
from reprotrain.recipes.plug_ins.user_functions import (
    function_arguments,
    metric_functions,
    plug_in_hashes,
    user_functions,
)
from reprotrain.recipes.run_plan import RunPlan
from reprotrain.recipes.schema.fields import Effect
from reprotrain.runs.engine_files.checkpoints import missing_checkpoint
from reprotrain.runs.engine_files.freshness import plan_code_change, user_code_change
from reprotrain.runs.events import Listener
from reprotrain.runs.folder import RunFolder
from reprotrain.runs.run_json import Replay, RunRecord
from reprotrain.trainers.allocations import ResourceRequest, Resources
from reprotrain.trainers.builtin.engine_options import EngineOptions, check_data, starting_files
from reprotrain.trainers.option_rules import Settings
from reprotrain.trainers.protocol import Needs, SelectedRecipe, Start, Trainer, UserFunctions

if TYPE_CHECKING:
    from reprotrain.report.outcome import Outcome

logger = logging.getLogger(__name__)


class BuiltinTrainer(Trainer[Plan]):
    """Trains recipes on our own engine."""

    recipe_key = None
    options = EngineOptions()

    def select(self, recipe: Recipe | None, overrides: Settings) -> SelectedRecipe:
        from reprotrain.trainers.builtin.selection import Selection

        return Selection(recipe, overrides)

    def make_plan(
        self, recipe: Recipe | None, overrides: Settings, data: Path, start: Start | None = None
    ) -> Plan:
        if start:
            path = {"init_path": start.file.as_posix()}
            # These are the weights that the recipe means only if their own recipe was followed.
            followed = all(departure.comparable for departure in start.plan.deviations)
            is_meant = followed and "init_path" not in overrides
            if recipe and recipe.settings.get("init_path") and is_meant:
                recipe = replace(recipe, settings=recipe.settings | path)
            overrides = overrides | path
        summary = (store := Store(data)).manifest.summary
        check_data(self.options.overlay(recipe.settings if recipe else {}, overrides), summary)
        from reprotrain.engine.planning import make_plan
        from reprotrain.engine.registry import placement_for
        from reprotrain.trainers.builtin.seen_start import with_seen_examples

        plan = make_plan(recipe, overrides, summary, store=store).portable()
        placement_for(plan).check()
        if start:  # Its weights are those of one seed, however little noise this run adds.
            plan = plan.model_copy(update={"seed_is_idle": False})
        return with_seen_examples(plan)

    def seed_plans(self, plan: Plan, starts: Mapping[int, Path]) -> dict[int, Plan]:
        from reprotrain.engine.program import Program
        from reprotrain.engine.starting_weights import starting_weights
        from reprotrain.runs.tensor_files import arrays_hash

        # The weights are a part of a run's identity, and only the model tells which it takes.
        model, plans = Program.build(plan.options, plan.data).model, {}
        for seed, file in starts.items():
            own = plan.with_options(init_path=file.as_posix())
            start = arrays_hash(starting_weights(own.options, model, plan.data.class_count))
            plans[seed] = own.model_copy(update={"init_hash": start})
        return plans

    def preload(self) -> None:
        import reprotrain.engine.evaluation  # noqa: F401

    def train(
        self,
        plan: Plan,
        data: Path,
        folder: RunFolder,
        seed: int,
        listeners: Sequence[Listener],
        code: str,
        validation_code: str | None = None,
    ) -> None:
        from reprotrain.engine.workers.roles import leading
        from reprotrain.trainers.builtin.training import train

        with leading(plan, store := Store(data), plan.options.workers) as group:
            train(
                plan,
                store,
                folder,
                seed,
                code=code,
                group=group,
                listeners=listeners,
                validation_code=validation_code,
            )

    def write_scores(self, run: RunFolder, data: Path, output: Path, code: str) -> bool:
        from reprotrain.runs.engine_files.early_scores import EarlyScores

        run.require_trained_on(Store(data).manifest.summary)
        if not (plan := run.plan_as(Plan)).is_scored:
            write_file(output / "skipped.txt", "The plan switches validation off.\n")
            return True
        if scores := EarlyScores(run, plan, code).complete():
            scores.write(output)
            label, final = run.record().seed, (r for r in scores.rows if r.iteration == plan.steps)
            print(*(f"[seed {label}] {row.line()}" for row in final), sep="\n", flush=True)
        return scores is not None

    def compute_scores(
        self, run: RunFolder, data: Path, output: Path, code: str, listeners: Sequence[Listener]
    ) -> None:
        from reprotrain.engine.evaluation import validate
        from reprotrain.engine.workers.roles import leading

        plan, store = run.plan_as(Plan), Store(data)
        with leading(plan, store, plan.options.workers) as group:
            validate(run, store, output, group, listeners=listeners, validation_code=code)

    def for_scoring(self, plan: Plan) -> Plan:
        return plan.on_device(None)

    def needs(self, plan: Plan) -> Needs:
        workers, device = plan.options.workers, plan.options.device
        return Needs(workers, gpus=workers if device == "gpu" else 0, alone=device == "ipu")

    def demand(self, plan: Plan, cores: int) -> tuple[Resources, ResourceRequest]:
        from reprotrain.trainers.builtin.resource_needs import measure_demand

        return measure_demand(plan, cores)

    def job_memory(self, plan: Plan, cores: int, gpus: int) -> int:
        from reprotrain.trainers.builtin.resource_needs import job_memory

        return job_memory(plan, cores, gpus)

    def files(self, plan: Plan) -> list[Path]:
        return [file for each in plan.options.pretrained_sources for file in starting_files(each)]

    def functions(self, plan: Plan) -> UserFunctions:
        options = plan.options
        arguments = function_arguments(options)
        return UserFunctions(user_functions(options), metric_functions(options), arguments)

    def identities(self, plan: Plan, seed: int) -> list[str]:
        hashes = dict.fromkeys([plan.plug_in_hash, *plug_in_hashes(plan.options)])
        return [plan.model_copy(update={"plug_in_hash": each}).identity(seed) for each in hashes]

    def missing_file(self, run: RunFolder, plan: Plan) -> str | None:
        absent = (file for file in (run.weights, run.training_csv) if not file.is_file())
        return missing_checkpoint(run, plan) or next((f"{f} is missing" for f in absent), None)

    def plan_change(self, plan: Plan) -> str | None:
        return plan_code_change(plan)

    def run_change(self, run: RunFolder) -> str | None:
        return user_code_change(run)

    def needs_replay(self, record: RunRecord, plan: Plan, code: str) -> bool:
        return not record.knows(code, plan.model_hash)

    def republish(self, run: RunFolder, saved: Plan) -> None:
        plan = run.plan_as(Plan)
        if saved.options.values(Effect.LAYOUT) != plan.options.values(Effect.LAYOUT):
            run.timeline_file.unlink(missing_ok=True)
        if saved.counts.log_interval != plan.counts.log_interval:
            logger.warning(
                f"{run.path.name} was trained earlier, and keeps its rows of training.csv, one for "
                f"every {saved.counts.log_interval} updates"
            )

    def replay(
        self, run: RunFolder, scores: Path, data: Callable[[DataSummary], Path], device: str | None
    ) -> Replay:
        plan = run.plan_as(Plan)
        # A plug-in can act late, where no replay looks, so its code must be the same.
        if plan.plug_in_hash not in plug_in_hashes(plan.options):
            return Replay(difference="the code of its plug-ins has changed since it was trained")
        store = Store(data(plan.data))
        from reprotrain.trainers.builtin.training import replay_stored

        device = device or ("auto" if plan.options.device == "ipu" else None)
        return replay_stored(run, plan.on_device(device), store, scores)

    def why_seen(
        self, plan: Plan, earlier: Mapping[str, RunPlan], runs: Iterable[RunFolder], datasets: Path
    ) -> str | None:
        from reprotrain.trainers.builtin.seen_start import why_seen

        return why_seen(plan, earlier, runs, datasets)

    def count_flops(self, recipe: Recipe) -> float | None:
        from reprotrain.trainers.builtin.estimating import run_flops

        return run_flops(recipe)

    def report_sections(self, outcome: "Outcome") -> str:
        from reprotrain.trainers.builtin.pages.report_sections import report_sections

        return report_sections(outcome)
