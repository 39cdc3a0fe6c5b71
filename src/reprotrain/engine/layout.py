"""Folding a recipe's shards onto a machine, and whether the result fits in its memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from reprotrain.engine.costs import estimated_cost, measured_seconds, trace_each_piece
from reprotrain.engine.devices import Machine, find_machine, open_devices
from reprotrain.engine.graphs import Traced, size_in_bytes
from reprotrain.engine.optimisers import OPTIMISERS
from reprotrain.engine.partition import Groups, balanced_splits, cut_at, legal_cuts
from reprotrain.engine.precision import FULL, Precision, choose_precision
from reprotrain.engine.program import Program
from reprotrain.engine.schedule import SCHEDULES, Step, most_in_flight
from reprotrain.errors import InputError
from reprotrain.models.piece import Role, Weight, weights_of
from reprotrain.recipes.options import Options
from reprotrain.recipes.plan import Plan
from reprotrain.replicas.job import Job, local_job
from reprotrain.runs.record import LayoutSummary, ShardSummary

# What a step holds beside the kept activations: their gradients and the kernels' scratch space.
_WORKING_SHARE = 0.5


class SegmentPlan(NamedTuple):
    traced: Traced
    recompute: bool


@dataclass(frozen=True)
class Shard:
    pieces: tuple[str, ...]
    device: int
    segments: tuple[SegmentPlan, ...]
    in_flight: int

    @property
    def weights(self) -> tuple[Weight, ...]:
        return weights_of(piece for segment in self.segments for piece in segment.traced.pieces)

    @property
    def activation_bytes(self) -> int:
        """What it keeps for its micro-batches in flight, and one segment being recomputed."""
        kept = sum(
            size_in_bytes(traced.sources if recompute else traced.activations)
            for traced, recompute in self.segments
        )
        recomputed = (size_in_bytes(t.activations) for t, recompute in self.segments if recompute)
        return self.in_flight * kept + max(recomputed, default=0)


@dataclass(frozen=True)
class Layout:
    program: Program
    machine: Machine
    precision: Precision
    shards: tuple[Shard, ...]
    steps: list[Step]

    def summary(self) -> LayoutSummary:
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
                    flops=sum(segment.traced.flops() for segment in shard.segments),
                    cost_share=cost / sum(costs),
                    in_flight=shard.in_flight,
                    activation_bytes=shard.activation_bytes,
                )
                for shard, cost in zip(self.shards, costs, strict=True)
            ),
        )

    def memory_needed(self) -> int:
        """An estimate in bytes: on the fullest GPU, or on all CPU devices together."""
        slots = len(OPTIMISERS[self.program.options.optimiser].initial_slots)
        # The weight and its slots, then the gradient and its sum in float32.
        bytes_per_weight = (1 + slots) * self.precision.storage.size + 2 * 4
        if self.program.options.workers > 1 and self.program.options.workers_are_maths:
            bytes_per_weight += 2 * 4  # Two residuals, or a block's start and step.
        needs = [0] * len(self.shards)
        for shard in self.shards:
            largest = max(size_in_bytes(segment.traced.activations) for segment in shard.segments)
            needs[shard.device if self.machine.kind == "GPU" else 0] += (
                shard.activation_bytes
                + int(_WORKING_SHARE * largest)
                + bytes_per_weight * sum(weight.size for weight in shard.weights)
            )
        return max(needs)

    def memory_problem(self) -> str | None:
        if (needed := self.memory_needed()) <= self.machine.memory:
            return None
        options = self.program.options
        remedies = {
            "--enable-recomputation": not options.enable_recomputation,
            "more --pipeline-splits": options.enable_recomputation and options.shards == 1,
            "more --shards": options.enable_recomputation and options.shards > 1,
            "--pipeline-schedule Sequential": self.shards[0].in_flight > 1,
            "a smaller --BN-span": self.program.joined > 1,
            "a smaller --micro-batch-size with more accumulation": options.micro_batch_size > 1,
        }
        advice = ", or ".join(remedy for remedy, helps in remedies.items() if helps)
        return (
            f"this layout needs about {needed / 2**30:,.1f} GiB of {self.machine.kind} memory and "
            f"there are {self.machine.memory / 2**30:,.1f}. Try {advice or 'a smaller model'}"
        )


def planned_shards(program: Program) -> Groups:
    """The pieces of each shard: as the user split them, or else balanced by estimated cost."""
    model, shards, splits = program.model, program.options.shards, program.options.stated_splits
    groups = cut_at(model, splits)
    if shards == 1:
        return cut_at(model, ())
    if not splits:
        costs = [estimated_cost(traced) for traced in trace_each_piece(program, FULL.compute)]
        return cut_at(model, balanced_splits(model, costs, shards))
    if len(groups) != shards:
        raise InputError(
            f"shards = {shards} needs {shards - 1} pipeline_splits, or none to have them chosen; "
            f"got {len(splits)}: {' '.join(splits)}"
        )
    return groups


def tuned_layout(layout: Layout, device: str) -> Layout:
    """Move the splits that the user left open to where this machine's timings balance."""
    program = layout.program
    if len(layout.shards) == 1 or program.options.stated_splits:
        return layout
    seconds = measured_seconds(program, layout.precision.compute, device)
    splits = balanced_splits(program.model, seconds, len(layout.shards))
    tuned = fold(program, cut_at(program.model, splits), layout.machine)
    return layout if tuned.memory_problem() else tuned


