"""Where a project keeps things, relative to its root. dvc.yaml names the same places."""

from pathlib import Path

PARAMS = Path("params.yaml")
CONFIGS = Path("configs")
STAGES = Path("stages")
REPORTS = Path("reports")

_OUTPUTS = Path("outputs")
FINGERPRINTS = _OUTPUTS / "fingerprints"
DATA = _OUTPUTS / "data"
STARTS = _OUTPUTS / "starts"
PLANS = _OUTPUTS / "plans"
RUNS = _OUTPUTS / "runs"
VALIDATION = _OUTPUTS / "validation"
SCRATCH = _OUTPUTS / "scratch"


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
