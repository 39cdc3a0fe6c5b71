"""The layout of a run: its shards, their devices and their memory.

Folding is fitting the shards and replicas that a recipe states onto the devices that there are.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import tensorflow as tf

from reprotrain.base.errors import InputError
from reprotrain.engine.placement.devices import (
    Machine,
    configure_devices,
    open_devices,
    threads_for,
)
from reprotrain.engine.placement.partition import PieceGroups, balanced_splits, cut_at, legal_cuts
from reprotrain.engine.placement.pipeline_schedules import (
    PipelineStep,
    most_in_flight,
    scheduled_steps,
)
from reprotrain.engine.program import Program
from reprotrain.engine.traced_pieces import TracedPieces, size_in_bytes
from reprotrain.models.piece import Role, Weight, weights_of
from reprotrain.optim.precision import FULL_PRECISION, Precision, choose_precision
from reprotrain.recipes.options import Options
from reprotrain.runs.run_json import ExecutorName, LayoutSummary, ShardSummary

# A step also holds the activations' gradients and the kernels' scratch space. Those are taken to
# be this fraction of its largest segment's activations.
_WORKING_FRACTION = 0.5
_FLOAT32_BYTES = 4
# Norms and activations are bound by memory. On a CPU, a byte of them takes about as long as this
# many operations of a convolution.
_FLOPS_PER_ACTIVATION_BYTE = 30


class SegmentPlan(NamedTuple):
    """A part of a shard that is one graph, and whether its activations are recomputed or kept."""

    traced: TracedPieces
    recompute: bool


@dataclass(frozen=True)
class Shard:
    """Consecutive pieces of a model on one device: one step of the training pipeline."""

    pieces: tuple[str, ...]
    # The device's index among this worker's.
    device: int
    # One, unless it is the only shard and recomputes from several points.
    segments: tuple[SegmentPlan, ...]
    # The most micro-batches whose activations it holds at once.
    in_flight: int

    @property
    def weights(self) -> tuple[Weight, ...]:
        """The declarations of its pieces' weights."""
        return weights_of(piece for segment in self.segments for piece in segment.traced.pieces)

    @property
    def activation_bytes(self) -> int:
        """The bytes that it keeps for its micro-batches in flight, and for recomputing one."""
        kept = sum(
            size_in_bytes(traced.sources if recompute else traced.activations)
            for traced, recompute in self.segments
        )
        recomputed = (size_in_bytes(t.activations) for t, recompute in self.segments if recompute)
        return self.in_flight * kept + max(recomputed, default=0)


@dataclass(frozen=True)
class Layout:
    """One worker's program, cut into shards and placed on a machine's devices."""

    program: Program
    machine: Machine
    precision: Precision
    shards: tuple[Shard, ...]
    # The forward and backward steps of one update, in the pipeline schedule's order.
    steps: list[PipelineStep]
    executor: ExecutorName = "pipeline"
    # How many device batches run side by side, each through the whole model.
    streams: int = 1
    # The CPU threads among which one operation is split.
    threads: int | None = None

    @property
    def recomputes(self) -> bool:
        """Whether any activations are computed again in the backward pass, to save memory."""
        return any(segment.recompute for shard in self.shards for segment in shard.segments)

    @property
    def first_graph(self) -> TracedPieces:
        """The graph that takes the batch. Outside a pipeline, it has the whole model."""
        return self.shards[0].segments[0].traced

    @property
    def devices_used(self) -> int:
        """The number of devices that its shards are on."""
        return len({shard.device for shard in self.shards})

    def summary(self) -> LayoutSummary:
        """The layout as plain figures, as run.json stores it."""
        costs = [sum(estimated_cost(s.traced) for s in shard.segments) for shard in self.shards]
        return LayoutSummary(
            workers=self.program.options.workers,
            precision=str(self.precision),
            micro_batch_size=self.program.samples,
            gradient_accumulation_count=self.program.micro_batches,
            shards=tuple(
                ShardSummary(
                    pieces=shard.pieces,
                    device=f"{self.machine.kind}:{shard.device}",
                    parameters=sum(w.size for w in shard.weights if w.role is not Role.STATISTIC),
                    flops=sum(s.traced.flops() for s in shard.segments) // self.program.fused,
                    cost_share=cost / sum(costs),
                    in_flight=shard.in_flight,
                    activation_bytes=shard.activation_bytes,
                )
                for shard, cost in zip(self.shards, costs, strict=True)
            ),
            executor=self.executor,
            fused=self.program.fused,
            streams=self.streams,
            threads=self.threads,
            recomputes=self.recomputes,
        )

    def memory_needed(self, fusing: int = 1) -> int:
        """The estimated bytes that training takes on the fullest GPU, or on the CPU in all.

        With `fusing`, it is the estimate for device batches that are so many times as large.
        """
        options = self.program.options
        slots = max(len(group.optimiser.initial_slots) for group in self.program.groups)
        slots += len(options.weight_avg_ema) + bool(options.lookahead_every)
        # The weight and its optimiser state, then each stream's gradient and their sum.
        bytes_per_weight = (1 + slots) * self.precision.storage.size
        bytes_per_weight += (self.streams + 1) * _FLOAT32_BYTES
        if options.workers > 1 and options.workers_are_maths:
            # Quantising keeps two residuals, and block momentum a block's start and step.
            bytes_per_weight += 2 * _FLOAT32_BYTES
        needs = [0] * len(self.shards)
        for shard in self.shards:
            largest = max(size_in_bytes(segment.traced.activations) for segment in shard.segments)
            per_batch = shard.activation_bytes + int(_WORKING_FRACTION * largest)
            weights = bytes_per_weight * sum(weight.size for weight in shard.weights)
            pool = shard.device if self.machine.kind == "GPU" else 0
            needs[pool] += fusing * self.streams * per_batch + weights
        return max(needs)

    def memory_problem(self) -> str | None:
        """A message that says what to change if the layout does not fit in memory, else None."""
        if (needed := self.memory_needed()) <= self.machine.memory:
            return None
        options, piped = self.program.options, self.executor == "pipeline"
        remedies = {
            "fewer --streams": self.streams > 1,
            "fewer --fused-micro-batches": self.program.fused > 1,
            "--executor auto": not piped,
            "--enable-recomputation": piped and not self.recomputes,
            "more --pipeline-splits": self.recomputes and options.shards == 1,
            "more --shards": self.recomputes and options.shards > 1,
            "--pipeline-schedule Sequential": self.shards[0].in_flight > 1,
            "a smaller --BN-span": options.pooled_replicas > 1,
            "a smaller --micro-batch-size with more accumulation": options.micro_batch_size > 1,
        }
        advice = ", or ".join(remedy for remedy, helps in remedies.items() if helps)
        return (
            f"this layout needs about {needed / 2**30:,.1f} GiB of {self.machine.kind} memory and "
            f"there are {self.machine.memory / 2**30:,.1f} GiB. Try {advice or 'a smaller model'}"
        )


