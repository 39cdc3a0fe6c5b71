import pytest

from reprotrain.user_code import fingerprint


@pytest.fixture
def package(tmp_path, monkeypatch):
    """A small package in the place of ours, in which `stage` imports `loop`."""
    folder = tmp_path / "pulled"
    folder.mkdir()
    for name, text in {"__init__": "", "stage": "from pulled import loop", "loop": ""}.items():
        (folder / f"{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(fingerprint, "OUR_PACKAGE", folder)
    monkeypatch.setattr(fingerprint, "_import_graph", fingerprint._import_graph.__wrapped__)
    return folder


def test_the_bytecode_of_a_removed_package_changes_no_fingerprint(package):
    modules = ["pulled.stage", "pulled.gone"]
    before = fingerprint.code_fingerprint(modules)
    for name in ("loop", "gone"):  # One became a module, and the other was deleted.
        (package / name / "__pycache__").mkdir(parents=True)
        (package / name / "__pycache__/__init__.cpython-311.pyc").touch()
    files = [file.name for file in fingerprint.used_files(modules)]
    assert files == ["__init__.py", "loop.py", "stage.py"]
    assert fingerprint.code_fingerprint(modules) == before
