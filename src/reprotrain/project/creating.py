"""Making a new Git and DVC project."""

import shutil
import subprocess
from pathlib import Path

from reprotrain.base.project_template import TEMPLATE_PARTS, template_folder
from reprotrain.errors import InputError, RunError


def create_project(folder: Path) -> list[Path]:
    """Returns the files that were there already, and are left as they are."""
    if not shutil.which("git"):
        raise InputError("a project needs Git, which is not installed")
    source = template_folder()
    files = [
        file.relative_to(source)
        for part in TEMPLATE_PARTS
        for file in (source / part, *sorted((source / part).rglob("*")))
        if file.is_file() and "__pycache__" not in file.parts
    ]
    for parent in {parent for file in files for parent in (folder / file).parents}:
        if parent.exists() and not parent.is_dir():
            raise InputError(f"{parent} is a file, where the project needs a folder")
    kept = [file for file in files if (folder / file).exists() or (folder / file).is_symlink()]
    new = [file for file in files if file not in kept]
    for file in new:
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        content = (source / file).read_bytes()
        if file == Path(".dvc/config"):  # The package may have been built from an archive.
            content = content.replace(b"\n    no_scm = true\n", b"$Format:%n    no_scm = true$\n")
        (folder / file).write_bytes(content)
    # In a repository of the user's, what to commit is their choice.
    if not (folder / ".git").exists():
        _first_commit(folder, new)
    return kept


def _first_commit(folder: Path, files: list[Path]) -> None:
    """`dvc exp` needs a commit to start from."""

    def git(*arguments: str | Path, check: bool = True) -> bool:
        done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, text=True)
        if check and done.returncode:
            raise RunError(f"the files are in {folder}, but Git failed: {done.stderr.strip()}")
        return not done.returncode

    git("init")
    if files:
        git("add", "--force", "--", *files)
        nameless = ["-c", "user.name=reprotrain", "-c", "user.email="]
        identity = [] if git("var", "GIT_COMMITTER_IDENT", check=False) else nameless
        git(*identity, "commit", "--message", "Start a reprotrain project")
