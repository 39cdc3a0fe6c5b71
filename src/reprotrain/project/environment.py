"""The environment in which DVC and Prefect are started."""

import os
from contextlib import suppress
from pathlib import Path
from urllib.request import getproxies, getproxies_environment

from reprotrain.base.machine.children import search_path

# The variable that tells a stage that a flow has started it.
UNDER_A_FLOW = "REPROTRAIN_FLOW"
NO_USAGE_REPORTING = {
    "DO_NOT_TRACK": "1",
    "DVC_NO_ANALYTICS": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
}
_LOOPBACK_NAMES = ("127.0.0.1", "localhost", "::1")
# Prefect's own limits, of 5 to 60 s, are for a machine that is not busy training.
_TIME_LIMITS = (
    "PREFECT_API_REQUEST_TIMEOUT",
    "PREFECT_API_DATABASE_TIMEOUT",
    "PREFECT_API_DATABASE_CONNECTION_TIMEOUT",
)
_PATIENCE_SECONDS = "300"


def child_environment() -> dict[str, str]:
    """Return the environment for a child process, with usage reporting off.

    Its `python` is this one, whether or not the virtual environment is activated.
    """
    return os.environ | NO_USAGE_REPORTING | {"PATH": search_path()}


def configure_prefect() -> None:
    """Set Prefect's environment variables. Call this before importing it, when it reads them."""
    os.environ.update(NO_USAGE_REPORTING)
    if home := os.environ.get("PREFECT_HOME"):  # Prefect would not make its parents.
        with suppress(OSError):  # Prefect warns, and the project's database will do.
            Path(home).expanduser().mkdir(parents=True, exist_ok=True)
    _keep_loopback_from_proxies()
    if not os.environ.get("PREFECT_API_URL"):
        expect_own_server()
    # For a flow that is called as a function.
    os.environ.setdefault("PREFECT_SERVER_EPHEMERAL_ENABLED", "true")
    os.environ.setdefault("PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS", "180")
    os.environ.setdefault("PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT", "false")


def _keep_loopback_from_proxies() -> None:
    """Add loopback to the hosts that no proxy is asked for. All others still go through it."""
    proxies = getproxies()
    if not proxies.keys() - {"no"}:
        return
    if not getproxies_environment():  # They are macOS's own, which any such variable would hide.
        os.environ.update({f"{scheme}_proxy": proxy for scheme, proxy in proxies.items()})
    # Programs differ in which spelling they prefer.
    for name in ("no_proxy", "NO_PROXY"):
        if (listed := os.environ.get(name) or proxies.get("no", "")) != "*":
            hosts = [*filter(None, map(str.strip, listed.split(","))), *_LOOPBACK_NAMES]
            os.environ[name] = ",".join(dict.fromkeys(hosts))


def expect_own_server() -> None:
    """Prepare for a server that is started from here: give it time, and its login if it has one."""
    for name in _TIME_LIMITS:
        os.environ.setdefault(name, _PATIENCE_SECONDS)
    if login := os.environ.get("PREFECT_SERVER_API_AUTH_STRING"):
        os.environ.setdefault("PREFECT_API_AUTH_STRING", login)
