"""cluster.yaml: where the flow sends its runs, how their files travel, and what each asks for."""

import shutil
from importlib.util import find_spec
from typing import Annotated, Self

from pydantic import BeforeValidator, ByteSize, Field, NonNegativeInt, model_validator

from reprotrain.base.documents import Document
from reprotrain.base.errors import InputError, unknown_name
from reprotrain.base.field_types import MAY_BE_BLANK, Count
from reprotrain.base.machine.worker_job import LOOPBACK
from reprotrain.base.yaml_files import read_mapping
from reprotrain.project.params import Params
from reprotrain.project.paths import HERE
from reprotrain.recipes.run_plan import RunPlan
from reprotrain.trainers.registry import trainer_for

_DEFAULT_MEMORY = 4 * 2**30
# TensorFlow alone takes more, so a smaller number lacks its unit.
_LEAST_MEMORY = 10**8
# These go into a job script as they are.
_Word = Annotated[str, Field(pattern=r"^[\w.:,@+-]+$")]
_Lines = Annotated[
    tuple[Annotated[str, Field(pattern=r"^[^\r\n]*$")], ...],
    BeforeValidator(lambda value: value.splitlines() if isinstance(value, str) else value or ()),
]


class StatedResources(Document):
    """What one run asks of a cluster. What is not stated follows from its plan."""

    cores: Count | None = None
    memory: ByteSize | None = None
    gpus: NonNegativeInt | None = None

    @model_validator(mode="after")
    def _has_unit(self) -> Self:
        if self.memory is not None and self.memory < _LEAST_MEMORY:
            raise ValueError(f"memory is only {self.memory} bytes; give a unit, as in 8GB")
        return self


_Request = Annotated[StatedResources, MAY_BE_BLANK]


class SlurmSettings(Document):
    """How each run is submitted to Slurm, as a job of its own."""

    partition: _Word | None = None
    account: _Word | None = None
    # A run that reaches this limit goes on in a new job.
    time: _Word = "04:00:00"
    # Further options of sbatch, and shell lines to run before the worker starts.
    directives: _Lines = ()
    setup: _Lines = ()
    # Where the flow's own Dask scheduler listens for the jobs. Port 0 is any free one.
    listen: _Word = LOOPBACK
    port: Annotated[int, Field(ge=0, lt=2**16)] = 0


class ClusterSettings(Document):
    """The content of cluster.yaml."""

    # One of these two: the address of a running Dask scheduler, or Slurm.
    scheduler: Annotated[str, Field(pattern=r"^((tcp|tls)://)?[^\s/]+:\d+$")] | None = None
    slurm: Annotated[SlurmSettings | None, MAY_BE_BLANK] = None
    # At most one of these two: a folder that all machines share, or the name of a DVC remote.
    folder: str | None = None
    remote: str | None = None
    resources: _Request = StatedResources()
    # What the runs of an experiment or a study ask for instead, by its name.
    experiments: Annotated[dict[str, _Request], MAY_BE_BLANK] = Field(default_factory=dict)
    runs_at_once: Annotated[int, Field(gt=0, le=256)] = 32

    @model_validator(mode="after")
    def _one_of_each(self) -> Self:
        if (self.scheduler is None) == (self.slurm is None):
            raise ValueError("give exactly one of scheduler and slurm")
        if self.folder and self.remote:
            raise ValueError("give only one of folder and remote")
        return self

    def request_of(self, params: Params, experiment: str, plan: RunPlan) -> tuple[int, int, int]:
        """The cores, bytes of memory and GPUs for a run of `experiment`, which has `plan`."""
        needs = trainer_for(plan).needs(plan)
        memory = needs.processes * _DEFAULT_MEMORY
        asked = {"cores": needs.processes, "memory": memory, "gpus": needs.gpus}
        asked |= self.stated_for(params, experiment)
        return asked["cores"], asked["memory"], asked["gpus"]

    def stated_for(self, params: Params, experiment: str) -> dict[str, int]:
        """The resources that the file states for the runs of `experiment`."""
        stated = dict[str, int]()
        studies = [name for name, study in params.studies.items() if experiment in study.members]
        for request in (self.resources, *map(self.experiments.get, [*studies, experiment])):
            stated |= request.model_dump(exclude_none=True) if request else {}
        return stated


def read_cluster_file(params: Params) -> ClusterSettings | None:
    """The checked content of the current folder's cluster.yaml, or None if it sets nothing."""
    if not (HERE.cluster.exists() and (content := read_mapping(HERE.cluster))):
        return None
    settings = ClusterSettings.parse(content, str(HERE.cluster))
    for name in settings.experiments.keys() - (known := [*params.experiments, *params.studies]):
        raise InputError(f"{HERE.cluster}: experiments: {unknown_name('experiment', name, known)}")
    if not all(map(find_spec, ("prefect_dask", "dask_jobqueue"))):
        raise InputError(f"{HERE.cluster} needs the extra `cluster`: install reprotrain[cluster]")
    if settings.slurm and not shutil.which("sbatch"):
        raise InputError(
            f"{HERE.cluster} names Slurm, and sbatch is not installed; --local trains here"
        )
    return settings
