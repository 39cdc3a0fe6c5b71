"""The `report` stage: judging every experiment, and writing the report."""

from reprotrain.project import paths
from reprotrain.project.outcomes import project_outcome
from reprotrain.project.params import read_params
from reprotrain.project.stages.process import stage
from reprotrain.project.studies.study_results import answers, studies_among
from reprotrain.report import BENCHMARK_HISTORY, RUN_HISTORY
from reprotrain.report.render import write_report
from reprotrain.report.trends import read_trends, record_outcomes


def main() -> None:
    """Write the report's files, and print the verdicts."""
    with stage(paths.PARAMS, paths.CONFIGS / "claims"):
        params = read_params()
        outcomes = [project_outcome(params, name) for name in params.experiments]
        record_outcomes(outcomes)
        past_runs, benchmarks = map(read_trends, (RUN_HISTORY, BENCHMARK_HISTORY))
        page = write_report(outcomes, paths.REPORTS, past_runs, benchmarks)
        print(*answers(outcomes, studies_among(params, outcomes)), f"Report: {page}", sep="\n")
