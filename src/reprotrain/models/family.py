"""What a model family is, and the helpers that families share."""

from collections.abc import Callable
from typing import NamedTuple

from reprotrain.base.arrays import Arrays
from reprotrain.models.piece import Model
from reprotrain.recipes.datasets import DataKind, DataSummary
from reprotrain.recipes.options import Options
from reprotrain.recipes.settings import Settings

# Exponents of the default rate on ImageNet. Other optimisers have no default.
IMAGENET_RATE_EXPONENTS = {"SGD": -8, "momentum": -11}


class Family(NamedTuple):
    """A family of models, as the functions that planning and training call.

    Only the first three are needed. `models/registry.py` gives each family its name.
    """

    # From the stated options, values for those that were left open.
    defaults: Callable[[Settings], Settings]
    # The model for these options and this data.
    build: Callable[[Options, DataSummary], Model]
    # How the name of a new run folder begins.
    run_name: Callable[[Options], str]
    # The stated options as this family reads them. It drops those that its design fixes.
    interpret: Callable[[Settings], Settings] = dict
    # The kind of data that it learns from.
    kind: DataKind = DataKind.IMAGES
    # The weights that it takes from the published models that the options name.
    pretrained: Callable[[Options], Arrays] = lambda _: {}
    # An earlier run's weights, adapted to these options.
    inherit: Callable[[Options, Arrays], Arrays] = lambda _, arrays: arrays
    # The options that the built model has not read, each with the reason.
    unread: Callable[[Options, Model], dict[str, str]] = lambda *_: {}
    # What the built model has in place of those, where that differs from model to model.
    in_effect: Callable[[Model], Settings] = lambda _: {}
    # The options to save beside a run's weights, as defaults for the runs that start from them.
    passed_on: Callable[[Options], Settings] = lambda _: {}
    # The built model as its task needs it. The last argument is whether that takes logits.
    for_task: Callable[[Model, Options, DataSummary, bool], Model] = lambda model, *_: model


def has_large_images(settings: Settings) -> bool:
    """What `Options.large_images` will be, for a family whose defaults depend on that."""
    return Options.model_construct(**settings).large_images


def input_shape(options: Options, data: DataSummary) -> tuple[int, int, int]:
    """The height, width and channels of an image as the model gets it."""
    side = options.image_size
    return data.image_shape or (side, side, data.channels + options.padding_channels)


def with_fixed_norms(settings: Settings) -> Settings:
    """The settings without those of norms and input channels, for a family that fixes these."""
    fixed = ("batch_norm", "group_norm", "groups", "fused_preprocessing")
    return {key: value for key, value in settings.items() if key not in fixed}


def without_dropout(options: Options, model: Model) -> dict[str, str]:
    """The unread options of a family that has no dropout layer."""
    return {"dropout_rate": f"model {options.model} has no dropout"}


def replica_tag(options: Options) -> str:
    """The part of a run's name that gives the replicas, such as `x4r`, or nothing for one."""
    return f"x{options.replicas}r" if options.replicas > 1 else ""


def accumulation_tag(options: Options) -> str:
    """The part of a run's name that gives the accumulation count: `x8a`, or `x8p` in a pipeline."""
    count = options.gradient_accumulation_count
    if options.pipeline:
        return f"x{count}p"
    return f"x{count}a" if count > 1 else ""


def batch_tag(options: Options) -> str:
    """The part of a run's name that describes the batch, such as `bs32x4rx8a`."""
    return f"bs{options.micro_batch_size}{replica_tag(options)}{accumulation_tag(options)}"


def norm_tag(options: Options) -> str:
    """The part of a run's name that gives the norm: `BN`, or `GN` and the number of groups."""
    return "BN" if options.batch_norm else f"GN{options.groups}"


def precision_tag(options: Options) -> str:
    """The part of a run's name that gives the precision, and any lack of stochastic rounding."""
    return options.stated_precision + ("" if options.stochastic_rounding else "_noSR")
