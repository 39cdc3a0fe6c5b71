"""What we need to know of prefect.yaml. Prefect reads the rest."""

from reprotrain.errors import InputError
from reprotrain.project.paths import DEPLOYMENTS
from reprotrain.recipes.yaml_files import read_mapping


def work_pools() -> list[str]:
    match read_mapping(DEPLOYMENTS):
        case {"deployments": [_, *_] as deployments}:
            return list(dict.fromkeys(_pool(d, n) for n, d in enumerate(deployments, 1)))
    raise InputError(f"{DEPLOYMENTS} lists no deployments")


def _pool(deployment: object, number: int) -> str:
    match deployment:
        case {"work_pool": {"name": str(name)}}:
            return name
    raise InputError(f"{DEPLOYMENTS}: deployment {number} has no work_pool with a name")
