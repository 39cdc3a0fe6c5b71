"""The schema of a command recipe, with all that can be refused from its text alone."""

import re
from collections.abc import Mapping
from datetime import date
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, Self

from packaging.requirements import Requirement
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from reprotrain.base.documents import Document
from reprotrain.base.errors import InputError, concerning, quoted, unknown_name
from reprotrain.base.field_types import LOWER_CASE, Count, regular_expression
from reprotrain.base.yaml_files import as_in_yaml
from reprotrain.recipes.metrics import LAST, Better, Metric, Take, Unit
from reprotrain.recipes.schema.metric_options import MAX_METRICS
from reprotrain.runs.redaction import has_credentials, is_secret, without_secrets
from reprotrain.runs.scores import RESERVED_COLUMNS
from reprotrain.trainers.command.command_lines import (
    DATA,
    OUT,
    PARAMETER_NAME,
    SEED,
    ParameterValue,
    filled_text,
    placeholders,
    split_line,
)

MAX_AVERAGED = 100_000
REQUIREMENT_FILES = (".txt", ".in")
# In a value of `env`, one of the user's variables, or `$$` for a dollar sign.
USER_VARIABLE = re.compile(r"\$(?:\$|\{(\w+)\}|([A-Za-z_]\w*))")
FileFormat = Literal["json", "jsonl", "csv", "tensorboard"]

_FORMATS: dict[str, FileFormat] = {
    ".json": "json",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".csv": "csv",
    ".tsv": "csv",
}
_SECONDS = {"s sec second": 1, "m min minute": 60, "h hr hour": 3600, "d day": 86_400}
_BYTES = {"mb m": 10**6, "gb g": 10**9, "tb": 10**12, "mib": 2**20, "gib": 2**30, "tib": 2**40}
_OWN_NAMES = (SEED, DATA, OUT)


def _quantity(units: Mapping[str, int], example: str) -> BeforeValidator:
    sizes = {name: size for names, size in units.items() for name in names.split()}
    sizes |= {f"{name}s": size for name, size in sizes.items() if name[1:]}  # `ms` is no plural.

    def amount(written: Any) -> Any:
        if not isinstance(written, str):
            return written
        found = re.fullmatch(r"(\d+\.?\d*) *([a-z]+)", written.strip().lower())
        if not found or found[2] not in sizes:
            raise ValueError(f"expected a number and a unit, such as {example}")
        return float(found[1]) * sizes[found[2]]

    return BeforeValidator(amount)


def _inside(path: str) -> str:
    if path.startswith(("/", "~")) or ".." in PurePosixPath(path).parts:
        raise ValueError("expected a relative path that stays inside its folder")
    return path


def _as_text(value: Any) -> Any:
    if value is None or isinstance(value, dict):
        raise ValueError("expected a value or a list of values; quote null to pass that word")
    if isinstance(value, list | tuple):
        return tuple(map(_as_text, value))
    return as_in_yaml(value)


def _requirements(written: Any) -> Any:
    if isinstance(written, str) and written.endswith(REQUIREMENT_FILES):
        return _inside(written)
    lines = [written] if isinstance(written, str) else written
    for line in lines:
        if str(line).endswith(REQUIREMENT_FILES):
            _inside(line)
        elif (Requirement(str(line)).url or "").startswith(("file:", "/", ".")):
            raise ValueError("a requirement cannot be a path of this machine")
    return lines


_Lines = Annotated[tuple[str, ...], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]
_Text = Annotated[str, BeforeValidator(_as_text)]
_Inside = Annotated[str, Field(min_length=1), AfterValidator(_inside)]


