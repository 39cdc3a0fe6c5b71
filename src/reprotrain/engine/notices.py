"""A plan's notices: what is allowed, but is unlikely to be what the user expects."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from reprotrain.base.hub import is_pretrained
from reprotrain.data.augment.steps.registry import rescaling_steps
from reprotrain.models.piece import Weight
from reprotrain.optim.lr_schedules import ends_among_its_points
from reprotrain.recipes.counts import Counts
from reprotrain.recipes.departures import as_written
from reprotrain.recipes.options import Options
from reprotrain.recipes.resolver import group_options
from reprotrain.recipes.schema.parts import PRESET
from reprotrain.recipes.settings import Settings
from reprotrain.runs.engine_files.checkpoints import read_details
from reprotrain.user_code.modules import is_own_model

_OF_AUGMENTATION = ("train_steps", "crop", "crop_range", "colour_jitter", "mirror")
# Moving statistics that end with this share of their starting values have not caught up.
_LAGGING_SHARE = 0.1


def notices(
    settings: Settings, options: Options, counts: Counts, statistics: Sequence[Weight]
) -> tuple[str, ...]:
    """The notices of a run with these stated `settings` and these moving `statistics`."""
    found = _of_rescaling(options)
    if options.linear_probe and not (options.init_path or is_own_model(options.model)):
        return (*found, "there is no init_path, so the linear probe gets random weights' features")
    if not counts.iterations or options.linear_probe:
        return tuple(found)
    return (*found, *_of_training(settings, options, counts), *_of_lag(options, counts, statistics))


def leaves_augmentation_open(settings: Settings) -> bool:
    """Whether the model is the user's own, and no setting asks for augmentation or forbids it."""
    is_decided = "train_with_valid_preprocessing" in settings or any(
        settings.get(key) not in (None, False) for key in _OF_AUGMENTATION
    )
    return is_own_model(settings.get("model", "")) and not is_decided


def _of_training(settings: Settings, options: Options, counts: Counts) -> Iterator[str]:
    if leaves_augmentation_open(settings) and not options.train_with_valid_preprocessing:
        yield (
            "training images are mirrored and cropped at random, as this project's "
            "augment_own_models has it. --no-augment stops it, and train_steps says what they get"
        )
    for each in (options, *(group_options(options, group) for group in options.weight_groups)):
        if each.optimiser == "LARS" and each.weight_decay:
            yield (
                f"under LARS, weight_decay = {each.weight_decay:g} is applied, and then a decay of "
                f"{each.lars_weight_decay or each.weight_decay:g} within the rule, as in "
                "Graphcore's trainer. To decay once and not twice, state only lars_weight_decay"
            )
            break
    if not options.unmet_need("lr_points") and ends_among_its_points(options, counts):
        yield "the run does not get past the other times in lr_points, so 100% is left out"


def _of_rescaling(options: Options) -> Iterator[str]:
    trained, validated = (
        as_written(rescaling_steps(steps))
        for steps in (options.acting_train_steps, options.acting_validation_steps)
    )
    if trained != validated:
        yield f"training images are rescaled by {trained}, but validation images by {validated}"
    if options.init_path and not is_pretrained(options.init_path):
        earlier = read_details(Path(options.init_path)).get("rescaling", validated)
        is_raw = options.raw_pixels and validated == f"[{PRESET}]"
        if earlier not in (validated, "[]" if is_raw else None):
            yield (
                f"{options.init_path} learnt from images that were rescaled by {earlier}, which "
                "these are not; give this run the same steps"
            )


def _of_lag(options: Options, counts: Counts, statistics: Sequence[Weight]) -> Iterator[str]:
    """The notice of a run that is too short for its moving statistics to catch up.

    A length in updates is a trial, and a built-in recipe has its authors' decay, so both get none.
    """
    if options.iterations or not (options.init_path or is_own_model(options.model)):
        return
    decays = (options.BN_decay if w.momentum is None else w.momentum for w in statistics)
    decay = max(decays, default=0)
    if (kept := decay**counts.iterations) >= _LAGGING_SHARE:
        yield (
            f"after {counts.iterations:,} updates, batch norm's moving statistics are still "
            f"{kept:.0%} their starting values, which can spoil validation. Lower their decay from "
            f"{decay:g} (BN_decay, or a Keras layer's momentum), or train for longer"
        )