def estimated_cost(traced: TracedPieces) -> int:
    """The cost of a forward and a backward pass, in floating-point operations or their equivalent.

    Nothing is timed, so it is the same on every machine.
    """
    return traced.flops() + _FLOPS_PER_ACTIVATION_BYTE * size_in_bytes(traced.activations)


def trace_each_piece(program: Program, dtype: tf.DType) -> list[TracedPieces]:
    """A separate graph for each of the model's pieces, computing in `dtype`."""
    return list(program.trace([[name] for name in program.piece_names], dtype))


def planned_shards(program: Program) -> PieceGroups:
    """The pieces of each shard: as the user split them, or else balanced by estimated cost."""
    model, shards, splits = program.model, program.options.shards, program.options.stated_splits
    groups = cut_at(model, splits)  # This checks the splits, even those of a single shard.
    if shards == 1:
        return cut_at(model, ())
    if not splits:
        anywhere = replace(program, plain=True)  # A plan is the same on every machine.
        costs = list(map(estimated_cost, trace_each_piece(anywhere, FULL_PRECISION.compute)))
        return cut_at(model, balanced_splits(model, costs, shards))
    if len(groups) != shards:
        raise InputError(
            f"shards = {shards} needs {shards - 1} pipeline_splits, or none to have them chosen; "
            f"got {len(splits)}: {' '.join(splits)}"
        )
    return groups


def fold(
    program: Program, shards: PieceGroups, machine: Machine, recompute: bool | None = None
) -> Layout:
    """The pipeline of these shards on `machine`, with their graphs traced. No device is touched.

    `shards` has the names of each shard's pieces. Where there are too few devices, neighbouring
    shards share one. `recompute` overrides the option `enable_recomputation`.
    """
    options = program.options
    if machine.kind == "GPU":
        program = replace(program, plain=True)
    recompute = options.enable_recomputation if recompute is None else recompute
    precision = choose_precision(options, machine.float16_is_fast, machine.bfloat16_is_fast)
    steps = scheduled_steps(options.pipeline_schedule, len(shards), program.micro_batches)
    devices, busy = device_counts(options, len(shards), machine)
    if len(shards) == 1:
        segments_by_shard = [_segments_of_only_shard(program) if recompute else shards]
    else:
        segments_by_shard = [(pieces,) for pieces in shards]
    all_segments = [pieces for segments in segments_by_shard for pieces in segments]
    graphs = list(program.trace(all_segments, precision.compute))
    # The last segment's backward step follows its forward step at once, so it never recomputes.
    segment_plans = (SegmentPlan(graph, recompute and graph is not graphs[-1]) for graph in graphs)
    folded = tuple(
        Shard(
            pieces,
            device=index * devices // len(shards),
            segments=tuple(next(segment_plans) for _ in segments_by_shard[index]),
            in_flight=most_in_flight(steps, index),
        )
        for index, pieces in enumerate(shards)
    )
    return Layout(program, machine, precision, folded, steps, threads=threads_for(machine, busy))


def device_counts(options: Options, shards: int, machine: Machine) -> tuple[int, int]:
    """How many devices the shards take, and how many of those work at the same time."""
    count = min(shards, machine.capacity)
    if options.pipeline_schedule == "Sequential":
        return count, 1
    return count, min(count, options.worker_micro_batches)


def configure_layout_devices(layout: Layout) -> None:
    """Configure the devices and threads that a layout needs, unless TensorFlow has fixed them."""
    count, busy = device_counts(layout.program.options, len(layout.shards), layout.machine)
    configure_devices(layout.machine, count, max(busy, layout.streams), layout.threads)


def open_layout_devices(layout: Layout) -> list[str]:
    """Configure the devices that a layout needs, and return TensorFlow's names for them."""
    count, busy = device_counts(layout.program.options, len(layout.shards), layout.machine)
    return open_devices(layout.machine, count, max(busy, layout.streams), layout.threads)


def _segments_of_only_shard(program: Program) -> PieceGroups:
    """The parts of an unsharded model that recomputes. Its splits are the points to do so from.

    Where none are stated, a model of n pieces gets about sqrt(n) parts of equal activation size.
    """
    model, splits = program.model, program.options.stated_splits
    if not splits:
        graphs = trace_each_piece(program, FULL_PRECISION.compute)
        sizes = [size_in_bytes(graph.activations) for graph in graphs]
        splits = balanced_splits(model, sizes, parts=math.isqrt(len(legal_cuts(model))) + 1)
    return cut_at(model, splits)