class MetricSource(Document):
    """One entry under `metrics`: where its values are, which to take, and what they mean."""

    unit: Unit
    better: Better
    pattern: Annotated[str, regular_expression(groups=1)] | None = None
    file: _Inside | None = None
    key: _Text | None = None
    format: Annotated[FileFormat, LOWER_CASE] | None = None
    take: Take = LAST
    # The fewest values that a whole run gives.
    count: Count = 1
    # Whether it is a time or a speed, which differs even between identical runs.
    timing: bool = False

    @model_validator(mode="after")
    def _can_be_read(self) -> Self:
        if (self.pattern is None) == (self.key is None) or (self.key and not self.file):
            raise ValueError("it needs either a `pattern`, or a `file` and a `key`")
        if self.key is not None and not self.file_format:
            raise ValueError("state the file's `format`: json, jsonl, csv or tensorboard")
        if self.averaged > MAX_AVERAGED:
            raise ValueError(f"take = {quoted(self.take)}: the limit is {MAX_AVERAGED:,} values")
        return self

    @property
    def file_format(self) -> FileFormat | None:
        """The format of its file. It is None for lines of text."""
        if self.pattern or not self.file:
            return None
        by_name = _FORMATS.get(PurePosixPath(self.file).suffix.lower())
        return self.format or ("tensorboard" if "tfevents" in self.file else by_name)

    @property
    def kept_as(self) -> str:
        """The key under which a run keeps its files, which other metrics may share."""
        return f"{self.file} as {self.file_format or 'text'}"

    @property
    def averaged(self) -> int:
        """How many of the last values are averaged."""
        return int(self.take.split()[-1]) if self.take.startswith("mean") else 1

    @property
    def chosen_by(self) -> str | None:
        """The metric at whose best it is taken, if it is another."""
        return self.take.split()[-1] if self.take.startswith("at") else None

    def declared(self, name: str) -> Metric:
        """The metric that runs are judged by."""
        return Metric(name=name, better=self.better, unit=self.unit)


class GitSource(Document):
    """A commit of a repository, and a patch file of the project to apply to it."""

    git: Annotated[str, Field(min_length=1)]
    commit: Annotated[str, LOWER_CASE]
    patch: _Inside | None = None

    @model_validator(mode="after")
    def _is_pinned(self) -> Self:
        if not re.fullmatch("[0-9a-f]{7,64}", self.commit):
            raise ValueError("commit must be a commit's hash, since a branch or tag can move")
        return self


class EnvironmentRequest(Document):
    """The Python and packages that a command asks for."""

    python: Annotated[_Text, Field(pattern=r"^3\.\d+(\.\d+)?$")] | None = None
    # The packages, and the names of files of the source that list more.
    requirements: Annotated[tuple[str, ...] | str, BeforeValidator(_requirements)] = ()
    as_of: date | None = None

    @property
    def items(self) -> tuple[str, ...]:
        """Its requirements as a list, even where one file was named."""
        return (self.requirements,) if isinstance(self.requirements, str) else self.requirements

    @property
    def files(self) -> list[str]:
        """Those of the `items` that are files."""
        return [item for item in self.items if item.endswith(REQUIREMENT_FILES)]


class DeclaredTestSet(Document):
    """The data that a command says it scores on. reprotrain cannot check it."""

    name: Annotated[str, Field(min_length=1)]
    examples: Count | None = None


def _named_metrics(written: Any) -> Any:
    if not (isinstance(written, dict) and 0 < len(written) <= MAX_METRICS):
        raise ValueError(f"expected from 1 to {MAX_METRICS} names, each with its keys and values")
    for name in written:
        if not re.fullmatch(r"[A-Za-z][\w@.-]{0,99}", name) or name in RESERVED_COLUMNS:
            raise ValueError(f"{quoted(name)} cannot be a metric's name")
    return written


def _source(written: Any) -> Any:
    return _inside(written) if isinstance(written, str) else written


