"""One preparation, in a process of its own."""

import time
from pathlib import Path

from bench import workload
from reprotrain.data.prepare import prepare
from reprotrain.data.request import DataRequest

source, start = workload.job()["source"], time.perf_counter()
prepare(DataRequest(data_dir=source), Path(f"{source}-store"))
workload.answer({"seconds": time.perf_counter() - start, "peak MB": workload.peak_bytes() / 1e6})
