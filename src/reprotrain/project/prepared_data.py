"""A project's prepared data: what it was made from, and keeping it while DVC prepares it anew.

DVC deletes an output before it runs the stage, or with `persist` copies it. So the first
stage, `survey`, makes hard links to the prepared data. The `prepare` stage puts those back before
it reads a source that may be bad.
"""

import logging
import os
import shutil
from contextlib import suppress

from reprotrain.base.atomic import replacing_folder
from reprotrain.base.documents import StoredDocument
from reprotrain.data.request import DataRequest
from reprotrain.data.sources.opening import request_stamp
from reprotrain.data.store.reader import MANIFEST
from reprotrain.project.paths import HERE, ProjectPaths

logger = logging.getLogger(__name__)

_DATA, _SOURCE = "data", "source.json"


class PreparedFrom(StoredDocument):
    """The entry that a dataset was prepared from, and the stamp that its source had then."""

    request: DataRequest
    stamp: str


def remember_source(dataset: str, request: DataRequest) -> None:
    """Write down the entry and the state of the source that a dataset was just prepared from."""
    stamp = (HERE.fingerprints / "datasets" / dataset).read_text().strip()
    PreparedFrom(request=request, stamp=stamp).save(HERE.source_file(dataset))


def prepared_from(dataset: str, paths: ProjectPaths = HERE) -> PreparedFrom | None:
    """What a dataset's prepared data was made from; None if there is no such data."""
    file, manifest = paths.source_file(dataset), paths.data / dataset / MANIFEST
    return PreparedFrom.load(file) if file.is_file() and manifest.is_file() else None


def stamp_of_missing_source(dataset: str, request: DataRequest) -> str | None:
    """The last stamp of a source that is not here but is prepared, as after `dvc pull`."""
    if request.path and not request.path.exists() and (earlier := prepared_from(dataset)):
        return earlier.stamp if earlier.request == request else None
    return None


def source_stamp(dataset: str, request: DataRequest) -> str:
    """A value that changes when the source does. Data from `dvc pull` needs no source."""
    if stamp := stamp_of_missing_source(dataset, request):
        logger.warning("%s is missing; using its prepared data", request.path)
        return stamp
    return request_stamp(request)


def keep_earlier_data(dataset: str) -> None:
    """Make hard links to a dataset's prepared data. Without links, `dvc checkout` restores it."""
    if not (HERE.data / dataset / MANIFEST).is_file():
        return
    with suppress(OSError), replacing_folder(HERE.earlier_data / dataset) as kept:
        shutil.copytree(HERE.data / dataset, kept / _DATA, copy_function=os.link)
        shutil.copyfile(HERE.source_file(dataset), kept / _SOURCE)


def restore_earlier_data(dataset: str) -> None:
    """Put back the prepared data that DVC has deleted, if it was kept."""
    kept = HERE.earlier_data / dataset
    if (kept / _SOURCE).is_file() and not (HERE.data / dataset).exists():
        HERE.sources.mkdir(exist_ok=True)
        HERE.source_file(dataset).unlink(missing_ok=True)
        shutil.copyfile(kept / _SOURCE, HERE.source_file(dataset))
        with replacing_folder(HERE.data / dataset) as restored:
            shutil.copytree(kept / _DATA, restored, copy_function=os.link, dirs_exist_ok=True)


def drop_earlier_data(dataset: str) -> None:
    """Free the links, once the dataset has been prepared anew."""
    shutil.rmtree(HERE.earlier_data / dataset, ignore_errors=True)
