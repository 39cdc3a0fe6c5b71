"""Resolving a recipe, its overrides and its data into a plan."""

from reprotrain.base.hub import is_hub_name
from reprotrain.data.known import KNOWN
from reprotrain.engine.placement.layout import planned_shards
from reprotrain.engine.program import Program
from reprotrain.engine.starting import implied_settings, starting_weights
from reprotrain.errors import InputError
from reprotrain.models.piece import Role
from reprotrain.models.registry import default_model, family
from reprotrain.own_code import is_own_model, source_hash
from reprotrain.recipes.catalogue import Recipe
from reprotrain.recipes.counts import derive_counts
from reprotrain.recipes.deviations import Deviation, option_deviations
from reprotrain.recipes.options import Options
from reprotrain.recipes.plan import DataSummary, Plan
from reprotrain.recipes.resolve import resolve_options, unused_settings
from reprotrain.recipes.settings import Settings, overlay
from reprotrain.runs.tensor_files import arrays_hash


def make_plan(
    recipe: Recipe | None, overrides: Settings, data: DataSummary, *, download: bool = True
) -> Plan:
    """Everything that could be wrong with an experiment is found here, before it trains.

    Without `download`, pretrained weights go unchecked, and the plan is only fit to be shown.
    """
    settings = overlay(recipe.settings if recipe else {}, overrides)
    options = options_for(settings, data)
    counts = derive_counts(options, options.epoch_size or data.train_samples)
    program = Program.build(options, data)
    weights = program.model.weights
    interpreted = family(options.model).interpret(settings | {"dataset": data.name})
    unused = unused_settings({k: interpreted.get(k, v) for k, v in settings.items()}, options)
    unread = family(options.model).unread(options, program.model)
    unused |= {key: reason for key, reason in unread.items() if key in settings}
    if options.shards == 1 and options.stated_splits and not options.enable_recomputation:
        unused["pipeline_splits"] = "on one shard they only serve enable_recomputation"
    samples = counts.iterations * options.global_batch_size
    if options.workers_are_maths and options.warm_start_samples >= samples:
        unused["block_size" if options.block_size else "quantization_bits"] = (
            "the run ends within its warm start"
        )
    elif options.warm_start_samples + (options.block_size or 0) > samples and options.block_size:
        unused["block_size"] = "the run ends within its first block, so the workers train apart"
    sources = (options.init_path, options.text_model, options.video_model)
    at_hand = download or not any(source and is_hub_name(source) for source in sources)
    start = starting_weights(options, program.model, data.class_count) if at_hand else {}
    if start and not counts.iterations and options.init_path and len(start) < len(weights):
        raise InputError(
            f"epochs = 0 only validates, but {options.init_path} is not for {data.class_count} "
            "classes. A classes.txt beside the data can list all of the model's"
        )
    return Plan(
        recipe=recipe.name if recipe else None,
        options=options,
        data=data,
        counts=counts,
        global_batch_size=options.global_batch_size,
        parameters=sum(w.size for w in weights if w.role is not Role.STATISTIC),
        statistics=sum(w.size for w in weights if w.role is Role.STATISTIC),
        trained_weights=len(program.trained),
        shards=planned_shards(program),
        deviations=deviations_from(recipe, options, data) if recipe else _unfoldable(options),
        unused=unused,
        init_hash=arrays_hash(start) if start else None,
        model_hash=source_hash(options.model) if is_own_model(options.model) else None,
    )


def options_for(settings: Settings, data: DataSummary) -> Options:
    """The data has the last word on which dataset it is."""
    name = settings.get("model", default_model(data.kind))
    if (model := family(name)).kind is not data.kind:
        raise InputError(f"model {name} learns from {model.kind}, but {data.name} is {data.kind}")
    generated = data.match == "generated"
    settings = model.interpret(
        settings | {"model": name, "dataset": data.name, "generated_data": generated}
    )
    defaults = _data_defaults(data) | model.defaults(settings) | implied_settings(settings)
    options = resolve_options(settings, defaults)
    if data.image_shape and options.image_size != data.image_shape[0]:
        raise InputError(
            f"image_size = {options.image_size}, but {data.name} images are "
            f"{data.image_shape[0]} pixels high and are not resized"
        )
    return options


def deviations_from(recipe: Recipe, options: Options, data: DataSummary) -> tuple[Deviation, ...]:
    named = recipe.settings.get("dataset")
    own_data = KNOWN[named].summary if named in KNOWN else data
    try:
        deviations = option_deviations(options_for(recipe.settings, own_data), options)
    except InputError:
        # A base for other recipes, which only the overrides make whole.
        return (Deviation(option="it", recipe="gaps", actual="completed", comparable=False),)
    if named == data.name and named in KNOWN and data.match in ("none", "counts"):
        counted = data.match == "counts"
        actual = "matched by counts and classes only" if counted else "other content"
        deviations.append(Deviation(option="data", recipe=named, actual=actual, comparable=counted))
    return (*deviations, *_unfoldable(options))


def _unfoldable(options: Options) -> tuple[Deviation, ...]:
    if not options.lacks_workers:
        return ()
    name = f"the number of workers under {options.combining}"
    return (
        Deviation(
            option=name, recipe=options.replica_groups, actual=options.workers, comparable=False
        ),
    )


def _data_defaults(data: DataSummary) -> Settings:
    if not data.image_shape:
        return {"image_size": 224, "learning_rate_schedule": (0.3, 0.6, 0.8, 0.9)}
    return {
        "image_size": data.image_shape[0],
        "learning_rate_schedule": (0.5, 0.75),
        # A mirrored digit is not that digit.
        "train_with_valid_preprocessing": data.name == "mnist",
    }
