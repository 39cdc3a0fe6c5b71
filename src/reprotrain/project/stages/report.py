"""The `report` stage: judging every experiment, writing the report, and telling MLflow."""

import logging
import shutil
import subprocess

from reprotrain.base.errors import InputError, RunError
from reprotrain.project.outcomes import project_outcome
from reprotrain.project.ownership.report_files import replacing_report
from reprotrain.project.params import read_params
from reprotrain.project.paths import HERE
from reprotrain.project.stages.process import stage
from reprotrain.project.studies.study_results import answers, studies_among
from reprotrain.project.tracking.to_mlflow import send_to_mlflow
from reprotrain.report import BENCHMARK_HISTORY, RUN_HISTORY
from reprotrain.report.outcome import Outcome
from reprotrain.report.render import write_report
from reprotrain.report.trends import read_trends, record_outcomes
from reprotrain.trainers.registry import trainer_for

logger = logging.getLogger(__name__)


def main() -> None:
    """Write the report's files, and print the verdicts and the studies' answers."""
    with stage(HERE.params, HERE.configs / "claims"):
        params = read_params()
        outcomes = [project_outcome(params, name) for name in params.experiments]
        record_outcomes(outcomes)
        past_runs, benchmarks = map(read_trends, (RUN_HISTORY, BENCHMARK_HISTORY))
        studies = studies_among(params, outcomes)
        with replacing_report() as folder:
            page = write_report(
                outcomes, folder, past_runs, benchmarks, studies, _commit(), sections=_sections
            )
        print(*answers(outcomes, studies), f"Report: {HERE.reports / page.name}", sep="\n")
        if params.tracking:
            try:
                print(send_to_mlflow(params.tracking, HERE, outcomes))
            except (InputError, RunError) as error:
                logger.warning("%s", error)


def _sections(outcome: Outcome) -> str:
    return trainer_for(outcome.plan).report_sections(outcome) if outcome.plan else ""


def _commit() -> str | None:
    """The project's Git commit, and whether its tracked inputs differ from that; None without."""

    def git(*arguments: str) -> str:
        done = subprocess.run(["git", *arguments], capture_output=True, text=True, errors="replace")
        return "" if done.returncode else done.stdout.strip()

    if not (shutil.which("git") and (commit := git("rev-parse", "--short=12", "HEAD"))):
        return None
    inputs = [".", *(f":!{written}" for written in (HERE.dvc_lock, HERE.reports))]
    edited = git("--no-optional-locks", "status", "--porcelain", "-uno", "--", *inputs)
    return f"{commit}, with uncommitted changes" if edited else commit
