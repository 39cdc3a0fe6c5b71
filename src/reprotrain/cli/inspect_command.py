"""The `inspect` command: how a source is read and what it holds, without TensorFlow."""

import json
import statistics
from argparse import Namespace
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from reprotrain.api.output_files import write_output
from reprotrain.base.atomic import write_file
from reprotrain.base.errors import InputError
from reprotrain.base.formatting import printable
from reprotrain.base.machine.user_cache import cache_folder
from reprotrain.cli.flags import selection_from
from reprotrain.data.contact_sheet import View, as_pictures, draw_contact_sheet
from reprotrain.data.inspection import Inspection, inspect_source
from reprotrain.data.known import KNOWN
from reprotrain.data.request import DataRequest
from reprotrain.data.store.reader import SPLITS, Manifest, Store
from reprotrain.data.viewing import image_file
from reprotrain.trainers.builtin.selection import Selection

_MOST_CLASS_ROWS, _MOST_WARNINGS = 30, 20
# With fewer validation images than this, one of them moves a score by more than a point.
_FEW_TO_VALIDATE = 100
_UNEVEN_CLASSES = 3
_USES = {
    "train": "trained on",
    "validation": "scored",
    "test": "scored by `held_out: validation` and for the winner of `--pick`",
}


def inspect(arguments: Namespace) -> None:
    """Print how a source is read and what it holds, and draw its contact sheet."""
    selection = selection_from(arguments)
    options = selection.overrides
    is_known = arguments.source.lower() in KNOWN and not Path(arguments.source).exists()
    settings = {key: value for key, value in options.items() if key in DataRequest.model_fields}
    request = DataRequest(**settings | {"dataset" if is_known else "data_dir": arguments.source})
    with inspect_source(request, arguments.all) as found:
        has_recipe = selection.recipe or options.keys() - settings.keys()
        views = _model_view(selection, found.store) if has_recipe and found.store else {}
        sheet = _save_sheet(found, arguments.sheet or _usual_sheet(arguments.source), views)
        if arguments.json:
            print(json.dumps(_as_data(found) | {"contact_sheet": sheet and str(sheet)}))
        else:
            lines = [*_lines(arguments.source, found), *([f"Contact sheet: {sheet}"] * bool(sheet))]
            print("\n".join(map(printable, lines)))
        broken = found.store.manifest.skipped_images if found.store else 0
    if broken and not request.skip_broken:
        raise InputError(
            f"{broken:,} of the images cannot be read, so preparing would refuse this source. Mend "
            "them, or set skip_broken (--skip-broken)"
        )


def _model_view(selection: Selection, store: Store) -> dict[str, View]:
    """The view of images as the selected model gets them. Only this loads TensorFlow."""
    from reprotrain.engine.planning import options_for
    from reprotrain.tasks.classification import Classification
    from reprotrain.tasks.registry import task_for

    data = store.manifest.summary
    task = task_for(options_for(selection.settings, data), data)
    if not isinstance(task, Classification):
        raise InputError("the recipe has a task of its own, whose input cannot be drawn")
    return {"   as the model gets it": lambda *images: as_pictures(task.as_seen(*images))}


def _usual_sheet(source: str) -> Path:
    """A file in the cache. One in the current folder could become an image of the source."""
    return cache_folder() / "sheets" / f"{Path(source).resolve().name}.png"


def _save_sheet(found: Inspection, path: Path, views: Mapping[str, View]) -> Path | None:
    if not found.store:
        return None
    if path.suffix.lower() != ".png":
        raise InputError(f"--sheet is {path}; it must end in .png")
    write = write_file if path.parent == _usual_sheet("").parent else write_output
    write(path, image_file(draw_contact_sheet(found.store, views)))
    return path


def _as_data(found: Inspection) -> dict[str, Any]:
    keys = ("format", "why", "classes", "class_sizes", "split_names")
    described = {key: getattr(found, key) for key in keys}
    if found.store:
        manifest = found.store.manifest
        described |= manifest.model_dump(exclude={"format_version", "summary", *described})
        described |= {
            "leaked_images": found.leaked_images,
            "repeated_images": found.repeated_images,
            "opened_images": found.sizes.total(),
            "grey_images": found.grey_images,
            "sizes": {f"{w}x{h}": count for (w, h), count in found.sizes.most_common()},
        }
    return described | {"encodings": found.encodings, "warnings": found.warnings}


