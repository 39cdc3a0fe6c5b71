"""Showing the events of several runs at once."""

import sys
from functools import partial

from reprotrain.runs.events import Event, Notice, RowLogged, RunStarted, TrainingEnded, UpdatesDone
from reprotrain.runs.listeners import ProgressLines, TerminalBars, print_event


class SeedsDisplay:
    """Prints each event's line after its seed. A terminal has a bar for each run, and no rows."""

    def __init__(self) -> None:
        self._bars = TerminalBars(will_fork=True) if sys.stdout.isatty() else None
        self._print = self._bars or print_event
        self._training: set[int] = set()
        self._lines: dict[int, ProgressLines] = {}
        self._warnings_of_plan: set[str] = set()

    def show(self, seed: int, event: Event) -> None:
        """Show one event of the run with this seed."""
        match event:
            case RunStarted():
                self._training.add(seed)
                self._print(event)
            case TrainingEnded():
                self.drop_bar(seed)
            case UpdatesDone() | RowLogged():
                lines = self._lines.setdefault(seed, ProgressLines(partial(self._print_of, seed)))
                (self._bars or lines)(event)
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
        self._training.discard(seed)
        self._print(TrainingEnded(seed=seed, done=0, total=0))

    def _print_of(self, seed: int, event: Event) -> None:
        if line := str(event).strip():
            self._print(Notice(text=f"[seed {seed}] {line}"))
