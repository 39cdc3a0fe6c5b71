"""What a log shows of a run."""

from reprotrain.runs import listeners
from reprotrain.runs.events import Notice, UpdatesDone


def test_a_log_gets_a_line_of_progress_after_a_long_silence(monkeypatch):
    clock, lines = iter([0, 10, 16, 20, 30, 40, 46]), []
    monkeypatch.setattr(listeners, "time", type("Clock", (), {"monotonic": clock.__next__}))
    listener = listeners.ProgressLines(lambda event: lines.append(str(event)))
    speed = {"total": 9, "epoch": 1, "loss": 2, "samples_per_second": 3, "sample_name": "images"}
    for done in range(1, 7):
        listener(Notice(text="saved") if done == 4 else UpdatesDone(done=done, **speed))
    assert [line.split(",")[0] for line in lines] == ["2 of 9 updates", "saved", "6 of 9 updates"]
