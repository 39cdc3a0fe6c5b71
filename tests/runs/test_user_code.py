"""What counts as a change to a user's function: the code that it reaches, and what that reads."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from pathlib import Path
from textwrap import dedent

import h5py
import numpy as np
import pytest
import tensorflow as tf
from safetensors.numpy import save_file

from reprotrain.base.errors import InputError
from reprotrain.base.project_root import rooted_at
from reprotrain.runs.events import Notice, emit
from reprotrain.user_code.function_content import function_content_hash
from reprotrain.user_code.modules import load_function
from reprotrain.user_code.observer import observing, unobserved
from reprotrain.user_code.side_files import noting_side_files, side_files_stamp
from reprotrain.user_code.source_hashes import first_source_hash, source_hash
from reprotrain.user_code.used import NamedCode
from tests.sources import replace_in

HELPERS = "def used():\n    return 1\n\ndef spare():\n    return 2\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    with chdir(tmp_path):
        yield tmp_path
    for name, module in list(sys.modules.items()):
        if str(tmp_path) in str(vars(module).get("__file__")):
            del sys.modules[name]


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(dedent(text))


def use():
    with observing() as observation:
        load_function("mine:f")()
        return NamedCode({"mine:f": "model"}).used(observation)


@pytest.mark.parametrize(
    ("source", "reaches_spare"),
    [
        ("from helpers import spare, used\ndef f(): return used()", False),
        ("from helpers import used as u\ndef f(): return u()", False),
        ("from helpers import *\ndef f(): return used()", False),
        ("import helpers as h\ndef f(): return h.used()", False),
        ("import helpers, math\ndef f(): return getattr(math, 'pi'), helpers.used()", False),
        (
            "import helpers\ndef f(): helpers.used()\nif __name__ == '__main__': helpers.spare()",
            False,
        ),
        ("import helpers\nTABLE = [helpers.spare]\ndef f(): return helpers.used()", True),
        ("import helpers\ndef f(name='used'): return getattr(helpers, name)()", True),
        ("import helpers\ndef f(name='used'): return helpers.__dict__[name]()", True),
        ("from helpers import *\ndef f(name='used'): return globals()[name]()", True),
        ("from helpers import *\ndef f(): return eval('used')()", True),
        ("import sys, helpers\ndef f(): return sys.modules['helpers'].used()", True),
        ("from importlib import import_module as m\ndef f(): return m('helpers').used()", True),
        ("def f(): return __import__('helpers').used()", True),
        ("import runpy\ndef f(): return runpy.run_path('helpers.py')['used']()", True),
    ],
)
def test_only_code_that_can_be_reached_counts(source, reaches_spare):
    write("mine.py", source)
    write("helpers.py", HELPERS)
    used = use()
    replace_in("helpers.py", "def used():", "# A comment.\ndef used():\n    'A docstring.'")
    assert used.change() is None
    replace_in("helpers.py", "return 2", "return 20")
    assert bool(used.change()) == reaches_spare
    replace_in("helpers.py", "return 1", "return 10")
    assert "the code of helpers" in used.change()


@pytest.mark.parametrize("imported_before", [False, True])
def test_a_module_from_an_extended_path_counts_with_what_it_calls_back(imported_before):
    write("src/blocks.py", HELPERS.replace("return 1", "import mine\n    return mine.width()"))
    write(
        "mine.py",
        """
        import sys
        sys.path.insert(0, "src")
        import blocks
        def width(): return 3
        def f(): return blocks.used()
        """,
    )
    if imported_before:
        load_function("mine:f")()
    used = use()
    assert used.found_modules == ["src/blocks.py"]
    replace_in("src/blocks.py", "return 2", "return 20")
    assert used.change() is None
    replace_in("mine.py", "return 3", "return 4")
    assert used.change() == "the code of mine has changed"
    replace_in("mine.py", "return 4", "return 3")
    replace_in("src/blocks.py", "mine.width()", "2 * mine.width()")
    assert used.change() == "the code of src/blocks.py has changed"


def write_files(value):
    np.save("w.npy", np.full(2, value))
    save_file({"w": np.full(2, value)}, "w.safetensors")
    with h5py.File("w.h5", "w") as file:
        file["w"] = np.full(2, value)
    write("tables/w.txt", str(value))
    write("unread.npy", str(value))


READS = {
    "np.load('w' + '.npy', mmap_mode='r')": "w.npy",
    "json.load(open('tables/w' + '.txt'))": "tables/w.txt",
    "[np.loadtxt(name) for name in glob.glob('tables/*')]": "tables/w.txt",
    "np.fromfile('w.npy', 'uint8')": "w.npy",
    "(Path(__file__).parent / 'tables' / 'w.txt').read_text()": "tables/w.txt",
    "h5py.File('w' + '.h5').close()": "w.h5",
    "load_file('w' + '.safetensors')": "w.safetensors",
    "safe_open('w' + '.safetensors', 'np')": "w.safetensors",
    "subprocess.run(['true', 'w' + '.npy'])": "w.npy",
    "subprocess.run('true <w' + '.npy', shell=True)": "w.npy",
    "tf.io.read_file('w' + '.npy')": "w.npy",
    "tf.io.read_file('w' + '.npy', name='read')": "w.npy",
    "tf.data.TextLineDataset(name='lines', filenames='tables/w' + '.txt')": "tables/w.txt",
    "h5py.File(mode='r', name='w' + '.h5').close()": "w.h5",
    "tf.io.gfile.GFile('w' + '.npy', 'rb').read()": "w.npy",
    "traced(lambda n: tf.io.read_file(tf.strings.join(['tables/', n])))": "tables/w.txt",
    "list(tf.data.TextLineDataset(['tables/w' + '.txt']))": "tables/w.txt",
    "list(tf.data.TextLineDataset(tf.data.Dataset.list_files('tables/*')))": "tables/w.txt",
    "list(tf.data.TextLineDataset(np.array(['tables/w' + '.txt'])))": "tables/w.txt",
    "list(tf.data.TextLineDataset(slices(['tables/w' + '.txt'])))": "tables/w.txt",
    "list(slices((tf.constant(['w' + '.npy', 'a word']), np.ones(2))))": "w.npy",
    "list(tf.data.experimental.CsvDataset('tables/w' + '.txt', [0]))": "tables/w.txt",
}
READER = """
import functools, glob, json, os, subprocess
from pathlib import Path
import h5py, numpy as np, tensorflow as tf
from safetensors import safe_open
from safetensors.numpy import load_file

