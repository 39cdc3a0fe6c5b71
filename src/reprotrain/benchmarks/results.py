"""The results of a benchmark run as CSV, JSON and JUnit XML."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from reprotrain.base.atomic import write_file
from reprotrain.base.formatting import csv_text
from reprotrain.benchmarks.running import Result


def write_results(results: Sequence[Result], folder: Path) -> None:
    by_benchmark = defaultdict(list)
    for result in results:
        by_benchmark[result.benchmark_name].append(result.model_dump(mode="json"))
    write_file(folder / "benchmark_results.json", json.dumps(by_benchmark, indent=2) + "\n")
    write_file(folder / "benchmark_results.csv", csv_text(map(_row, results)))
    write_file(folder / "benchmark_results.xml", _junit(results))


def _row(result: Result) -> dict[str, object]:
    return {
        "benchmark name": result.benchmark_name,
        "Variant name": result.variant_name,
        "passed": not result.failures,
        "test_duration": result.test_duration,
        **result.metrics,
    }


def _junit(results: Sequence[Result]) -> str:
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
