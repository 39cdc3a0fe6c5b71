"""Learning-rate schedules: the rate of each update.

In the formulas, t is the number of updates already done, T the number in the whole run, W the
number in the warm-up, and lr0 the peak rate. "Graphcore's trainer" is the TensorFlow 1 CNN
trainer in graphcore/examples, at v2.4.0.

A schedule's docstring gives its formula in its last paragraph, which `reprotrain plan` shows. To
add one, write its function, give it a line in `LR_SCHEDULES`, and name it in `SCHEDULE_NAMES`.
"""

import bisect
import inspect
import math
from collections.abc import Callable, Iterable
from fractions import Fraction
from numbers import Real

import numpy as np

from reprotrain.recipes.counts import Counts, exact_updates, in_updates
from reprotrain.recipes.options import Options
from reprotrain.recipes.plug_ins.plug_in import PlugIn, is_plug_in

_THE_END = "100%"


def learning_rate(options: Options, counts: Counts, done: int) -> float:
    """The rate of the update that follows `done` others.

    It is the schedule's, times t / W during the warm-up. Past the end of the run, where an IPU's
    infeed reads ahead, it stays that of the last update.
    """
    return learning_rates(options, counts, [done])[0]


def learning_rates(options: Options, counts: Counts, dones: Iterable[int]) -> list[float]:
    """The `learning_rate` after each of these numbers of updates."""
    schedule = LR_SCHEDULES.get(options.lr_schedule) or _own_schedule(options)
    warmup, rates = counts.warmup_iterations, []
    for done in (min(done, counts.iterations - 1) for done in dones):
        rate = schedule(options, counts, _read_at(options, counts, done))
        rates.append(rate * done / warmup if done < warmup else rate)
    return rates


def cycled_momentum(options: Options, counts: Counts, done: int) -> float:
    """The momentum that `one_cycle_momentum` gives the update which follows `done` others."""
    assert options.one_cycle_momentum
    ends, middle = options.one_cycle_momentum
    return _cycle(options, counts, _read_at(options, counts, done), ends, middle, ends)


def schedule_formula(options: Options) -> str:
    """The schedule in one line, in the notation of this module."""
    if is_plug_in(options.lr_schedule):
        return f"{options.lr_schedule}(t)"
    paragraphs = inspect.cleandoc(LR_SCHEDULES[options.lr_schedule].__doc__ or "").split("\n\n")
    return " ".join(paragraphs[-1].split())


