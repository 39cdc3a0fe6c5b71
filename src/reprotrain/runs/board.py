"""A run's figures for TensorBoard: one file, to which a resumed run adds."""

import time
from collections.abc import Mapping
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary

from reprotrain.base.documents import digest
from reprotrain.errors import InputError
from reprotrain.recipes.plan import Plan


class Board:
    def __init__(self, folder: Path, plan: Plan, seed: int) -> None:
        run = digest([plan.resume_conditions(), seed])[:12]
        self._path = folder.expanduser() / f"events.out.tfevents.{run}.reprotrain"
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.touch()
        except OSError as error:
            raise InputError(f"tensorboard_logdir {folder}: {error.strerror}") from None

    def add(self, section: str, row: Mapping[str, float]) -> None:
        """Where a resumed run repeats iterations, TensorBoard shows the later values."""
        # Not at the top, since this imports TensorFlow.
        from tensorboard.summary.writer.record_writer import RecordWriter

        values = [
            Summary.Value(tag=f"{section}/{name}", simple_value=value)
            for name, value in row.items()
            if name not in ("step", "iteration")
        ]
        summary = Summary(value=values)
        event = Event(wall_time=time.time(), step=int(row["iteration"]), summary=summary)
        with self._path.open("ab") as file:
            RecordWriter(file).write(event.SerializeToString())
