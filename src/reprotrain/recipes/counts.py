"""A run's length in updates, and the updates at which it logs and saves checkpoints."""

import math
from fractions import Fraction

from reprotrain.base.documents import Document
from reprotrain.base.errors import InputError
from reprotrain.recipes.datasets import DataSummary
from reprotrain.recipes.options import Options
from reprotrain.recipes.schema.parts import OWN_VALIDATION
from reprotrain.recipes.settings import Settings

MAX_UPDATES = 2**31
# No model's default micro-batch is larger, unless it is a stated truncation_length.
MAX_DEFAULT_MICRO_BATCH = 256
_ROWS_OF_A_SHORT_RUN = 20
_NO_SAMPLES = "the data has no training samples; epochs = 0 only validates"


class Counts(Document):
    """The length of a run and its intervals, in updates apart from `train_samples` and `epochs`."""

    # The samples in one epoch: a pass over the data, unless `epoch_size` says otherwise.
    train_samples: int
    epochs: float
    iterations: int
    iterations_per_epoch: int
    warmup_iterations: float
    log_interval: int
    # The most updates that the loop asks of an executor in one call.
    call_length: int
    checkpoint_interval: int
    checkpoint_offset: int


_NO_TRAINING = Counts(
    train_samples=1,
    epochs=0,
    iterations=0,
    iterations_per_epoch=1,
    warmup_iterations=0,
    log_interval=1,
    call_length=1,
    checkpoint_interval=0,
    checkpoint_offset=0,
)


def stated_held_out(options: Options, train_samples: int) -> int:
    """How many of the training set's samples the option `held_out` asks to keep out of training."""
    if not options.held_out or options.held_out == OWN_VALIDATION or options.unmet_need("held_out"):
        return 0
    number = Fraction(options.held_out.removesuffix("%"))
    count = round(number * train_samples / 100 if options.held_out.endswith("%") else number)
    if not 0 < count < train_samples:
        raise InputError(
            f"held_out = {options.held_out} is {count:,} of the {train_samples:,} training "
            "samples; both parts need at least one"
        )
    return count


def _trained_samples(options: Options, data: DataSummary) -> int:
    held_out = data.held_out_samples or stated_held_out(options, data.train_samples)
    return data.train_samples - held_out


