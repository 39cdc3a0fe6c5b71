"""run.json: what belongs to one run on one machine, rather than to its plan."""

from typing import NamedTuple

from pydantic import AwareDatetime

from reprotrain.documents import Record, StoredRecord
from reprotrain.runs.provenance import Provenance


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


class RunRecord(StoredRecord):
    identity: str
    seed: int
    layout: LayoutSummary
    provenance: Provenance
    finished: bool = False
    finished_at: AwareDatetime | None = None
    training_seconds: float = 0
    traffic: Traffic = Traffic()
