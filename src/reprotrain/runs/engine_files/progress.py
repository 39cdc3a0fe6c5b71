"""The training loop's side of events: it turns what happens into events, and sends them out."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from rich.filesize import decimal

from reprotrain.recipes.plan import Plan
from reprotrain.runs.events import (
    Event,
    Listener,
    Notice,
    RunStarted,
    TrainingEnded,
    UpdatesDone,
    emit,
)
from reprotrain.runs.run_json import RunRecord, Traffic


class Progress:
    """Sends one run's events to the file `log` and to `listeners`."""

    def __init__(self, plan: Plan, log: Path, listeners: Sequence[Listener]) -> None:
        self._plan, self._log, self._total = plan, log, plan.counts.iterations
        self._seed, self._done = plan.options.seed, 0
        self._listeners: list[Listener] = [self._write_line, *listeners]

    def introduce(self, record: RunRecord, image_size: tuple[int, int] | None = None) -> None:
        """Say what is about to be trained and on which devices, and warn of likely mistakes.

        `image_size` is the height and width of the images that the model gets, if it gets any.
        """
        plan, options, layout = self._plan, self._plan.options, record.engine_layout
        self._seed = record.seed
        if not options.linear_probe:
            self.say(f" Batch Size: {plan.global_batch_size}")
        if image_size:
            self.say(f" Image Size: {image_size[0]}x{image_size[1]}")
        self.say(f" Total Parameters:{plan.parameters}")
        length = "a linear probe" if options.linear_probe else f"{self._total} updates"
        self.say(f" Seed {record.seed}, {length}, precision {layout.precision}")
        if layout.workers > 1:
            self.say(f" Workers: {layout.workers}, combined by {options.combining}")
        self.say(f" Executor: {layout.executor_text}")
        for number, shard in enumerate(layout.shards):
            self.say(f" Shard {number} on {shard.device}: {shard.pieces[0]} to {shard.pieces[-1]}")
        for key, reason in plan.unused.items():
            self.say(f" Unused: {key} ({reason})")
        for notice in plan.notices:
            self.warn(notice)
        if options.lacks_workers:
            needed = options.replica_groups
            self.warn(
                f"{options.combining} acts between workers, and {needed} replicas "
                f"share {layout.workers}; --workers {needed} gives the stated maths"
            )
        if plan.counts.warmup_iterations >= self._total > 0:
            self.warn("the run ends before its warm-up does; warmup_epochs sets that")

    @contextmanager
    def showing(self, done: int) -> Iterator[None]:
        """The block in which updates run, after `done` earlier ones. Its start and end are told."""
        self._done = done
        self.tell(
            RunStarted(folder=self._log.parent, seed=self._seed, done=done, total=self._total)
        )
        try:
            yield
        finally:
            self.tell(TrainingEnded(done=self._done, total=self._total))

    def advance(self, done: int, totals: Mapping[str, float], seconds_each: float) -> None:
        """Tell that `done` updates have run. `totals` has the last one's loss sum and count."""
        self._done = done
        self.tell(
            UpdatesDone(
                done=done,
                total=self._total,
                epoch=self._plan.epoch(done),
                loss=totals["loss/sum"] / totals["loss/count"],
                samples_per_second=self._plan.global_batch_size / seconds_each,
                sample_name=self._plan.data.sample_name,
            )
        )

    def sum_up(self, seconds: float, traffic: Traffic, input_wait_share: float | None) -> None:
        """Say how much of `seconds` of training went in waiting for input, or for other workers."""
        if input_wait_share is not None:
            self.say(f"Training spent {input_wait_share:.0%} of its time waiting for input")
        if traffic.sent_bytes:
            self.say(
                f"Worker 0 sent {decimal(traffic.sent_bytes)} and waited for "
                f"{traffic.waiting_seconds:.1f} of {seconds:.1f} seconds"
            )

    def say(self, line: str) -> None:
        """Tell a remark for the user to read."""
        self.tell(Notice(text=line))

    def warn(self, message: str) -> None:
        """Tell a warning for the user to read."""
        self.tell(Notice(text=message, is_warning=True))

    def tell(self, event: Event) -> None:
        """Send out an event as one of this run's."""
        emit(event.model_copy(update={"seed": self._seed}), self._listeners)

    def _write_line(self, event: Event) -> None:
        if line := str(event):
            with self._log.open("a", encoding="utf-8") as log:
                log.write(line + "\n")
