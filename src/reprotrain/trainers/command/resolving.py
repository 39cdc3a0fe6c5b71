"""From a command recipe to its plan, and from a plan to the files that each seed starts with."""

import hashlib
import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from reprotrain.base.documents import digest
from reprotrain.base.errors import InputError, RunError, concerning
from reprotrain.base.project_root import project_root
from reprotrain.base.project_template import is_project
from reprotrain.recipes.departures import AUTHORS_CODE, Departure
from reprotrain.recipes.run_plan import HASH_DIGITS
from reprotrain.runs.redaction import Redactor, without_secrets
from reprotrain.trainers.command import python_environments as environments
from reprotrain.trainers.command.command_lines import DATA, filled_words, split_line
from reprotrain.trainers.command.command_plan import CommandPlan, PinnedEnvironment, SourceSummary
from reprotrain.trainers.command.command_recipe import CommandRecipe, GitSource
from reprotrain.trainers.command.execution import (
    PYTHONS,
    Execution,
    require_programs,
    require_variables,
)
from reprotrain.trainers.command.trees import source_trees as trees
from reprotrain.trainers.command.trees.checkouts import checkout
from reprotrain.trainers.command.trees.command_cache import cache_place, cached
from reprotrain.trainers.command.trees.script_files import (
    SCRIPT_SUFFIXES,
    named_files,
    outside_code,
)

# In a project, the versions of each environment, which are committed with the recipes.
LOCKS = Path("configs/environments")
# The folders of an attempt, and of what `prepare` made.
WORK = "work"
MAX_PATCH_BYTES = 10**6


class Inputs(NamedTuple):
    """What every seed of a plan starts from on this machine."""

    python: Path
    # Each attempt gets a copy of these, by their paths below its own folder.
    files: trees.Listing
    # The recipe's `data`, which is used in place.
    data: Path | None


def resolve_command(
    recipe: CommandRecipe,
    name: str | None = None,
    departures: Sequence[Departure] = (),
    build: bool = True,
) -> CommandPlan:
    """The plan of a recipe. This fetches its source, builds its environment and runs `prepare`.

    Without `build` it does only the first, and the plan is one to show or check.
    """
    stated = portable_recipe(recipe)
    with concerning("source"):
        patch = _patch_text(recipe)
        files = source_listing(recipe if isinstance(recipe.source, GitSource) else stated, patch)
        source = _summary(stated, files, patch)
        copy = _copy_in_cache(source, files)
    pins = _pins(recipe, copy)
    if patch and isinstance(stated.source, GitSource):
        sha = hashlib.sha256(patch.encode()).hexdigest()[:HASH_DIGITS]
        shown = f"{stated.source.patch} ({sha})"
        patched = Departure(
            option="patch", recipe=None, actual=shown, comparable=True, reference=AUTHORS_CODE
        )
        departures = [*departures, patched]
    plan = CommandPlan(
        recipe=name,
        stated=stated,
        source=source,
        environment=pins,
        data_hash=_data_hash(recipe),
        deviations=tuple(departures),
    )
    if not build:
        with concerning("prepare" if stated.prepare else "command"):
            first = (stated.prepare or stated.command)[:1]
            # Any other program may be one that the environment installs.
            if not stated.environment or split_line(first[0])[0] in PYTHONS:
                require_programs(first, stated, Path(sys.executable), copy)
        return plan
    python = _python(plan, copy)
    if recipe.prepare:
        copy = (prepared := _prepared(plan, copy, python)) / WORK
        plan = plan.model_copy(update={"prepared": trees.large_tree_hash(prepared, False)})
    with concerning("command"):
        require_programs(stated.command, stated, python, copy)
    return plan


def inputs_of(plan: CommandPlan) -> Inputs:
    """The very inputs that a plan was made from. They are made again where the cache lacks them."""
    stated, copy = plan.stated, cache_place("sources", plan.source.content_hash)
    if not copy.exists():
        copy = _copy_in_cache(plan.source, source_listing(stated, plan.source.patch))
    require_variables(stated)
    files = trees.files_in(copy)
    _require_same("code that it uses", _outside_hash(stated, files), plan.source.outside_hash)
    _require_same("its data", _data_hash(stated), plan.data_hash)
    if not stated.environment:
        _require_same("what is installed", environments.own_environment(), plan.environment)
    python, data = _python(plan, copy), project_root() / stated.data if stated.data else None
    if stated.prepare:
        prepared = _prepared(plan, copy, python)
        _require_same("what prepare makes", trees.large_tree_hash(prepared, False), plan.prepared)
        return Inputs(python, trees.files_in(prepared, with_folders=True), data)
    return Inputs(python, _starting_files(plan, copy), data)


