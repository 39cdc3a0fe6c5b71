"""The DAG and the default remote, as DVC reads them from the project."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

from reprotrain.base.errors import InputError, unknown_name
from reprotrain.base.internals import dvc_remote_url, dvc_stages, has_dvc_driver
from reprotrain.base.yaml_files import read_mapping
from reprotrain.project.environment import NO_USAGE_REPORTING
from reprotrain.project.paths import HERE

SURVEY, REPORT = "survey", "report"


def last_stage(experiment: str) -> str:
    """Return the name of the stage that completes an experiment's result."""
    return f"validate@{experiment}"


def trained_by(stage: str) -> str | None:
    """Return the experiment that a train stage trains, or None for any other stage."""
    kind, _, experiment = stage.partition("@")
    return experiment if kind == "train" else None


@dataclass(frozen=True)
class DvcStage:
    """A stage of dvc.yaml, with its templates filled in."""

    name: str
    parents: set[str]
    commands: tuple[str, ...]
    folder: Path
    frozen: bool
    always_runs: bool
    # Whether its command, inputs and outputs are now what dvc.lock said when the graph was read.
    matches_lock: Callable[[], bool]


class Graph:
    """The stages of the DAG, and which of them need which."""

    def __init__(self, stages: Iterable[DvcStage]) -> None:
        self.stages = {stage.name: stage for stage in stages}
        self.parents = parents = {name: stage.parents for name, stage in self.stages.items()}
        # Each stage with all that it needs, itself included. Those nearest the start come first.
        self.needs: dict[str, set[str]] = {}
        for stage in TopologicalSorter(parents).static_order():
            self.needs[stage] = {stage}.union(*(self.needs[parent] for parent in parents[stage]))

    def phases(self, experiments: Iterable[str]) -> tuple[list[str], list[str], list[str]]:
        """Return the stages before any training, those up to the report, and the rest.

        Where `experiments` names some, only what they need is run before the report.
        """
        wanted = set[str]().union(*(self.needs[last_stage(name)] for name in experiments))
        reporting = [stage for stage, needs in self.needs.items() if REPORT in needs]
        earlier = [s for s in self.needs if s not in reporting and (s in wanted or not wanted)]
        training = [stage for stage in earlier if any(map(trained_by, self.needs[stage]))]
        return [stage for stage in earlier if stage not in training], training, reporting

    def is_fresh(self, name: str) -> bool:
        """Return whether `dvc repro` would skip this stage, given the files as they are now."""
        stage = self.stages.get(name)
        return stage is not None and not stage.always_runs and stage.matches_lock()


@dataclass(frozen=True)
class Remote:
    """The project's default DVC remote."""

    name: str
    # Whether it can store DVC's run cache, by which a clone finds results that dvc.lock lacks.
    has_run_cache: bool
    url: str


def read_graph() -> Graph:
    """Return the DAG of the project in the current folder."""
    with _repository() as repo:
        return Graph(DvcStage(**fields) for fields in dvc_stages(repo))


def default_remote() -> Remote | None:
    """Return the default remote, if there is one. Refuse one that this install cannot use."""
    with _repository() as repo:
        return _usable_remote(repo, name) if (name := repo.config["core"].get("remote")) else None


def remote_options(name: str, shared_only: bool = False) -> dict[str, Any]:
    """Return the `url` and options of a remote that files can be put into and listed in.

    With `shared_only`, the options are just those of .dvc/config, which Git shares. DVC has logins
    kept in its other files.
    """
    with _repository() as repo:
        if (name := name.lower()) not in repo.config["remote"]:
            raise InputError(unknown_name("DVC remote", name, repo.config["remote"]))
        remote = _usable_remote(repo, name)
        config = repo.config.read("repo") if shared_only else repo.config
        options = dict(config.get("remote", {}).get(name, {}))
    if not remote.has_run_cache:
        raise InputError(f"the DVC remote {name!r} uses HTTP, which cannot list its files")
    return options | {"url": remote.url}


def _usable_remote(repo: Any, name: str) -> Remote:
    scheme = urlparse(url := dvc_remote_url(repo, name)).scheme
    if not has_dvc_driver(scheme):
        extra = "webdav" if scheme == "webdavs" else scheme
        raise InputError(
            f"the DVC remote {name!r} is of the kind {scheme}, for which DVC's extra is not "
            f"installed; run pip install 'dvc[{extra}]'"
        )
    return Remote(name, has_run_cache=scheme not in ("http", "https"), url=url)


@contextmanager
def _repository() -> Iterator[Any]:
    if HERE.params.is_file():
        read_mapping(HERE.params)  # DVC would parse it with no limit on its size or aliases.
    os.environ.update(NO_USAGE_REPORTING)
    from dvc.exceptions import DvcException
    from dvc.repo import Repo
    from dvc.scm import SCMError

    try:
        with Repo() as repo:
            yield repo
    except SCMError as error:
        raise InputError(f"{error}; run `dvc config --local core.no_scm true`") from None
    except DvcException as error:
        cause = f": {error.__cause__}" if error.__cause__ else ""
        raise InputError(f"DVC cannot read the project: {error}{cause}") from None
