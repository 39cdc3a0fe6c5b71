"""Making a new project."""

import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any

from reprotrain.base.atomic import write_file
from reprotrain.base.errors import InputError, RunError
from reprotrain.base.project_template import TEMPLATE_VERSION, VERSION_FILE, template_folder
from reprotrain.base.written import refuse_to_replace
from reprotrain.base.yaml_files import read_mapping
from reprotrain.project.ownership.own_outputs import OwnOutputs
from reprotrain.project.paths import PARAMS
from reprotrain.project.scaffold import template
from reprotrain.project.scaffold.template import DEFAULTS


def create_project(folder: Path) -> list[Path]:
    """Make a Git and DVC project in `folder`, and return the files that were there already.

    Those are left as they are. If the DAG's outputs would land on other files there, this raises an
    `InputError` that names them, and writes nothing.
    """
    shipped, originals = template.shipped_files(), template.read_originals(folder)
    template.require_git_and_room(folder, shipped)
    _require_room_for_outputs(folder)
    kept = [file for file in shipped if (folder / file).exists() or (folder / file).is_symlink()]
    new = {file: content for file, content in shipped.items() if file not in kept}
    settings = {}
    # An existing project keeps its version, and with it its defaults, until it is upgraded.
    if not {PARAMS, Path("stages", "survey.py")} <= set(kept):
        stated = {
            VERSION_FILE: f"{TEMPLATE_VERSION}\n",
            DEFAULTS: template.DEFAULTS_TEXT.format("false"),
        }
        settings = {f: text.encode() for f, text in stated.items() if not (folder / f).exists()}
    for file, content in (new | settings).items():
        write_file(folder / file, content)
    still_there = {file: content for file, content in originals.items() if (folder / file).exists()}
    template.write_originals(folder, still_there | new)
    # In a repository of the user's, what to commit is their choice.
    if not (folder / ".git").exists():
        _first_commit(folder, [*new, *settings, template.ORIGINALS])
    return kept


def _require_room_for_outputs(folder: Path) -> None:
    """Refuse a folder in which the first `dvc repro` would delete or replace the user's files."""
    has_params = (folder / PARAMS).is_file()
    params: dict[str, Any] = {}
    with suppress(InputError):  # Such a params.yaml would let no stage run.
        params = read_mapping((folder if has_params else template_folder()) / PARAMS)
    experiments, datasets = (
        map(str, section) if isinstance(section := params.get(key), dict) else ()
        for key in ("experiments", "datasets")
    )
    found = OwnOutputs(folder).in_the_way(experiments, datasets)
    refuse_to_replace(found, "make the project in another folder")


def _first_commit(folder: Path, files: list[Path]) -> None:
    """Start a Git repository with these files, since `dvc exp` needs a commit to start from."""

    def git(*arguments: str | Path, check: bool = True) -> bool:
        done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, text=True)
        if check and done.returncode:
            raise RunError(f"the files are in {folder}, but Git failed: {done.stderr.strip()}")
        return not done.returncode

    git("init")
    git("add", "--force", "--", *files)
    nameless = ["-c", "user.name=reprotrain", "-c", "user.email="]
    identity = [] if git("var", "GIT_COMMITTER_IDENT", check=False) else nameless
    git(*identity, "commit", "--message", "Start a reprotrain project")
