"""Input steps by name, and checking a recipe's list of them."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

import tensorflow as tf

from reprotrain.base.errors import InputError, unknown_name
from reprotrain.data.augment.steps import geometry, pixel_values, policies
from reprotrain.recipes.plug_ins.plug_in import PlugIn, is_plug_in
from reprotrain.recipes.schema.parts import PRESET, InputStep
from reprotrain.recipes.settings import Settings
from reprotrain.user_code.modules import load_function

# A step that takes one of these is random, and so only for training.
RANDOM_INPUTS = ("key", "image_key", "epoch")
OFFERED_TO_STEPS = ("image", *RANDOM_INPUTS, "statistics")


def preset(image: tf.Tensor) -> tf.Tensor:
    """Stands first in a list for the whole chain that the option `crop` chooses."""
    return image


# After one of these, pixels no longer run from 0 to 255.
_RESCALING: tuple[Callable[..., Any], ...] = (
    preset,
    pixel_values.scale,
    pixel_values.standardise,
    pixel_values.standardise_channels,
    pixel_values.subtract_mean_image,
    pixel_values.standardise_each_pixel,
    pixel_values.standardise_each_image,
)
_ON_RAW_PIXELS: tuple[Callable[..., Any], ...] = (
    pixel_values.colour_jitter,
    policies.rand_augment,
    policies.trivial_augment,
)
# The steps that cannot take a batch: XLA lacks their kernels, or they do other work for each image.
_ONE_AT_A_TIME: tuple[Callable[..., Any], ...] = (
    *_ON_RAW_PIXELS,
    geometry.resize,
    geometry.resize_short_side,
    geometry.random_resized_crop,
    geometry.random_erasing,
)
# The steps that give whole numbers from 0 to 255, and those that give them if they get them.
_ROUNDING: tuple[Callable[..., Any], ...] = (policies.rand_augment, policies.trivial_augment)
_MOVING: tuple[Callable[..., Any], ...] = (
    geometry.crop,
    geometry.random_crop,
    geometry.mirror,
    geometry.random_mirror,
    geometry.alternating_mirror,
)
# The statistics that each of our steps reads, and that travel to the device with its batches.
STATISTICS_READ = {
    "standardise_channels": ("mean", "deviation"),
    "subtract_mean_image": ("mean_image",),
    "standardise_each_pixel": ("mean_image", "deviation_image"),
}
# Each public function of these modules is a step.
STEPS: dict[str, Callable[..., Any]] = {PRESET: preset} | {
    name: step
    for module in (pixel_values, geometry, policies)
    for name, step in vars(module).items()
    if inspect.isfunction(step) and step.__module__ == module.__name__ and name[0] != "_"
}
# What other libraries call them.
_SYNONYMS = {
    "normalize": "standardise",
    "normalise": "standardise",
    "standard_scaler": "standardise_each_pixel",
    "to_tensor": "scale",
    "flip": "random_mirror",
    "random_flip": "random_mirror",
    "random_horizontal_flip": "random_mirror",
    "translate": "random_shift",
    "random_translation": "random_shift",
    "random_rotation": "random_affine",
    "random_zoom": "random_affine",
    "center_crop": "crop",
}


def bound_steps(key: str, steps: Iterable[InputStep]) -> list[PlugIn]:
    """The functions of a list of steps, with checked arguments. `key` is the list's option."""
    bound: list[PlugIn] = []
    for step in steps:
        if step.name in _SYNONYMS:
            raise InputError(f"{key}: unknown step {step.name!r}; see {_SYNONYMS[step.name]!r}")
        if not (is_plug_in(step.name) or step.name in STEPS):
            raise InputError(f"{key}: {unknown_name('step', step.name, STEPS)}")
        if step.name == PRESET and (bound or key == "validation_views"):
            raise InputError(f"{key}: {PRESET} can only be an image's first step")
        rescaled = [each.name for each in bound if STEPS.get(each.name) in _RESCALING]
        if rescaled and STEPS.get(step.name) in _ON_RAW_PIXELS:
            raise InputError(
                f"{key}: {step.name} needs pixels from 0 to 255, so it cannot follow {rescaled[0]}"
            )
        function = STEPS.get(step.name) or load_function(step.name, key)
        bound.append(PlugIn(key, step.name, function, OFFERED_TO_STEPS, step.arguments))
    return bound


def takes_batches(name: str) -> bool:
    """Whether the step of this name can take a whole batch of images of one size."""
    return name in STEPS and STEPS[name] not in _ONE_AT_A_TIME


def gives_bytes(steps: Iterable[PlugIn]) -> bool:
    """Whether these steps leave a stored image with values that uint8 holds exactly."""
    changing = [step.name for step in steps if STEPS.get(step.name) not in _MOVING]
    return not changing or STEPS.get(changing[-1]) in _ROUNDING


def with_checked_steps(settings: Settings) -> Settings:
    """The settings with every step's arguments checked, typed and named."""

    def checked(key: str, steps: tuple[InputStep, ...]) -> tuple[InputStep, ...]:
        functions = bound_steps(key, steps)
        return tuple(InputStep.model_validate({f.name: f.plain_arguments}) for f in functions)

    lists = [key for key in ("train_steps", "validation_steps") if settings.get(key)]
    found: Settings = {key: checked(key, settings[key]) for key in lists}
    if views := settings.get(key := "validation_views"):
        found[key] = tuple(v.model_copy(update={"steps": checked(key, v.steps)}) for v in views)
    return settings | found


def rescaling_steps(steps: Iterable[InputStep]) -> list[InputStep]:
    """Those of our own steps that change what a pixel's value means."""
    return [step for step in steps if STEPS.get(step.name) in _RESCALING]