def _read_at(options: Options, counts: Counts, done: int) -> int:
    if options.lr_changes == "every_update":
        return done
    batch, epoch = options.global_batch_size, counts.train_samples
    return -(-(done * batch // epoch * epoch) // batch)


def peak_rate(options: Options) -> float:
    """lr0: `abs_learning_rate`, or else 2^`base_learning_rate_exponent` times the batch size."""
    if options.abs_learning_rate is not None:
        return options.abs_learning_rate
    return math.pow(2, options.base_learning_rate_exponent or 0) * options.step_samples


def _own_schedule(options: Options) -> Callable[[Options, Counts, int], float]:
    function = PlugIn.of("lr_schedule", options)

    def schedule(options: Options, counts: Counts, done: int) -> float:
        epoch = done * options.global_batch_size / counts.train_samples
        rate = function(done=done, total=counts.iterations, epoch=epoch, peak=peak_rate(options))
        if not (isinstance(rate, Real) and 0 <= float(rate) < math.inf):
            raise function.misuse(f"gives {rate!r:.60} after {done:,} updates, which is no rate")
        return float(rate)

    return schedule


def _constant(options: Options, counts: Counts, done: int) -> float:
    """One rate throughout.

    lr0
    """
    return peak_rate(options)


def ends_among_its_points(options: Options, counts: Counts) -> bool:
    """Whether `lr_points` has a point at 100%, and the run is too short to get past the others."""
    others = (in_updates(time, options, counts) for time in options.lr_points if time != _THE_END)
    return _THE_END in options.lr_points and max(others, default=0) >= counts.iterations


def _points(options: Options, counts: Counts) -> tuple[list[int], list[float]]:
    """The updates of `lr_points` in order, from 0, and the factor at each.

    In a shortened run several times may fall on one update, and the last to be written holds. If
    the run does not get past one of the other times, it has no point at 100%.
    """
    points = {
        in_updates(time, options, counts): factor
        for time, factor in options.lr_points.items()
        if time != _THE_END or not ends_among_its_points(options, counts)
    }
    updates, factors = zip(*sorted(({0: 1.0} | points).items()), strict=True)
    return list(updates), list(factors)


def _piecewise_constant(options: Options, counts: Counts, done: int) -> float:
    """Factors that take over from each other, as PyTorch's `MultiStepLR` has.

    lr0 times the factor of the last of lr_points that is at or before t
    """
    updates, factors = _points(options, counts)
    return peak_rate(options) * factors[bisect.bisect(updates, done) - 1]


def _piecewise_linear(options: Options, counts: Counts, done: int) -> float:
    """Straight lines between given factors. The last one holds to the end.

    lr0 times the linear interpolation of lr_points at t
    """
    return peak_rate(options) * float(np.interp(done, *_points(options, counts)))


def _one_cycle(options: Options, counts: Counts, done: int) -> float:
    """Smith's one-cycle policy in two phases, as PyTorch's `OneCycleLR` has it.

    lr0 times a factor that rises to 1 at t = one_cycle_rise T - 1, and falls until t = T - 1
    """
    first, last = options.one_cycle_ends
    return peak_rate(options) * _cycle(options, counts, done, first, 1, last)


def _cycle(
    options: Options, counts: Counts, done: int, first: float, middle: float, last: float
) -> float:
    turn = options.one_cycle_rise * counts.iterations - 1
    if done <= turn:
        start, end, share = first, middle, done / turn if turn else 1
    else:
        start, end, share = middle, last, (done - turn) / (counts.iterations - 1 - turn)
    if options.one_cycle_shape == "cosine":
        share = (1 - math.cos(math.pi * share)) / 2
    return start + (end - start) * share


def _inverse_time(options: Options, counts: Counts, done: int) -> float:
    """Inverse time decay, as the `decay` of Keras 2's optimisers and Caffe's `inv`.

    lr0 / (1 + inverse_time_decay t / lr_decay_every)^inverse_time_power
    """
    assert options.inverse_time_decay
    divisor = 1 + options.inverse_time_decay * float(done / _decay_interval(options, counts))
    return peak_rate(options) / math.pow(divisor, options.inverse_time_power)


def _step_decay(options: Options, counts: Counts, done: int) -> float:
    """A drop at regular intervals, as PyTorch's `StepLR` and `ExponentialLR`.

    lr0 lr_decay_rate^floor(t / lr_decay_every)
    """
    return peak_rate(options) * options.lr_decay_rate ** (done // _decay_interval(options, counts))


def _decay_interval(options: Options, counts: Counts) -> Fraction:
    """`lr_decay_every` in updates. Rounding it would make the drops drift from the epochs."""
    return exact_updates(options.lr_decay_every, options, counts)


def _stepped(options: Options, counts: Counts, done: int) -> float:
    """Step decay at given fractions of the run, as in Graphcore's trainer.

    lr0 decay^n, where n counts the fractions f with t > floor(f T)
    """
    fractions = options.learning_rate_schedule
    drops = sum(done > int(fraction * counts.iterations) for fraction in fractions)
    return peak_rate(options) * options.learning_rate_decay**drops


def _cosine(options: Options, counts: Counts, done: int) -> float:
    """Cosine annealing to 0, without restarts, as in Graphcore's trainer.

    lr0 (1 + cos(pi t / T)) / 2
    """
    return peak_rate(options) * (1 + math.cos(math.pi * done / counts.iterations)) / 2


def _exponential(options: Options, counts: Counts, done: int) -> float:
    """Exponential decay in evenly spaced drops, as in Graphcore's trainer.

    lr0 lr_decay_rate^floor(lr_drops t / T)
    """
    drops = done * options.lr_drops // counts.iterations
    return peak_rate(options) * options.lr_decay_rate**drops


def _polynomial(options: Options, counts: Counts, done: int) -> float:
    """Polynomial decay that only begins after the warm-up, as in Graphcore's trainer.

    (lr0 - end) (1 - (t - W) / (T - W))^power + end
    """
    peak, warmup = peak_rate(options), counts.warmup_iterations
    progress = (done - warmup) / (counts.iterations - warmup) if done > warmup else 0
    end = options.abs_end_learning_rate
    if end is None:
        end = options.poly_lr_end_ratio * peak
    return (peak - end) * math.pow(1 - progress, options.poly_lr_decay_power) + end


def _by_epoch(options: Options, counts: Counts, done: int) -> float:
    """A list of rates that take over from each other at given epochs, as in CNTK.

    r lr_decay_rate^floor(e / lr_decay_epochs) batch size / learning_rate_samples, with r the one
    of learning_rates that holds after e whole epochs
    """
    epochs_done = done * options.global_batch_size // counts.train_samples
    rate = options.learning_rates[bisect.bisect(options.learning_rate_epochs, epochs_done)]
    if options.lr_decay_epochs:
        rate *= options.lr_decay_rate ** (epochs_done // options.lr_decay_epochs)
    return rate * options.step_samples / (options.learning_rate_samples or options.step_samples)


# By the value of the `lr_schedule` option. Each gives the rate without the warm-up's factor.
LR_SCHEDULES: dict[str, Callable[[Options, Counts, int], float]] = {
    "constant": _constant,
    "piecewise_constant": _piecewise_constant,
    "piecewise_linear": _piecewise_linear,
    "one_cycle": _one_cycle,
    "inverse_time": _inverse_time,
    "step_decay": _step_decay,
    "stepped": _stepped,
    "cosine": _cosine,
    "exponential": _exponential,
    "polynomial_decay_lr": _polynomial,
    "by_epoch": _by_epoch,
}