class CommandRecipe(Document):
    """An author's own command, what it runs in, and how its metrics are read."""

    command: Annotated[_Lines, Field(min_length=1)]
    metrics: Annotated[dict[str, MetricSource], BeforeValidator(_named_metrics)]
    source: Annotated[str | GitSource | None, BeforeValidator(_source)] = None
    environment: EnvironmentRequest | None = None
    prepare: _Lines = ()
    # A folder or file of the project, which is hashed and is given in place as {data}. If it
    # lies in the source, each copy of that has a link to it.
    data: _Inside | None = None
    parameters: dict[str, Annotated[ParameterValue, BeforeValidator(_as_text)]] = Field(
        default_factory=dict
    )
    env: dict[str, _Text] = Field(default_factory=dict)
    test_set: DeclaredTestSet | None = None
    # A pattern that a whole run prints.
    final_step: Annotated[str, regular_expression(groups=None)] | None = None
    # In seconds, for all the lines of one seed together.
    time_limit: Annotated[float, Field(gt=0), _quantity(_SECONDS, "30 min")] = 86_400
    cores: Count | None = None
    gpus: Annotated[int, Field(ge=0)] = 0
    # In bytes. It decides how many seeds run at once.
    memory: Annotated[float, Field(gt=0), _quantity(_BYTES, "4 GB")] | None = None
    deterministic: bool = False
    terminal: bool = False

    @classmethod
    def checked(cls, written: Mapping[str, Any], origin: str) -> Self:
        """The recipe that a user wrote, or an `InputError` that names `origin` and the cause."""
        try:
            recipe = cls.parse({k: v for k, v in written.items() if v is not None}, origin)
            with concerning(origin):
                recipe._check_secrets()
                recipe._check_placeholders()
                recipe._check_references()
        except InputError as error:
            raise InputError(without_secrets(str(error))) from None
        return recipe

    @property
    def data_in_source(self) -> str | None:
        """The path of its `data` from its source's folder, if it lies inside that."""
        if not (self.data and isinstance(self.source, str)):
            return None
        data, source = PurePosixPath(self.data), PurePosixPath(self.source)
        return str(data.relative_to(source)) if source in data.parents else None

    def flat(self) -> dict[str, Any]:
        """Its keys and its parameters as plain data, by the names that override them."""
        plain = self.model_dump(mode="json")
        parameters: dict[str, Any] = plain.pop("parameters")
        return plain | parameters

    def values(self, seed: object = "", data: object = "", out: object = "") -> dict[str, Any]:
        """The value of each placeholder."""
        return {SEED: str(seed), DATA: str(data), OUT: str(out)} | self.parameters

    def used_by(self, text: str) -> set[str]:
        """The placeholders in a value of `env`."""
        return placeholders([USER_VARIABLE.sub("", text)], self.values())

    def shared_env(self) -> dict[str, str]:
        """Those of `env` that are the same for all seeds, which `prepare` gets too."""
        return {name: t for name, t in self.env.items() if not self.used_by(t) & {SEED, OUT}}

    def user_variables(self) -> list[str]:
        """The names of the user's variables that `env` passes on."""
        found = (match for text in self.env.values() for match in USER_VARIABLE.finditer(text))
        return [name for match in found if (name := match[1] or match[2])]

    def _check_secrets(self) -> None:
        texts = [*self.command, *self.prepare, *self.env.values(), str(self.parameters)]
        written = (USER_VARIABLE.sub("", text).replace(":@", "@") for text in texts)
        secret = [n for n, text in self.env.items() if is_secret(n, USER_VARIABLE.sub("", text))]
        if secret or any(map(has_credentials, written)):
            raise InputError(
                f"{f'env: {secret[0]} is' if secret else 'an address has'} a secret, which would "
                "be stored; keep it in a variable, and pass that on: `env: {NAME: $NAME}`"
            )

    def _check_placeholders(self) -> None:
        for name in self.parameters:
            if name in _OWN_NAMES or not re.fullmatch(PARAMETER_NAME, name):
                raise InputError(f"parameters: {quoted(name)} cannot be a parameter's name")
        used, known = dict[str, set[str]](), self.values()
        for key, lines in (("command", self.command), ("prepare", self.prepare)):
            with concerning(key):
                used[key] = placeholders([w for line in lines for w in split_line(line)], known)
        if self.command[1:] and re.fullmatch(r"(python[\d.]*|bash|sh)", self.command[0]):
            raise InputError("command: a list is of whole lines; write these words as one line")
        with concerning("env"):
            used["env"] = {name for text in self.env.values() for name in self.used_by(text)}
            if wrong := [name for name in self.env if not re.fullmatch(r"\w+", name)]:
                raise InputError(f"{quoted(wrong[0])} cannot be a variable's name")
        anywhere = set[str]().union(*used.values())
        if of_a_seed := used["prepare"] & {SEED, OUT}:
            raise InputError(f"prepare runs once for all seeds, so it has no {{{min(of_a_seed)}}}")
        if DATA in anywhere and not (self.data or self.prepare):
            raise InputError("{data} has nothing to stand for; state `data`, or `prepare` it")
        if self.data and DATA not in anywhere and not self.data_in_source:
            raise InputError("data is never used; write {data} where the command takes it")
        if unused := [name for name in self.parameters if name not in anywhere]:
            raise InputError(
                f"parameters: {unused[0]} is never used; write {{{unused[0]}}} in `command`, "
                "`prepare` or `env`"
            )

    def _check_references(self) -> None:
        if self.environment and self.environment.files and not self.source:
            raise InputError("environment: a file of requirements needs a `source` that has it")
        for name, metric in self.metrics.items():
            with concerning(f"metrics: {name}"):
                if DATA in placeholders([metric.file or ""], self.values()):
                    raise InputError("a seed writes its results in its own folder or in {out}")
                if filled_text(metric.file or "", self.values(out=OUT)).startswith(("/", "..")):
                    raise InputError("its file lies outside the seed's own folders")
                others = [other for other in self.metrics if other != name]
                if metric.chosen_by not in (None, *others):
                    raise InputError(unknown_name("other metric", str(metric.chosen_by), others))
