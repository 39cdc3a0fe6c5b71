"""Edits to params.yaml neither lose nor move the text around them."""

import pytest

from reprotrain.project.entries.yaml_edits import edited_yaml


def edit(folder, text, change, line_end="\n"):
    (file := folder / "params.yaml").write_text(text, "utf-8", newline=line_end)
    with edited_yaml(file) as document:
        change(document)
    written = file.read_bytes().decode()
    assert written.count(line_end) == written.count("\n")
    return written.replace(line_end, "\n")


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("start", ["", "\ufeff", "\ufeff# Top\n---\n\n", "%YAML 1.2\n---\n# Top\n"])
@pytest.mark.parametrize("key", ["b", '"b"', "'b-c d'"])
def test_a_heading_stays_with_its_section(tmp_path, start, key, line_end):
    rest = f"\n# Mine: é\n  # More\n{key}:\n  z: 3\n\n# The end\n"
    one, two = f"{start}a:\n  x: 1\n{rest}", f"{start}a:\n  x: 1\n  y: 2\n{rest}"
    assert edit(tmp_path, one, lambda d: d["a"].update(y=2), line_end) == two
    assert edit(tmp_path, two, lambda d: d["a"].pop("y"), line_end) == one


@pytest.mark.parametrize(
    ("value", "meaning"),
    [
        ("|\n    one\n\n    # two\n    b: 3\n", "one\n\n# two\nb: 3\n"),
        ("|+\n    one\n\n\n", "one\n\n\n"),
        ('"one\n\n# two\nb: 3"\n', "one\n# two b: 3"),
        ("'one\n# two'\n", "one # two"),
    ],
)
@pytest.mark.parametrize("after", ["", "  y: 2\n\n"])
def test_no_part_of_a_value_is_taken_for_a_heading(tmp_path, value, meaning, after):
    text = edit(tmp_path, f"a:\n  x: {value}{after}# Mine\nb: 4\n", lambda d: d["a"].pop("y", 0))
    assert text.endswith("\n# Mine\nb: 4\n")
    with edited_yaml(tmp_path / "params.yaml") as document:
        assert document == {"a": {"x": meaning}, "b": 4}


@pytest.mark.parametrize("gone", ["a: 1\n", "b: 2\n", "c: 3\n"])
def test_a_heading_outlasts_its_section(tmp_path, gone):
    text = "# A\na: 1\n\n# B\nb: 2\n# C\nc: 3\n# The end"
    assert edit(tmp_path, text, lambda d: d.pop(gone[0])) == text.replace(gone, "")


@pytest.mark.parametrize("gone", ["  x:\n    n: 1\n    # Of x\n", "  y: [2] # Of y\n", "  z: 3\n"])
def test_an_entry_takes_along_only_the_comments_within_it(tmp_path, gone):
    text = "a:\n  # X\n  x:\n    n: 1\n    # Of x\n"
    text += "\n  # Y\n  y: [2] # Of y\n# Z\n  z: 3\nb:\n  x: 4\n"
    assert edit(tmp_path, text, lambda d: d["a"].pop(gone[2])) == text.replace(gone, "")


@pytest.mark.parametrize(
    "text",
    [
        "a:\n- x: 1\n  # One\n  y: 2\n- x: 3\n  # Two\n  y: 4\n",
        "a: {x: 1, y: 2}\n# B\nb:\n\n  x: &x\n    n: 1\n\n  # Y\n  y: *x\n",
    ],
)
def test_no_edit_changes_nothing(tmp_path, text):
    assert edit(tmp_path, text, len) == text
