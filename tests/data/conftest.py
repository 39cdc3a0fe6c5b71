import pytest

from reprotrain.data.prepare import prepare
from reprotrain.data.request import DataRequest
from tests.sources import write_files


@pytest.fixture
def read(tmp_path_factory):
    """Prepares a source, which is a path or else the contents of files, and returns its store."""

    def call(source, **settings):
        folder = tmp_path_factory.mktemp("read")
        if isinstance(source, dict):
            source = write_files(folder / "source", source)
        return prepare(DataRequest(data_dir=str(source), **settings), folder / "store")

    return call
