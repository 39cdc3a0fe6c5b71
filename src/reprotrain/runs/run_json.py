"""run.json: what belongs to one run on one machine, rather than to its plan."""

import platform
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AwareDatetime, Field

from reprotrain.base.documents import Document, StoredDocument, digest
from reprotrain.base.errors import InputError
from reprotrain.user_code.used import UsedCode

WEIGHTS_FILE = "weights.safetensors"
ExecutorName = Literal["pipeline", "streams", "compiled"]
_PACKAGES = ("reprotrain", "tensorflow", "keras", "numpy")


class GpuSetup(Document):
    """The GPUs that one process trained on, and the versions of NVIDIA's software there."""

    cards: tuple[str, ...]
    driver: str | None = None
    cuda: str | None = None
    cudnn: str | None = None
    # The compiler of XLA's kernels.
    ptxas: str | None = None
    # Whether float32 products and convolutions round their inputs to a fraction of 10 bits.
    tf32: bool = False

    def __str__(self) -> str:
        cards = [f"{n} x {card}" if n > 1 else card for card, n in Counter(self.cards).items()]
        versions = {"driver": self.driver, "CUDA": self.cuda, "cuDNN": self.cudnn}
        versions["ptxas"] = self.ptxas
        known = [f"{name} {version}" for name, version in versions.items() if version]
        facts = [*known, "TF32 on" if self.tf32 else "TF32 off"]
        return f"{' and '.join(cards)} ({', '.join(facts)})"


class Provenance(Document):
    """The code, libraries and hardware that worked on a run. It has no paths or host name."""

    # The fingerprint of the training code.
    code: str
    versions: dict[str, str]
    hardware: str
    role: Literal["began", "resumed", "replayed"] = "began"
    # The hash of the source of a user's own model.
    model: str | None = None
    precision: str | None = None
    gpus: GpuSetup | None = None

    @property
    def all_hardware(self) -> str:
        """The GPUs, if it used any, and the host's `hardware`, in one line."""
        return f"{self.gpus} on {self.hardware}" if self.gpus else self.hardware

    @property
    def trained_in_tf32(self) -> bool:
        """Whether it ran updates that were float32 by name, on GPUs that multiplied in TF32."""
        in_float32 = self.role != "replayed" and self.precision == "32.32"
        return in_float32 and self.gpus is not None and self.gpus.tf32

    @classmethod
    def gather(
        cls,
        code: str,
        cores: int,
        model: str | None = None,
        precision: str | None = None,
        gpus: GpuSetup | None = None,
    ) -> "Provenance":
        """The provenance of this process."""
        versions = {"python": platform.python_version()}
        for package in _PACKAGES:
            with suppress(metadata.PackageNotFoundError):
                versions[package] = metadata.version(package)
        hardware = describe_hardware(cores)
        return cls(
            code=code,
            versions=versions,
            hardware=hardware,
            model=model,
            precision=precision,
            gpus=gpus,
        )


def describe_hardware(cores: int) -> str:
    """This machine's processor, its number of usable `cores` and its system, in one line."""
    processor = platform.processor()
    with suppress(OSError):
        if found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            processor = found[1]
    count = "1 core" if cores == 1 else f"{cores} cores"
    return f"{processor or 'CPU'}, {count}, {platform.system()} {platform.machine()}"


class TimedStep(NamedTuple):
    """When one shard's forward or backward pass of a micro-batch began and ended, in seconds."""

    shard: int
    micro_batch: int
    forward: bool
    start: float
    end: float


class ShardSummary(Document):
    """One step of the training pipeline: its pieces of the model, its device and its costs."""

    pieces: tuple[str, ...]
    device: str
    parameters: int
    flops: int
    # Its fraction of the whole model's cost.
    cost_share: float
    # The most micro-batches whose activations it holds at once.
    in_flight: int
    activation_bytes: int


class LayoutSummary(Document):
    """How a plan ran on this machine. The micro-batch and accumulation are those of one worker."""

    workers: int = 1
    precision: str
    micro_batch_size: int
    gradient_accumulation_count: int
    shards: tuple[ShardSummary, ...]
    executor: ExecutorName = "pipeline"
    # How many micro-batches form one device batch, and how many of those run side by side.
    fused: int = 1
    streams: int = 1
    # The CPU threads among which one operation is split. None where that is not known.
    threads: int | None = None
    # None in the runs of release 0.1.0, where the option `enable_recomputation` alone decided it.
    recomputes: bool | None = None

    @property
    def device_kind(self) -> str:
        """The kind of its devices: "CPU", "GPU" or "IPU"."""
        return self.shards[0].device.partition(":")[0]

    @property
    def shard_pieces(self) -> tuple[tuple[str, ...], ...]:
        """The names of each shard's pieces."""
        return tuple(shard.pieces for shard in self.shards)

    @property
    def executor_text(self) -> str:
        """How its updates run, as a phrase: `2 streams, 4 micro-batches fused`."""
        if self.executor == "pipeline":
            shards = f"{len(self.shards)} shard" + "s" * (len(self.shards) > 1)
            return f"a pipeline of {shards}" + ", recomputing" * bool(self.recomputes)
        streams = f"{self.streams} stream" + "s" * (self.streams > 1)
        fused = f", {self.fused} micro-batches fused" * (self.fused > 1)
        return (streams if self.executor == "streams" else "compiled by XLA") + fused


