"""The one training loop. It owns data, rates, logs and saving; an executor runs the updates."""

import bisect
import math
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from reprotrain.base.arrays import Arrays
from reprotrain.base.errors import RunError, StopRequestError
from reprotrain.base.machine.signals import STOP_SIGNALS, handling_signals
from reprotrain.data.store.reader import Store
from reprotrain.engine.checkpointer import Checkpointer
from reprotrain.engine.executor import Executor, UpdateResult
from reprotrain.engine.local.variables import slot_name
from reprotrain.engine.program import Program
from reprotrain.engine.replay.probes import ProbeRecorder
from reprotrain.optim.averaging import BEGUN, SLOW
from reprotrain.optim.lr_schedules import learning_rates
from reprotrain.recipes.counts import log_iterations
from reprotrain.recipes.plan import Plan
from reprotrain.runs.engine_files.checkpoints import Checkpoint
from reprotrain.runs.engine_files.progress import Progress
from reprotrain.runs.engine_files.snapshots import Snapshot, Snapshots
from reprotrain.runs.engine_files.training_csv import TrainingLog, TrainingRow
from reprotrain.runs.events import CheckpointSaved, RowLogged
from reprotrain.runs.folder import RunFolder
from reprotrain.runs.run_json import Traffic
from reprotrain.runs.skipped_updates import skipped_in_log, too_many_skipped

# Enough for dynamic loss scaling to come down from its largest factor.
MAX_SKIPPED_IN_A_ROW = 25
# Calls are kept this short so that the bar moves and a signal is answered. No maths depends on it.
_SECONDS_PER_CALL = 0.5
_UPDATES_BEFORE_STALL_WARNING = 200