def _lines(source: str, found: Inspection) -> Iterator[str]:
    yield f"{source} is read as format: {found.format}, since {found.why}."
    for file, encoding in found.encodings.items():
        yield f"{file} is read in the encoding {encoding}."
    if found.split_names:
        uses = (f"{name} is {_USES[split]}" for split, name in found.split_names.items())
        yield f"Splits: {'; '.join(uses)}."
    if found.store:
        yield from ("", *_class_table(found), "", *_findings(found, found.store.manifest))
    for warning in found.warnings[:_MOST_WARNINGS]:
        yield f"Warning: {warning}"
    if more := len(found.warnings[_MOST_WARNINGS:]):
        yield f"There are {more:,} more warnings, which --json prints."


def _class_table(found: Inspection) -> Iterator[str]:
    counts = list(found.class_sizes.values())
    rows = [(name[:40], *(f"{c[n]:,}" for c in counts)) for n, name in enumerate(found.classes)]
    if len(rows) > _MOST_CLASS_ROWS:
        rows[_MOST_CLASS_ROWS - 1 :] = [(f"({len(rows) - _MOST_CLASS_ROWS + 1:,} more)",)]
    total = (f"All {len(found.classes):,} classes", *(f"{sum(c):,}" for c in counts))
    width = max(len(row[0]) for row in (*rows, total))
    for name, *cells in (("Class", *found.class_sizes), *rows, total):
        columns = (f"{cell:>{11 if n else 10}}" for n, cell in enumerate(cells))
        yield " ".join([f"{name:{width}}", *columns]).rstrip()


def _findings(found: Inspection, manifest: Manifest) -> Iterator[str]:
    train, validation = (found.class_sizes[split] for split in SPLITS)
    opened, summary = found.sizes.total(), manifest.summary
    if summary.match != "none":
        order = ", but its images are in another order" if summary.reordered else ""
        yield f"Recognised: {summary.name}, by its {summary.match}{order}."
    if manifest.group_column:
        yield f"Groups: by {manifest.group_column}. A part that is held out keeps each on one side."
    if found.is_sampled:
        yield (
            f"Opened: {opened:,} of {sum(map(sum, found.class_sizes.values())):,} images. The "
            "others count below only as duplicates, if their files are equal; --all opens every "
            "one."
        )
    by_area = sorted(found.sizes.elements(), key=lambda size: size[0] * size[1])
    least, middle, most = (
        f"{width} x {height}"
        for width, height in (by_area[0], by_area[len(by_area) // 2], by_area[-1])
    )
    sizes = f"all {least}" if len(found.sizes) == 1 else f"{least} to {most}, typically {middle}"
    grey = found.grey_images
    yield f"Sizes: {sizes}; {grey:,} grey and {opened - grey:,} in colour."
    if manifest.corrected_images:
        corrections = (f"{count:,} {how}" for how, count in manifest.corrected_images.items())
        yield f"Corrected: {', '.join(corrections)}."
    if manifest.pixel_range:
        black, white = manifest.pixel_range
        yield f"Range: {black:g} is black and {white:g} is white; pixel_range sets others."
    yield (
        f"Duplicates: {found.repeated_images:,} within a split, and "
        f"{found.leaked_images:,} in validation that are also trained on."
    )
    yield f"Skipped: {manifest.skipped_images:,} that cannot be read."
    if 0 < sum(validation) < _FEW_TO_VALIDATE:
        points = f"{100 / sum(validation):.3g} points"
        yield f"Few to validate on: one of {sum(validation)} images is worth {points} of accuracy."
    if any(train) and max(train) >= _UNEVEN_CLASSES * max(min(train), 1):
        yield (
            f"Uneven classes: from {min(train):,} to {max(train):,} training images, typically "
            f"{statistics.median_low(train):,}."
        )
