"""Judge every experiment and write the report."""

from reprotrain.project import paths
from reprotrain.project.history import record_outcomes
from reprotrain.project.outcomes import project_outcome
from reprotrain.project.params import read_params
from reprotrain.project.stage import stage
from reprotrain.report.history import read_history
from reprotrain.report.render import write_report

with stage(paths.PARAMS, paths.CONFIGS / "claims"):
    params = read_params()
    outcomes = [project_outcome(params, name) for name in params.experiments]
    record_outcomes(outcomes)
    past_runs, benchmarks = read_history(paths.RUN_HISTORY), read_history(paths.BENCHMARK_HISTORY)
    page = write_report(outcomes, paths.REPORTS, past_runs, benchmarks)
    print(*outcomes, f"Report: {page}", sep="\n")
