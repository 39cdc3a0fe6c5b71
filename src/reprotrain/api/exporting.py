"""Writing a classifier as a SavedModel or an ONNX file, in place of nothing but an earlier export.

What a writer refuses, it refuses before TensorFlow loads.
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from reprotrain.api.output_files import require_free_output, write_output
from reprotrain.base.documents import digest
from reprotrain.base.errors import InputError
from reprotrain.base.machine.startup import load_onnx_runtime, require_extra
from reprotrain.base.written import WrittenFiles
from reprotrain.runs.folder import RunFolder

# It calls a function where the run's own code can be found, and returns the result.
Runner = Callable[[Callable[[], Any]], Any]

_CARD = "README.md"
_GRAPH = "saved_model.pb"
_MODEL_FILES = (
    *(_GRAPH, "fingerprint.pb"),
    *("variables/variables.index", "variables/variables.data-00000-of-00001"),
)
_MODEL_SUFFIXES = {
    *(".onnx", ".ort", ".h5", ".hdf5", ".keras", ".tflite", ".pb", ".ckpt", ".safetensors"),
    *(".pt", ".pth", ".pt2", ".bin", ".pkl", ".npz", ".mlmodel", ".mlpackage", ".gguf", ".engine"),
    *(".json", ".zip", ".tar", ".gz", ".tgz"),
}


def _write_saved_model(
    folder: Path, run: RunFolder, weights: str, card: Callable[[], str], runner: Runner
) -> None:
    written = WrittenFiles(folder, _earlier_export(folder))
    if problem := _why_unfit(folder, written):
        raise InputError(f"{problem}; choose another --output")
    text = card()
    from reprotrain.engine.serving import export_classifier

    with written.replacing() as draft:
        runner(partial(export_classifier, run, weights, draft))
        (draft / _CARD).write_text(text, "utf-8")


def _write_onnx(
    file: Path, run: RunFolder, weights: str, card: Callable[[], str], runner: Runner
) -> None:
    if file.suffix.lower() in _MODEL_SUFFIXES - {".onnx"}:
        raise InputError(f"an ONNX file is not a {file.suffix} file; choose another --output")
    require_free_output(file)
    load_onnx_runtime()
    for module in ("onnx", "tf2onnx"):
        require_extra(module, "onnx")
    from reprotrain.engine.to_onnx.onnx_export import onnx_classifier

    write_output(file, runner(partial(onnx_classifier, run, weights, card())))


WRITERS = {"saved_model": _write_saved_model, "onnx": _write_onnx}


def _why_unfit(folder: Path, written: WrittenFiles) -> str | None:
    if file := next(filter(Path.is_file, (folder, *folder.parents)), None):
        return f"{file} is a file"
    if folder.suffix.lower() in _MODEL_SUFFIXES:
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
    graph, card = folder / _GRAPH, folder / _CARD
    content = graph.read_bytes() if graph.is_file() else b""
    if b"__inference_classify_" in content and b"class_names" in content:
        yield from (folder / name for name in _MODEL_FILES)
        text = card.read_text("utf-8", "replace") if card.is_file() else ""
        body, _, seal = text.rpartition("\n<!--")
        if seal.endswith(f"unedited: {digest(body)[:16]} -->\n"):
            yield card