def slices(tensors):
    return tf.data.Dataset.from_tensor_slices(tensors)

def traced(step):
    return tf.function(step, autograph=False).get_concrete_function(tf.TensorSpec([], tf.string))

@functools.cache
def f():
    return {}
"""


@pytest.mark.parametrize("read", READS)
def test_a_file_counts_however_it_is_read(read):
    write_files(1)
    write("mine.py", READER.format(read))
    load_function("mine:f")()  # Its cache must not hide the read.
    used = use()
    assert list(used.files) == [READS[read]]
    write_files(1)
    assert used.change() is None
    write_files(2)
    assert used.change() == f"the file {READS[read]} has changed"
    Path(READS[read]).unlink()
    assert used.change() == f"the file {READS[read]} is missing"


@pytest.mark.parametrize("variable", ["'w'", "name='w'"])
def test_a_checkpoint_counts_whatever_its_variable_is_called(variable):
    tf.raw_ops.SaveV2(prefix="start", tensor_names=["w"], shape_and_slices=[""], tensors=[1.0])
    write("mine.py", READER.format(f"tf.train.load_variable('./start', {variable})"))
    assert list(use().files) == ["start.data-00000-of-00001", "start.index"]


def test_what_native_code_writes_does_not_count():
    writes = "h5py.File('a.h5', 'w').close(), tf.io.gfile.GFile('b', 'w').write('')"
    write("mine.py", READER.format(f"{writes}, open('a.h5').close(), open('b').close()"))
    assert use().files == {}


def test_keras_weights_count_and_its_own_files_do_not():
    write(
        "mine.py",
        """
        import keras
        def made(): return keras.Sequential([keras.Input([2]), keras.layers.Dense(2)])
        def f():
            made().load_weights("a.weights.h5")
            keras.saving.load_model("b.keras")
        """,
    )
    model = load_function("mine:made")()
    model.save_weights("a.weights.h5")
    model.save("b.keras")
    assert use().observed == ["a.weights.h5", "b.keras"]


def test_a_name_that_only_the_graph_knows_is_refused():
    write("mine.py", READER.format("traced(tf.io.read_file)"))
    with pytest.raises(InputError, match="only TensorFlow's graph knows"):
        use()


def test_a_library_without_a_hook_is_taken_to_read_the_files_that_are_named():
    write("w.bin", "1")
    write("mine.py", "import ctypes\ndef f(): ctypes.CDLL(None).fopen('w.bin'.encode(), b'r')")
    assert list(use().files) == ["w.bin"]


@pytest.mark.parametrize(
    "look",
    [
        "os.path.exists('masks/b.npy')",
        "Path('masks/b.npy').is_file()",
        "os.listdir('masks')",
        "glob.glob('masks/*.npy')",
        "glob.glob('*.npy', root_dir=Path('masks'))",
        "list(Path('masks').glob('*.npy'))",
        "list(Path().rglob('*.npy'))",
        "tf.io.gfile.exists('masks/b.npy')",
        "tf.io.gfile.glob(pattern=['masks/*.npy'])",
        "tf.io.gfile.listdir('masks')",
        "tf.io.matching_files('masks/*.npy')",
    ],
)
def test_a_file_that_was_looked_for_counts_when_it_comes(look):
    write("masks/a.npy", "")
    write("mine.py", READER.format(look))
    used = use()
    write("logs/run.json", "")
    assert used.change() is None
    write("masks/b.npy", "")
    assert "has changed" in used.change()


def test_a_listed_file_counts_when_it_moves_to_another_folder():
    for name in ("cats/1.jpg", "cats/2.jpg", "dogs/3.jpg"):
        write(f"pets/{name}", "")
    write("mine.py", READER.format("len(glob.glob('pets/*/*.jpg'))"))
    used = use()
    Path("pets/cats/2.jpg").rename("pets/dogs/2.jpg")
    assert "has changed" in used.change()


@pytest.mark.parametrize("before", [None, "2"])
@pytest.mark.parametrize(
    "look",
    [
        "os.environ.get('WIDTH')",
        "os.getenv('WID' + 'TH'.upper(), 4)",
        "os.environ.copy()['WIDTH'] if 'WIDTH' in os.environ else 0",
        "os.path.expandvars('$WIDTH')",
        "'WIDTH' in os.environ and os.environ['WIDTH']",
    ],
)
def test_an_environment_variable_counts(monkeypatch, look, before):
    monkeypatch.setenv("WIDTH", before) if before else monkeypatch.delenv("WIDTH", raising=False)
    write("mine.py", f"import os\ndef f(): return {look}")
    used = use()
    assert (used.observed, used.change()) == (["$WIDTH"], None)
    monkeypatch.setenv("WIDTH", "3")
    assert used.change() == "the variable $WIDTH has changed"


def test_variables_that_are_set_copied_secret_or_the_machines_do_not_count(monkeypatch):
    for name in ("OWN", "WIDTH", "HF_TOKEN"):
        monkeypatch.setenv(name, "1")
    write(
        "mine.py",
        """
        import os, shutil
        def f():
            os.environ["OWN"] = os.environ["HF_TOKEN"] + os.getenv("CUDA_VISIBLE_DEVICES", "")
            return os.environ["OWN"], dict(os.environ)["WIDTH"], shutil.get_terminal_size()
        """,
    )
    assert use().observed == ["$WIDTH"]


def test_projects_with_modules_of_one_name_each_get_their_own(monkeypatch):
    roots = [Path(name).absolute() for name in ("one", "two")]
    for root in roots:
        write(root / "mine.py", "def f():\n    import helpers\n    return helpers.read()")
        read = "open(__file__[:-2] + 'txt').read()"
        write(root / "helpers.py", f"def read(): return {root.name!r}, {read}")
        write(root / "helpers.txt", root.name)
    monkeypatch.syspath_prepend(roots[0])  # As for a script that lies in the first.

    def changes(root):
        with rooted_at(root):
            for _ in range(10):
                with observing():
                    assert load_function("mine:f")() == (root.name, root.name)
                    used = use()
                assert Path.cwd() == root.parent
            before = used.change()
            write(root / "helpers.txt", "edited")
            return before, used.change()

    with ThreadPoolExecutor(2) as threads:
        found = list(threads.map(changes, roots))
    assert found == [(None, "the file helpers.txt has changed")] * 2
    assert str(roots[1]) not in sys.path


def test_a_module_that_reads_a_relative_path_on_import_loads_from_anywhere(folder):
    write("one/width.txt", "3")
    write(
        "one/mine.py", "from pathlib import Path\nW = Path('width.txt').read_text()\nf = lambda: W"
    )
    with rooted_at(Path("one")):
        assert load_function("mine:f")() == "3"
    assert Path.cwd() == folder


@pytest.mark.parametrize("look", ["os.path.isdir('start')", "Path('start').is_dir()"])
def test_a_folder_that_was_looked_for_counts_when_it_comes(look):
    write("mine.py", f"import os\nfrom pathlib import Path\ndef f(): return {look}")
    used = use()
    Path("start").mkdir()
    assert used.change() == "what matches start has changed"


@pytest.mark.parametrize("package", ["outer", "outer/inner"])
@pytest.mark.parametrize(
    "source",
    [
        "from outer.inner.helpers import used as f",
        "def f(): return __import__('outer.inner.helpers')",
    ],
)
def test_a_namespace_packages_new_initialiser_counts(source, package):
    write("outer/inner/helpers.py", HELPERS)
    write("mine.py", source)
    used = use()
    del sys.modules["outer"], sys.modules["outer.inner"]
    assert used.change() is None
    write(f"{package}/__init__.py", "print('a side effect')")
    assert "outer" in used.change()


def test_what_the_code_writes_and_what_others_read_does_not_count():
    write("notes.txt", "")
    write("other.py", "def g(): return open('notes.txt').close()")
    write(
        "mine.py",
        """
        import os, tempfile
        from pathlib import Path
        def f():
            if not os.path.exists("dumps"):
                os.mkdir("dumps")
            dump = Path("dumps", str(len(os.listdir("dumps"))))
            dump.write_text(str(os.urandom(4)))
            dump.read_text()
            with tempfile.NamedTemporaryFile() as file:
                Path(file.name).read_text()
        """,
    )
    with observing() as observation:
        load_function("mine:f")()
        emit(Notice(text=""), [lambda event: Path("notes.txt").read_text()])
        with unobserved():
            load_function("other:g")()
        used = NamedCode({"mine:f": "model"}).used(observation)
    assert (used.files, list(used.code)) == ({}, ["mine"])
    assert list(observation.apart.files) == ["notes.txt"]
    use()
    assert used.change() is None


def test_an_edit_in_the_same_second_is_not_hidden_by_bytecode(monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    for width in (1, 2, 3):
        write("mine.py", f"def f(): return {width}")
        assert load_function("mine:f")() == width


def test_an_edit_while_it_runs_is_a_change():
    write("mine.py", "def f(): return 1")
    with observing() as observation:
        load_function("mine:f")
        replace_in("mine.py", "1", "22")
        assert load_function("mine:f")() == 1
        assert NamedCode({"mine:f": "model"}).used(observation).change()


@pytest.mark.parametrize("key", ["model", "loss"])
def test_code_that_is_all_reached_keeps_the_hash_of_format_version_1(key):
    write("mine.py", "import helpers\nWIDTH = 2\ndef f(): return helpers.used(), helpers.spare()")
    write("helpers.py", HELPERS)
    assert source_hash("mine:f", key) == first_source_hash("mine:f", key)


def test_a_readers_side_files_change_its_stamp_and_becoming_known_does_not():
    write("names.txt", "cat")
    write("mine.py", "def f(): return open('names.txt').close()")
    first = side_files_stamp(note := Path("note.json"))

    def read():
        with noting_side_files(note, "mine:f", {}):
            load_function("mine:f")()

    read()
    assert side_files_stamp(note) == first
    write("names.txt", "tiger")
    second = side_files_stamp(note)
    assert second != first
    read()
    assert side_files_stamp(note) == second
    note.unlink()
    assert side_files_stamp(note) not in (first, second)


SCRIPT = """
import dataclasses, functools
import numpy as np
TABLE, KINDS = np.arange(3), {"a", "b", "c"}
@dataclasses.dataclass
class Block:
    width: int = 4
    def twice(self): return 2 * self.width
