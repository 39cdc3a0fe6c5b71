import pytest

from reprotrain.cli.main import main
from tests.training import small_run


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command in this process and in an empty folder. Strings are split into words."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments, status=0):
        words = [w for a in arguments for w in (a.split() if isinstance(a, str) else [str(a)])]
        try:
            main(words)
            code = 0
        except SystemExit as stop:
            code = stop.code
        printed = capsys.readouterr()
        assert code == status, printed.err
        return printed.err if status else printed.out

    return call


@pytest.fixture(scope="session")
def finished(tiny, tmp_path_factory):
    """The folder of a finished run, for commands that only read it."""
    folder = tmp_path_factory.mktemp("run")
    return small_run(tiny, folder, model="tests.nets:small", iterations=2).path
