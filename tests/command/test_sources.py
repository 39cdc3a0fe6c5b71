import shutil
import subprocess
import zipfile

import pytest

from reprotrain import InputError, RunError
from reprotrain.runs.folder import RunFolder
from reprotrain.runs.scores import Scores
from reprotrain.trainers.command.command_options import CommandOptions
from reprotrain.trainers.command.seed_pool import run_seeds
from reprotrain.trainers.command.trees import source_trees
from tests.processes import GIT, run


def test_a_folders_hash_is_of_what_is_copied(author):
    author.write("code/.gitignore", "*.pkl\n!kept.pkl\n")
    first = author.plan("print('acc:', len(os.listdir('.')) / 10)").identity(1)
    for ignored in ("old.pkl", ".env", "__pycache__/a.pyc", "venv/pyvenv.cfg"):
        author.write(f"code/{ignored}", "x")
    (author.root / "code/checkpoints").mkdir()
    assert author.plan().identity(1) == first
    assert author.reading().value == 30
    author.write("code/kept.pkl", "x")
    assert author.plan().identity(1) != first


def test_a_source_past_the_limit_or_with_a_link_out_of_it_is_refused(author, monkeypatch):
    author.write("code/real.py", "print('acc: 0.5')")
    (author.root / "code/train.py").symlink_to("real.py")
    assert author.reading().value == 50
    (author.root / "code/data").symlink_to("..")
    with pytest.raises(InputError, match="leads out of the source"):
        author.plan()
    (author.root / "code/data").unlink()
    monkeypatch.setattr(source_trees, "MAX_SOURCE_BYTES", 10)
    with pytest.raises(InputError, match="past the limit"):
        author.plan()


@pytest.mark.parametrize(
    "command", ["python run/go.py", "python -m run.go", "sh go.sh", "python {root}/run/go.py"]
)
def test_without_a_source_a_script_and_all_that_it_uses_are_the_identity(author, command):
    author.write("go.sh", "python run/go.py")
    author.write("run/go.py", "import sys; sys.path.append('.')\nimport os, lib.a as a")
    author.write("lib/a.py", "from . import b")
    author.write("lib/b.py", "import deep")
    author.write("deep.py", "print('acc:', open('value.txt').read())")
    author.write("value.txt", "0.1")
    keys = {"source": None, "command": command.format(root=author.root)}
    first = author.run(**keys)[1]
    assert first.readings["acc"].value == 10
    author.write("unrelated.py", "")
    assert author.plan(**keys).identity(1) == first.plan.identity(1)
    author.write("value.txt", "0.2")
    assert author.reading(**keys).value == 20
    author.write("deep.py", "print('acc: 0.3')")
    assert author.reading(**keys).value == 30
    assert str(author.root) not in author.stored()


def test_a_file_that_was_overlooked_is_absent_and_never_stale(author):
    author.write("value.txt", "0.1")
    author.write("go.py", "print('acc:', open('value' + '.txt').read())")
    with pytest.raises(RunError, match="`source` gives it a whole folder"):
        author.run(source=None, command="python go.py")


def test_a_module_on_the_users_path_is_a_part_of_the_identity(author, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(author.write("../shared/mine.py", "A = 0.1").parent))
    assert author.reading("import mine; print('acc:', mine.A)").value == 10
    author.write("../shared/mine.py", "A = 0.25")
    assert author.reading().value == 25


def test_an_entry_changes_with_a_module_that_a_commit_imports_from_outside(author, monkeypatch):
    paper = author.write("../paper/train.py", "import mine").parent
    for words in (["init"], ["add", "."], ["commit", "-m", "Publish"]):
        run([*GIT, *words], paper)
    source = {"git": str(paper), "commit": run([*GIT, "rev-parse", "HEAD"], paper).strip()}
    monkeypatch.setenv("PYTHONPATH", str(author.root.parent / "shared"))

    def parts(module):
        author.write("../shared/mine.py", module)
        return CommandOptions().entry_parts(author.written(source=source), False, None, str)

    assert parts("A = 1") == parts("A = 1") != parts("A = 2")


