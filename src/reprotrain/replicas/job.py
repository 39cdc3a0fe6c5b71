"""Who the workers of a job are, and which of them this process is."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass

from reprotrain.errors import InputError

LOOPBACK = "127.0.0.1"
DEFAULT_PORT = 29700
# Rank, size and the size on this machine, as Open MPI and as MPICH name them.
_MPI_VARIABLES = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"),
)


@dataclass(frozen=True)
class Job:
    rank: int
    # Each worker's host and port, by rank.
    addresses: tuple[tuple[str, int], ...]
    # By us rather than by a launcher, which may have given each worker cores of its own.
    started_here: bool = False

    @property
    def size(self) -> int:
        return len(self.addresses)

    @property
    def neighbours(self) -> list[int]:
        """The ranks on this worker's machine, its own included."""
        own_host = self.addresses[self.rank][0]
        return [rank for rank, (host, _) in enumerate(self.addresses) if host == own_host]

    @property
    def on_loopback(self) -> bool:
        return all(host in (LOOPBACK, "localhost", "[::1]") for host, _ in self.addresses)

    def name(self, rank: int) -> str:
        return "worker {} ({}:{})".format(rank, *self.addresses[rank])


def local_job(ports: list[int]) -> Job:
    return Job(0, tuple((LOOPBACK, port) for port in ports), started_here=True)


def launched_job(environment: Mapping[str, str] = os.environ) -> Job | None:
    """The job of several workers that TF_CONFIG, mpiexec or srun made this process a part of."""
    sources = {"TF_CONFIG": _from_tf_config, "MPI": _from_mpi, "Slurm": _from_slurm}
    for origin, read in sources.items():
        try:
            job = read(environment)
        except KeyError as error:
            raise InputError(f"{origin}: {error} is missing") from None
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            raise InputError(f"{origin}: {error}") from None
        if job:
            _check(job, origin)
            return job if job.size > 1 else None
    return None


def _from_tf_config(environment: Mapping[str, str]) -> Job | None:
    config = json.loads(environment.get("TF_CONFIG", "").strip() or "{}")
    if not config:
        return None
    cluster, task = config["cluster"], config["task"]
    if others := {*cluster, task["type"]} - {"chief", "worker"}:
        raise ValueError(f"there is no part for {others.pop()!r}; use only chief and worker")
    chiefs = cluster.get("chief", [])
    addresses = []
    for address in chiefs + cluster.get("worker", []):
        host, _, port = address.rpartition(":")
        if not (host and port.isdecimal()):
            raise ValueError(f"{address!r} is not host:port")
        addresses.append((host, int(port)))
    return Job(int(task["index"]) + len(chiefs) * (task["type"] == "worker"), tuple(addresses))


def _from_mpi(environment: Mapping[str, str]) -> Job | None:
    for rank, size, local_size in _MPI_VARIABLES:
        if local_size not in environment:  # srun sets PMI_RANK too.
            continue
        count = int(environment[size])
        hosts = environment.get("REPROTRAIN_HOSTS", "").replace(",", " ").split()
        if not hosts and int(environment[local_size]) == count:
            hosts = [LOOPBACK] * count
        if len(hosts) != count:
            raise ValueError(f"set REPROTRAIN_HOSTS to the hosts of the {count} ranks, in order")
        return _numbered(int(environment[rank]), hosts, environment)
    return None


def _from_slurm(environment: Mapping[str, str]) -> Job | None:
    if int(environment.get("SLURM_STEP_NUM_TASKS", 1)) == 1:
        return None
    from reprotrain.startup import load_tensorflow

    load_tensorflow()
    from tensorflow.python.distribute.cluster_resolver import slurm_cluster_resolver as slurm

    nodes = slurm.expand_hostlist(environment["SLURM_STEP_NODELIST"])
    counts = slurm.expand_tasks_per_node(environment["SLURM_STEP_TASKS_PER_NODE"])
    nodes = nodes if len(nodes) > 1 else [LOOPBACK]
    hosts = [node for node, count in zip(nodes, counts, strict=True) for _ in range(count)]
    # Not SLURM_PROCID, which follows the nodes only under the block distribution.
    rank = sum(counts[: int(environment["SLURM_NODEID"])]) + int(environment["SLURM_LOCALID"])
    return _numbered(rank, hosts, environment)


def _numbered(rank: int, hosts: list[str], environment: Mapping[str, str]) -> Job:
    first_port = int(environment.get("REPROTRAIN_PORT", DEFAULT_PORT))
    return Job(rank, tuple((host, port) for port, host in enumerate(hosts, first_port)))


def _check(job: Job, origin: str) -> None:
    if not 0 <= job.rank < job.size:
        raise InputError(f"{origin}: there is no worker {job.rank} among {job.size}")
    if len(set(job.addresses)) < job.size or not all(0 < p < 2**16 for _, p in job.addresses):
        raise InputError(f"{origin}: each worker needs an address of its own, with a valid port")
