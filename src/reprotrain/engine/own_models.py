"""What planning observes of a user's own model, and what it then settles or refuses."""

from contextlib import suppress
from pathlib import Path

from reprotrain.base.arrays import Arrays
from reprotrain.base.console import held_warnings
from reprotrain.base.errors import InputError
from reprotrain.base.hub import is_pretrained
from reprotrain.data.augment.pixel_scaling import pixel_scaling
from reprotrain.engine.program import Program
from reprotrain.engine.starting_weights import starting_weights
from reprotrain.models.keras.adapter import KerasModel
from reprotrain.models.keras.expected_pixels import expected_pixels
from reprotrain.models.keras.fixed_seeds import overridden_seed
from reprotrain.models.keras.keras_files import check_same_function, is_keras_file
from reprotrain.models.piece import Model, Role
from reprotrain.models.registry import family
from reprotrain.recipes.datasets import DataSummary
from reprotrain.recipes.options import Options
from reprotrain.recipes.schema.parts import PRESET
from reprotrain.recipes.settings import Settings
from reprotrain.runs.engine_files.checkpoints import read_details
from reprotrain.tasks.registry import as_model_input, takes_logits, task_for
from reprotrain.user_code.locating import blamed_on
from reprotrain.user_code.modules import is_own_model

_OF_PIXELS = ("train_steps", "validation_steps", "raw_pixels", "normalise_input")


def with_expected_pixels(settings: Settings, options: Options, data: DataSummary) -> Options:
    """The options with `raw_pixels` set, if the user's model needs it and no setting decides."""
    if not (is_own_model(options.model) and _leaves_pixels_open(settings, options)):
        return options
    # Whatever is wrong with the model is said when the plan builds it.
    with suppress(InputError), held_warnings(), blamed_on(options.model):
        given = as_model_input(options, data, task_for(options, data))
        model, start = family(options.model).build(options, given), {}
        with suppress(InputError):  # A recipe's own init_path may have been overridden.
            start = starting_weights(options, model, data.class_count)
        if (expected := expected_pixels(model, start)) and expected.are_raw:
            return options.model_copy(update={"raw_pixels": True})
    return options


def check_model(settings: Settings, program: Program, data: DataSummary, start: Arrays) -> None:
    """Refuse a model that would not run here as it does in Keras. `start` is its given weights."""
    options, model, source = program.options, program.model, program.options.init_path or ""
    _check_pixels(settings, options, data, model, start)
    if not isinstance(model, KerasModel):
        return
    if _trains(options):
        _check_no_own_training(model, options.model)
    elif is_keras_file(source) and takes_logits(program.task):
        check_same_function(source, model, start, options.model)


def _check_no_own_training(model: KerasModel, name: str) -> None:
    for method in ("train_step", "compute_loss"):  # Only `fit` calls these.
        if not getattr(type(model.seeded(0)), method).__module__.startswith("keras."):
            raise InputError(
                f"{name} has its own {method}, which would never be called. Return the network "
                "without it, and state the loss and the optimiser in the recipe"
            )


def seed_notices(program: Program, start: Arrays) -> tuple[str, ...]:
    """The notice that the model overrides the run's seed, if it does and is trained."""
    if not _trains(program.options):
        return ()
    learnt = {w.name for w in program.model.weights if w.role is not Role.STATISTIC}
    seeded = (learnt & program.trained) - start.keys()
    name = program.options.model
    with held_warnings(), blamed_on(name):  # Each build would repeat the first one's warnings.
        found = overridden_seed(program.model, program.options, seeded)
    if not found:
        return ()
    return (
        f"{name} overrides the seed: {found}. Its runs are marked, since they do not vary as the "
        "seeds do. Take set_random_seed, seed= and any generator of its own out of the model",
    )


def _trains(options: Options) -> bool:
    return bool(options.iterations or options.epochs)


def _check_pixels(
    settings: Settings, options: Options, data: DataSummary, model: Model, start: Arrays
) -> None:
    """Refuse an input that the model, or its starting weights `start`, was not made for."""
    with blamed_on(options.model):
        expected = expected_pixels(model, start)
    if expected and expected.are_raw:
        scaling = pixel_scaling(options, data)
        if not scaling or (scaling.only_centres and expected.takes_centred):
            return
        cause, remedy = f"the step {scaling.step}", "Leave that step out"
        if scaling.step == PRESET:
            cause, remedy = "the preset", "Set raw_pixels, or give train_steps without it"
        raise InputError(
            f"{options.model} {expected}, but {cause} rescales them too. {remedy}, or take the "
            "scaling out of the model"
        )
    if not _leaves_pixels_open(settings, options):
        return
    if expected:
        span, low = expected.high - expected.low, expected.low
        arguments = f"{{factor: {span:g}/255, offset: {low:g}}}" if low else f"{span:g}/255"
        raise InputError(
            f"{options.model} {expected}, and the preset would standardise them. State "
            f"train_steps, such as [{{scale: {arguments}}}]"
        )
    # Training can adapt weights to another scale, but validation or a linear probe cannot.
    adapts = _trains(options) and not options.linear_probe
    if options.init_path and not (adapts or is_pretrained(options.init_path)):
        earlier = read_details(Path(options.init_path)).get("rescaling", PRESET)
        if PRESET not in earlier:
            raise InputError(
                f"{options.init_path} learnt from images that were rescaled by {earlier}, and the "
                "preset would standardise them. Give this run train_steps that rescale alike"
            )


def _leaves_pixels_open(settings: Settings, options: Options) -> bool:
    is_stated = any(settings.get(key) is not None for key in _OF_PIXELS)
    return not (is_stated or options.unmet_need("raw_pixels"))
