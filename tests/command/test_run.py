"""`reprotrain run`, as a researcher types it."""

import json
import re
import shlex
import shutil
import signal
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reprotrain import InputError, Project
from reprotrain.cli.main import main
from reprotrain.trainers.command.command_lines import joined_words, split_line
from tests.processes import CLI, assert_all_end, descendants, eventually, started
from tests.project.in_process import repro_in_process

RUN = ["run", "--pattern", r"it's: (\S+)", "--unit", "fraction", "--better", "higher"]
SCRIPT = """
    import os, sys
    open("checkpoint", "x")
    print("it's:", 0.8 + int(sys.argv[1]) / 1000)
"""
VALUES = pytest.approx([80.1, 80.2, 80.3])


@pytest.fixture
def typed(author, capsys, monkeypatch):
    """Runs the rest of a command line, and returns its status and both its streams."""
    monkeypatch.delenv("CONDA_PREFIX", raising=False)

    def call(rest):
        capsys.readouterr()
        try:
            main([*RUN, *shlex.split(rest)])
        except SystemExit as ending:
            return ending.code, *capsys.readouterr()
        return 0, *capsys.readouterr()

    return call


def values_in(printed):
    return list(json.loads(printed)["values"].values())


@given(st.lists(st.text("ab {}'\"$|;=#~*", max_size=5), max_size=4))
def test_typed_words_arrive_as_they_are(words):
    assert split_line(joined_words(["python", *words])) == ["python", *words]


@pytest.mark.parametrize(
    "command",
    [
        "python pkg/go.py {seed}",
        "python -m pkg.go {seed}",
        "'python pkg/go.py {seed}'",
        f"{sys.executable} ROOT/pkg/go.py {{seed}}",
        "python ../project/../outside.py {seed}",
    ],
)
def test_a_verdict_in_json_and_nothing_left_behind(author, typed, command):
    author.write("pkg/go.py", SCRIPT + "    open(os.path.join('da' + 'ta', 'x'))")
    author.write("../outside.py", SCRIPT)
    author.write("data/x", "")
    before = set(author.root.rglob("*"))
    status, out, _ = typed(f"--claim 80 --json -- {command.replace('ROOT', str(author.root))}")
    assert (status, json.loads(out)["verdict"], values_in(out)) == (0, "reproduced", VALUES)
    assert set(author.root.rglob("*")) == before
    assert not list(author.root.parent.glob("cache/commands/*/*/"))


@pytest.mark.parametrize("flags", [pytest.param("", marks=pytest.mark.slow), "--data data"])
def test_the_printed_recipe_and_claim_give_the_same_verdict(author, typed, monkeypatch, flags):
    author.write("train.py", SCRIPT + "    import helper")
    author.write("helper.py", "open('da' + 'ta/x')" if flags else "")
    if flags:
        author.write("data/x", "")
        author.write(".gitignore", "data")
        assert "state such files as `data`" in typed("-- python train.py {seed}")[2]
    status, out, _ = typed(f"--claim 91.50 {flags} -- python train.py {{seed}}")
    assert (status, out.partition(".")[0]) == (1, "my_train: not reproduced")

    project = Project.init(author.root.parent / "kept")
    project.remove("quickstart")
    copied = re.search(
        r"copy this folder to its (\S+),|copy helper.py, train.py into its root", out
    )
    shutil.copytree(author.root, project.root / (copied[1] or ""), dirs_exist_ok=True)
    monkeypatch.chdir(project.root)
    for file, text in re.findall(r"^# (configs/\S+)\n(.*?)\n\n", out, re.MULTILINE | re.DOTALL):
        Path(file).write_text(text)
    main(re.search(r"Then: reprotrain (.*) &&", out)[1].split())
    repro_in_process()
    assert str(project.outcome("my_train")) == out.partition("\n")[0]


@pytest.mark.parametrize(
    ("noise", "said"), [("0", "the same run again"), ("os.getpid() / 1e11", "is not seeded")]
)
def test_a_repeated_seed_shows_whether_it_fixes_the_run(author, typed, noise, said):
    author.write("train.py", SCRIPT.replace("0.8", f"0.8 + {noise}"))
    _, out, err = typed("--repeat --seeds 1 2 --json -- python train.py {seed}")
    assert (said in err, len(values_in(out))) == (True, 2)


