import pytest

from reprotrain.user_code import fingerprint
from tests.processes import ROOT

PAGES = ROOT / "src/reprotrain/trainers/builtin/pages"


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


def test_a_trainers_pages_count_only_in_the_fingerprint_of_the_report():
    def pages(stage):
        files = fingerprint.used_files(fingerprint.script_modules(ROOT / f"stages/{stage}.py"))
        return {file.name for file in files if file.is_relative_to(PAGES)}

    assert {"report_sections.py", "sections.html.jinja"} <= pages("report")
    assert not pages("train") | pages("validate")
