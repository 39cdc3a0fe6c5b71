"""Showing the events of several runs at once."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from rich import progress as bars
from rich.console import Console

from reprotrain.runs.events import (
    Event,
    Notice,
    RowLogged,
    RunStarted,
    TrainingEnded,
    UpdatesDone,
)
from reprotrain.runs.listeners import ProgressLines, describe_speed, print_event


class SeedsDisplay:
    """Prints each event's line after its seed. A terminal has a bar for each run, and no rows."""

    def __init__(self) -> None:
        self._console = Console(highlight=False, soft_wrap=True)
        # A fork must inherit neither a thread's lock nor a stand-in for standard output.
        self._bars = bars.Progress(
            bars.TextColumn("seed {task.description}, epoch {task.fields[epoch]:.2f}"),
            bars.BarColumn(),
            bars.TaskProgressColumn(),
            bars.TextColumn("{task.fields[speed]}"),
            bars.TimeRemainingColumn(),
            console=self._console,
            auto_refresh=False,
            redirect_stdout=False,
            redirect_stderr=False,
            transient=True,
        )
        self._on_terminal = sys.stdout.isatty()
        self._training: dict[int, bars.TaskID] = {}
        self._lines: dict[int, ProgressLines] = {}
        self._warnings_of_plan: set[str] = set()

    @contextmanager
    def shown(self) -> Iterator[None]:
        """The block in which events come."""
        if self._on_terminal:
            self._bars.start()
        try:
            yield
        finally:
            if self._on_terminal:
                self._bars.stop()

    def show(self, seed: int, event: Event) -> None:
        """Show one event of the run with this seed."""
        match event:
            case RunStarted(done=done, total=total):
                self._training[seed] = self._bars.add_task(
                    str(seed), total=total, completed=done, epoch=0, speed=""
                )
            case UpdatesDone() | RowLogged() if not self._on_terminal:
                self._lines.setdefault(seed, ProgressLines(partial(self._print_of, seed)))(event)
            case UpdatesDone(done=done, epoch=epoch):
                task, speed = self._training[seed], describe_speed(event)
                self._bars.update(task, completed=done, epoch=epoch, speed=speed, refresh=True)
            case TrainingEnded():
                self.drop_bar(seed)
            case RowLogged():
                pass
            case Notice(is_warning=True, text=text) if seed in self._training:
                self._print(Notice(text=f"seed {seed}: {text}", is_warning=True))
            case Notice(is_warning=True, text=text):
                if text not in self._warnings_of_plan:  # Each seed repeats those before its start.
                    self._warnings_of_plan.add(text)
                    self._print(event)
            case _:
                self._print_of(seed, event)

    def drop_bar(self, seed: int) -> None:
        """Remove a run's bar, if it has one."""
        if seed in self._training:
            self._bars.remove_task(self._training.pop(seed))

    def _print_of(self, seed: int, event: Event) -> None:
        if line := str(event).strip():
            self._print(Notice(text=f"[seed {seed}] {line}"))

    def _print(self, event: Event) -> None:
        if self._on_terminal:
            self._console.print(str(event), markup=False)
        else:
            print_event(event)
