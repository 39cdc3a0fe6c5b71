"""What this machine's processor can do, beyond its number of cores."""

import re
from contextlib import suppress
from functools import cache
from pathlib import Path

_CPU_INFO = Path("/proc/cpuinfo")
_BFLOAT16_FLAGS = {"avx512_bf16": "AVX512-BF16", "amx_bf16": "AMX-BF16"}


@cache
def bfloat16_instructions(cpu_info: Path = _CPU_INFO) -> tuple[str, ...]:
    """The processor's instruction sets with which oneDNN multiplies in bfloat16, if it has any."""
    flags: list[str] = []
    with suppress(OSError):
        if found := re.search(r"^flags\s*:(.*)", cpu_info.read_text(), re.MULTILINE):
            flags = found[1].split()
    return tuple(name for flag, name in _BFLOAT16_FLAGS.items() if flag in flags)
