import json
import math
import struct
import tracemalloc
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboard.util.tensor_util import make_tensor_proto

from reprotrain import RunError
from reprotrain.benchmarks.printed_output import FoundValue, printed_values
from reprotrain.trainers.command.command_recipe import MetricSource
from reprotrain.trainers.command.histories import MAX_CURVE_POINTS, take_reading, values_of

NUMBER = {"unit": "number", "better": "higher"}
FINITE = st.floats(-1e9, 1e9)


def reading(values, take="last", other=()):
    metrics = {
        "a": MetricSource(pattern="(.)", take=take, **NUMBER),
        "b": MetricSource(pattern="(.)", unit="number", better="lower"),
    }
    series = {"a": values, "b": other}
    return take_reading("a", metrics, lambda n: (FoundValue(v, "", str(v)) for v in series[n]))


@given(st.lists(st.tuples(FINITE, FINITE), min_size=2))
def test_each_way_to_take_a_value(pairs):
    values, losses = zip(*pairs, strict=True)
    assert reading(values).value == values[-1]
    assert reading(values, "mean of last 2").value == fmean(values[-2:])
    assert reading(values, "at best b", losses).value == values[losses.index(min(losses))]
    best = reading(values, "best")
    assert (best.value, best.last, best.matches) == (max(values), values[-1], len(values))
    assert float(best.line) == max(values)


@pytest.mark.parametrize("take", ["last", "best", "mean of last 2", "at best b"])
def test_nan_never_falls_back_to_an_earlier_value(take):
    with pytest.raises(RunError, match="not finite"):
        reading([0.5, math.nan], take, [1, math.nan])


def test_histories_of_other_lengths_are_not_paired():
    with pytest.raises(RunError, match="cannot be paired"):
        reading([1, 2, 3], "at best b", [1, 2])


def test_a_long_history_is_thinned_but_hashed_whole():
    values = [float(n) for n in range(1, 5002)]
    whole = reading(values)
    assert len(whole.curve) <= MAX_CURVE_POINTS
    assert all(position == value for position, value in whole.curve.items())
    assert {1, 5001} <= whole.curve.keys()
    values[1] = 0
    assert reading(values).curve == whole.curve
    assert reading(values).history_hash != whole.history_hash


@given(
    st.lists(st.floats(), max_size=6),
    st.sampled_from(["\n", "\r", "\r\n", "\b\b\b\r", "\x1b[K\n"]),
    st.sampled_from(["{!r}", "\x1b[1;32m{!r}\x1b[0m", "{!r}%,", "77\b\b{!r}"]),
)
def test_values_are_read_as_a_terminal_shows_them(tmp_path_factory, values, ending, form):
    log = tmp_path_factory.getbasetemp() / "shown.log"
    log.write_bytes(b"\xff\n" + "".join(f"acc: {form.format(v)}{ending}" for v in values).encode())
    assert [repr(f.value) for f in printed_values(log, r"^acc: (\S+)")] == [*map(repr, values)]


@pytest.mark.parametrize("filler", ["step 1 of many\n", "."])
def test_memory_does_not_grow_with_the_output(tmp_path, filler):
    (log := tmp_path / "log").write_text(filler * (40_000_000 // len(filler)) + "acc: 0.25")
    tracemalloc.start()
    found = [each.value for each in printed_values(log, r"acc: (\S+)")]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == [0.25]
    assert peak < 20_000_000


@pytest.mark.parametrize(
    ("name", "text", "key", "expected"),
    [
        ("a.json", '{"test": {"acc": 0.5}}', "test.acc", [0.5]),
        ("a.JSON", '\ufeff{"test.acc": [1, NaN]}', "test.acc", [1, math.nan]),
        ("a.json", '{"log": [{"acc": 1}, {"loss": 9}, {"acc": 2}]}', "log.acc", [1, 2]),
        ("a.json", '{"folds": [1, 2, 3]}', "folds.-1", [3]),
        ("a.jsonl", '{"acc": 1}\r\n\r\n{"loss": 9}\n{"acc": null}', "acc", [1, math.nan]),
        ("a.csv", "\ufeffepoch,acc\r\n1,0.5\r\n\r\n2, 0.75\r\n", "acc", [0.5, 0.75]),
        ("a.tsv", "epoch\tacc\n1\t0.5\nepoch\tacc\n2\t1\n", "acc", [0.5, 1]),
        ("a.csv", "Results\nstep,acc,loss\n1,0.5,9\nstep,loss,acc\n2,8,1\n", "acc", [0.5, 1]),
        ("a.csv", "monitor,acc\nacc,0.5\nacc,\n", "acc", [0.5, math.nan]),
        ("a.csv", "step,loss,acc\n1,9,\n1,,0.5\n2,8,\n", "acc", [0.5]),
        ("a.csv", "step,acc\n1,0.5\n2,\n", "acc", [0.5, math.nan]),
    ],
)
def test_files_as_programs_write_them(tmp_path, name, text, key, expected):
    (tmp_path / name).write_bytes(text.encode())
    found = values_of(MetricSource(file=name, key=key, **NUMBER), tmp_path / name)
    assert [each.value for each in found] == pytest.approx(expected, nan_ok=True)


def test_tensorboard_events_of_pytorchs_and_tensorflows_kinds(author):
    events = [Event(step=1), Event(step=2)]
    events[0].summary.value.add(tag="test/acc", simple_value=0.5)
    events[1].summary.value.add(tag="test/acc", tensor=make_tensor_proto(0.75))
    with author.write("code/events.bin", "").open("wb") as file:
        for event in events:
            RecordWriter(file).write(event.SerializeToString())
    script = """
        import shutil
        for folder in sys.argv[1:]:
            os.makedirs(folder)
            shutil.copy("events.bin", folder + "/events.out.tfevents.1.my-host")
    """
    acc = {"pattern": None, "file": "logs", "key": "test/acc", "format": "tensorboard"}
    found = author.reading(script, command="python train.py logs/a", acc=acc)
    assert found.curve == {1: 50, 2: 75}
    assert json.loads(found.line) == {"step": 2, "test/acc": 0.75}
    assert "my-host" not in author.stored()
    with pytest.raises(RunError, match=r"both \./logs/a/.* and \./logs/b/"):
        author.run(command="python train.py logs/a logs/b", acc=acc)
    with (author.root / "code/events.bin").open("ab") as file:
        file.write(struct.pack("<QI", 99, 0))
    with pytest.raises(RunError, match="cut short"):
        author.run(command="python train.py logs/a", acc=acc)


@pytest.mark.parametrize(
    ("printed", "pattern", "value"),
    [
        ("tensor(0.9100, device='cuda:0')", r"(\S+)", 0.91),
        ("np.float64(1e-3)", r"(\S+)", 0.001),
        ("tensor([0.9, 0.1])", r"(\S+)", math.nan),
        ("0,91", r"([\d.]+)", math.nan),
        ("1,234.5", r"([\d.]+)", math.nan),
        ("0.91,0.5", r"([\d.]+)", 0.91),
        ("3,0.5", r"(\d+),", 3),
    ],
)
def test_a_number_is_read_whole_or_not_at_all(tmp_path, printed, pattern, value):
    (log := tmp_path / "log").write_text(f"acc: {printed}")
    (found,) = printed_values(log, f"acc: {pattern}")
    assert found.value == pytest.approx(value, nan_ok=True)
