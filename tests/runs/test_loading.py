"""Loading a user's function: from a pickle, in several threads, and from the current folder."""

import importlib
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from pathlib import Path
from threading import Barrier

import pytest

from reprotrain.user_code.modules import load_function, reference_to
from reprotrain.user_code.pickled import using_function

WIDTH = 4


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_loading_a_function_leaves_the_users_classes_alone(monkeypatch):
    class Block:
        def width(self):
            return WIDTH

    reference, function_hash = reference_to(lambda: Block())
    with using_function(function_hash):
        assert type(load_function(reference)()) is Block
        monkeypatch.setitem(globals(), "WIDTH", 7)
        loaded = load_function(reference)()
    monkeypatch.setitem(globals(), "WIDTH", 9)
    assert (loaded.width(), Block().width()) == (4, 9)


def test_each_thread_has_its_own_function():
    together = Barrier(2, timeout=60)

    def loaded_in_a_thread(number):
        reference, function_hash = reference_to(lambda: number)
        with using_function(function_hash):
            together.wait()
            found = load_function(reference)()
            together.wait()
        return found

    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(loaded_in_a_thread, [1, 2])) == [1, 2]


def test_a_module_is_loaded_as_its_file_now_is_and_from_the_current_folder():
    for folder in ("earlier", "one", "two"):
        Path(folder).mkdir()
        Path(folder, "mine.py").write_text("from parts import name\nbuild = lambda: name")
        Path(folder, "parts.py").write_text(f"name = {folder!r}")
    for folder in ("earlier", "one"):
        with chdir(folder):
            assert load_function("mine:build")() == folder
    assert sys.modules.pop("parts").name == sys.modules.pop("mine").name == "one"
    with chdir("one"):
        users_own = importlib.import_module("mine")
        Path("parts.py").write_text("name = 'edited'")
        assert load_function("mine:build")() == "edited"
    with chdir("two"):
        assert load_function("mine:build")() == "two"
    assert sys.modules.pop("mine") is users_own
    assert sys.modules.pop("parts").name == "one"