class TrainingLoop:
    """Drives an executor through a plan's updates, and logs, saves and resumes the run.

    It tells what happens through `progress`. SIGTERM, Ctrl-C or an exception from a listener ends
    the run with a snapshot, from which the same call resumes.

    `program` is the model and its task, and `store` the prepared data. `probes` saves the few
    numbers by which later code can check that it repeats this run.
    """

    def __init__(
        self,
        program: Program,
        plan: Plan,
        store: Store,
        folder: RunFolder,
        executor: Executor,
        progress: Progress,
        checkpointer: Checkpointer,
        probes: ProbeRecorder,
    ) -> None:
        self._program, self._plan, self._store, self._folder = program, plan, store, folder
        self._executor, self._progress = executor, progress
        self._log = TrainingLog(plan, program.task.columns)
        self._checkpointer, self._probes = checkpointer, probes
        self._snapshots = Snapshots(folder.scratch)
        self._snapshot_time = time.monotonic()
        self._warned_of_stall = False
        self.done = 0
        # The updates whose gradient was not finite, but for those that lowered the loss scale.
        self.skipped_updates = 0
        self._skipped_in_a_row = 0

    def run(self, seed: int) -> None:
        """Continue from the newest good snapshot, or else from the start, to the last update."""
        plan = self._plan
        self._resume()
        rows, checkpoints = set(log_iterations(plan.counts)), set(self._checkpointer.iterations)
        pauses = sorted(rows | checkpoints | {self._probes.first_updates})
        # A run that only validates may have no training data.
        stream = (
            self._program.stream(self._store, seed, self.done) if checkpoints - {0} else iter(())
        )
        call_length = 1
        with _stop_requests() as stop, self._progress.showing(self.done):
            while self.done < plan.counts.iterations:
                end = min(pauses[bisect.bisect(pauses, self.done)], self.done + call_length)
                rates = learning_rates(plan.options, plan.counts, range(self.done, end))
                start, waited = time.perf_counter(), self._executor.input_seconds
                results = self._executor.run(stream, self.done, rates)
                seconds, waited = time.perf_counter() - start, self._executor.input_seconds - waited
                if self._log.state.input_seconds is not None:
                    self._log.state.input_seconds += min(waited, seconds)
                seconds_each = seconds / len(results)
                for result in results:
                    self._count_update(result, seconds_each)
                self._probes.after_updates(self.done, results)
                row = self._log_row(rates[-1]) if self.done in rows else None
                try:
                    self._report_progress(results[-1], seconds_each, row)
                except Exception:
                    self._save(self.done in checkpoints, stopping=True)
                    raise
                self._save(self.done in checkpoints, stopping := stop.is_set())
                if stopping:
                    raise self._stopped()
                if self.done in checkpoints:
                    self._score(stop)
                    if not self._skipped_in_a_row:
                        self._checkpointer.prune(self.done)
                call_length = min(
                    math.ceil(_SECONDS_PER_CALL / seconds_each), plan.counts.call_length
                )
        averages = {name: self._weights(name) for name in plan.options.moving_averages}
        self._checkpointer.finish(weights := self._weights(), averages)
        self._score()
        self._probes.finish(weights)
        if too_many_skipped(self.skipped_updates, self.done):
            self._progress.warn(
                f"the run has failed: {self.skipped_updates:,} of its {self.done:,} updates were "
                "skipped. Try a lower learning rate or, in float16, --dynamic-loss-scaling"
            )

    @property
    def seconds(self) -> float:
        """The time spent in updates, including those from before the run was resumed."""
        return self._log.state.total_time

    @property
    def input_wait_share(self) -> float | None:
        """The fraction of `seconds` in which the devices stood idle for input, if it is known."""
        waited = self._log.state.input_seconds
        return None if waited is None or not self.seconds else round(waited / self.seconds, 4)

    @property
    def traffic(self) -> Traffic:
        """What this worker has sent to other workers, and how long it has waited for them."""
        return self._log.state.traffic

    def _weights(self, average: str | None = None) -> Arrays:
        """The weights to save: a moving average, or else the slow ones under lookahead."""
        weights = self._executor.weights()
        if slot := average or (self._plan.options.lookahead_every and SLOW):
            state = self._executor.state()
            begun = (name for name in weights if state.get(slot_name(name, BEGUN)))
            weights |= {name: state[slot_name(name, slot)] for name in list(begun)}
        return weights

    def _resume(self) -> None:
        snapshot = self._snapshots.newest(warn=self._progress.warn)
        if snapshot is None:
            weights = self._executor.weights()
            self._checkpointer.keep_frozen(weights, self._program.trained)
            self._checkpointer.save(0, weights)
        else:
            self._progress.say(
                f"Restoring training from latest checkpoint: {self._snapshots.path(snapshot.done)}"
            )
            self.done, self._skipped_in_a_row = snapshot.done, snapshot.skipped_in_a_row
            self.skipped_updates = (
                skipped_in_log(self._folder, self.done)
                if snapshot.skipped is None
                else snapshot.skipped
            )
            self._executor.load_state(snapshot.executor)
            self._checkpointer.recall_frozen()
            self._checkpointer.averages.state = snapshot.averages
            self._log.state = snapshot.history
        # Rows from after the snapshot are about to be written again.
        self._log.write(self._folder.training_csv)

    def _count_update(self, result: UpdateResult, seconds: float) -> None:
        self.done += 1
        self._log.add(result.totals if result.applied else {}, seconds)
        self._log.state.traffic += result.traffic
        self._skipped_in_a_row = 0 if result.applied else self._skipped_in_a_row + 1
        if result.applied:
            return
        # The scale only enters the backward pass, so it is not to blame for the loss.
        if result.lowered_scale and math.isfinite(result.totals["loss/sum"]):
            self._progress.say(f"Update {self.done} overflowed, so the loss scale is halved")
        else:
            self.skipped_updates += 1
            self._progress.warn(f"update {self.done} was skipped: its gradient is not finite")
        # A run that ends while it is skipping has not recovered either.
        at_end = self.done == self._plan.counts.iterations
        if self._skipped_in_a_row >= (min(2, self.done) if at_end else MAX_SKIPPED_IN_A_ROW):
            raise RunError(
                f"the gradient was NaN or infinite in the {self._skipped_in_a_row} updates up to "
                f"{self.done}. The last good checkpoint is kept in {self._folder.path}. "
                "Try a lower learning rate or, in float16, --dynamic-loss-scaling"
            )

    def _log_row(self, rate: float) -> TrainingRow:
        row = self._log.close_row(self.done, rate)
        self._log.append_last(self._folder.training_csv)
        return row

    def _report_progress(
        self, latest: UpdateResult, seconds_each: float, row: TrainingRow | None
    ) -> None:
        self._progress.advance(self.done, latest.totals, seconds_each)
        if not row:
            return
        total, name = self._plan.steps, self._plan.data.sample_name
        self._progress.tell(RowLogged(row=row, total=total, sample_name=name))
        chance = self._program.task.chance_loss
        # A stuck loss can be above that of guessing, where a model has more logits than classes.
        stalled = min(row["loss_batch"], row["loss_avg"]) >= 0.995 * chance
        if stalled and self.done >= _UPDATES_BEFORE_STALL_WARNING and not self._warned_of_stall:
            self._progress.warn(
                f"the loss is stuck at {row['loss_avg']:.3f}, where guessing gets {chance:.3f}"
            )
            self._warned_of_stall = True

    def _save(self, checkpoint: bool, stopping: bool) -> None:
        if checkpoint:
            self._checkpointer.save(self.done, self._weights())
            self._folder.save_timeline(self._executor.timeline())
        due = time.monotonic() - self._snapshot_time >= self._plan.options.snapshot_seconds
        if checkpoint or due or stopping:
            self._snapshots.save(
                Snapshot(
                    done=self.done,
                    skipped_in_a_row=self._skipped_in_a_row,
                    skipped=self.skipped_updates,
                    history=self._log.state,
                    executor=self._executor.state(),
                    averages=self._checkpointer.averages.state,
                ),
                self._checkpointer.frozen,
            )
            self._snapshot_time = time.monotonic()
        if checkpoint:
            path = self._folder.checkpoint(Checkpoint.at(self.done).name)
            self._progress.tell(CheckpointSaved(path=path, iteration=self.done))

    def _score(self, stop: threading.Event | None = None) -> None:
        """Score new checkpoints. A snapshot was just saved, so a `stop` need not wait for that."""

        def interruption() -> None:
            if stop and stop.is_set():
                raise self._stopped()

        for score in self._checkpointer.score(self.done, interruption):
            self._progress.tell(score.event())

    def _stopped(self) -> StopRequestError:
        return StopRequestError(
            f"stopped and saved after update {self.done}; the same command resumes"
        )


@contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """An event that SIGTERM and Ctrl-C set. A second Ctrl-C does not wait for the update's end."""
    stop = threading.Event()

    def request(number: int, _: object) -> None:
        stop.set()
        # The system's handler ends the process, which must not happen to a notebook or a prompt.
        interactive = hasattr(sys, "ps1")
        signal.signal(signal.SIGINT, signal.default_int_handler if interactive else signal.SIG_DFL)

    with handling_signals(STOP_SIGNALS, request):
        yield stop
