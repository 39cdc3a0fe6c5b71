"""Where a project keeps things, relative to its root. dvc.yaml names the same places."""

from pathlib import Path

PARAMS = Path("params.yaml")
CONFIGS = Path("configs")
STAGES = Path("stages")
REPORTS = Path("reports")
RUN_HISTORY = REPORTS / "history" / "experiments"
BENCHMARK_HISTORY = REPORTS / "history" / "benchmarks"
REPRODUCTIONS = REPORTS / "reproductions"
DEPLOYMENTS = Path("prefect.yaml")
ORIGINALS = Path(".reprotrain", "originals.zip")
DVC_LOCK = Path("dvc.lock")
DVC_CACHE = Path(".dvc", "cache")
LOCK = Path(".dvc", "tmp", "reprotrain.lock")

OUTPUTS = Path("outputs")
FINGERPRINTS = OUTPUTS / "fingerprints"
DATA = OUTPUTS / "data"
STARTS = OUTPUTS / "starts"
PLANS = OUTPUTS / "plans"
RUNS = OUTPUTS / "runs"
VALIDATION = OUTPUTS / "validation"
ENTRIES = OUTPUTS / "entries"
FAILURES = OUTPUTS / "failures"
SCRATCH = OUTPUTS / "scratch"
STORE = OUTPUTS / "store"
EARLIER_DATA = OUTPUTS / "earlier-data"
SOURCES = OUTPUTS / "sources"
PREFECT_HOME = OUTPUTS / "prefect"
SERVER_LOG = PREFECT_HOME / "server.log"


def in_project() -> bool:
    return PARAMS.is_file() and (STAGES / "survey.py").is_file()


def source_file(dataset: str) -> Path:
    return SOURCES / f"{dataset}.json"


def baseline_file(experiment: str) -> Path:
    return CONFIGS / "claims" / "baselines" / f"{experiment}.json"


def plan_file(experiment: str) -> Path:
    return PLANS / experiment / "plan.json"


def seeds_file(experiment: str) -> Path:
    return PLANS / experiment / "seeds.json"


def start_weights(experiment: str) -> Path:
    return STARTS / experiment / "weights.safetensors"


def run_folder(experiment: str, seed: int) -> Path:
    return RUNS / experiment / f"seed-{seed}"


def validation_folder(experiment: str, seed: int) -> Path:
    return VALIDATION / experiment / f"seed-{seed}"


def code_file(stage: str) -> Path:
    return FINGERPRINTS / "code" / stage
