"""The stages of dvc.yaml, one module for each, so that each is stale only when its own code is."""

import importlib
import sys


def run_stage(name: str) -> None:
    """Run the stage `name` with this process's arguments, and exit if it fails."""
    importlib.import_module(f"{__name__}.{name}").main(*sys.argv[1:])
