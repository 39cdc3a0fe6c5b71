"""Paths and secrets are hidden in a command's output, however it is cut into pieces."""

from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from reprotrain.runs.redaction import Redactor


@given(
    st.lists(st.sampled_from(["/a/work", "/a", "/", "work", "\n", "x" * 40])), st.integers(1, 50)
)
def test_a_stream_is_redacted_alike_wherever_it_is_cut(parts, size):
    redactor, text = Redactor({Path("/a/work"): ".", Path("/a"): ".."}), "".join(parts).encode()
    pieces = [text[start : start + size] for start in range(0, len(text), size)]
    expected = text.replace(b"/a/work", b".").replace(b"/a", b"..")
    assert b"".join(map(redactor.feed, [*pieces, b""])) == expected


def test_a_secret_of_several_lines_is_hidden_when_it_comes_line_by_line(monkeypatch):
    monkeypatch.setenv("DEPLOY_KEY", "first half\nsecond half")
    lines = [b"epoch 1\n", b"key: first half\n", b"second half\n", b""]
    stored = [*map(Redactor({}).feed, lines)]
    assert (stored[0], b"".join(stored)) == (b"epoch 1\n", b"epoch 1\nkey: ***\n")
