"""The files that `reprotrain init` copies into a project, and which version of them it has."""

from pathlib import Path

from reprotrain.base.errors import InputError

# pyproject.toml puts the same ones into the wheel.
TEMPLATE_PARTS = (
    "dvc.yaml",
    "params.yaml",
    "prefect.yaml",
    "stages",
    "flows",
    "configs",
    ".dvc/config",
    ".dvc/.gitignore",
    ".dvcignore",
    ".gitignore",
    ".gitattributes",
)
# Version 1 had the stages' bodies in its scripts, which no longer run. Neither 1 nor 2 recorded it.
TEMPLATE_VERSION = 3
VERSION_FILE = Path(".reprotrain", "version")


def template_folder() -> Path:
    """The folder that holds `TEMPLATE_PARTS`: a copy in the wheel, or else the checkout's root."""
    package = Path(__file__).parents[1]
    in_wheel = package / "project_files"
    return in_wheel if in_wheel.is_dir() else package.parents[1]


def is_project(folder: Path) -> bool:
    """Whether a folder is the root of one of our projects."""
    return (folder / "dvc.yaml").is_file() and (folder / "configs/recipes").is_dir()


def template_version(root: Path) -> int:
    """The version of the template that the project at `root` was made from or last upgraded to."""
    file, survey = root / VERSION_FILE, root / "stages" / "survey.py"
    if not file.exists():
        return 1 if survey.is_file() and b"project.stage import" in survey.read_bytes() else 2
    recorded = file.read_bytes().strip()
    if not recorded.isdigit():
        raise InputError(f"{file} is damaged; restore it from Git")
    if int(recorded) > TEMPLATE_VERSION:
        raise InputError(f"{file} says that the project needs a newer reprotrain; install that")
    return int(recorded)


def require_supported_template(root: Path) -> None:
    """Refuse a project whose stages and flows this release cannot run."""
    if template_version(root) == 1:
        raise InputError(
            "this project's stages are those of the first release; "
            "run `reprotrain init . --upgrade` in it, which keeps your edits and your runs"
        )
