"""The environment in which DVC and Prefect are started."""

import os
import sys
from pathlib import Path

# The variable that tells a stage that a flow has started it.
UNDER_A_FLOW = "REPROTRAIN_FLOW"
NO_USAGE_REPORTING = {
    "DO_NOT_TRACK": "1",
    "DVC_NO_ANALYTICS": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
}


def child_environment() -> dict[str, str]:
    """Return the environment for a child process, with usage reporting off.

    Its `python` is this one, whether or not the virtual environment is activated.
    """
    path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    return os.environ | NO_USAGE_REPORTING | {"PATH": path}


def configure_prefect() -> None:
    """Set Prefect's environment variables. Call this before importing it, when it reads them."""
    os.environ.update(NO_USAGE_REPORTING)
    if home := os.environ.get("PREFECT_HOME"):  # Prefect would not make its parents.
        Path(home).expanduser().mkdir(parents=True, exist_ok=True)
    if not os.environ.get("PREFECT_API_URL"):
        log_in_to_own_server()
    os.environ.setdefault("PREFECT_SERVER_EPHEMERAL_ENABLED", "true")
    os.environ.setdefault("PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS", "180")
    os.environ.setdefault("PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT", "false")


def log_in_to_own_server() -> None:
    """Give Prefect's client the login, if any, that a server started from here will ask for."""
    if login := os.environ.get("PREFECT_SERVER_API_AUTH_STRING"):
        os.environ.setdefault("PREFECT_API_AUTH_STRING", login)
