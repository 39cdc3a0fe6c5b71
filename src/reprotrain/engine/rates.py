"""The learning rate of each update, by Graphcore's formulas or CNTK's."""

import bisect
import math

from reprotrain.recipes.counts import Counts
from reprotrain.recipes.options import Options


def peak_rate(options: Options) -> float:
    if options.abs_learning_rate is not None:
        return options.abs_learning_rate
    return math.pow(2, options.base_learning_rate_exponent or 0) * options.step_samples


def _by_epoch(options: Options, epochs_done: int) -> float:
    rate = options.learning_rates[bisect.bisect(options.learning_rate_epochs, epochs_done)]
    if options.lr_decay_epochs:
        rate *= options.lr_decay_rate ** (epochs_done // options.lr_decay_epochs)
    return rate * options.step_samples / (options.learning_rate_samples or options.step_samples)


def learning_rate(options: Options, counts: Counts, done: int) -> float:
    """The rate of the update that follows `done` others. An infeed reads past the last one."""
    done = min(done, counts.iterations - 1)
    peak, total, warmup = peak_rate(options), counts.iterations, counts.warmup_iterations
    match options.lr_schedule:
        case "stepped":
            drops = sum(done > int(point * total) for point in options.learning_rate_schedule)
            rate = peak * options.learning_rate_decay**drops
        case "cosine":
            rate = peak * (1 + math.cos(math.pi * done / total)) / 2
        case "exponential":
            rate = peak * options.lr_decay_rate ** (done * options.lr_drops // total)
        case "by_epoch":
            rate = _by_epoch(options, done * options.global_batch_size // counts.train_samples)
        case "polynomial_decay_lr":
            # Unlike the others, it only starts to decay once the warm-up is over.
            progress = (done - warmup) / (total - warmup) if done > warmup else 0
            end = options.abs_end_learning_rate
            end = options.poly_lr_end_ratio * peak if end is None else end
            rate = (peak - end) * (1 - progress) ** options.poly_lr_decay_power + end
    return rate * done / warmup if done < warmup else rate
