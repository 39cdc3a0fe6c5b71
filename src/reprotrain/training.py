"""One run from start to finish: lay the plan out, claim the folder and drive the loop."""

from functools import partial

from reprotrain.arrays import Arrays
from reprotrain.data.store import Store
from reprotrain.engine.backend import Backend, LocalBackend
from reprotrain.engine.checkpointing import Checkpointer
from reprotrain.engine.devices import usable_cores
from reprotrain.engine.evaluation import Evaluator
from reprotrain.engine.loop import TrainingLoop
from reprotrain.engine.program import Program
from reprotrain.engine.starting import check_classes, starting_weights
from reprotrain.errors import InputError
from reprotrain.ipu.backend import IpuBackend
from reprotrain.recipes.fields import Effect
from reprotrain.recipes.plan import Plan
from reprotrain.replicas.group import Group
from reprotrain.runs.board import Board
from reprotrain.runs.folder import RunFolder
from reprotrain.runs.progress import Progress
from reprotrain.runs.provenance import Provenance
from reprotrain.runs.record import RunRecord
from reprotrain.runs.tensor_files import arrays_hash, write_arrays


def backend_for(plan: Plan, group: Group | None = None) -> Backend:
    return IpuBackend(plan) if plan.options.device == "ipu" else LocalBackend(plan, group)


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
    backend = backend_for(plan, group)
    backend.check()
    initial = _initial_weights(plan, backend.program)
    check_classes(plan.options, store.manifest.classes, trains=plan.counts.iterations > 0)
    with folder.claimed():
        if restart:
            folder.clear()
        earlier = folder.earlier_run(plan, seed)
        print(f" Saving to {folder.path}", flush=True)
        if earlier and earlier.finished:
            print("Training had already finished there", flush=True)
            return
        shards = None
        if earlier and _same_layout_options(folder.plan(), plan):
            shards = tuple(shard.pieces for shard in earlier.layout.shards)
        with backend.started(seed, shards) as executor:
            record = RunRecord(
                identity=plan.run_identity(seed, code),
                seed=seed,
                layout=backend.summary(),
                provenance=Provenance.gather(code, usable_cores()),
            )
            folder.begin(plan, record)
            if fitted := backend.program.task.fitted(store):
                write_arrays(folder.fitted_file, fitted, {})
            progress = Progress(plan, folder.log, board)
            progress.introduce(record)
            if initial:
                if plan.options.init_path and len(initial) < len(backend.program.model.weights):
                    progress.say(f" A new head for {plan.data.class_count} classes")
                executor.load_weights(executor.weights() | initial)
            program = backend.program
            evaluator = partial(Evaluator, program, plan, store, group)
            checkpointer = Checkpointer(evaluator, plan, store, folder, progress.say)
            loop = TrainingLoop(program, plan, store, folder, executor, progress, checkpointer)
            loop.run(seed)
        progress.sum_up(loop.seconds, loop.traffic)
        folder.finish(record, loop.seconds, loop.traffic)


def _initial_weights(plan: Plan, program: Program) -> Arrays:
    weights = starting_weights(plan.options, program.model, plan.data.class_count)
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