def test_a_list_of_words_is_no_list_of_lines(author):
    with pytest.raises(InputError, match="write these words as one line"):
        author.plan("", command=["python", "train.py", "{seed}"])


def test_without_a_seed_or_a_claim(author, typed):
    author.write("train.py", SCRIPT)
    status, out, err = typed("-- python train.py 1")
    assert (status, "no {seed}" in err, "configs/claims" in out) == (0, True, False)
    assert "no claim" in out


def test_a_changed_variable_is_never_answered_from_an_earlier_run(author, typed, monkeypatch):
    author.write("train.py", "import os; print(\"it's:\", os.environ['RATE'])")
    for rate in (0.25, 0.5):
        monkeypatch.setenv("RATE", str(rate))
        assert (
            json.loads(typed("--deterministic --json -- python train.py")[1])["measured"]
            == 100 * rate
        )


def test_a_corrected_pattern_reads_what_has_run(author, typed):
    calls = author.root.parent / "calls"
    author.write("train.py", f"open({str(calls)!r}, 'a').write('x'); print('acc 0.5')")
    status, out, err = typed("--seeds 1 --json -- python train.py {seed}")
    assert (status, json.loads(out)["verdict"], "acc 0.5" in err) == (1, "failed", True)
    assert typed(r"--seeds 1 --pattern 'acc (\S+)' -- python train.py {seed}")[0] == 0
    assert calls.read_text() == "x"


def test_python_is_that_of_the_active_environment(author, typed, monkeypatch):
    venv.create(theirs := author.root / "env")
    author.write("train.py", "import sys; print(\"it's:\", int(sys.prefix.endswith('/env')))")
    line = "--deterministic --json -- {} train.py"
    assert json.loads(typed(line.format("env/bin/python"))[1])["measured"] == 100
    monkeypatch.setenv("VIRTUAL_ENV", str(theirs))
    monkeypatch.setenv("PATH", str(theirs / "bin"), prepend=":")
    assert json.loads(typed(line.format("python"))[1])["measured"] == 100


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        ("--seeds 1 1 -- python train.py", "each once"),
        ("--pattern acc -- python train.py", "exactly one"),
        ("-- python train.py {lr}", "unknown placeholder 'lr'"),
        ("-- python main.py", "no script main.py"),
        ("--cores 0 -- python train.py", "cores"),
        ("--data absent -- python train.py", "absent does not exist"),
        ("--claim 200 -- python train.py", "impossible"),
    ],
)
def test_bad_input_runs_nothing(author, typed, rest, cause):
    author.write("train.py", f"open({str(author.root / 'ran')!r}, 'w')")
    status, out, err = typed(rest)
    assert (status, out, cause in err, (author.root / "ran").exists()) == (2, "", True, False), err


def test_ctrl_c_leaves_no_process_and_tensorflow_is_never_loaded(author):
    barred = "import sys; sys.modules.update(tensorflow=None, pandas=None)"
    author.write("library/sitecustomize.py", barred)
    author.write(
        "train.py", "import os, sys; os.system('sleep ' + sys.argv[1]); print(\"it's: 1\")"
    )
    line = [*CLI, *RUN, "--claim", "100", "--seeds", "SEED", "--", "python", "train.py", "{seed}"]
    with started([w.replace("SEED", "600") for w in line], author.root, subprocess.PIPE) as us:
        eventually(lambda: us.poll() or any(each.name() == "sleep" for each in descendants(us)))
        children = descendants(us)
        us.send_signal(signal.SIGINT)
        assert (us.wait(), "Traceback" in us.stdout.read()) == (1, False)
        assert_all_end(children)
    with started([w.replace("SEED", "0") for w in line], author.root, subprocess.PIPE) as us:
        assert "Claim: 100" in us.communicate()[0]


@pytest.mark.parametrize(
    ("over", "status", "verdict"), [("runs", 1, "inconclusive"), ("episodes", 0, "reproduced")]
)
def test_only_a_plus_minus_over_runs_is_seed_noise(author, typed, over, status, verdict):
    author.write("train.py", SCRIPT)
    claim = f"--claim 80.2 --margin 1 --plus-minus 3 deviation 5 {over}"
    code, printed, errors = typed(f"{claim} -- python train.py {{seed}}")
    assert (code, printed.split(".")[0].split(" (")[0]) == (status, f"my_train: {verdict}")
    assert ("is not used" in printed) == (over == "episodes")
    assert "error" not in errors
