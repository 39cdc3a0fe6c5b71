"""What a run will cost: timed on this machine, or counted in operations."""

import math
import resource
import sys
import time
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from rich.filesize import decimal

from reprotrain.base.arrays import Arrays
from reprotrain.base.documents import Document
from reprotrain.base.formatting import rough_duration
from reprotrain.data.known import KNOWN
from reprotrain.data.sampling.order import WHOLE_STREAM
from reprotrain.data.store.reader import Store
from reprotrain.engine.evaluation import Evaluator
from reprotrain.engine.linear_probe.backbone import Backbone
from reprotrain.engine.linear_probe.feature_cache import IMAGES_PER_CHUNK, FeatureCache
from reprotrain.engine.linear_probe.head_fitting import wanted_splits
from reprotrain.engine.planning import options_for
from reprotrain.engine.program import Program
from reprotrain.engine.registry import BACKENDS, backend_for
from reprotrain.engine.starting_weights import starting_weights
from reprotrain.engine.workers.group import CollectiveGroup
from reprotrain.engine.workers.roles import leading
from reprotrain.optim.lr_schedules import learning_rate
from reprotrain.recipes.catalogue import Recipe
from reprotrain.recipes.counts import derive_counts, epoch_samples
from reprotrain.recipes.datasets import DataSummary
from reprotrain.recipes.options import Options
from reprotrain.recipes.plan import Plan
from reprotrain.runs.engine_files.checkpoints import validated_checkpoints

_TIMED_SECONDS, _LEAST_UPDATES = 8, 2
# A longer update is timed with less accumulation.
_MOST_FLOPS_IN_A_TRIAL_UPDATE = 10**12
_VALIDATED_SECONDS = 2
_FORWARD_BATCH, _FORWARD_BATCHES = 16, 4
# Training's work in forward passes, since a backward one costs two.
_PASSES = 3


class RunEstimate(Document):
    """The time and memory that one seed of a plan is expected to take on this machine."""

    timed_updates: int
    starting_seconds: float
    training_seconds: float
    validation_seconds: float
    # The host memory of all workers, with TensorFlow's own. A device's memory is not seen.
    peak_bytes: int

    @property
    def seconds(self) -> float:
        """The whole time of a run: starting, training and validation."""
        return self.starting_seconds + self.training_seconds + self.validation_seconds

    def __str__(self) -> str:
        return (
            f"Estimate, from {self.timed_updates} updates: {rough_duration(self.seconds)} for each "
            f"seed ({rough_duration(self.starting_seconds)} to start, "
            f"{rough_duration(self.training_seconds)} of training, "
            f"{rough_duration(self.validation_seconds)} of validation), "
            f"and {decimal(self.peak_bytes)} of memory at the peak."
        )


class LinearProbeEstimate(Document):
    """The time that a linear probe's features are expected to take on this machine."""

    images: int
    # Those whose features are not in the cache.
    missing_images: int
    starting_seconds: float
    feature_seconds: float

    @property
    def seconds(self) -> float:
        """The time until the fit can begin."""
        return self.starting_seconds + self.feature_seconds

    def __str__(self) -> str:
        return (
            f"Estimate: {rough_duration(self.starting_seconds)} to start, and "
            f"{rough_duration(self.feature_seconds)}, once for all seeds and variants, for the "
            f"features of the {self.missing_images:,} of {self.images:,} images that the cache "
            "lacks. The fit comes on top, since only the features show how long it takes."
        )


@dataclass(frozen=True)
class _StandInWorker:
    """A stand-in for worker 0 of `size` workers, with which a part of the data is validated."""

    size: int
    rank: int = 0

    def exchange(self, value: Any) -> list[Any]:
        return [value]


