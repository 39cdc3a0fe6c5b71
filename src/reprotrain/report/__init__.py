"""Claims, verdicts and the report that shows them."""

from pathlib import Path

# Where a project keeps one small file for each past result, relative to its root.
RUN_HISTORY = Path("reports", "history", "experiments")
BENCHMARK_HISTORY = Path("reports", "history", "benchmarks")
