"""A source that is a commit of a Git repository."""

import os
import shutil
import subprocess
from pathlib import Path

from reprotrain.base.documents import digest
from reprotrain.base.errors import InputError
from reprotrain.runs.redaction import without_secrets
from reprotrain.trainers.command.trees.command_cache import cached


def checkout(address: str, commit: str, patch: str | None, root: Path) -> Path:
    """The cache's copy of a commit, with its submodules and the patch, and without its history."""

    def build(folder: Path) -> None:
        _git(root, "clone", "--no-checkout", "--filter=blob:none", "--", address, str(folder))
        _git(folder, "checkout", "--detach", f"{commit}^{{commit}}")
        _git(folder, "submodule", "update", "--init", "--recursive")
        if patch:
            _git(folder, "apply", "-", text=patch)
        shutil.rmtree(folder / ".git")  # It has the address, and any token in it.
        for link_to_history in list(folder.rglob(".git")):
            link_to_history.unlink()

    return cached("checkouts", digest([commit, patch]), build)


def _git(folder: Path, *words: str, text: str = "") -> None:
    # Inside a hook, these would turn Git to the user's own repository.
    of_a_hook = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    variables = {name: value for name, value in os.environ.items() if name not in of_a_hook}
    done = subprocess.run(
        ["git", "-c", "core.autocrlf=false", *words],
        cwd=folder,
        env=variables | {"GIT_TERMINAL_PROMPT": "0"},
        input=text.encode(),
        capture_output=True,
    )
    if done.returncode:
        said = without_secrets(done.stderr.decode(errors="replace").strip())
        raise InputError(f"git {words[0]} failed: {said}")
