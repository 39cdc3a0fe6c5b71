"""Learning-rate schedules: the rate of each update.

In the formulas, t is the number of updates already done, T the number in the whole run, W the
number in the warm-up, and lr0 the peak rate. "Graphcore's trainer" is the TensorFlow 1 CNN
trainer in graphcore/examples, at v2.4.0.

To add a schedule, write its function, give it a line in `LR_SCHEDULES`, and add that name to the
`lr_schedule` option.
"""

import bisect
import math
from collections.abc import Callable

from reprotrain.recipes.counts import Counts
from reprotrain.recipes.options import Options


def learning_rate(options: Options, counts: Counts, done: int) -> float:
    """The rate of the update that follows `done` others.

    It is the schedule's, times t / W during the warm-up. Past the end of the run, where an IPU's
    infeed reads ahead, it stays that of the last update.
    """
    done = min(done, counts.iterations - 1)
    rate = LR_SCHEDULES[options.lr_schedule](options, counts, done)
    warmup = counts.warmup_iterations
    return rate * done / warmup if done < warmup else rate


def peak_rate(options: Options) -> float:
    """lr0: `abs_learning_rate`, or else 2^`base_learning_rate_exponent` times the batch size."""
    if options.abs_learning_rate is not None:
        return options.abs_learning_rate
    return math.pow(2, options.base_learning_rate_exponent or 0) * options.step_samples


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

    After e whole epochs, with r the rate that holds then:

    r lr_decay_rate^floor(e / lr_decay_epochs) batch size / learning_rate_samples
    """
    epochs_done = done * options.global_batch_size // counts.train_samples
    rate = options.learning_rates[bisect.bisect(options.learning_rate_epochs, epochs_done)]
    if options.lr_decay_epochs:
        rate *= options.lr_decay_rate ** (epochs_done // options.lr_decay_epochs)
    return rate * options.step_samples / (options.learning_rate_samples or options.step_samples)


# By the value of the `lr_schedule` option. Each gives the rate without the warm-up's factor.
LR_SCHEDULES: dict[str, Callable[[Options, Counts, int], float]] = {
    "stepped": _stepped,
    "cosine": _cosine,
    "exponential": _exponential,
    "polynomial_decay_lr": _polynomial,
    "by_epoch": _by_epoch,
}
