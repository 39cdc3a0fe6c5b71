"""The Python environment of a command: one that uv builds, or reprotrain's own."""

import ast
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlparse

from packaging.utils import canonicalize_name
from uv import find_uv_bin

from reprotrain.base.documents import digest
from reprotrain.base.errors import InputError
from reprotrain.base.machine.locks import locked
from reprotrain.base.text import read_text
from reprotrain.runs.redaction import Redactor, without_secrets
from reprotrain.trainers.command.command_plan import PinnedEnvironment
from reprotrain.trainers.command.command_recipe import EnvironmentRequest
from reprotrain.trainers.command.trees.command_cache import cache_place

_INSTALLED = re.compile(r"([^-]+)-([^-]+)(-.*)?\.(dist|egg)-info")
_INCLUDE = re.compile(r"^\s*(?:-r|-c|--requirement|--constraint)[ =]*(\S+)", re.MULTILINE)
_INDEX_OPTION = re.compile(r"^\s*(?:-i|-f|--(?:extra-)?index-url|--find-links)[ =].*", re.MULTILINE)
_LOCAL_PROJECT = re.compile(r"^\s*(?:(?:-e|--editable)[ =]*)?(?:[./]|file:).*", re.MULTILINE)
# uv's variable for each of pip's settings, and what separates several values in it.
_PIP_SETTINGS = {
    "index-url": ("UV_INDEX_URL", ""),
    "extra-index-url": ("UV_EXTRA_INDEX_URL", " "),
    "find-links": ("UV_FIND_LINKS", ","),
    "cert": ("SSL_CERT_FILE", ""),
}


def own_environment() -> PinnedEnvironment:
    """What is installed beside reprotrain. Folders' names tell it faster than their metadata."""
    versions: dict[str, str] = {}
    for folder in filter(Path.is_dir, map(Path, sys.path)):
        for found in filter(None, (_INSTALLED.fullmatch(p.name) for p in folder.glob("*-info"))):
            versions.setdefault(canonicalize_name(found[1]), found[2])
    versions.pop("reprotrain", None)  # Our own release is no part of a run's identity.
    packages = tuple(f"{name}=={version}" for name, version in sorted(versions.items()))
    return PinnedEnvironment(python=platform.python_version(), packages=packages)


def unversioned_folders() -> list[Path]:
    """Where our own environment finds code that has no version: PYTHONPATH, editable installs."""
    folders = [Path(e) for e in os.environ.get("PYTHONPATH", "").split(os.pathsep) if e]
    for file in (f for e in sys.path for f in Path(e).glob("*.dist-info/direct_url.json")):
        if (origin := json.loads(file.read_bytes())).get("dir_info", {}).get("editable"):
            project = Path(unquote(urlparse(origin["url"]).path))
            folders += [project, project / "src"]
    return [folder for folder in folders if folder.is_absolute()]


def pinned(request: EnvironmentRequest, source: Path, locks: Path) -> PinnedEnvironment:
    """The versions for a request. They are resolved once, and from then on read from `locks`."""
    lines = _requirement_texts(request, source)
    if local := _LOCAL_PROJECT.search("\n".join(lines)):
        raise InputError(
            f"{local[0].strip()} installs a folder; list what it needs under `requirements`, "
            "and let the command find it with `env: {PYTHONPATH: .}`"
        )
    asked = [request.python, request.as_of, [without_secrets(text) for text in lines]]
    lock = locks / f"{digest(asked)[:16]}.json"
    if not lock.exists():
        with tempfile.TemporaryDirectory() as scratch:
            _uv(source, "venv", "--python", request.python or sys.executable, scratch)
            python = str(Path(scratch, "bin/python"))
            version = subprocess.check_output([python, "-V"], text=True).split()[1]
            named = "\n".join(item for item in request.items if item not in request.files)
            as_of = [f"--exclude-newer={request.as_of}T23:59:59Z"] if request.as_of else []
            plain = ("--no-header", "--no-annotate", "--python", python, *as_of)
            resolved = _uv(source, "pip", "compile", *plain, "--", *request.files, "-", text=named)
        packages = tuple(without_secrets(resolved).splitlines())
        PinnedEnvironment(python=version, packages=packages).save(lock)
    return PinnedEnvironment.load(lock)


def built(pins: PinnedEnvironment, request: EnvironmentRequest, source: Path) -> Path:
    """The `python` of the cache's environment with these very versions, which is built once."""
    folder = cache_place("environments", digest([pins, platform.system(), platform.machine()]))
    python, is_whole = folder / "bin/python", folder / "whole"
    # An environment holds its own path, so it cannot be built elsewhere and moved here.
    with locked(folder.with_suffix(".lock")):
        if not (is_whole.exists() and python.exists()):
            shutil.rmtree(folder, ignore_errors=True)
            is_ours = pins.python == platform.python_version()
            _uv(source, "venv", "--python", sys.executable if is_ours else pins.python, str(folder))
            indexes = _INDEX_OPTION.findall("\n".join(_requirement_texts(request, source)))
            install = ("pip", "install", "--no-deps", "--python", str(python), "-r", "-")
            _uv(source, *install, text="\n".join([*indexes, *pins.packages]))
            is_whole.touch()
    return python


def _requirement_texts(request: EnvironmentRequest, source: Path) -> list[str]:
    return [
        text
        for item in request.items
        for text in (_with_included(source / item, set()) if item in request.files else [item])
    ]


def _with_included(file: Path, seen: set[Path]) -> Iterator[str]:
    if not file.is_file():
        raise InputError(f"the source has no file {file.name}")
    seen.add(file.resolve())
    yield (text := read_text(file).replace("\r\n", "\n"))
    for name in _INCLUDE.findall(text):
        if "://" not in name and (file.parent / name).resolve() not in seen:
            yield from _with_included(file.parent / name, seen)


def _uv(folder: Path, *words: str, text: str = "") -> str:
    """What uv prints. It looks for packages where the user's pip does, unless it is told itself."""
    settings = _pip_settings() if words[0] == "pip" else {}
    variables = {
        name: separator.join(settings[key].split()) if separator else settings[key]
        for key, (name, separator) in _PIP_SETTINGS.items()
        if key in settings
    }
    variables["UV_INDEX_STRATEGY"] = "unsafe-best-match"  # As pip, for which recipes are written.
    command = [find_uv_bin(), *words]
    if settings.get("no-index", "").lower() in ("1", "true", "yes", "on"):
        command.insert(3, "--no-index")
    done = subprocess.run(
        command,
        cwd=folder,
        env=variables | dict(os.environ) | {"NO_COLOR": "1"},
        input=text.encode(),
        capture_output=True,
    )
    if done.returncode:
        said = Redactor({})(done.stderr).decode(errors="replace").splitlines()
        errors = "\n".join(line for line in said if not line.startswith("warning:"))
        raise InputError(f"uv failed: {without_secrets(errors)}")
    return done.stdout.decode()


def _pip_settings() -> dict[str, str]:
    """The settings of `pip install`, from its files and variables."""
    variables = {k.lower().replace("_", "-"): v for k, v in os.environ.items() if v}
    return _pip_files() | {k[4:]: v for k, v in variables.items() if k.startswith("pip-")}


@cache
def _pip_files() -> dict[str, str]:
    # Where pip is not installed, this prints nothing.
    listed = subprocess.run(
        [sys.executable, "-P", "-m", "pip", "config", "list"], capture_output=True
    )
    return {
        key: str(ast.literal_eval(value))
        for section in ("global", "install")
        for key, value in re.findall(rf"^{section}\.([\w-]+)=(.*)", listed.stdout.decode(), re.M)
    }
