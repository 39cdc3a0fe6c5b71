"""The results of a benchmark run as CSV, JSON and JUnit XML."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from xml.etree import ElementTree

from reprotrain.base.atomic import write_file
from reprotrain.base.documents import Record
from reprotrain.base.formatting import csv_text


class BenchmarkResult(Record):
    """What one variant measured, and each reason why it failed. It passed if there is none."""

    benchmark_name: str
    variant_name: str
    params: dict[str, str]
    # Environment variables are not filled in, since their values may be secret.
    command: str
    start_time: datetime
    test_duration: float
    exitcode: int | None
    metrics: dict[str, float]
    failures: tuple[str, ...]


def write_results(results: Sequence[BenchmarkResult], folder: Path) -> None:
    """Write `benchmark_results` into `folder`, as JSON, CSV and JUnit XML."""
    by_benchmark = defaultdict(list)
    for result in results:
        by_benchmark[result.benchmark_name].append(result.model_dump(mode="json"))
    write_file(folder / "benchmark_results.json", json.dumps(by_benchmark, indent=2) + "\n")
    write_file(folder / "benchmark_results.csv", csv_text(map(_row, results)))
    write_file(folder / "benchmark_results.xml", _junit(results))


def _row(result: BenchmarkResult) -> dict[str, object]:
    return {
        "benchmark name": result.benchmark_name,
        "Variant name": result.variant_name,
        "passed": not result.failures,
        "test_duration": result.test_duration,
        **result.metrics,
    }


def _junit(results: Sequence[BenchmarkResult]) -> str:
    failed = sum(bool(result.failures) for result in results)
    suite = ElementTree.Element(
        "testsuite", name="benchmarks", tests=str(len(results)), failures=str(failed)
    )
    for result in results:
        names = {"classname": result.benchmark_name, "name": result.variant_name}
        case = ElementTree.SubElement(suite, "testcase", names, time=str(result.test_duration))
        if result.failures:
            ElementTree.SubElement(case, "failure", message="; ".join(result.failures))
    # XML has no way to write control characters.
    return re.sub(r"[\x00-\x08\x0b-\x1f]", "?", ElementTree.tostring(suite, "unicode")) + "\n"
