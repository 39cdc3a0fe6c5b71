"""The content of the files that a project is given, and the originals that it keeps of them."""

import io
import json
import shutil
from collections.abc import Iterable, Mapping
from importlib import metadata
from pathlib import Path
from urllib.parse import urlsplit
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile, ZipInfo

from reprotrain.base.atomic import write_file
from reprotrain.base.errors import InputError
from reprotrain.base.project_template import TEMPLATE_PARTS, template_folder
from reprotrain.recipes.catalogue import DEFAULTS_FILE

README, DEFAULTS = Path("README.md"), Path("configs", DEFAULTS_FILE)
ORIGINALS = Path(".reprotrain", "originals.zip")
DEFAULTS_TEXT = """\
# With `false`, your own models get only the augmentation that their recipe asks for. With `true`,
# their training images are also mirrored and cropped at random.
augment_own_models: {}
"""
# The originals of every project that the first release made, which kept none itself.
_FIRST_ORIGINALS = Path(__file__).with_name("originals-0.1.0.zip")
# The libraries whose version can change a run's numbers.
_PINNED = ("tensorflow", "keras", "numpy", "pillow")
_README_TEXT = """\
# Experiments with reprotrain

```sh
python3 -m venv .venv && source .venv/bin/activate
pip install -r requirements.txt
dvc pull            # only if the project has a DVC remote; fetches finished runs
dvc repro           # trains what is missing, and writes reports/report.html
reprotrain check    # exits with 1 unless every claim is reproduced
```

| Path | Holds |
|---|---|
| `params.yaml` | The datasets and experiments; `reprotrain add RECIPE` adds one |
| `configs/` | Recipes, and the claims that they are judged by |
| `reports/reproductions/` | The evidence that `reprotrain record EXPERIMENT` kept |
| `dvc.yaml`, `stages/`, `flows/` | The pipeline; `reprotrain init . --upgrade` renews it |
| `.reprotrain/` | The files as they were first copied, by which an upgrade tells your edits |
"""


def shipped_files() -> dict[Path, bytes]:
    """Return the content of every file that a new project gets."""
    source = template_folder()
    files = {
        file.relative_to(source): read_with_lf(file)
        for part in TEMPLATE_PARTS
        for file in (source / part, *sorted((source / part).rglob("*")))
        if file.is_file() and "__pycache__" not in file.parts
    }
    # The package may have been built from an archive, in which Git has filled this in.
    config = Path(".dvc", "config")
    files[config] = files[config].replace(
        b"\n    no_scm = true\n", b"$Format:%n    no_scm = true$\n"
    )
    return files | {
        README: _README_TEXT.encode(),
        Path("requirements.txt"): _requirements().encode(),
    }


def _requirements() -> str:
    """Return a requirements file for this reprotrain and the numerical libraries beside it."""
    lines = ["# reprotrain is not on PyPI: a package of that name there is someone else's."]
    if origin := metadata.distribution("reprotrain").read_text("direct_url.json"):
        address = _install_address(origin)
        if address.startswith(("file:", "git+file:")):
            lines.append("# Before you share the project, give an address that others can reach.")
        lines.append(f"reprotrain @ {address}")
    else:
        version = metadata.version("reprotrain")
        lines.append(f"# Add a line `reprotrain @ ADDRESS` that leads to version {version}.")
    lines += ["", "# Other versions may give other numbers."]
    lines += [f"{library}=={metadata.version(library)}" for library in _PINNED]
    return "\n".join(lines) + "\n"


def _install_address(direct_url: str) -> str:
    """Return the address that pip recorded in direct_url.json (PEP 610), without credentials."""
    origin = json.loads(direct_url)
    url = urlsplit(origin["url"])
    login = "git@" if url.username == "git" and url.scheme == "ssh" else ""
    address = f"{url.scheme}://{login}{url.netloc.rpartition('@')[2]}{url.path}"
    if vcs := origin.get("vcs_info"):
        address = f"{vcs['vcs']}+{address}@{vcs['commit_id']}"
    return address + (f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else "")


def read_with_lf(file: Path) -> bytes:
    """Return a file's content, whichever line ends Git checked it out with."""
    return file.read_bytes().replace(b"\r\n", b"\n")


def read_originals(folder: Path) -> dict[Path, bytes]:
    """Return the files of the project in `folder` as they were when they were copied."""
    path = folder / ORIGINALS
    try:
        with ZipFile(path if path.exists() else _FIRST_ORIGINALS) as archive:
            originals = {Path(name): archive.read(name) for name in archive.namelist()}
    except BadZipFile as error:
        raise InputError(f"{path} is damaged ({error}); restore it from Git") from None
    if outside := [file for file in originals if file.is_absolute() or ".." in file.parts]:
        raise InputError(f"{path} names {outside[0]}, which is outside the project")
    return originals


def write_originals(folder: Path, originals: Mapping[Path, bytes]) -> None:
    """Keep these contents in the project, for the next upgrade to compare with."""
    content = io.BytesIO()
    with ZipFile(content, "w") as archive:
        for file in sorted(originals):  # With no dates, so that Git sees no change if none is.
            archive.writestr(ZipInfo(file.as_posix()), originals[file], ZIP_DEFLATED)
    write_file(folder / ORIGINALS, content.getvalue())


def require_git_and_room(folder: Path, files: Iterable[Path]) -> None:
    """Refuse to begin without Git, or if a file has the name of a folder that is needed."""
    if not shutil.which("git"):
        raise InputError("a project needs Git, which is not installed")
    needed = (*files, ORIGINALS, Path("outputs/runs"), Path("reports/reproductions"))
    for parent in {p for file in needed for p in (folder / file).parents}:
        if parent.exists() and not parent.is_dir():
            raise InputError(f"{parent} is a file, where the project needs a folder")
