"""Pretrained models, by their name on Hugging Face or from a folder with the same files."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import safetensors.numpy
from numpy.typing import NDArray

from reprotrain.base.arrays import Arrays
from reprotrain.base.documents import read_json
from reprotrain.base.errors import InputError
from reprotrain.base.project_root import located

WEIGHTS, CONFIG, VOCABULARY = "model.safetensors", "config.json", "vocab.txt"
PREPROCESSOR = "preprocessor_config.json"
# A folder with one of these is a pretrained model's, though only the first can be read.
_WEIGHTS_FILES = (WEIGHTS, f"{WEIGHTS}.index.json", "pytorch_model.bin")
# The commits that these names stand for. Stored runs and claims use the bare names, so an entry
# never changes: a recipe that needs another commit names it.
PINNED_COMMITS = {
    "distilbert/distilbert-base-uncased": "12040accade4e8a0f71eabdb258fecc2e7e948be",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
    "timm/resnet50.tv_in1k": "78f3ecfdb38e06d9b8397f662e7ab8fee96026fa",
}
_NAME = re.compile(r"(\w[\w.-]*)/\w[\w.-]*(@\w[\w.-]*)?(?<!\.safetensors)")

# The commit from which this process takes each source's files.
_commits = dict(PINNED_COMMITS)


def is_hub_name(source: str) -> bool:
    """Whether `source` names a model on Hugging Face: `owner/name`, with no folder `owner` here.

    A commit, tag or branch may follow, as in `owner/name@v2`.
    A relative path has the same form, so only the current folder can tell the two apart. A path
    that begins with `./`, `/` or `~` is never taken for a name.
    """
    return bool((match := _NAME.fullmatch(source)) and not located(match[1]).exists())


def canonical_source(source: str) -> str:
    """`source` without its commit if the bare name stands for it, so that both are one recipe."""
    name, _, commit = source.partition("@")
    return name if PINNED_COMMITS.get(name) == commit else source


def commits_of(sources: Iterable[str]) -> dict[str, str]:
    """The commit that gives the files of each of these sources that is on Hugging Face."""
    names = list(filter(is_hub_name, sources))
    for name in names:
        if name not in _commits:
            pretrained_file(name, CONFIG)
    return {name: _commits[name] for name in names}


def keep_to_commits(commits: Mapping[str, str]) -> None:
    """Take these sources' files from the commits that a plan recorded, whatever came since."""
    _commits.update(commits)


def is_pretrained(source: str) -> bool:
    """Whether `source` is a model on Hugging Face, or a folder with such a model's weights."""
    return is_hub_name(source) or any(located(Path(source, n)).is_file() for n in _WEIGHTS_FILES)


def unloadable(source: str, reason: str) -> InputError:
    """The refusal of a model that we cannot compute. `reason` follows its name in the sentence."""
    return InputError(
        f"{source} {reason}. reprotrain cannot load such a model; run your own script for it as a "
        "command recipe, which docs/commands.md explains"
    )


def local_files(source: str) -> list[Path]:
    """The files that may be read from a pretrained model's folder."""
    return [located(Path(source, name)) for name in (WEIGHTS, CONFIG, VOCABULARY, PREPROCESSOR)]


def pretrained_file(source: str, name: str) -> Path:
    """The local path of a pretrained model's file `name`, downloaded first if need be.

    All of a model's files come from one commit: that of the first, unless one is pinned.
    """
    if not is_hub_name(source):
        if not (path := located(Path(source, name))).is_file():
            raise InputError(f"{path} is missing")
        return path
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    from huggingface_hub import hf_hub_download  # Slow to import, and seldom needed.

    repository, _, revision = source.partition("@")
    try:
        path = Path(
            hf_hub_download(repository, name, revision=_commits.get(source, revision or None))
        )
    except Exception as error:  # The client and its transports raise many kinds.
        response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
        cause = type(error).__name__ + (f", HTTP {response.status_code}" if response else "")
        raise InputError(
            f"{source} is missing here, and its {name} could not be fetched from Hugging Face "
            f"({cause}). A folder with that model's files will also do"
        ) from None
    _commits.setdefault(source, path.parent.name)  # The cache has a folder for each commit.
    return path


def read_config(source: str, name: str = CONFIG) -> dict[str, Any]:
    """The content of a pretrained model's config.json, or of its JSON file `name`."""
    return read_json(pretrained_file(source, name))


def require_values(source: str, config: Mapping[str, Any], fixed: Mapping[str, Any]) -> None:
    """Refuse a model whose `config` states another value for a key that is `fixed` here."""
    for key, value in fixed.items():
        if config.get(key) not in (value, None):
            raise unloadable(source, f"has {key} = {config[key]}")


class PretrainedTensors:
    """A pretrained model's weights, looked up by PyTorch's names without their `prefix`."""

    def __init__(self, source: str, prefix: str = "") -> None:
        self._source, path = source, pretrained_file(source, WEIGHTS)
        try:
            tensors = safetensors.numpy.load_file(path)
        except (safetensors.SafetensorError, TypeError) as error:
            raise InputError(f"{path} is damaged, or is not float16 or float32: {error}") from None
        self._tensors = {name.removeprefix(prefix): value for name, value in tensors.items()}
        self.unread = dict.fromkeys(self._tensors)

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name not in self._tensors:
            raise InputError(f"{self._source} has no tensor {name}, so it is another architecture")
        self.unread.pop(name, None)
        return self._tensors[name].astype("float32", copy=False)

    def kernel(self, layer: str) -> NDArray[Any]:
        """The kernel of a dense or convolution layer, transposed to TensorFlow's layout."""
        value = self[f"{layer}.weight"]
        return value.transpose(2, 3, 1, 0) if value.ndim == 4 else value.T

    def dense(self, layer: str, ours: str) -> Arrays:
        """The kernel and bias of PyTorch's `layer`, named for our layer `ours`."""
        return {f"{ours}/kernel": self.kernel(layer), f"{ours}/bias": self[f"{layer}.bias"]}

    def norm(self, layer: str, ours: str) -> Arrays:
        """The scale and offset of PyTorch's normalisation `layer`, named for our layer `ours`."""
        return {f"{ours}/gamma": self[f"{layer}.weight"], f"{ours}/beta": self[f"{layer}.bias"]}