def test_a_commit_with_a_patch_and_a_token_in_its_address(author, monkeypatch, tmp_path):
    def git(*words):
        return subprocess.check_output([*GIT, *words], cwd=tmp_path / "paper", text=True)

    script = author.write("../paper/train.py", "print('acc: 0.1')\n")
    git("init", "-q")
    git("add", ".")
    git("commit", "-qm", "Publish")
    commit = git("rev-parse", "HEAD").strip()
    script.write_text("print('acc: 0.2')\n")
    author.write("fix.patch", git("diff"))
    git("commit", "-qam", "Move on")
    address = "https://me:swordfish@127.0.0.1/paper"
    for name, value in {
        "COUNT": 1,
        "KEY_0": f"url.{script.parent}.insteadOf",
        "VALUE_0": address,
    }.items():
        monkeypatch.setenv(f"GIT_CONFIG_{name}", str(value))
    assert author.reading(source={"git": address, "commit": commit}).value == 10
    result = author.run(source={"git": address, "commit": commit[:9], "patch": "fix.patch"})[1]
    assert result.readings["acc"].value == 20
    assert "has the patch fix.patch" in str(result.plan.deviations[0])
    assert "+print('acc: 0.2')" in result.plan.source.patch
    cached = b"".join(f.read_bytes() for f in (tmp_path / "cache").rglob("*") if f.is_file())
    assert "swordfish" not in author.stored() + cached.decode()
    with pytest.raises(InputError, match="git checkout failed"):
        author.plan(source={"git": address, "commit": "0" * 40})


def publish(folder, version):
    folder.mkdir(exist_ok=True)
    about = f"drift-{version}.dist-info"
    with zipfile.ZipFile(folder / f"drift-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr("drift.py", f"VERSION = {version}")
        wheel.writestr(
            f"{about}/METADATA", f"Metadata-Version: 2.1\nName: drift\nVersion: {version}\n"
        )
        wheel.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{about}/RECORD", "")


def test_a_clone_builds_the_very_versions_that_were_resolved(author, monkeypatch, tmp_path):
    publish(wheels := tmp_path / "wheels", "0.1")
    for name, value in {"PIP_FIND_LINKS": wheels, "PIP_NO_INDEX": 1, "UV_NO_CACHE": 1}.items():
        monkeypatch.setenv(name, str(value))
    author.write("dvc.yaml", "")
    author.write("configs/recipes/paper.yml", "")
    author.write("code/requirements.txt", "\ufeff# Needed\r\ndrift\r\n")
    keys = {"environment": {"requirements": "requirements.txt"}}
    first = author.run("import drift; print('acc:', drift.VERSION)", **keys)[1]
    assert first.plan.environment.packages == ("drift==0.1",)
    publish(wheels, "0.2")
    shutil.rmtree(tmp_path / "cache")
    assert run_seeds(first.plan, [2], author.runs)[2].readings["acc"].value == 10
    assert author.plan(**keys) == first.plan
    assert str(tmp_path) not in author.stored()
    shutil.rmtree(author.root / "configs/environments")
    assert author.plan(**keys).identity(1) != first.plan.identity(1)


@pytest.mark.parametrize("named", ["far/value.txt", "far"])
def test_an_absolute_path_is_an_input_unless_the_run_writes_there(author, named):
    value, calls = author.write("../far/value.txt", "0.1").resolve(), author.write("calls", "")
    script = f"open(sys.argv[2], 'a').write('x'); print('acc:', open({str(value)!r}).read())"
    parameters = {"path": str(author.root.parent / named)}
    keys = {"command": f"python train.py --in={{path}} {calls}", "parameters": parameters}
    with pytest.raises(RunError, match="nothing matches"):
        author.run(script, acc={"pattern": "misspelt (.)"}, **keys)
    value.write_text("0.2")
    assert [author.reading(**keys).value for _ in range(2)] == [20, 20]
    run = RunFolder(next(author.runs.glob("*/seed-1")))
    earlier = Scores.load(run.path / "validation.json")
    assert earlier.are_of(run.record())
    value.write_text("0.3")
    assert (author.reading(**keys).value, calls.read_text()) == (30, "xxx")
    assert not earlier.are_of(run.record())
