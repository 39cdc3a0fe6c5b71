"""The user's cache, which all their projects share."""

import os
from pathlib import Path


def cache_folder() -> Path:
    """The folder that keeps downloads, and data that is prepared outside a project."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "reprotrain"
    return Path(os.environ.get("REPROTRAIN_CACHE") or default)
