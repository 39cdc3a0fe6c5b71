"""What a run ran on. It holds no paths and no host name, so it can be published."""

import platform
import re
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Literal

from reprotrain.base.documents import Record

_PACKAGES = ("reprotrain", "tensorflow", "keras", "numpy")


class Provenance(Record):
    """The code, libraries and hardware that worked on a run."""

    # The fingerprint of the training code.
    code: str
    versions: dict[str, str]
    hardware: str
    role: Literal["began", "resumed", "replayed"] = "began"
    # The hash of the source of a user's own model.
    model: str | None = None
    precision: str | None = None

    @classmethod
    def gather(
        cls, code: str, cores: int, model: str | None = None, precision: str | None = None
    ) -> "Provenance":
        """The provenance of this process."""
        versions = {"python": platform.python_version()}
        for package in _PACKAGES:
            with suppress(metadata.PackageNotFoundError):
                versions[package] = metadata.version(package)
        hardware = describe_hardware(cores)
        return cls(
            code=code, versions=versions, hardware=hardware, model=model, precision=precision
        )


def describe_hardware(cores: int) -> str:
    processor = platform.processor()
    with suppress(OSError):
        if found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            processor = found[1]
    count = f"{cores} core{'s' * (cores > 1)}"
    return f"{processor or 'CPU'}, {count}, {platform.system()} {platform.machine()}"
