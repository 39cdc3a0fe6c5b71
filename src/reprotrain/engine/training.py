"""One run from start to finish: lay the plan out, claim the folder and drive the loop."""

from functools import partial

from reprotrain.data.store import Store
from reprotrain.engine.checkpointing import Checkpointer
from reprotrain.engine.devices import usable_cores
from reprotrain.engine.evaluation import Evaluator
from reprotrain.engine.executor import Executor
from reprotrain.engine.layout import fitting_layout, fold, open_layout_devices, tuned_layout
from reprotrain.engine.loop import TrainingLoop
from reprotrain.engine.pipeline import Pipeline
from reprotrain.engine.program import Program
from reprotrain.engine.shared_executor import SharedExecutor
from reprotrain.engine.starting import starting_weights
from reprotrain.errors import InputError
from reprotrain.recipes.fields import Effect
from reprotrain.recipes.plan import Plan
from reprotrain.replicas.group import Group
from reprotrain.runs.board import Board
from reprotrain.runs.folder import RunFolder
from reprotrain.runs.progress import Progress
from reprotrain.runs.provenance import Provenance
from reprotrain.runs.record import RunRecord
from reprotrain.runs.tensor_files import Arrays, arrays_hash


def train(
    plan: Plan,
    store: Store,
    folder: RunFolder,
    seed: int,
    *,
    code: str,
    restart: bool = False,
    group: Group | None = None,
    board: Board | None = None,
) -> None:
    """Train `plan` in `folder`, or continue the same run there. `code` fingerprints the code."""
    layout = fitting_layout(plan, group.job if group else None)
    if plan.options.workers != (group.size if group else 1):
        raise ValueError(f"the plan is for {plan.options.workers} workers; see `leading`")
    initial = _initial_weights(plan, layout.program)
    with folder.claimed():
        if restart:
            folder.clear()
        earlier = folder.earlier_run(plan, seed)
        print(f" Saving to {folder.path}", flush=True)
        if earlier and earlier.finished:
            print("Training had already finished there", flush=True)
            return
        devices = open_layout_devices(layout)
        if earlier and _same_layout_options(folder.plan(), plan):
            # Splits that were timed once are kept, since other ones could round differently.
            shards = tuple(shard.pieces for shard in earlier.layout.shards)
            layout = fold(layout.program, shards, layout.machine)
        else:
            layout = tuned_layout(layout, devices[0])
        record = RunRecord(
            identity=plan.run_identity(seed, code),
            seed=seed,
            layout=layout.summary(),
            provenance=Provenance.gather(code, usable_cores()),
        )
        folder.begin(plan, record)
        progress = Progress(plan, folder.log, board)
        progress.introduce(record)
        executor: Executor = (
            SharedExecutor(layout, devices, seed, group)
            if group
            else Pipeline(layout, devices, seed)
        )
        if initial:
            executor.load_weights(executor.weights() | initial)
        evaluator = partial(Evaluator, layout.program, plan, store, group)
        checkpointer = Checkpointer(evaluator, plan, store, folder, progress.say)
        loop = TrainingLoop(layout.program, plan, store, folder, executor, progress, checkpointer)
        loop.run(seed)
        progress.sum_up(loop.seconds, loop.traffic)
        folder.finish(record, loop.seconds, loop.traffic)


def _initial_weights(plan: Plan, program: Program) -> Arrays:
    weights = starting_weights(plan.options, program.model)
    if weights and arrays_hash(weights) != plan.init_hash:
        source = (
            f"init_path {plan.options.init_path}"
            if plan.options.init_path
            else "a pretrained model"
        )
        raise InputError(f"{source} has changed since the plan was made")
    return weights


def _same_layout_options(one: Plan, other: Plan) -> bool:
    return one.options.values(Effect.LAYOUT) == other.options.values(Effect.LAYOUT)