def source_listing(recipe: CommandRecipe, patch: str | None = None) -> trees.Listing:
    """The files of a recipe's source, as they are now."""
    root = project_root()
    if isinstance(source := recipe.source, GitSource):
        return trees.files_in(checkout(source.git, source.commit, patch, root))
    if source is None:
        return named_files(_words(recipe), root, leave_out=recipe.data)
    if not (folder := root / source).is_dir():
        raise InputError(f"{source} is not a folder")
    if is_project(folder):
        raise InputError("a whole project changes with each run; give the code a folder of its own")
    return trees.source_files(folder, leave_out=recipe.data_in_source)


def present_inputs(recipe: CommandRecipe) -> list[Any]:
    """Hashes of the project's files and packages that a plan would be made from now."""
    stated, patch = portable_recipe(recipe), _patch_text(recipe)
    if isinstance(recipe.source, GitSource):
        # A commit never changes, so it is fetched only to see what it imports from outside.
        can_import = not recipe.environment and environments.unversioned_folders()
        files, importing = trees.Listing(), source_listing(recipe, patch) if can_import else {}
    else:
        files = importing = source_listing(stated)
    source = [trees.tree_hash(files), _outside_hash(stated, importing), patch]
    folder, request = project_root(), recipe.environment
    if isinstance(recipe.source, str):
        folder /= recipe.source
    elif recipe.source and request and request.files:
        folder = checkout(recipe.source.git, recipe.source.commit, patch, folder)
    return [*source, _data_hash(recipe), digest(_pins(recipe, folder))]


def _pins(recipe: CommandRecipe, source: Path) -> PinnedEnvironment:
    if not recipe.environment:
        return environments.own_environment()
    root = project_root()
    with concerning("environment"):
        locks = root / LOCKS if is_project(root) else cache_place("locks", "")
        return environments.pinned(recipe.environment, source, locks)


def _require_same(what: str, found: object, planned: object) -> None:
    if found != planned:
        raise InputError(f"{what} has changed since the plan was made; resolve it again")


def portable_recipe(recipe: CommandRecipe) -> CommandRecipe:
    """A recipe without secrets in its addresses, and without the paths that it can do without."""
    root = project_root()

    def portable(word: str) -> str:
        if word == sys.executable and not recipe.environment:
            return "python"
        is_own_script = word.endswith(SCRIPT_SUFFIXES) and word.startswith(f"{root}/")
        return f"./{os.path.relpath(word, root)}" if is_own_script and not recipe.source else word

    def line_of(line: str) -> str:
        words = [*map(portable, split_line(line))]
        return line if words == split_line(line) else shlex.join(words)

    changes: dict[str, Any] = {"command": tuple(map(line_of, recipe.command))}
    changes["prepare"] = tuple(map(line_of, recipe.prepare))
    if isinstance(source := recipe.source, GitSource):
        address = without_secrets(source.git).removeprefix("file://")
        address = os.path.relpath(address, root) if address.startswith("/") else address
        changes["source"] = source.model_copy(update={"git": address})
    if (request := recipe.environment) and not isinstance(request.requirements, str):
        requirements = tuple(map(without_secrets, request.requirements))
        changes["environment"] = request.model_copy(update={"requirements": requirements})
    return recipe.model_copy(update=changes)


def _words(recipe: CommandRecipe) -> list[str]:
    lines, values = (*recipe.prepare, *recipe.command), recipe.values("{seed}", "{data}", "{out}")
    return [word for line in lines for word in filled_words(split_line(line), values)]


