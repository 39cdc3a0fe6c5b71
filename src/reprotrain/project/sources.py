"""What each dataset was prepared from, so that data from `dvc pull` needs no source."""

import sys

from reprotrain.data.request import DataRequest
from reprotrain.data.stamp import request_stamp
from reprotrain.data.store import MANIFEST
from reprotrain.documents import StoredRecord
from reprotrain.project import paths


class _PreparedFrom(StoredRecord):
    request: DataRequest
    stamp: str


def remember_source(dataset: str, request: DataRequest) -> None:
    stamp = (paths.FINGERPRINTS / "datasets" / dataset).read_text().strip()
    _PreparedFrom(request=request, stamp=stamp).save(paths.source_file(dataset))


def source_stamp(dataset: str, request: DataRequest) -> str:
    prepared = paths.source_file(dataset).is_file() and (paths.DATA / dataset / MANIFEST).is_file()
    if prepared and request.path and not request.path.exists():
        earlier = _PreparedFrom.load(paths.source_file(dataset))
        if earlier.request == request:
            print(f"warning: {request.path} is missing; using its prepared data", file=sys.stderr)
            return earlier.stamp
    return request_stamp(request)
