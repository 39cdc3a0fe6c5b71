"""One run from start to finish: lay the plan out, claim the folder and drive the loop."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from reprotrain.base.arrays import Arrays
from reprotrain.base.errors import InputError
from reprotrain.base.hub import keep_to_commits
from reprotrain.base.machine.cores import usable_cores
from reprotrain.base.machine.worker_job import WorkerJob
from reprotrain.data.store.reader import Store
from reprotrain.engine.backend import Backend
from reprotrain.engine.checkpointer import Checkpointer
from reprotrain.engine.evaluation import Evaluator, validate
from reprotrain.engine.linear_probe.backbone import Backbone
from reprotrain.engine.loop import TrainingLoop
from reprotrain.engine.placement.gpus import gpu_setup
from reprotrain.engine.placement.layout import planned_shards
from reprotrain.engine.program import Program
from reprotrain.engine.registry import backend_for, placement_for
from reprotrain.engine.replay.probes import Prober, ProbeRecorder
from reprotrain.engine.replay.replaying import replay
from reprotrain.engine.starting_weights import (
    check_classes,
    load_starting_weights,
    starting_weights,
)
from reprotrain.engine.workers.group import CollectiveGroup
from reprotrain.engine.workers.roles import leading
from reprotrain.models.registry import family
from reprotrain.recipes.options import Options
from reprotrain.recipes.plan import Plan
from reprotrain.recipes.schema.fields import Effect
from reprotrain.runs.engine_files.checkpoints import Checkpoint, read_any_weights
from reprotrain.runs.engine_files.early_scores import EarlyScores
from reprotrain.runs.engine_files.freshness import CodeRecorder, plan_code_change, user_code_change
from reprotrain.runs.engine_files.linear_probe_fit import LinearProbeFit
from reprotrain.runs.engine_files.progress import Progress
from reprotrain.runs.events import Event, Listener, Notice, Validated, emit
from reprotrain.runs.folder import RunFolder
from reprotrain.runs.listeners import TensorBoardFile, progress_display
from reprotrain.runs.run_json import LayoutSummary, Provenance, Replay, RunRecord, Traffic
from reprotrain.runs.tensor_files import arrays_hash, write_arrays
from reprotrain.user_code.fingerprint import code_fingerprint
from reprotrain.user_code.observer import observing
from reprotrain.user_code.pickled import is_in_place


@observing()
def train(
    plan: Plan,
    store: Store,
    folder: RunFolder,
    seed: int,
    *,
    code: str,
    restart: bool = False,
    group: CollectiveGroup | None = None,
    listeners: Sequence[Listener] | None = None,
    validation_code: str | None = None,
) -> None:
    """Train `plan` in `folder`, or keep or continue the same run there.

    `code` is the fingerprint of the training code. A run that other such code began is replayed.
    Events go to `listeners`; without any given, progress is shown as suits this process.
    Given the fingerprint `validation_code`, checkpoints are scored as they are saved.
    """
    if change := plan_code_change(plan):
        raise InputError(f"{change} since the plan was made")
    recorder = CodeRecorder(plan, folder, store.folder)
    audience: list[Listener] = [
        recorder,
        *([progress_display()] if listeners is None else listeners),
    ]

    def say(text: str) -> None:
        emit(Notice(text=text, seed=seed), audience)

    # Looked up before the folder is claimed, since TensorFlow's first operation fixes its threads.
    expected = None if restart else _expected_layout(plan, folder, seed, code)
    backend = placement_for(plan, group, expected)
    backend.check()
    initial = initial_weights(plan, backend.program)
    check_classes(plan.options, store.manifest.classes, trains=plan.counts.iterations > 0)
    planned = backend.summary()
    gpus = gpu_setup([shard.device for shard in planned.shards])
    provenance = Provenance.gather(code, usable_cores(), plan.model_hash, planned.precision, gpus)
    with folder.claimed():
        if restart:
            folder.clear()
        say(f" Saving to {folder.path}")
        replayed = partial(_replay, plan, store, backend=backend, initial=initial, group=group)
        earlier = _earlier_run(plan, folder, seed, provenance, recorder, replayed, say)
        if earlier and earlier.finished:
            say("Training had already finished there")
            return

        def begin(program: Program, layout: LayoutSummary) -> tuple[RunRecord, Progress]:
            identity = plan.identity(seed)
            record = RunRecord(identity=identity, seed=seed, layout=layout, provenance=provenance)
            if earlier:
                record = earlier.touched_by(provenance, "resumed").changed(
                    identity=identity, layout=layout
                )
            if plan.options.linear_probe:
                record = record.changed(files=(LinearProbeFit.FILE,))
            folder.begin(plan, record := recorder.begun(record))
            if fitted := program.task.fitted(store):
                write_arrays(folder.fitted_file, fitted, {})
            progress = Progress(plan, folder.log, audience)
            progress.introduce(record, program.image_size)
            if gpus:
                progress.say(f" GPUs: {gpus}")
            return record, progress

        early = partial(_early_scores, plan, folder, validation_code)
        if isinstance(backend, Backbone):
            from reprotrain.engine.linear_probe.head_fitting import HeadFitting

            record, progress = begin(backend.program, planned)
            fitting = HeadFitting(plan, store, folder, progress)
            marks = fitting.run(backend, initial, early())
            folder.finish(recorder.ended(record).changed(marks=marks), fitting.seconds, Traffic())
            return
        kept = _layout_to_keep(plan, folder) if earlier else None
        if kept != expected:
            backend = backend_for(plan, group, kept)
        with backend.started(seed, kept.shard_pieces if kept else None) as executor:
            record, progress = begin(backend.program, backend.summary())
            if advice := backend.describe().advice:
                progress.warn(advice)
            program = backend.program
            if plan.options.init_path and 0 < len(initial) < len(program.model.weights):
                progress.say(f" A new head for {plan.data.class_count} classes")
            load_starting_weights(executor, program, store, seed, initial)
            evaluator = partial(Evaluator, program, plan, store, group)
            checkpointer = Checkpointer(evaluator, plan, store, folder, progress.say, early())
            prober = Prober(program, plan, store, seed)
            probes = ProbeRecorder(prober, plan, folder, executor, resuming=earlier is not None)
            loop = TrainingLoop(
                program, plan, store, folder, executor, progress, checkpointer, probes
            )
            loop.run(seed)
        progress.sum_up(loop.seconds, loop.traffic, loop.input_wait_share)
        record = recorder.ended(record).changed(
            skipped_updates=loop.skipped_updates, input_wait_share=loop.input_wait_share
        )
        folder.finish(record, loop.seconds, loop.traffic)


def train_and_validate(
    plan: Plan,
    store: Store,
    listeners: Sequence[Listener],
    job: WorkerJob | None = None,
    temporary: Path | None = None,
) -> RunFolder:
    """Train and validate a run outside a project, and return the folder that its options chose.

    This process leads the plan's workers, or those of `job`. A new folder is made in `temporary`
    if that is given, and otherwise in `log_dir`.
    """
    options, code = plan.options, code_fingerprint([__name__])
    folder, seed = _chosen_folder(options, temporary), options.seed
    if options.tensorboard_logdir:
        listeners = [TensorBoardFile(Path(options.tensorboard_logdir), plan, seed), *listeners]
    told: set[str] = set()

    def note_scores(event: Event) -> None:
        if isinstance(event, Validated):
            told.add(event.name)

    with leading(plan, store, options.workers, job) as group:
        run = partial(train, plan, store, folder, seed, code=code, restart=options.restart)
        run(group=group, listeners=[*listeners, note_scores], validation_code=code)
        if options.validation:
            validate(folder, store, folder.path, group, options.device, listeners, code, told)
    return folder


def replay_stored(run: RunFolder, plan: Plan, store: Store, scores: Path) -> Replay:
    """Replay a run by itself, on this machine. Its validation files are in the folder `scores`."""
    if not plan.options.workers_are_maths:
        plan = plan.with_options(workers=1)
    program = Program.build(plan.options, plan.data)
    plan = plan.model_copy(update={"shards": planned_shards(program)})
    first_checkpoint, used_first_checkpoint = run.checkpoint(Checkpoint.at(0).name), False
    initial: Arrays | None
    try:
        initial = initial_weights(plan, program)
    except InputError:
        used_first_checkpoint = first_checkpoint.is_file()
        initial = read_any_weights(first_checkpoint) if used_first_checkpoint else None
    with leading(plan, store, plan.options.workers) as group:
        backend = placement_for(plan, group, run.record().engine_layout)
        found = _replay(plan, store, run, backend, initial, group, scores)
    if used_first_checkpoint and "the initial weights" in found.agreed:
        found.agreed.remove("the initial weights")
        found.skipped.append("the initial weights: their source is not at hand, so ckpt-0 was used")
    return found


def _replay(
    plan: Plan,
    store: Store,
    run: RunFolder,
    backend: Backend | Backbone,
    initial: Arrays | None,
    group: CollectiveGroup | None,
    scores: Path | None = None,
) -> Replay:
    if not isinstance(backend, Backbone):
        return replay(plan, store, run, backend, initial, group, scores)
    from reprotrain.engine.linear_probe.linear_replay import replay_linear_probe

    return replay_linear_probe(plan, store, run, backend, initial, scores or run.path)


def _early_scores(plan: Plan, folder: RunFolder, code: str | None) -> EarlyScores | None:
    # IPUs would stand idle while their host validates.
    if code and plan.options.validation and plan.options.device != "ipu":
        return EarlyScores(folder, plan, code)
    return None


def _chosen_folder(options: Options, temporary: Path | None) -> RunFolder:
    if chosen := options.restore_path or options.logs_path:
        if not options.logs:
            raise InputError(f"--no-logs keeps no run folder, so it cannot use {chosen}")
        return RunFolder(Path(chosen).expanduser())
    name = "_".join(filter(None, [family(options.model).run_name(options), options.name_suffix]))
    return RunFolder.new(temporary or Path(options.log_dir).expanduser(), name)


def _earlier_run(
    plan: Plan,
    folder: RunFolder,
    seed: int,
    provenance: Provenance,
    recorder: CodeRecorder,
    replayed: Callable[[RunFolder], Replay],
    say: Callable[[str], None],
) -> RunRecord | None:
    """Move the best earlier run into `folder` and return its record, or None if none will do.

    None will do that other code of the user's made. One that other code of ours made will do only
    if its replay agrees.
    """
    for candidate in folder.candidates(plan, seed, provenance.code):
        record = candidate.record()
        if not (record.finished or candidate.has_snapshot()):
            continue
        if change := user_code_change(candidate):
            folder.turn_down(candidate, change)
            continue
        changed = not record.knows(provenance.code, provenance.model)
        # The hash of a function defined in place leaves out the weights of layers that it shares.
        if changed or is_in_place(plan.options.model):
            say(f"The code {'has' if changed else 'may have'} changed; replaying {candidate.path}")
            if difference := replayed(candidate).difference or recorder.doubt_about(candidate):
                folder.turn_down(candidate, difference)
                continue
            say("The replay agrees, so the run stands")
            record = recorder.updated(record.touched_by(provenance, "replayed"))
        saved = candidate.plan_as(Plan)
        if (renewed := saved.with_code_of(plan)) != saved or record != candidate.record():
            if renewed.plug_in_hash != saved.plug_in_hash:
                record = record.changed(identity=renewed.identity(seed))
            candidate.begin(renewed, record)
        folder.take_over(candidate)
        return record
    return None


def initial_weights(plan: Plan, program: Program) -> Arrays:
    """The starting weights that do not come from the seed, checked against the plan's hash."""
    keep_to_commits(plan.hub_commits)
    weights = starting_weights(plan.options, program.model, plan.data.class_count)
    if weights and arrays_hash(weights) != plan.init_hash:
        source = (
            f"init_path {plan.options.init_path}"
            if plan.options.init_path
            else "a pretrained model"
        )
        raise InputError(f"{source} has changed since the plan was made")
    return weights


def _expected_layout(plan: Plan, folder: RunFolder, seed: int, code: str) -> LayoutSummary | None:
    """The layout of the earlier run that will most likely be continued or replayed, if any."""
    with suppress(InputError):  # It is raised again once the folder is claimed.
        for candidate in folder.candidates(plan, seed, code):
            return _layout_to_keep(plan, candidate)
    return None


def _layout_to_keep(plan: Plan, run: RunFolder) -> LayoutSummary | None:
    """The layout that `run` has had so far, unless `plan` asks for another."""
    layout = run.record().engine_layout
    before, now = (each.options.values(Effect.LAYOUT) for each in (run.plan_as(Plan), plan))
    same_executor = now.pop("executor", "auto") in ("auto", layout.executor)
    same_options = all(before.get(key) == value for key, value in now.items())
    return layout if same_executor and same_options else None
