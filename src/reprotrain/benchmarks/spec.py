"""The entries of benchmarks.yml files, and which of them are run."""

import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat

from reprotrain.base.documents import Document
from reprotrain.base.errors import InputError, concerning, unknown_name
from reprotrain.base.field_types import LOWER_CASE, regular_expression
from reprotrain.base.yaml_files import read_mapping

logger = logging.getLogger(__name__)

MAX_VARIANTS = 1000
# Graphcore's runner gives these no effect on a local run either.
_DESCRIPTIVE_KEYS = (
    "output",
    "generated",
    "synthetic",
    "allow_wandb",
    "requirements_path",
    "required_apt_packages_path",
    "pre_run_commands",
)


class MetricPattern(Document):
    """How to find a metric's values in a command's output, and reduce them to one."""

    regexp: Annotated[str, regular_expression(groups=1)]
    skip: NonNegativeInt = 0
    reduction_type: Annotated[Literal["mean", "final", "value", "min", "max"], LOWER_CASE] = "mean"


class Derived(Document):
    """A metric that is computed from other metrics and from parameters."""

    expr: str


class Threshold(Document):
    """The least and the most that a metric may be for its variant to pass."""

    min: float | None = None
    max: float | None = None


class BenchmarkEntry(Document):
    """One benchmark of a benchmarks.yml file. docs/scheduling.md explains each key."""

    cmd: str
    description: str | None = None
    data: dict[str, MetricPattern] = Field(default_factory=dict)
    derived: dict[str, Derived] = Field(default_factory=dict)
    thresholds: dict[str, Threshold] = Field(default_factory=dict)
    parameters: list[list[str]] | dict[str, str | list[str]] | None = None
    env: dict[str, str] = Field(default_factory=dict)
    timeout: PositiveFloat | None = None
    location: str = ""
    reference_directory: str = ""


@dataclass(frozen=True)
class Variant:
    """A benchmark with one value for each of its parameters."""

    benchmark: str
    spec: Path
    entry: BenchmarkEntry
    parameters: dict[str, str]

    @property
    def name(self) -> str:
        """The benchmark's name, followed by each parameter's name and value."""
        return self.benchmark + "".join(f"_{k}_{v}" for k, v in sorted(self.parameters.items()))

    @property
    def folder(self) -> Path:
        """The folder in which the command runs."""
        return self.spec.parent / self.entry.reference_directory / self.entry.location


def select(specs: Iterable[Path], names: Sequence[str], include_convergence: bool) -> list[Variant]:
    """The variants of the benchmarks called `names`, or else of all that the files have.

    They come in the order of `names` or of the files. A later file's entry replaces an earlier
    one of its name.
    """
    written = {name: (spec, entry) for spec in specs for name, entry in read_mapping(spec).items()}
    runnable = [name for name in written if not _has_word(name, "options")]
    for name in names:
        if name not in runnable:
            raise InputError(unknown_name("benchmark", name, runnable))
    chosen = list(dict.fromkeys(names))
    for name in () if names else runnable:
        if include_convergence or not _has_word(name, "conv"):
            chosen.append(name)
        else:
            logger.warning("left out %s, a convergence run; see --include-convergence", name)
    if not chosen:
        raise InputError("no benchmark is left to run")
    return [variant for name in chosen for variant in _variants(name, *written[name])]


def _has_word(name: str, word: str) -> bool:
    return word in re.split(r"[\W_]+", name)


def _variants(name: str, spec: Path, written: Any) -> list[Variant]:
    origin = f"{spec}: {name}"
    if isinstance(written, dict):
        written = {k: v for k, v in written.items() if k not in _DESCRIPTIVE_KEYS and v is not None}
    entry = BenchmarkEntry.parse(written, origin)
    with concerning(origin):
        for metric in entry.thresholds.keys() - (known := [*entry.data, *entry.derived]):
            raise InputError(f"thresholds: {unknown_name('metric', metric, known)}")
        return [Variant(name, spec, entry, values) for values in _parameter_sets(entry)]


def _parameter_sets(entry: BenchmarkEntry) -> list[dict[str, str]]:
    """Each variant's parameters, from a table under a row of names or from a grid of values."""
    rows: Iterable[Sequence[str]]
    if isinstance(entry.parameters, list) and entry.parameters:
        names, *rows = entry.parameters
    else:
        grid = entry.parameters if isinstance(entry.parameters, dict) else {}
        names = list(grid)
        rows = product(*(v.split(",") if isinstance(v, str) else v for v in grid.values()))
    sets: list[dict[str, str]] = []
    for row in rows:
        if len(row) != len(names):
            raise InputError(f"parameters: the row {row} does not fit the names {names}")
        if len(sets) == MAX_VARIANTS:
            raise InputError(f"parameters give more than the limit of {MAX_VARIANTS:,} variants")
        sets.append(dict(zip(names, map(str.strip, row), strict=True)))
    if not sets:
        raise InputError("parameters give no variant")
    return sets