class Traffic(Document):
    """The bytes of tensors that worker 0 sent to other workers, and the time that it waited."""

    sent_bytes: int = 0
    waiting_seconds: float = 0

    def __add__(self, other: "Traffic") -> "Traffic":
        return Traffic(
            sent_bytes=self.sent_bytes + other.sent_bytes,
            waiting_seconds=self.waiting_seconds + other.waiting_seconds,
        )

    def __sub__(self, other: "Traffic") -> "Traffic":
        return Traffic(
            sent_bytes=self.sent_bytes - other.sent_bytes,
            waiting_seconds=self.waiting_seconds - other.waiting_seconds,
        )


@dataclass
class Replay:
    """What repeating parts of a stored run showed, up to the first difference from it."""

    agreed: list[str] = field(default_factory=list)
    # Each check that could not be made, with the reason.
    skipped: list[str] = field(default_factory=list)
    difference: str | None = None


class RunRecord(StoredDocument):
    """The content of run.json: a run's seed, layout, provenance and checksums."""

    SEALED = ("identity", "seed", "skipped_updates", "checksums", "user_code", "marks")

    format_version: int = 3
    identity: str
    seed: int
    # How the engine laid it out. Other trainers' runs have none.
    layout: LayoutSummary | None = None
    # What began the run, and what resumed or replayed it since.
    provenance: Provenance
    later_provenance: tuple[Provenance, ...] = ()
    finished: bool = False
    finished_at: AwareDatetime | None = None
    training_seconds: float = 0
    # The fraction of them in which its devices stood idle for input, if that was measured.
    input_wait_share: float | None = None
    traffic: Traffic = Traffic()
    # The updates that were left out because they were not finite, loss scaling apart.
    skipped_updates: int = 0
    # What its trainer saw that weakens the result: a sentence by each mark, as for "not converged".
    marks: dict[str, str] = Field(default_factory=dict)
    # The files that its trainer writes in the folder, beside those that `RunFolder` names.
    files: tuple[Annotated[str, Field(pattern=r"^\w[\w.-]*$")], ...] = ()
    # SHA-256 by file name, once the run has finished. Format version 1 has none.
    checksums: dict[str, str] = Field(default_factory=dict)
    # What it has used of the user's code and files, if any. Before format version 3 none is kept.
    user_code: UsedCode | None = None

    @classmethod
    def migrated(cls, content: dict[str, Any]) -> dict[str, Any]:
        # Release 0.1.0 wrote "1 cores".
        with suppress(KeyError, TypeError, AttributeError):  # Damage is reported by the parser.
            for each in (content["provenance"], *content.get("later_provenance", ())):
                each["hardware"] = each["hardware"].replace(", 1 cores,", ", 1 core,")
        return content

    @property
    def engine_layout(self) -> LayoutSummary:
        """The layout of a run that the engine trained."""
        if not self.layout:
            raise InputError("run.json is damaged: it has no layout")
        return self.layout

    @property
    def identity_has_code(self) -> bool:
        """Whether `identity` was made from our code too, as release 0.1.0 made it."""
        return self.layout is not None and self.layout.recomputes is None

    @property
    def provenances(self) -> tuple[Provenance, ...]:
        """The code, libraries and hardware that began, resumed or replayed the run, in order."""
        return (self.provenance, *self.later_provenance)

    @property
    def weights_checksum(self) -> str | None:
        """The SHA-256 of the final weights' file, where it is known."""
        return self.checksums.get(WEIGHTS_FILE)

    @property
    def result_checksum(self) -> str | None:
        """What tells it from other runs of its identity: its weights, or else the files it read."""
        return self.weights_checksum or (digest(self.observed()) if self.user_code else None)

    def observed(self) -> dict[str, str]:
        """The hash of each module and file of the user's that the run used, by words for it."""
        return self.user_code.described() if self.user_code else {}

    def knows(self, code: str, model: str | None) -> bool:
        """Whether this code, with this source of an own model, has trained or replayed the run.

        The libraries that the user's code imports must have had their present versions.
        """
        if self.user_code and not self.user_code.has_same_libraries:
            return False
        return any((known.code, known.model) == (code, model) for known in self.provenances)

    def changed(self, **fields: object) -> "RunRecord":
        """A copy with other values, in the present format."""
        version = RunRecord.model_fields["format_version"].default
        return self.model_copy(update=fields | {"format_version": version})

    def touched_by(self, provenance: Provenance, role: str) -> "RunRecord":
        """A copy that lists `provenance` too, unless it says nothing new."""
        listed = [
            known.model_dump(exclude={"role"})
            for known in self.provenances
            if role == "replayed" or known.role != "replayed"
        ]
        if provenance.model_dump(exclude={"role"}) in listed:
            return self
        later = (*self.later_provenance, provenance.model_copy(update={"role": role}))
        return self.changed(later_provenance=later)
