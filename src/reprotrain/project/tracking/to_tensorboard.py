"""A TensorBoard on loopback that shows a project's runs, and loads no TensorFlow."""

import math
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary

from reprotrain.base.errors import InputError
from reprotrain.project.tracking.tracked_runs import TrackedRun


@contextmanager
def serving_tensorboard(runs: Iterable[TrackedRun], port: int) -> Iterator[str]:
    """Show these runs while the block lasts, and give it the address."""
    # TensorBoard's own switch: where this module exists, it does without TensorFlow.
    sys.modules.setdefault("tensorboard.compat.notf", ModuleType("notf"))
    from tensorboard import default, program
    from tensorboard.summary.writer.record_writer import RecordWriter

    with TemporaryDirectory(prefix="reprotrain-tensorboard-") as folder:
        for run in runs:
            (place := Path(folder, run.name)).mkdir(parents=True)
            with (place / "events.out.tfevents.reprotrain").open("wb") as file:
                for event in _events(run):
                    RecordWriter(file).write(event.SerializeToString())
        board = program.TensorBoard(default.get_static_plugins())
        once = {"load_fast": "false", "reload_task": "blocking", "reload_interval": 0}
        board.configure(logdir=folder, host="127.0.0.1", port=port, **once)
        try:
            address = board.launch()
        except program.TensorBoardServerException as error:
            raise InputError(f"{error.msg}; choose another with --port") from None
        yield address


def _events(run: TrackedRun) -> Iterator[Event]:
    from tensorboard.plugins.hparams.summary_v2 import hparams_pb

    shown = {key: _typed(text) for key, text in run.options.items()}
    shown |= {key: run.verdict[key] or "" for key in ("verdict", "marks")}
    yield Event(wall_time=run.began, file_version="brain.Event:2")
    yield Event(wall_time=run.began, summary=hparams_pb(shown, run.name, run.began))
    for name, curve in run.curves.items():
        for step, value in curve.items():
            summary = Summary(value=[Summary.Value(tag=name, simple_value=value)])
            yield Event(wall_time=run.ended, step=step, summary=summary)


def _typed(text: str) -> str | float:
    """An option's value as a number if it is one, so that HParams gives it an axis."""
    with suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number
    return text
