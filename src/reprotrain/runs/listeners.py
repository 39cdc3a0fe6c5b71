"""The listeners that show a run's events: as lines, as a progress bar, and in TensorBoard."""

import html
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rich import progress as bars
from rich.console import Console

from reprotrain.base.documents import digest
from reprotrain.base.errors import InputError
from reprotrain.base.formatting import rough_duration
from reprotrain.recipes.run_plan import RunPlan
from reprotrain.runs.events import (
    Event,
    Listener,
    Notice,
    RowLogged,
    RunStarted,
    TrainingEnded,
    UpdatesDone,
    Validated,
)

# In seconds.
_LONGEST_SILENCE = 15


def progress_display() -> Listener:
    """The listener that suits this process: a bar in a notebook or terminal, or else lines."""
    shell = "IPython" in sys.modules and sys.modules["IPython"].get_ipython()
    if hasattr(shell, "kernel"):
        return NotebookBar()
    return TerminalBars() if sys.stdout.isatty() else ProgressLines()


def print_event(event: Event) -> None:
    """Print an event's line, if it has one. Warnings go to standard error."""
    if line := str(event):
        print(line, file=sys.stderr if _is_warning(event) else sys.stdout, flush=True)


def print_warning(event: Event) -> None:
    """Print an event only if it is a warning."""
    if _is_warning(event):
        print_event(event)


def _is_warning(event: Event) -> bool:
    return isinstance(event, Notice) and event.is_warning


def describe_speed(event: UpdatesDone) -> str:
    """The loss and the throughput, as a progress bar shows them."""
    return f"loss {event.loss:.3f}, {event.samples_per_second:,.0f} {event.sample_name}/s"


class ProgressLines:
    """A listener that prints each event's line, and a line of progress after any long silence."""

    def __init__(self, show: Listener = print_event) -> None:
        self._show, self._last_line = show, time.monotonic()

    def __call__(self, event: Event) -> None:
        now = time.monotonic()
        if isinstance(event, UpdatesDone) and now - self._last_line > _LONGEST_SILENCE:
            event = Notice(
                text=f"{event.done:,} of {event.total:,} updates, {describe_speed(event)}"
            )
        if str(event):
            self._last_line = now
            self._show(event)


class TerminalBars:
    """A listener that draws a bar for each seed that is training, in place of its logged rows.

    A fork must inherit neither a thread's lock nor a stand-in for standard output.
    """

    def __init__(self, will_fork: bool = False) -> None:
        self._bars = bars.Progress(
            bars.TextColumn("seed {task.description}, epoch {task.fields[epoch]:.2f}"),
            bars.BarColumn(),
            bars.TaskProgressColumn(),
            bars.TextColumn("{task.fields[speed]}"),
            bars.TimeRemainingColumn(elapsed_when_finished=True),
            console=Console(highlight=False, soft_wrap=True),
            auto_refresh=False,
            redirect_stdout=not will_fork,
            redirect_stderr=not will_fork,
            transient=will_fork,
        )
        self._tasks: dict[int | None, bars.TaskID] = {}

    def __call__(self, event: Event) -> None:
        match event:
            case RunStarted(seed=seed, done=done, total=total):
                self._tasks[seed] = self._bars.add_task(
                    str(seed), total=total, completed=done, epoch=0, speed=""
                )
                self._bars.start()
            case UpdatesDone(done=done, epoch=epoch) if event.seed in self._tasks:
                task, speed = self._tasks[event.seed], describe_speed(event)
                self._bars.update(task, completed=done, epoch=epoch, speed=speed, refresh=True)
            case TrainingEnded() if event.seed in self._tasks:
                if len(self._tasks) == 1:
                    self._bars.stop()
                self._bars.remove_task(self._tasks.pop(event.seed))
            case RowLogged():
                pass
            case _ if self._tasks and str(event):
                self._bars.console.print(str(event), markup=False)
            case _:
                print_event(event)


class NotebookBar:
    """A listener that keeps an HTML progress bar up to date in a cell. It needs no widgets."""

    def __init__(self) -> None:
        self._output: Any = None
        # The time and the count of updates at the first report, after compiling.
        self._first: tuple[float, int] | None = None

    def __call__(self, event: Event) -> None:
        match event:
            case RunStarted():
                display = sys.modules["IPython.display"].display
                self._output = display(self._bar(event, "compiling"), raw=True, display_id=True)
            case UpdatesDone():
                text = f"epoch {event.epoch:.2f}, {describe_speed(event)}{self._time_left(event)}"
                self._output.update(self._bar(event, text), raw=True)
            case RowLogged():
                pass
            case _:
                print_event(event)

    def _time_left(self, event: UpdatesDone) -> str:
        self._first = self._first or (time.monotonic(), event.done)
        began, first = self._first
        if event.done in (first, event.total):
            return ""
        seconds_each = (time.monotonic() - began) / (event.done - first)
        return f", {rough_duration(seconds_each * (event.total - event.done))} left"

    @staticmethod
    def _bar(event: RunStarted | UpdatesDone, text: str) -> dict[str, str]:
        text = f"{event.done:,} of {event.total:,} updates, {text}"
        bar = f'<progress value="{event.done}" max="{event.total}"></progress>'
        return {"text/html": f"{bar} {html.escape(text)}", "text/plain": text}


class TensorBoardFile:
    """A listener that writes a run's figures for TensorBoard, to one file in `folder`.

    A resumed run adds to the same file. Where it repeats updates, the later values are shown.
    """

    def __init__(self, folder: Path, plan: RunPlan, seed: int) -> None:
        run = digest([plan.resume_conditions(), seed])[:12]
        self._path = folder.expanduser() / f"events.out.tfevents.{run}.reprotrain"
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.touch()
        except OSError as error:
            raise InputError(f"tensorboard_logdir {folder}: {error.strerror}") from None

    def __call__(self, event: Event) -> None:
        if isinstance(event, RowLogged):
            self.add("training", event.row)
        elif isinstance(event, Validated) and not event.is_average:
            self.add("validation", {"iteration": event.iteration} | event.metrics)

    def add(self, section: str, row: Mapping[str, float]) -> None:
        """Write each value of `row` as the scalar `section/name`, at the row's `iteration`."""
        # Not at the top, since these import TensorFlow.
        from tensorboard.compat.proto import event_pb2, summary_pb2
        from tensorboard.summary.writer.record_writer import RecordWriter

        values = [
            summary_pb2.Summary.Value(tag=f"{section}/{name}", simple_value=value)
            for name, value in row.items()
            if name not in ("step", "iteration")
        ]
        summary = summary_pb2.Summary(value=values)
        entry = event_pb2.Event(wall_time=time.time(), step=int(row["iteration"]), summary=summary)
        with self._path.open("ab") as file:
            RecordWriter(file).write(entry.SerializeToString())