def epoch_samples(options: Options, data: DataSummary) -> int:
    """The length of an epoch in samples, where a short batch that is kept counts as a whole one."""
    if options.epoch_size:
        return options.epoch_size
    samples = _trained_samples(options, data)
    batch = options.global_batch_size
    if options.last_batch == "filled" or options.unmet_need("last_batch"):
        return samples
    if options.last_batch == "kept":
        return -(-samples // batch) * batch
    if samples < batch:
        raise InputError(
            f"last_batch is dropped, and the {samples:,} training samples do not fill one global "
            f"batch of {batch:,}"
        )
    return samples // batch * batch


def short_batch(options: Options, data: DataSummary) -> int:
    """The samples in each epoch's last update if that is a smaller one, and otherwise 0."""
    if options.last_batch != "kept" or options.unmet_need("last_batch"):
        return 0
    return _trained_samples(options, data) % options.global_batch_size


def in_updates(time: str, options: Options, counts: Counts) -> int:
    """A time such as "4000 updates", "2.5 epochs" or "30%" as whole updates, rounded down."""
    return math.floor(exact_updates(time, options, counts))


def exact_updates(time: str, options: Options, counts: Counts) -> Fraction:
    """Such a time in updates, with their fraction."""
    number, _, unit = time.replace("%", " %").partition(" ")
    per_unit = {
        "updates": Fraction(1),
        "epochs": Fraction(counts.train_samples, options.global_batch_size),
        "%": Fraction(counts.iterations, 100),
    }
    return Fraction(number) * per_unit[unit]


def derive_counts(options: Options, train_samples: int) -> Counts:
    """The counts of a run with these options, where an epoch has `train_samples` samples."""
    if not (options.epochs or options.iterations):
        return _NO_TRAINING
    if not train_samples:
        raise InputError(_NO_SAMPLES)
    if options.linear_probe:  # One update, on all the samples.
        one_fit = {"train_samples": train_samples, "epochs": 1.0, "iterations": 1}
        return _NO_TRAINING.model_copy(update=one_fit)
    batch = options.global_batch_size
    per_epoch = max(train_samples // batch, 1)
    # A length in updates asks for a trial, where an update may go through the data several times.
    if (options.micro_batch_size if options.iterations else batch) > train_samples:
        raise InputError(
            f"the global batch of {batch:,} (micro_batch_size {options.micro_batch_size} x "
            f"gradient_accumulation_count {options.gradient_accumulation_count} x replicas "
            f"{options.replicas}) is larger than the {train_samples:,} training samples"
            + (" of an epoch" if options.epoch_size else "")
            + ("" if options.iterations else ". For a trial run, give iterations")
        )
    # Fractions, because 0.57 * 100 falls just short of 57 in floating point.
    stated_epochs = Fraction(str(options.epochs or 0))
    iterations = options.iterations or train_samples * stated_epochs // batch
    if not 0 < iterations < MAX_UPDATES:
        raise InputError(
            f"epochs = {options.epochs:g} gives {iterations:,} updates at global batch {batch}; "
            "a run has from 1 to 2^31"
        )
    epochs = stated_epochs or Fraction(iterations * batch, train_samples)
    warmup = iterations * Fraction(str(options.warmup_epochs)) / epochs
    log_interval = _log_interval(options, per_epoch)
    return Counts(
        train_samples=train_samples,
        epochs=iterations * batch / train_samples,
        iterations=iterations,
        iterations_per_epoch=per_epoch,
        warmup_iterations=float(
            warmup if options.lr_schedule == "exponential" else math.floor(warmup)
        ),
        log_interval=log_interval,
        call_length=log_interval // max(round(log_interval / options.batches_per_step), 1),
        checkpoint_interval=_checkpoint_interval(options, per_epoch),
        checkpoint_offset=options.ckpt_epochs_offset * per_epoch,
    )


def check_length(settings: Settings, data: DataSummary) -> None:
    """Refuse a length or batch that `derive_counts` would refuse whatever the model's defaults.

    Those defaults come with TensorFlow, which takes seconds to load. This needs none of them.
    """
    if settings.get("linear_probe"):
        settings = {}
    epochs, iterations = settings.get("epochs"), settings.get("iterations")
    if not iterations and "epochs" in settings and not epochs:
        return
    samples = settings.get("epoch_size") or data.train_samples
    if not samples:
        raise InputError(_NO_SAMPLES)
    if settings.get("last_batch") == "kept":  # Then any number of samples makes an update.
        return
    least_batch, most_batch = _global_batch_bounds(settings)
    # A length in updates asks for a trial, in which only a micro-batch must fit the data.
    if (settings.get("micro_batch_size", 1) if iterations else least_batch) > samples:
        keys = ("micro_batch_size", "gradient_accumulation_count", "replicas", "global_batch_size")
        stated = ", ".join(f"{key} = {settings[key]}" for key in keys if key in settings)
        raise InputError(
            f"the global batch ({stated}) is larger than the {samples:,} training samples"
            + (" of an epoch" if settings.get("epoch_size") else "")
            + ("" if iterations else ". For a trial run, give iterations")
        )
    if iterations or not epochs:
        return
    seen = samples * Fraction(str(epochs))
    if seen < least_batch or seen // most_batch >= MAX_UPDATES:
        raise InputError(
            f"epochs = {epochs:g} gives too {'few' if seen < least_batch else 'many'} updates on "
            f"{samples:,} training samples; a run has from 1 to 2^31"
        )


def _global_batch_bounds(settings: Settings) -> tuple[int, int]:
    """The least and the most that the global batch can be under any model's defaults."""
    replicas, asked = settings.get("replicas", 1), settings.get("global_batch_size")
    micro_batch = settings.get("micro_batch_size")
    if asked and micro_batch:
        step = micro_batch * replicas
        batch = max(round(asked / step), 1) * step
        return batch, batch
    if asked:
        # It is rounded to the nearest whole number of micro-batches.
        return max(2 * asked // 3, replicas), 2 * asked
    count = replicas * settings.get("gradient_accumulation_count", 1)
    if micro_batch:
        return count * micro_batch, count * micro_batch
    return count, count * max(MAX_DEFAULT_MICRO_BATCH, settings.get("truncation_length", 0))


def _log_interval(options: Options, per_epoch: int) -> int:
    if not options.iterations:
        return max(per_epoch // options.logs_per_epoch, 1)
    if options.log_freq != Options.model_fields["log_freq"].default:
        return options.log_freq
    return min(options.log_freq, max(options.iterations // _ROWS_OF_A_SHORT_RUN, 1))


def _checkpoint_interval(options: Options, per_epoch: int) -> int:
    if options.epochs_per_ckpt:
        return per_epoch * options.epochs_per_ckpt
    return max(per_epoch // options.ckpts_per_epoch, 1) if options.ckpts_per_epoch else 0


def log_iterations(counts: Counts) -> list[int]:
    """The updates that get a row in training.csv: one in each interval, the first and the last."""
    regular = range(counts.log_interval, counts.iterations, counts.log_interval)
    return sorted({1, *regular, counts.iterations})


def checkpoint_iterations(counts: Counts) -> list[int]:
    """The updates after which a checkpoint is saved. The last update always has one."""
    interval, per_epoch = counts.checkpoint_interval, counts.iterations_per_epoch
    if not interval:
        return [counts.iterations]
    regular = list(range(counts.checkpoint_offset or interval, counts.iterations, interval))
    if interval >= per_epoch:
        # The final checkpoint stands in for one that falls in the same epoch.
        final_epoch = round(counts.epochs)
        regular = [
            iteration
            for iteration in regular
            if round(counts.epochs * iteration / counts.iterations) != final_epoch
        ]
    return [*regular, counts.iterations]
