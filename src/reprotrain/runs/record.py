"""run.json: what belongs to one run on one machine, rather than to its plan."""

from dataclasses import dataclass, field
from typing import NamedTuple

from pydantic import AwareDatetime, Field

from reprotrain.base.documents import Record, StoredRecord
from reprotrain.runs.provenance import Provenance

WEIGHTS_FILE = "weights.safetensors"


class TimedStep(NamedTuple):
    shard: int
    micro_batch: int
    forward: bool
    start: float
    end: float


class ShardSummary(Record):
    pieces: tuple[str, ...]
    device: str
    parameters: int
    flops: int
    cost_share: float
    in_flight: int
    activation_bytes: int


class LayoutSummary(Record):
    """The layout after folding. Its micro-batch and accumulation are those of one worker."""

    workers: int = 1
    precision: str
    micro_batch_size: int
    gradient_accumulation_count: int
    shards: tuple[ShardSummary, ...]


class Traffic(Record):
    """Of the first worker. The bytes are those of the tensors, without gRPC's own."""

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
    """What a replay found. It stops at the first difference."""

    agreed: list[str] = field(default_factory=list)
    # Each check that could not be made, with the reason.
    skipped: list[str] = field(default_factory=list)
    difference: str | None = None


class RunRecord(StoredRecord):
    """The content of run.json: a run's seed, layout, provenance and checksums."""

    format_version: int = 2
    identity: str
    seed: int
    layout: LayoutSummary
    # What began the run, and what resumed or replayed it since.
    provenance: Provenance
    later_provenance: tuple[Provenance, ...] = ()
    finished: bool = False
    finished_at: AwareDatetime | None = None
    training_seconds: float = 0
    traffic: Traffic = Traffic()
    # SHA-256 by file name, once the run has finished. Format version 1 has none.
    checksums: dict[str, str] = Field(default_factory=dict)

    @property
    def provenances(self) -> tuple[Provenance, ...]:
        """Every code that began, resumed or replayed the run, in order."""
        return (self.provenance, *self.later_provenance)

    @property
    def weights_checksum(self) -> str | None:
        """The SHA-256 of the final weights' file, where it is known."""
        return self.checksums.get(WEIGHTS_FILE)

    def knows(self, code: str, model: str | None) -> bool:
        """Whether this code, with this source of an own model, has trained or replayed the run."""
        return any((known.code, known.model) == (code, model) for known in self.provenances)

    def changed(self, **fields: object) -> "RunRecord":
        """A copy with other values, in the present format."""
        version = RunRecord.model_fields["format_version"].default
        return self.model_copy(update=fields | {"format_version": version})

    def touched_by(self, provenance: Provenance, role: str) -> "RunRecord":
        """A copy that lists `provenance` too, unless it says nothing new."""
        told = [
            known.model_dump(exclude={"role"})
            for known in self.provenances
            if role == "replayed" or known.role != "replayed"
        ]
        if provenance.model_dump(exclude={"role"}) in told:
            return self
        later = (*self.later_provenance, provenance.model_copy(update={"role": role}))
        return self.changed(later_provenance=later)
