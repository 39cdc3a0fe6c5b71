"""Loading libraries: TensorFlow, with the settings that must precede it, and optional extras."""

import atexit
import ctypes
import gc
import importlib
import logging
import os
import platform
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from reprotrain.base.errors import InputError
from reprotrain.base.machine.nvidia import prefer_packaged_compiler

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGEST_HEAP_BLOCK = 32 * 2**20  # The most that glibc allows.


def uses_onednn() -> bool:
    """Whether the environment switches on oneDNN, TensorFlow's faster library of CPU kernels."""
    return os.environ.get("TF_ENABLE_ONEDNN_OPTS", "").lower() in ("1", "true")


def load_tensorflow() -> None:
    """Import TensorFlow quietly, after the settings that it reads only when it is imported."""
    _keep_freed_memory()
    # Otherwise the first operation on a GPU takes all its memory. It is read at that moment.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    prefer_packaged_compiler()
    if "tensorflow" in sys.modules:
        return
    if platform.machine() in ("x86_64", "AMD64"):
        # TensorFlow leaves oneDNN off on some processors where it triples convolution speed.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    # Otherwise oneDNN plans each convolution's kernel gradient anew at every step.
    os.environ.setdefault("TF_MKL_OPTIMIZE_PRIMITIVE_MEMUSE", "false")
    os.environ.setdefault("KERAS_BACKEND", "tensorflow")
    with _without_garbage_collection():
        if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "3":
            _import_quietly("tensorflow")
            logging.getLogger("tensorflow").setLevel(logging.ERROR)
        else:
            importlib.import_module("tensorflow")


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Spare a large import, and the process's exit, the collector's passes over lasting objects."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()  # This leaves them in the oldest generation, which is seldom searched.
        if was_enabled:
            gc.enable()
        atexit.register(gc.freeze)


def _keep_freed_memory() -> None:
    """Stop glibc from returning each freed activation to the kernel and faulting it back in."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_HEAP_BLOCK)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)


def _import_quietly(module: str) -> None:
    """Drop the banners that are printed before the log level is read, unless the import fails."""
    sys.stderr.flush()
    real_stderr = os.dup(2)
    with tempfile.TemporaryFile() as banners:
        os.dup2(banners.fileno(), 2)
        try:
            importlib.import_module(module)
        except Exception:
            banners.seek(0)
            os.write(real_stderr, banners.read())
            raise
        finally:
            os.dup2(real_stderr, 2)
            os.close(real_stderr)


def require_extra(module: str, extra: str) -> ModuleType:
    """Import an optional `module`, or say which `extra` of reprotrain installs it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(
            f"this needs {module}; install reprotrain with its `{extra}` extra, "
            f"as in pip install '.[{extra}]'"
        ) from None


def load_onnx_runtime() -> ModuleType:
    """Import ONNX Runtime with its telemetry off, or say which extra installs it."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # It is read once, as the library loads.
    runtime = require_extra("onnxruntime", "onnx")
    runtime.disable_telemetry_events()
    return runtime
