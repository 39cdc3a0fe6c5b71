"""What a log and a terminal show of a run."""

import re
import sys

from reprotrain.project.parallel.display import SeedsDisplay
from reprotrain.runs import listeners
from reprotrain.runs.events import Notice, RunStarted, TrainingEnded, UpdatesDone


def test_a_log_gets_a_line_of_progress_after_a_long_silence(monkeypatch):
    clock, lines = iter([0, 10, 16, 20, 30, 40, 46]), []
    monkeypatch.setattr(listeners, "time", type("Clock", (), {"monotonic": clock.__next__}))
    listener = listeners.ProgressLines(lambda event: lines.append(str(event)))
    speed = {"total": 9, "epoch": 1, "loss": 2, "samples_per_second": 3, "sample_name": "images"}
    for done in range(1, 7):
        listener(Notice(text="saved") if done == 4 else UpdatesDone(done=done, **speed))
    assert [line.split(",")[0] for line in lines] == ["2 of 9 updates", "saved", "6 of 9 updates"]


def test_a_terminal_has_a_bar_for_each_seed_and_is_left_with_its_cursor(monkeypatch, capsys):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    display = SeedsDisplay()
    speed = {"total": 9, "epoch": 1, "loss": 2, "samples_per_second": 3, "sample_name": "images"}
    for seed in (1, 2):
        display.show(seed, RunStarted(folder="run", seed=seed, done=0, total=9))
        display.show(seed, UpdatesDone(seed=seed, done=3, **speed))
    display.show(1, Notice(text="[saved]"))
    display.show(1, TrainingEnded(seed=1, done=9, total=9))
    display.drop_bar(2)
    output = capsys.readouterr().out
    assert re.search(r"seed 1, epoch 1.00 .*\nseed 2, epoch 1.00 .*loss 2.000", output)
    assert "[seed 1] [saved]" in output
    assert re.findall(r"\x1b\[\?25(.)", output) == ["l", "h"]
