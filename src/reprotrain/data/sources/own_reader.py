"""A user's own reader, named by `format: module:function`.

The function takes the source's path and its `format_arguments`, and yields each image with its
label, and perhaps its split:

    def read(folder: Path, level: int = 1):
        yield folder / "a.jpg", "cat", "train"
"""

import inspect
import os
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from pydantic import ConfigDict, TypeAdapter, ValidationError

from reprotrain.base.documents import digest, first_problem
from reprotrain.base.errors import InputError, concerning, quoted, unknown_name
from reprotrain.base.machine.user_cache import cache_folder
from reprotrain.base.project_root import located, project_root
from reprotrain.data.samples import EncodedDataset, EncodedImage
from reprotrain.data.sources.class_names import label_text
from reprotrain.data.sources.columns import require_known_split
from reprotrain.data.sources.labelled_files import LabelledFile, LabelledSplits
from reprotrain.data.sources.reading import Reading, Source
from reprotrain.data.sources.unpacking import scratch_folder
from reprotrain.data.viewing import image_file, pillow_image
from reprotrain.user_code.locating import blamed_on
from reprotrain.user_code.modules import load_function
from reprotrain.user_code.side_files import noting_side_files, side_files_stamp
from reprotrain.user_code.source_hashes import source_hash


def find_own_reading(source: Source) -> Reading:
    """The reading by the user's function. It depends on that code, and on all that this reads."""
    request, reference = source.request, source.request.format or ""
    key = digest([str(project_root()), request.data_dir, reference, request.format_arguments])
    note = cache_folder() / "readers" / f"{key[:16]}.json"
    code = digest([source_hash(reference), side_files_stamp(note)])
    read = partial(_read, reference, source, note)
    return Reading(f"format names {reference}", source.all_files, read, code=code)


def checked_arguments(function: Callable[..., Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments after a function's first, converted to the types of their annotations."""
    parameters = list(inspect.signature(function, eval_str=True).parameters.values())[1:]
    named = {p.name: p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    any_other = next((p for p in parameters if p.kind is p.VAR_KEYWORD), None)
    if missing := [n for n, p in named.items() if p.default is p.empty and n not in given]:
        raise InputError(f"format_arguments needs a value for {missing[0]}")
    checked = {}
    for name, value in given.items():
        if not (parameter := named.get(name, any_other)):
            raise InputError(f"format_arguments: {unknown_name('argument', name, named)}")
        kind = Any if parameter.annotation is parameter.empty else parameter.annotation
        # In a tuple, since pydantic takes no configuration for a model or dataclass itself.
        adapter = TypeAdapter(tuple[kind], config=ConfigDict(arbitrary_types_allowed=True))  # type: ignore[valid-type]
        try:
            (checked[name],) = adapter.validate_python((value,))
        except ValidationError as error:
            problem = first_problem(error)
            raise InputError(f"format_arguments: {name} = {quoted(value)}: {problem}") from None
    return checked


def _read(reference: str, source: Source, note: Path) -> EncodedDataset:
    found = LabelledSplits({}, enclosing=[source.root])
    # Images that come as bytes or pixels wait on disk, so that memory does not grow with them.
    scratch = scratch_folder(source)
    given = source.request.format_arguments or {}
    noting = noting_side_files(note, reference, given, source.path, scratch)
    with noting as seen, blamed_on(reference):
        function = load_function(reference)
        arguments = checked_arguments(function, given)
        for number, sample in enumerate(function(source.path, **arguments)):
            origin = f"{reference}, sample {number}"
            image, label, split = _checked_sample(sample, origin)
            if split:
                with concerning(origin):
                    require_known_split(split, source.request)
            if isinstance(image, str | os.PathLike):
                path = os.path.normpath(
                    here if (here := located(image)).exists() else source.root / image
                )
            else:
                (scratch / f"#{number}").write_bytes(_as_file(image, origin))
                path = str(scratch / f"#{number}")
            if path in seen:
                raise InputError(f"{origin}: {path} was yielded already")
            seen.add(path)
            found.splits.setdefault(split, []).append(LabelledFile(path, label, origin))

    def load(labels: Mapping[str, int]) -> Iterator[tuple[str, EncodedImage]]:
        for path, label in labels.items():
            name = source.relative(path.removeprefix(f"{scratch}/"))
            yield path, EncodedImage(f"{reference}: {name}", label, Path(path), path=name)

    return found.dataset(source, load)


def _checked_sample(sample: object, origin: str) -> tuple[Any, str, str]:
    if not (isinstance(sample, tuple | list) and len(sample) in (2, 3)):
        raise InputError(
            f"{origin}: expected (image, label) or (image, label, split), got {quoted(sample)}"
        )
    image, label, split = sample[0], sample[1], sample[2] if sample[2:] else None
    if np.ndim(label):
        raise InputError(f"{origin}: the label is {quoted(label)}; expected a name or a number")
    return image, label_text(label), label_text(split)


def _as_file(image: object, origin: str) -> bytes:
    if isinstance(image, bytes):
        return image
    if isinstance(image, np.ndarray) and image.ndim in (2, 3):
        image = pillow_image(image)
    if not isinstance(image, Image.Image):
        raise InputError(
            f"{origin}: the image is {quoted(image)}; expected a path, a file's bytes, an array "
            "or an image of Pillow"
        )
    form = "TIFF" if image.mode in ("I", "F", "CMYK") else "PNG"
    return image_file(image, form, exif=image.getexif())
