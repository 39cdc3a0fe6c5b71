"""The DAG as DVC reads it from dvc.yaml."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from graphlib import TopologicalSorter
from typing import Any

from reprotrain.errors import InputError
from reprotrain.project.environment import NO_USAGE_REPORTING

SURVEY, REPORT = "survey", "report"


def last_stage(experiment: str) -> str:
    return f"validate@{experiment}"


def trained_by(stage: str) -> str | None:
    kind, _, experiment = stage.partition("@")
    return experiment if kind == "train" else None


class Graph:
    def __init__(self, parents: dict[str, set[str]]) -> None:
        self.parents = parents
        # Each stage with all that it needs, itself included. Those nearest the start come first.
        self.needs: dict[str, set[str]] = {}
        for stage in TopologicalSorter(parents).static_order():
            self.needs[stage] = {stage}.union(*(self.needs[parent] for parent in parents[stage]))

    def phases(self, experiments: Iterable[str]) -> tuple[list[str], list[str], list[str]]:
        """The stages before any training, those up to the report, and the rest.

        Where `experiments` names some, only what they need is run before the report.
        """
        wanted = set[str]().union(*(self.needs[last_stage(name)] for name in experiments))
        reporting = [stage for stage, needs in self.needs.items() if REPORT in needs]
        earlier = [s for s in self.needs if s not in reporting and (s in wanted or not wanted)]
        training = [stage for stage in earlier if any(map(trained_by, self.needs[stage]))]
        return [stage for stage in earlier if stage not in training], training, reporting


def read_graph() -> Graph:
    with _repository() as repo:
        graph = repo.index.graph  # Its edges point upstream.
        return Graph({stage.addressing: {s.addressing for s in graph[stage]} for stage in graph})


def has_remote() -> bool:
    with _repository() as repo:
        return bool(repo.config["core"].get("remote"))


@contextmanager
def _repository() -> Iterator[Any]:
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
