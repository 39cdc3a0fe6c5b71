"""What a run ran on. It holds no paths and no host name, so it can be published."""

import platform
import re
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from reprotrain.documents import Record

_PACKAGES = ("reprotrain", "tensorflow", "keras", "numpy")


class Provenance(Record):
    code: str
    versions: dict[str, str]
    hardware: str

    @classmethod
    def gather(cls, code: str, cores: int) -> "Provenance":
        versions = {"python": platform.python_version()}
        for package in _PACKAGES:
            with suppress(metadata.PackageNotFoundError):
                versions[package] = metadata.version(package)
        return cls(code=code, versions=versions, hardware=describe_hardware(cores))


def describe_hardware(cores: int) -> str:
    processor = platform.processor()
    with suppress(OSError):
        if found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            processor = found[1]
    count = f"{cores} core{'s' * (cores > 1)}"
    return f"{processor or 'CPU'}, {count}, {platform.system()} {platform.machine()}"
