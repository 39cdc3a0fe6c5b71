import hashlib
import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from reprotrain import InputError
from reprotrain.data.download import download
from reprotrain.data.known import KNOWN

CONTENT = b"pixels"


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setenv("REPROTRAIN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/set.bin"
        yield replace(KNOWN["mnist"], downloads={url: hashlib.sha256(CONTENT).hexdigest()})
        server.shutdown()


def test_a_file_is_fetched_once(site, tmp_path):
    (tmp_path / "set.bin").write_bytes(CONTENT)
    download(site)
    (tmp_path / "set.bin").unlink()
    assert (download(site) / "set.bin").read_bytes() == CONTENT


def test_a_wrong_hash_leaves_no_file(site, tmp_path):
    (tmp_path / "set.bin").write_bytes(b"other")
    with pytest.raises(InputError, match="SHA-256 is wrong"):
        download(site)
    assert not list(tmp_path.glob("cache/downloads/*/*"))


def test_a_failure_says_what_to_put_where(site):
    with pytest.raises(InputError, match=r"(?s)Put these files in .*downloads/mnist.*set\.bin"):
        download(site)