def _trial_plan(plan: Plan) -> Plan:
    """The plan to time: the same, but with a long update cut to what fills the pipeline."""
    options = plan.options
    flops = _PASSES * _flops_per_sample(options, plan.data) * plan.global_batch_size
    if (
        not BACKENDS[options.device].takes_any_accumulation
        or flops <= _MOST_FLOPS_IN_A_TRIAL_UPDATE
    ):
        return plan
    replicas = options.workers * options.replicas // options.replica_groups
    count = min(plan.global_batch_size // (replicas * options.micro_batch_size), 4 * options.shards)
    return plan.with_options(
        replicas=replicas,
        gradient_accumulation_count=count,
        global_batch_size=count * replicas * options.micro_batch_size,
    )


def _flops_per_sample(options: Options, data: DataSummary) -> float:
    program = Program.build(options, data)
    return program.forward_flops() / program.samples


def run_flops(recipe: Recipe) -> float | None:
    """The operations in a recipe's training and one validation; None if its data is unknown."""
    if not (known := KNOWN.get(recipe.settings.get("dataset", ""))):
        return None
    options, data = options_for(recipe.settings, known.summary), known.summary
    updates = derive_counts(options, epoch_samples(options, data)).iterations
    trained = (
        data.train_samples
        if options.linear_probe
        else _PASSES * updates * options.global_batch_size
    )
    passes = trained + data.validation_samples
    return float(f"{_flops_per_sample(options, data) * passes:.2g}")


def estimate(plan: Plan, store: Store, began: float) -> RunEstimate | LinearProbeEstimate:
    """Estimate a run of `plan` by timing some updates, or some images' features.

    The time since `began`, a value of `time.perf_counter`, counts as starting.
    """
    if plan.options.linear_probe:
        return _timed_features(plan, store, began)
    trial = _trial_plan(plan)
    with leading(trial, store, plan.options.workers) as group:
        return _timed(plan, trial, store, group, began)


def _timed(
    plan: Plan, trial: Plan, store: Store, group: CollectiveGroup | None, began: float
) -> RunEstimate:
    backend = backend_for(trial, group)
    backend.check()
    rate = partial(learning_rate, plan.options, plan.counts)
    with backend.started(plan.options.seed, None) as executor:
        updates, seconds = 0, 0.0
        if plan.counts.iterations:
            stream = backend.program.stream(store, plan.options.seed, 0)
            executor.run(stream, 0, [rate(0)])  # This one compiles.
        starting, began = time.perf_counter() - began, time.perf_counter()
        while updates < plan.counts.iterations and (
            updates < _LEAST_UPDATES or seconds < _TIMED_SECONDS
        ):
            updates += 1
            executor.run(stream, updates, [rate(updates)])
            seconds = time.perf_counter() - began
        weights = executor.weights()
    per_sample = seconds / max(updates * trial.options.global_batch_size, 1)
    validation = 0.0
    if plan.options.validation:
        evaluator = Evaluator(backend.program, plan, store, group)
        forward = per_sample / _PASSES
        if not updates and store.manifest.summary.match == "generated":
            forward = _forward_seconds(evaluator, weights, backend.program, store)
        validation = _validation_seconds(evaluator, weights, plan, store, forward)
    return RunEstimate(
        timed_updates=updates,
        starting_seconds=round(starting, 1),
        training_seconds=round(per_sample * plan.global_batch_size * plan.counts.iterations, 1),
        validation_seconds=round(validation, 1),
        peak_bytes=_peak_bytes() * (group.size if group else 1),
    )


def _timed_features(plan: Plan, store: Store, began: float) -> LinearProbeEstimate:
    backbone, options, data = Backbone(plan), plan.options, plan.data
    images = missing = data.train_samples + data.validation_samples
    is_stand_in = not store.manifest.summary.holds(data)
    given = (
        {} if is_stand_in else starting_weights(options, backbone.program.model, data.class_count)
    )
    values = backbone.values(given, options.seed)
    if not is_stand_in:
        splits = wanted_splits(plan, store)
        images = sum(len(store.split(split)) for split in splits)
        missing = FeatureCache(backbone, values, plan, store, {}).missing(splits)
    starting = time.perf_counter() - began
    each = missing and _seconds_per_image(backbone, values, store, min(missing, IMAGES_PER_CHUNK))
    return LinearProbeEstimate(
        images=images,
        missing_images=missing,
        starting_seconds=round(starting, 1),
        feature_seconds=round(each * missing, 1),
    )


def _seconds_per_image(backbone: Backbone, values: Arrays, store: Store, most: int) -> float:
    indices, streams = np.arange(most) % len(store.split("train")), backbone.summary().streams
    done, times = [0], [time.perf_counter()]
    batches = backbone.batches(store, "train", indices)
    for features in backbone.features(values, batches):
        done.append(done[-1] + len(features))
        times.append(time.perf_counter())
        if len(done) > 2 * streams and times[-1] - times[streams] > _TIMED_SECONDS:
            break
    first = streams if len(done) > 2 * streams else 0  # Each stream's first batch compiles.
    return (times[-1] - times[first]) / (done[-1] - done[first])


def _peak_bytes() -> int:
    """The most memory that this process has held. macOS counts it in bytes, and Linux in KiB."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def _forward_seconds(
    evaluator: Evaluator, weights: Arrays, program: Program, store: Store
) -> float:
    """The time of one sample's forward pass, for a run that has no updates to go by."""
    batches = program.task.training_batches(store, 0, 0, _FORWARD_BATCH, WHOLE_STREAM)
    for count in (1, _FORWARD_BATCHES):  # The first one compiles.
        began = time.perf_counter()
        list(evaluator.predict(weights, batches.take(count)))
    return (time.perf_counter() - began) / (_FORWARD_BATCHES * _FORWARD_BATCH)


def _validation_seconds(
    evaluator: Evaluator, weights: Arrays, plan: Plan, store: Store, per_sample: float
) -> float:
    """The time to validate all checkpoints, from a timed part of the data where that can be.

    `per_sample` is a guess at the seconds of one sample's forward pass.
    """
    samples, passes = plan.data.validation_samples, len(validated_checkpoints(plan))
    guess = per_sample * samples
    if guess and store.manifest.summary.validation_samples < samples:
        return passes * guess  # One generated example is too little to time.
    parts = math.ceil(guess / _VALIDATED_SECONDS) if guess else math.ceil(samples / 64)
    stand_in, times = _StandInWorker(min(parts, store.manifest.summary.validation_samples)), []
    for _ in range(2):  # The first one compiles.
        began = time.perf_counter()
        scored = evaluator.evaluate_share(weights, stand_in).samples
        times.append(time.perf_counter() - began)
    whole = times[1] * samples / scored / plan.options.workers
    return passes * whole + max(times[0] - times[1], 0)