def fold(program: Program, shards: Groups, machine: Machine) -> Layout:
    """Neighbouring shards share a device where there are too few. No device is touched."""
    options = program.options
    precision = choose_precision(options, float16_is_fast=machine.kind != "CPU")
    steps = SCHEDULES[options.pipeline_schedule](len(shards), program.micro_batches)
    devices, _ = device_counts(options, len(shards), machine)
    groups = [[pieces] for pieces in shards] if len(shards) > 1 else [_one_shard_segments(program)]
    graphs = list(program.trace([group for shard in groups for group in shard], precision.compute))
    # The very last segment's backward step follows its forward step at once.
    segments = (
        SegmentPlan(g, options.enable_recomputation and g is not graphs[-1]) for g in graphs
    )
    folded = tuple(
        Shard(
            pieces,
            device=index * devices // len(shards),
            segments=tuple(next(segments) for _ in groups[index]),
            in_flight=most_in_flight(steps, index),
        )
        for index, pieces in enumerate(shards)
    )
    return Layout(program, machine, precision, folded, steps)


def plan_layout(plan: Plan, job: Job | None = None) -> Layout:
    """The first worker's. Without a job, all of the plan's workers are on this machine."""
    program, job = (
        Program.build(plan.options, plan.data),
        job or local_job([0] * plan.options.workers),
    )
    return fold(program, plan.shards, find_machine(plan.options.device, job))


def device_counts(options: Options, shards: int, machine: Machine) -> tuple[int, int]:
    """How many devices the shards take, and how many of those work at the same time."""
    count = min(shards, machine.capacity)
    micro_batches = options.gradient_accumulation_count * options.lanes // options.workers
    return count, 1 if options.pipeline_schedule == "Sequential" else min(count, micro_batches)


def open_layout_devices(layout: Layout) -> list[str]:
    counts = device_counts(layout.program.options, len(layout.shards), layout.machine)
    return open_devices(layout.machine, *counts)


def _one_shard_segments(program: Program) -> Sequence[tuple[str, ...]]:
    """On one device, splits are the points to recompute from."""
    model, splits = program.model, program.options.stated_splits
    if not program.options.enable_recomputation:
        return cut_at(model, ())
    if not splits:
        sizes = [size_in_bytes(t.activations) for t in trace_each_piece(program, FULL.compute)]
        splits = balanced_splits(model, sizes, parts=math.isqrt(len(legal_cuts(model))) + 1)
    return cut_at(model, splits)
