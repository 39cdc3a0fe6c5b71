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
    """The layout after folding. Its micro-batch and accumulation are those of one replica."""

    precision: str
    micro_batch_size: int
    gradient_accumulation_count: int
    shards: tuple[ShardSummary, ...]


class RunRecord(StoredRecord):
    identity: str
    seed: int
    layout: LayoutSummary
    provenance: Provenance
    finished: bool = False
    finished_at: AwareDatetime | None = None
    training_seconds: float = 0
