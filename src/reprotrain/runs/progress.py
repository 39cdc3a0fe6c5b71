"""What a run tells its user: a bar on a terminal, plain lines elsewhere, and log.txt always."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

from rich import progress as bars
from rich.console import Console
from rich.filesize import decimal

from reprotrain.recipes.plan import Plan
from reprotrain.runs.board import Board
from reprotrain.runs.history import Row
from reprotrain.runs.record import RunRecord, Traffic


class Progress:
    def __init__(self, plan: Plan, log: Path, board: Board | None = None) -> None:
        self._plan, self._log, self._board = plan, log, board
        self._bar = bars.Progress(
            bars.TextColumn("epoch {task.fields[epoch]:.2f}"),
            bars.BarColumn(),
            bars.TaskProgressColumn(),
            bars.TextColumn("loss {task.fields[loss]:.3f}"),
            bars.TextColumn("{task.fields[speed]:,.0f} " + f"{plan.data.sample_name}/s"),
            bars.TimeRemainingColumn(elapsed_when_finished=True),
            console=Console(),
            disable=not sys.stdout.isatty(),
            refresh_per_second=2,
        )
        self._task = self._bar.add_task("", total=plan.counts.iterations, epoch=0, loss=0, speed=0)

    def introduce(self, record: RunRecord) -> None:
        plan, layout = self._plan, record.layout
        self.say(f" Batch Size: {plan.global_batch_size}")
        if not plan.options.unmet_need("image_size"):
            self.say(f" Image Size: {plan.options.image_size}x{plan.options.image_size}")
        self.say(f" Total Parameters:{plan.parameters}")
        self.say(
            f" Seed {record.seed}, {plan.counts.iterations} updates, precision {layout.precision}"
        )
        if layout.workers > 1:
            self.say(f" Workers: {layout.workers}, combined by {plan.options.combining}")
        for number, shard in enumerate(layout.shards):
            self.say(f" Shard {number} on {shard.device}: {shard.pieces[0]} to {shard.pieces[-1]}")
        for key, reason in plan.unused.items():
            self.say(f" Unused: {key} ({reason})")
        if plan.options.lacks_workers:
            self.warn(
                f"{plan.options.combining} acts between workers, and {plan.options.replica_groups} replicas "
                f"share {layout.workers}; --workers {plan.options.replica_groups} gives the stated maths"
            )
        if plan.counts.warmup_iterations >= plan.counts.iterations > 0:
            self.warn("the run ends before its warm-up does; warmup_epochs sets that")

    @contextmanager
    def showing(self, done: int) -> Iterator[None]:
        self._bar.reset(self._task, completed=done)
        if self._bar.disable:
            yield
        else:
            with self._bar:
                yield

    def advance(self, done: int, totals: Mapping[str, float], seconds_each: float) -> None:
        self._bar.update(
            self._task,
            completed=done,
            epoch=self._plan.epoch(done),
            loss=totals["loss/sum"] / totals["loss/count"],
            speed=self._plan.global_batch_size / seconds_each,
        )

    def row(self, row: Row) -> None:
        if self._board:
            self._board.add("training", row)
        left = round((self._plan.counts.iterations - row["iteration"]) * row["it_time"])
        metrics = (f"{k.removesuffix('_batch')}={v:.4g}" for k, v in row.items() if "_batch" in k)
        line = (
            f"iteration={row['iteration']}, epoch={row['epoch']:.2f}, lr={row['lr']:.4g}, "
            f"{', '.join(metrics)}, tput={row['img_per_sec']:.1f} {self._plan.data.sample_name}/s"
        )
        # The first update's time is mostly compilation, and says nothing of the rest.
        line += f", left={timedelta(seconds=left)}" if row["iteration"] > 1 else ""
        self.say(line) if self._bar.disable else self._record(line)

    def sum_up(self, seconds: float, traffic: Traffic) -> None:
        if traffic.sent_bytes:
            self.say(
                f"Worker 0 sent {decimal(traffic.sent_bytes)} and waited for "
                f"{traffic.waiting_seconds:.1f} of {seconds:.1f} seconds"
            )

    def say(self, line: str) -> None:
        print(line, flush=True)
        self._record(line)

    def warn(self, message: str) -> None:
        print(f"warning: {message}", file=sys.stderr, flush=True)
        self._record(f"warning: {message}")

    def _record(self, line: str) -> None:
        with self._log.open("a", encoding="utf-8") as log:
            log.write(line + "\n")
