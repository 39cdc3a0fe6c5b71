"""Adding experiments to params.yaml and removing them, with the user's comments and order kept."""

import io
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.error import YAMLError

from reprotrain.base.atomic import write_file
from reprotrain.base.yaml_files import read_mapping
from reprotrain.data.request import DataRequest
from reprotrain.errors import InputError, unknown_name
from reprotrain.project.params import Experiment, Params, check_name, read_params
from reprotrain.project.paths import DVC_LOCK, PARAMS


def as_name(text: str) -> str:
    """Return `text` with an underscore for each character that a name cannot have."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", text)


def add_experiment(
    name: str, experiment: Experiment, request: DataRequest, start_from: str | None = None
) -> None:
    """Write an experiment into params.yaml, and its data too if no dataset there is the same.

    A new dataset is named `experiment.dataset`, with a number added if that name is taken.
    """
    params = read_params()
    check_name(name, "--name")
    if name in params.experiments:
        raise InputError(f"{PARAMS} already has an experiment {name!r}; choose another --name")
    dataset = _dataset_name(params, experiment.dataset, request)

    with _edited(PARAMS) as document:
        if dataset not in params.datasets:
            _section(document, "datasets")[dataset] = request.model_dump(exclude_defaults=True)
        _section(document, "experiments")[name] = {
            "recipe": experiment.recipe,
            "dataset": dataset,
            "seeds": _inline(experiment.seeds),
            "overrides": {
                key: _inline(value) if isinstance(value, tuple) else value
                for key, value in experiment.overrides.items()
            },
        }
        if start_from:
            _section(document, "start_from")[name] = start_from


def remove_entries(names: Collection[str]) -> None:
    """Take experiments out of params.yaml. Their entries need not be valid."""
    read_mapping(PARAMS)  # This refuses a file that is too large or deep for ruamel to parse.
    with _edited(PARAMS) as document:
        experiments, start_from = (_section(document, s) for s in ("experiments", "start_from"))
        for name in names:
            if name not in experiments:
                known = map(str, experiments)
                raise InputError(f"{PARAMS}: {unknown_name('experiment', name, known)}")
        for heir, earlier in start_from.items():
            if earlier in names and heir not in names:
                raise InputError(f"{PARAMS}: {heir} starts from {earlier}; remove both or neither")
        for name in names:
            experiments.pop(name, None)
            start_from.pop(name, None)
        for section in ("experiments", "start_from"):
            _section(document, section)


def forget_stages(is_gone: Callable[[str, str], bool]) -> None:
    """Take out of dvc.lock each stage `KIND@KEY` for which `is_gone(KIND, KEY)`."""
    if DVC_LOCK.is_file():
        with _edited(DVC_LOCK) as document:
            for stage in list(stages := _section(document, "stages")):
                kind, _, key = stage.partition("@")
                if key and is_gone(kind, key):
                    del stages[stage]


@contextmanager
def _edited(path: Path) -> Iterator[CommentedMap]:
    """A YAML file's content, which is written back if the block succeeds."""
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 4096
    original = path.read_bytes()
    try:
        document = yaml.load(original)
    except YAMLError as error:
        raise InputError(f"{path} is YAML that DVC cannot read: {error}") from None
    yield document
    text = io.StringIO()
    yaml.dump(document, text)
    line_end = "\r\n" if b"\r\n" in original else "\n"
    write_file(path, re.sub(r"\r*\n", line_end, text.getvalue()))


def _dataset_name(params: Params, wanted: str, request: DataRequest) -> str:
    for name, existing in params.datasets.items():
        # A recipe's dataset may already be set up with a local source.
        same_set = existing.model_copy(update={"data_dir": None}) == request
        if existing == request or same_set:
            return name
    candidates = (wanted if number == 1 else f"{wanted}-{number}" for number in count(1))
    return next(name for name in candidates if name not in params.datasets)


def _section(document: CommentedMap, name: str) -> Any:
    if not document.get(name):
        document[name] = CommentedMap()
    return document[name]


def _inline(items: Sequence[Any]) -> CommentedSeq:
    sequence = CommentedSeq(items)
    sequence.fa.set_flow_style()
    return sequence
