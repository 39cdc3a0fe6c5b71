from datetime import UTC, datetime

from reprotrain.report.render import write_report
from reprotrain.report.trends import TrendPoint, read_trends, series

HOSTILE = "../<script>$x^{$"


def entry(day, work="same", **figures):
    return TrendPoint(
        name=HOSTILE, time=datetime(2026, 1, day, tzinfo=UTC), work=work, figures=figures
    )


def test_only_like_work_is_plotted_and_a_damaged_entry_is_left_out(tmp_path):
    entries = [entry(1, "other", speed=9), entry(2, speed=1), entry(3, speed=2, loss=3)]
    for one in [*reversed(entries), *entries]:
        one.add_to(tmp_path)
    (tmp_path / "merge-conflict.json").write_text("<<<<<<<")
    history = read_trends(tmp_path)
    assert history == {HOSTILE: entries}
    assert series(entries) == {"speed": entries[1:], "loss": entries[2:]}
    page = write_report([], tmp_path / "report", benchmarks=history).read_text()
    assert "speed over 2 runs; the newest is 2.0" in page
    assert "<script>" not in page
