"""Where a project keeps things. dvc.yaml names the same places."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from reprotrain.base.project_root import located

PARAMS = Path("params.yaml")


class _Place:
    """An attribute of `ProjectPaths` that lies at a fixed path below the root."""

    def __init__(self, below_root: str | Path) -> None:
        self._below_root = below_root

    def __get__(self, paths: "ProjectPaths", _: type) -> Path:
        return paths.root / self._below_root


@dataclass(frozen=True)
class ProjectPaths:
    """The files and folders of the project at `root`, with which all these paths begin."""

    root: Path

    params = _Place(PARAMS)
    configs = _Place("configs")
    baselines = _Place("configs/claims/baselines")
    stages = _Place("stages")
    reports = _Place("reports")
    reproductions = _Place("reports/reproductions")
    deployments = _Place("prefect.yaml")
    cluster = _Place("cluster.yaml")
    dvc_lock = _Place("dvc.lock")
    dvc_cache = _Place(".dvc/cache")
    lock = _Place(".dvc/tmp/reprotrain.lock")
    # A lock file for each core and GPU.
    reservations = _Place(".dvc/tmp/reprotrain-reservations")
    # The runs that each unfinished command had to do when it was first begun.
    queue_positions = _Place(".dvc/tmp/reprotrain-queue")
    # The plans that one variant's resolve stage has made for the rest of its study.
    early_plans = _Place(".dvc/tmp/reprotrain-plans")
    # The checksums of the files that the report stage last wrote.
    report_record = _Place(".dvc/tmp/reprotrain-report.json")
    # It exists while MLflow may lack something, and has other content after each failure to send.
    unsent = _Place(".dvc/tmp/reprotrain-unsent")
    # A random name for this clone, by which it knows its own runs in MLflow.
    sender = _Place(".dvc/tmp/reprotrain-sender")
    # Held while params.yaml is being edited.
    edit_lock = _Place(".dvc/tmp/reprotrain-edit.lock")

    outputs = _Place("outputs")
    # Copies of outputs that had changed when they were to be written again or deleted.
    edited = _Place("outputs/edited")
    fingerprints = _Place("outputs/fingerprints")
    data = _Place("outputs/data")
    starts = _Place("outputs/starts")
    plans = _Place("outputs/plans")
    runs = _Place("outputs/runs")
    validation = _Place("outputs/validation")
    # For each experiment, the hash of the entry that its plan was made from.
    entries = _Place("outputs/entries")
    # For each experiment that failed under a flow, why it did.
    failures = _Place("outputs/failures")
    # Runs that are under way or were interrupted.
    scratch = _Place("outputs/scratch")
    # Finished runs, by identity.
    store = _Place("outputs/store")
    # Hard links to the prepared data, which DVC deletes before it prepares a dataset anew.
    earlier_data = _Place("outputs/earlier-data")
    # Where files go to a cluster's workers and come back, unless cluster.yaml names another place.
    exchange = _Place("outputs/reprotrain-exchange")
    sources = _Place("outputs/sources")
    prefect_home = _Place("outputs/prefect")
    server_log = _Place("outputs/prefect/server.log")

    @classmethod
    def current(cls) -> Self:
        """Those of the project that this thread is `rooted_at`, or else of the current folder."""
        return cls(located("."))

    @property
    def by_experiment(self) -> tuple[Path, ...]:
        """The folders that hold an output under each experiment's name."""
        return self.runs, self.validation, self.plans, self.entries, self.starts, self.failures

    def in_project(self) -> bool:
        """Whether there is a project at the root."""
        return self.params.is_file() and (self.stages / "survey.py").is_file()

    def source_file(self, dataset: str) -> Path:
        """The file that says what a dataset was prepared from."""
        return self.sources / f"{dataset}.json"

    def baseline_file(self, experiment: str) -> Path:
        """The file of an experiment's accepted result, which judges its later runs."""
        return self.baselines / f"{experiment}.json"

    def plan_file(self, experiment: str) -> Path:
        """The file of an experiment's plan, which the resolve stage writes."""
        return self.plans / experiment / "plan.json"

    def observed_file(self, experiment: str) -> Path:
        """The list of what an experiment's code read. The train stage runs again if it changes."""
        return self.plans / experiment / "user_code.json"

    def seed_plans_folder(self, experiment: str) -> Path:
        """The folder that has a plan for each seed, if each starts from weights of its own."""
        return self.plans / experiment / "seeds"

    def seed_plan_file(self, experiment: str, seed: int) -> Path:
        """The file of the plan that one of an experiment's seeds is trained by."""
        own = self.seed_plans_folder(experiment) / f"seed-{seed}.json"
        return own if own.is_file() else self.plan_file(experiment)

    def seeds_file(self, experiment: str) -> Path:
        """The file that lists the seeds for an experiment's train stage."""
        return self.plans / experiment / "seeds.json"

    def start_weights(self, experiment: str) -> Path:
        """The file of the weights that an experiment takes from an earlier one."""
        return self.starts / experiment / "weights.safetensors"

    def seed_start_weights(self, experiment: str, seed: int) -> Path:
        """The file of the weights that an experiment can take from an earlier one's seed."""
        return self.starts / experiment / "seeds" / f"seed-{seed}.safetensors"

    def run_folder(self, experiment: str, seed: int) -> Path:
        """The folder in which the train stage publishes one seed's finished run."""
        return self.runs / experiment / f"seed-{seed}"

    def training_failure_file(self, experiment: str) -> Path:
        """The file that says why an experiment's train stage failed, until that runs again."""
        return self.scratch / experiment / "failure.txt"

    def validation_folder(self, experiment: str, seed: int) -> Path:
        """The folder in which the validate stage writes one seed's scores."""
        return self.validation / experiment / f"seed-{seed}"

    def code_file(self, stage: str) -> Path:
        """The file in which the survey stage writes the fingerprint of a stage's code."""
        return self.fingerprints / "code" / stage

    def surveyed_code(self, stage: str) -> str:
        """The fingerprint in `code_file`. It is empty if the project has no such stage."""
        return file.read_text().strip() if (file := self.code_file(stage)).is_file() else ""


# The project in the current folder, where stages and flows run.
HERE = ProjectPaths(Path())
