"""Judge every experiment and write the report."""

from reprotrain.project import paths
from reprotrain.project.outcomes import project_outcome
from reprotrain.project.params import read_params
from reprotrain.project.stage import stage
from reprotrain.report.render import write_report

with stage(paths.PARAMS, paths.CONFIGS / "claims"):
    params = read_params()
    outcomes = [project_outcome(params, name) for name in params.experiments]
    page = write_report(outcomes, paths.REPORTS)
    print(*outcomes, f"Report: {page}", sep="\n")