def _patch_text(recipe: CommandRecipe) -> str | None:
    if not (isinstance(recipe.source, GitSource) and recipe.source.patch):
        return None
    file = project_root() / recipe.source.patch
    if not (file.is_file() and 0 < file.stat().st_size <= MAX_PATCH_BYTES):
        raise InputError(f"{recipe.source.patch} is no file of 1 to {MAX_PATCH_BYTES:,} bytes")
    try:
        return file.read_bytes().decode("utf-8-sig")
    except UnicodeError:
        raise InputError(f"{recipe.source.patch} is not UTF-8 text") from None


def _summary(recipe: CommandRecipe, files: trees.Listing, patch: str | None) -> SourceSummary:
    folders = {name for name, path in files.items() if path.is_dir() and not path.is_symlink()}
    return SourceSummary(
        content_hash=trees.tree_hash(files),
        files=() if recipe.source else tuple(sorted(files.keys() - folders)),
        empty_folders=tuple(sorted(folders)),
        links={name: str(path.readlink()) for name, path in files.items() if path.is_symlink()},
        patch=patch,
        outside_hash=_outside_hash(recipe, files),
    )


def _outside_hash(recipe: CommandRecipe, files: trees.Listing) -> str | None:
    words = _words(recipe)
    scripts = [Path(w) for w in words if w.startswith("/") and w.endswith(SCRIPT_SUFFIXES)]
    folders = [script.parent for script in scripts]
    folders += [] if recipe.environment else environments.unversioned_folders()
    hashes = outside_code(words, files.values(), scripts, folders)
    return digest(hashes) if hashes else None


def _data_hash(recipe: CommandRecipe) -> str | None:
    if recipe.data and not (project_root() / recipe.data).exists():
        raise InputError(f"data: {recipe.data} does not exist")
    return trees.large_tree_hash(project_root() / recipe.data) if recipe.data else None


def _copy_in_cache(source: SourceSummary, files: trees.Listing) -> Path:
    """A copy that no edit reaches, so that all seeds run the same source."""

    def build(folder: Path) -> None:
        plain = {n: p for n, p in files.items() if n not in source.links and p.is_file()}
        trees.copy_files(plain, folder)
        for name, target in source.links.items():
            trees.link(folder / name, target)
        _require_same("its source", trees.tree_hash(trees.files_in(folder)), source.content_hash)

    return cached("sources", source.content_hash, build)


def _starting_files(plan: CommandPlan, copy: Path) -> trees.Listing:
    # Any folder stands for an empty one.
    files = trees.files_in(copy) | dict.fromkeys(["", *plan.source.empty_folders], copy)
    return {f"{WORK}/{name}": path for name, path in files.items()}


def _python(plan: CommandPlan, source: Path) -> Path:
    if not (request := plan.stated.environment):
        return Path(sys.executable)
    with concerning("environment"):
        return environments.built(plan.environment, request, source)


def _prepared(plan: CommandPlan, source: Path, python: Path) -> Path:
    """The cache's folder with the source, and any data, as `prepare` left them."""
    stated, env = plan.stated, plan.stated.shared_env()

    def build(folder: Path) -> None:
        require_variables(stated)
        trees.copy_files(_starting_files(plan, source), folder)
        (folder / DATA).mkdir()
        data = project_root() / stated.data if stated.data else folder / DATA
        if stated.data_in_source:
            trees.link(folder / WORK / stated.data_in_source, data)
        redactor = Redactor({folder / WORK: ".", data: "{data}"}, stated.user_variables())
        execution = Execution(
            stated, python, folder / WORK, stated.values(data=data), env, redactor
        )
        with concerning("prepare"):
            require_programs(stated.prepare, stated, python, folder / WORK)
        try:
            execution.run(stated.prepare, log := folder / "prepare.log")
        except RunError as error:
            raise type(error)(f"prepare: {error}") from None
        log.unlink()  # It has times, so it would change the hash.
        if stated.data_in_source:
            (folder / WORK / stated.data_in_source).unlink()
        if _data_hash(stated) != plan.data_hash:
            raise RunError(f"prepare has changed {stated.data}, which is only to be read")

    lines = [filled_words(split_line(line), stated.values(data=DATA)) for line in stated.prepare]
    used = {name: stated.values()[name] for text in env.values() for name in stated.used_by(text)}
    key = digest([plan.source, plan.environment, plan.data_hash, lines, env, used])
    return cached("prepared", key, build)