def unused(): return 1
def helper(n): return [k for k in KINDS if k in {"a", "z"}] if n else helper(5)
def f(scale=1.5):
    return Block().twice() * TABLE * scale, helper(0)
f = functools.partial(f, scale=2.5)
"""


def content_hash_of(script):
    names = {"__name__": "__main__"}
    exec(compile(script, f"<cell {len(script)}>", "exec"), names)
    return function_content_hash(names["f"])


@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        ("def f(scale=1.5):", "\n# Moved.\ndef f(scale=1.5):\n    'Said.'", False),
        ("return 1", "return 2", False),
        ("arange(3)", "arange(4)", True),
        ("2 * self", "3 * self", True),
        ("int = 4", "int = 5", True),
        ("helper(5)", "helper(6)", True),
        ('"c"', '"d"', True),
        ("2.5", "3.5", True),
    ],
)
def test_a_scripts_function_is_hashed_by_what_it_does(old, new, counts):
    assert (content_hash_of(SCRIPT.replace(old, new)) != content_hash_of(SCRIPT)) == counts


def test_a_scripts_function_has_the_same_hash_in_another_process():
    show = "from reprotrain.user_code.function_content import *; print(function_content_hash(f))"
    command, seeded = [sys.executable, "-c", SCRIPT + show], os.environ | {"PYTHONHASHSEED": "7"}
    printed = subprocess.check_output(command, text=True, env=seeded)
    assert printed.strip() == content_hash_of(SCRIPT)
