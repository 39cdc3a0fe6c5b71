"""The folder of an export, which a later export replaces only while it holds nothing else."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from reprotrain.base.documents import digest
from reprotrain.base.errors import InputError
from reprotrain.base.written import WrittenFiles

CARD = "README.md"
_GRAPH = "saved_model.pb"
_MODEL_FILES = (
    *(_GRAPH, "fingerprint.pb"),
    *("variables/variables.index", "variables/variables.data-00000-of-00001"),
)
MODEL_SUFFIXES = {
    *(".onnx", ".ort", ".h5", ".hdf5", ".keras", ".tflite", ".pb", ".ckpt", ".safetensors"),
    *(".pt", ".pth", ".pt2", ".bin", ".pkl", ".npz", ".mlmodel", ".mlpackage", ".gguf", ".engine"),
    *(".json", ".zip", ".tar", ".gz", ".tgz"),
}


def replacing_export(folder: Path) -> AbstractContextManager[Path]:
    """Return a block for writing a new export, or raise an `InputError` if `folder` is taken."""
    written = WrittenFiles(folder, _earlier_export(folder))
    if problem := _why_unfit(folder, written):
        raise InputError(f"{problem}; choose another --output")
    return written.replacing()


def _why_unfit(folder: Path, written: WrittenFiles) -> str | None:
    if file := next(filter(Path.is_file, (folder, *folder.parents)), None):
        return f"{file} is a file"
    if folder.suffix.lower() in MODEL_SUFFIXES:
        return (
            f"a SavedModel is a folder, not a {folder.suffix} file, and the only other format "
            "needs --format onnx"
        )
    if not (foreign := written.foreign()):
        return None
    if not (folder / _GRAPH).exists():
        return f"{folder} exists and is not a SavedModel"
    return (
        f"{folder} also holds {foreign[0].relative_to(folder)}, which would be lost: no export "
        "wrote it, or it was edited since"
    )


def _earlier_export(folder: Path) -> Iterator[Path]:
    """The files of an export from before exports had a record. Its card ends in its own hash."""
    graph, card = folder / _GRAPH, folder / CARD
    content = graph.read_bytes() if graph.is_file() else b""
    if b"__inference_classify_" in content and b"class_names" in content:
        yield from (folder / name for name in _MODEL_FILES)
        text = card.read_text("utf-8", "replace") if card.is_file() else ""
        body, _, seal = text.rpartition("\n<!--")
        if seal.endswith(f"unedited: {digest(body)[:16]} -->\n"):
            yield card
