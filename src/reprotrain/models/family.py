"""What a model family is, and the habits that Graphcore's families share."""

from collections.abc import Callable
from typing import NamedTuple

from reprotrain.base.arrays import Arrays
from reprotrain.models.piece import Model
from reprotrain.recipes.datasets import DataKind
from reprotrain.recipes.options import Options
from reprotrain.recipes.plan import DataSummary
from reprotrain.recipes.settings import Settings

# Exponents of the default rate on ImageNet. Other optimisers have no default.
IMAGENET_RATE_EXPONENTS = {"SGD": -8, "momentum": -11}


class Family(NamedTuple):
    # Values for the options that the user left open.
    defaults: Callable[[Settings], Settings]
    build: Callable[[Options, DataSummary], Model]
    # How the name of a new run folder begins.
    run_name: Callable[[Options], str]
    # The settings as this family reads them. One that it drops is shown as unused.
    interpret: Callable[[Settings], Settings] = dict
    kind: DataKind = DataKind.IMAGES
    # The weights that it takes from the published models that the options name.
    pretrained: Callable[[Options], Arrays] = lambda _: {}
    # How it takes over the weights of an earlier run.
    inherit: Callable[[Options, Arrays], Arrays] = lambda _, arrays: arrays
    # Options that the built model cannot have read, each with the reason.
    unread: Callable[[Options, Model], dict[str, str]] = lambda *_: {}


def with_fixed_norms(settings: Settings) -> Settings:
    """For a family whose norms and input channels are part of its design."""
    fixed = ("batch_norm", "group_norm", "groups", "fused_preprocessing")
    return {key: value for key, value in settings.items() if key not in fixed}


def replica_tag(options: Options) -> str:
    return f"x{options.replicas}r" if options.replicas > 1 else ""


def accumulation_tag(options: Options) -> str:
    count = options.gradient_accumulation_count
    if options.pipeline:
        return f"x{count}p"
    return f"x{count}a" if count > 1 else ""


def batch_tag(options: Options) -> str:
    return f"bs{options.micro_batch_size}{replica_tag(options)}{accumulation_tag(options)}"


def norm_tag(options: Options) -> str:
    return "BN" if options.batch_norm else f"GN{options.groups}"


def precision_tag(options: Options) -> str:
    return options.precision + ("" if options.stochastic_rounding else "_noSR")
