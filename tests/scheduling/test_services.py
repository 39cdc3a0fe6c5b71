"""A server's refusals."""

import json
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler

import pytest
from prefect.settings import PREFECT_API_URL, temporary_settings

from reprotrain.base.errors import InputError
from reprotrain.scheduling.server_access import create_pools
from tests.web import serving


@contextmanager
def server_that_answers(post, get):
    """A stand-in for Prefect Cloud, which alone has plans and their limits."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self, status, body):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def do_POST(self):
            self.answer(*post)

        def do_GET(self):
            self.answer(*(get if "work_pools" in self.path else (404, {})))

    with serving(Handler) as server, temporary_settings({PREFECT_API_URL: server.url}):
        yield


@pytest.mark.parametrize(
    ("post", "remedy"),
    [
        ((403, {"detail": "Your plan does not support this"}), "allows no work pool of the type"),
        ((401, {}), "PREFECT_API_KEY"),
        ((409, {}), "of the type docker, and must be of the type process"),
    ],
)
def test_a_pool_that_cannot_be_had_is_explained(post, remedy):
    queue = "00000000-0000-4000-8000-000000000000"
    existing = {"name": "pool", "type": "docker", "default_queue_id": queue}
    with server_that_answers(post, (200, existing)), pytest.raises(InputError, match=remedy):
        create_pools(["pool"])
