"""The options in words, for `--help` and the manual."""

from collections.abc import Sequence
from typing import Any, Literal, get_args, get_origin

from reprotrain.recipes.options import OPTION_INFO, Options
from reprotrain.recipes.schema.fields import Effect

EFFECT_TITLES = {
    Effect.MATHS: "Options that change the maths",
    Effect.ROUNDING: "Options that change only rounding",
    Effect.LAYOUT: "Options that change only the layout",
    Effect.RECORDS: "Options that change what is recorded",
    Effect.RUN: "Options of one run",
    Effect.IPU_HINT: "IPU hints: shown as unused on other devices",
    Effect.NOTHING: "Options that are accepted and shown as unused",
}

# These needs are properties of `Options`, whose names a user never sees.
_NEED_WORDING = {"kind": "to", "source": "to data that comes as", "combining": "under"}


def flag(key: str) -> str:
    """The command-line flag of an option: `--BN-span` for `BN_span`."""
    return "--" + key.replace("_", "-")


def describe_option(key: str) -> str:
    """An option's whole help: what it does, the values that it takes, and when it applies."""
    info = OPTION_INFO[key]
    if info.ignored_because:
        return (
            f"In Graphcore's trainer, it {info.help[0].lower()}{info.help[1:]} "
            f"Here it has no effect, because {info.ignored_because}."
        )
    sentences = [info.help]
    if choices := option_choices(key):
        sentences.append(f"The choices are {_listing(choices, 'and')}.")
    if info.needs:
        needs = [describe_need(other, wanted) for other, wanted in info.needs]
        sentences.append(f"It applies only {_listing(needs, 'and')}.")
    return " ".join(sentences)


def option_choices(key: str) -> list[str]:
    """The values that an option can take, if it has a fixed list of them."""
    annotation = Options.model_fields[key].annotation
    literals = [a for a in (annotation, *get_args(annotation)) if get_origin(a) is Literal]
    return [str(choice) for literal in literals for choice in get_args(literal)]


def describe_preset(options: Options) -> str:
    """What the preset that `crop` chooses does to a training image, in words."""
    if options.crop == "graphcore" and options.large_images:
        fixed, random = "subtract ImageNet's means", "crop 10% to 100% of the area"
        fixed = "normalise each channel" if options.normalise_input else fixed
    elif options.crop == "graphcore":
        fixed, random = "standardise each image", "pad by 4 and crop"
    else:
        fixed = "subtract pixel_mean" if options.large_images else "subtract the mean image"
        random = f"crop by {options.crop}"
    random += ", mirror half" if options.mirror else ""
    if options.train_with_valid_preprocessing:
        random = "resize and keep the centre" if options.large_images else "no augmentation"
    raw = options.raw_pixels and options.crop == "graphcore"
    return f"{random}; {'pixels stay from 0 to 255' if raw else fixed}"


def describe_need(other: str, wanted: tuple[Any, ...]) -> str:
    """The words after "it applies only", for an option that needs these values of `other`."""
    if other == "uses_preset":
        return "to the preset"
    if other == "large_images":
        return "to image files and resized arrays"
    if isinstance(wanted[0], bool):
        return f"{'with' if wanted[0] else 'without'} {other}"
    wording = _NEED_WORDING.get(other, f"if {other} is")
    return f"{wording} {_listing(wanted, 'or')}"


def _listing(words: Sequence[str], conjunction: str) -> str:
    *others, last = words
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def describe_default(key: str) -> str:
    """An option's default in words, such as "off", "0.9" or "by model"."""
    field = Options.model_fields[key]
    if field.is_required():
        return "derived" if key in ("dataset", "global_batch_size") else "by model"
    if isinstance(field.default, bool):
        return "on" if field.default else "off"
    if field.default_factory:
        return "none"
    if isinstance(field.default, tuple):
        return " ".join(map(str, field.default)) or "none"
    return "none" if field.default is None else str(field.default)
