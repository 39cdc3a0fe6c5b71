"""Resolving a recipe, its overrides and its data into a plan.

A plan has every option explicit. Its departures are the ways in which it differs from its recipe,
and it stores them as `deviations`.
"""

from reprotrain.base.errors import InputError, concerning
from reprotrain.base.hub import commits_of, is_hub_name
from reprotrain.data.augment.steps.registry import with_checked_steps
from reprotrain.data.known import KNOWN
from reprotrain.data.splits.run_parts import planned_data
from reprotrain.data.store.reader import Store
from reprotrain.engine.linear_probe.backbone import head_of
from reprotrain.engine.notices import leaves_augmentation_open, notices
from reprotrain.engine.own_models import check_model, seed_notices, with_expected_pixels
from reprotrain.engine.placement.layout import planned_shards
from reprotrain.engine.program import Program
from reprotrain.engine.starting_weights import implied_settings, starting_weights
from reprotrain.models.piece import Model, Role, Weight
from reprotrain.models.registry import default_model, family
from reprotrain.optim.lr_schedules import learning_rates
from reprotrain.optim.parameter_groups import with_muon_decoupled
from reprotrain.recipes.catalogue import Recipe, project_defaults
from reprotrain.recipes.counts import Counts, derive_counts, epoch_samples
from reprotrain.recipes.datasets import DataKind, DataSummary
from reprotrain.recipes.departures import WHOLE_RECIPE, Departure
from reprotrain.recipes.departures.of_options import (
    data_departures,
    option_departures,
    worker_departures,
)
from reprotrain.recipes.options import PRETRAINED_SOURCE_OPTIONS, Options
from reprotrain.recipes.plan import Plan
from reprotrain.recipes.plug_ins.plug_in import PlugIn, with_checked_arguments
from reprotrain.recipes.plug_ins.user_functions import metric_hash, plug_in_hash, user_functions
from reprotrain.recipes.resolver import data_defaults, resolve_options
from reprotrain.recipes.schema.linear_probe_options import (
    OF_EVERY_LINEAR_PROBE,
    UNREAD_BY_A_LINEAR_PROBE,
)
from reprotrain.recipes.schema.metric_options import check_declarations
from reprotrain.recipes.settings import Settings, overlay
from reprotrain.recipes.unused import (
    unhonoured_settings,
    unreached_options,
    unused_group_settings,
    unused_settings,
)
from reprotrain.runs.tensor_files import arrays_hash
from reprotrain.user_code.modules import is_own_model
from reprotrain.user_code.source_hashes import source_hash


def make_plan(
    recipe: Recipe | None,
    overrides: Settings,
    data: DataSummary,
    *,
    store: Store | None = None,
    download: bool = True,
) -> Plan:
    """The plan of a recipe, or of none, under `overrides` and on this data.

    Whatever is wrong with the experiment raises an `InputError` here, before it trains. Without
    `download`, pretrained weights go unchecked, and the plan is only fit to be shown. In the data's
    `store`, the groups and near-copies are found that a held-out part keeps together.
    """
    settings = _with_checked_parts(overlay(recipe.settings if recipe else {}, overrides))
    if _implies_pipeline(settings, overrides):
        settings = settings | {"executor": "pipeline"}
    options = options_for(settings, data)
    check_declarations(options.metrics, options.kind, options.task)
    data = planned_data(data, options, store)
    counts = derive_counts(options, epoch_samples(options, data))
    program = Program.build(options, data)
    fitted = head_of(program) if options.linear_probe else ()
    _check_update(program, counts)
    weights = program.model.weights
    unused, unhonoured = _without_effect(settings, options, program.model)
    departures = recipe_departures(recipe, options, data) if recipe else worker_departures(options)
    may_read_weights = download or not any(map(is_hub_name, options.pretrained_sources))
    start = starting_weights(options, program.model, data.class_count) if may_read_weights else {}
    if start and not counts.iterations and options.init_path and len(start) < len(weights):
        raise InputError(
            f"epochs = 0 only validates, but {options.init_path} is not for {data.class_count} "
            "classes. A classes.txt beside the data can list all of the model's"
        )
    sources = (getattr(options, key) for key in PRETRAINED_SOURCE_OPTIONS if key not in unused)
    check_model(settings, program, data, start)
    of_seed = seed_notices(program, start)
    return Plan(
        recipe=recipe.name if recipe else None,
        options=options,
        data=data,
        counts=counts,
        global_batch_size=counts.train_samples if fitted else options.global_batch_size,
        parameters=sum(w.size for w in weights if w.role is not Role.STATISTIC),
        statistics=sum(w.size for w in weights if w.role is Role.STATISTIC),
        trained_weights=len(fitted or program.trained),
        shards=planned_shards(program),
        deviations=(*departures, *unhonoured),
        unused=unused | unreached_options(options, counts) | unused_group_settings(options),
        init_hash=arrays_hash(start) if start else None,
        hub_commits=commits_of(filter(None, sources)) if may_read_weights else {},
        model_hash=source_hash(options.model) if is_own_model(options.model) else None,
        plug_in_hash=plug_in_hash(options),
        code_hashes={name: source_hash(name, key) for name, key in user_functions(options).items()},
        metric_hash=metric_hash(options, data.class_count),
        unread=tuple(family(options.model).unread(options, program.model)),
        notices=(*notices(settings, options, counts, _moving_statistics(program)), *of_seed),
        seed_overridden=bool(of_seed),
        seed_is_idle=bool(fitted) and all(w.name in start or w in fitted for w in weights),
    )


def options_for(settings: Settings, data: DataSummary) -> Options:
    """Every option's value, from the settings over the defaults of the model and the data.

    The dataset's name is the one that the data was recognised as, whatever the settings say.
    """
    if settings.get("linear_probe"):
        settings = _of_linear_probe(settings, data)
    implied = implied_settings(settings, data)
    name = (implied | settings).get("model", default_model(data.kind))
    if (model := family(name)).kind is not data.kind:
        raise InputError(f"model {name} learns from {model.kind}, but {data.name} is {data.kind}")
    generated = data.match == "generated"
    settings = _with_checked_parts(settings)
    settings = model.interpret(
        settings | {"model": name, "dataset": data.name, "generated_data": generated}
    )
    defaults = data_defaults(data) | model.defaults(implied | settings) | implied
    if settings.get("train_steps") is not None:
        defaults["train_with_valid_preprocessing"] = False
    elif leaves_augmentation_open(settings) and not project_defaults().augment_own_models:
        defaults["train_with_valid_preprocessing"] = True
    options = resolve_options(settings, defaults)
    if data.image_shape and not options.large_images and options.image_size != data.image_shape[0]:
        raise InputError(
            f"image_size = {options.image_size}, but {data.name} images are "
            f"{data.image_shape[0]} pixels high. A resize among train_steps changes that"
        )
    if "decoupled_decay" not in settings:
        options = with_muon_decoupled(options)
    return with_expected_pixels(settings, options, data)


def recipe_departures(recipe: Recipe, options: Options, data: DataSummary) -> tuple[Departure, ...]:
    """How these options and this data differ from the recipe's.

    Options that a run cannot honour are not among them: `held_to_recipe` keeps those of a plan.
    """
    named = recipe.settings.get("dataset")
    recipe_data = KNOWN[named].summary if named in KNOWN else data
    try:
        departures = option_departures(options_for(recipe.settings, recipe_data), options)
    except InputError:
        # A base for other recipes, which only the overrides make whole.
        return (
            Departure(option=WHOLE_RECIPE, recipe="gaps", actual="completed", comparable=False),
        )
    if named == data.name and named in KNOWN:
        departures += data_departures(options, data)
    return (*departures, *worker_departures(options))


def held_to_recipe(plan: Plan, recipe: Recipe) -> Plan:
    """The plan with the name of `recipe` and its departures from that, in place of its own."""
    unhonoured = [departure for departure in plan.deviations if departure.obstacle]
    departures = (*recipe_departures(recipe, plan.options, plan.data), *unhonoured)
    return plan.model_copy(update={"recipe": recipe.name, "deviations": departures})


def _of_linear_probe(settings: Settings, data: DataSummary) -> Settings:
    """The settings that a linear probe reads, with the same values for the rest in all of them."""
    obstacles = {
        f"is for images, and {data.name} is {data.kind}": data.kind is not DataKind.IMAGES,
        "classifies, so it cannot go with your own task": settings.get("task"),
        "runs in one process; leave workers out": settings.get("workers", 1) > 1,
        "runs on a CPU or a GPU, and not on IPUs": settings.get("device") == "ipu",
    }
    if found := [obstacle for obstacle, holds in obstacles.items() if holds]:
        raise InputError(f"linear_probe {found[0]}")
    read = {key: value for key, value in settings.items() if key not in UNREAD_BY_A_LINEAR_PROBE}
    return read | OF_EVERY_LINEAR_PROBE


def _with_checked_parts(settings: Settings) -> Settings:
    return with_checked_steps(with_checked_arguments(settings))


def _check_update(program: Program, counts: Counts) -> None:
    """Refuse a schedule, a rule or a group that would otherwise fail once training has begun."""
    if not counts.iterations or program.options.linear_probe:
        return
    learning_rates(program.options, counts, [0, counts.iterations // 2, counts.iterations - 1])
    *stated, rest = program.groups
    for group in stated:
        with concerning(f"weight_groups: {group.stated.name}"):
            group.check()
    rest.check()
    if all(group.stated.frozen or not group.learnt for group in program.groups):
        raise InputError("weight_groups freezes every weight; epochs = 0 only validates")
    if program.options.layer_decay < 1 and set(program.layer_factors.values()) == {1}:
        raise InputError(f"layer_decay needs several layers, and {program.options.model} has one")
    if program.options.initialiser:
        PlugIn.of("initialiser", program.options)


def _moving_statistics(program: Program) -> list[Weight]:
    return [
        w for w in program.model.weights if w.role is Role.STATISTIC and w.name in program.trained
    ]


def _implies_pipeline(settings: Settings, overrides: Settings) -> bool:
    """Whether the user shapes a pipeline, and leaves the executor open.

    A recipe's own pipeline is for the machine that it was written on, and so implies nothing.
    """
    if "executor" in settings or settings.get("device") == "ipu":  # IPUs take no such option.
        return False
    shaping = ("pipeline", "pipeline_splits", "pipeline_schedule", "enable_recomputation")
    return overrides.get("shards", 1) > 1 or any(overrides.get(key) for key in shaping)


def _without_effect(
    settings: Settings, options: Options, model: Model
) -> tuple[dict[str, str], list[Departure]]:
    """The stated options that are unused, with the reasons, and the departures among them."""
    model_family = family(options.model)
    # A size that the family spells in its own way, such as B0 for 0, is still the stated one.
    interpreted = model_family.interpret(settings | {"dataset": options.dataset})
    stated = {key: interpreted.get(key, value) for key, value in settings.items()}
    unread = {k: why for k, why in model_family.unread(options, model).items() if k in stated}
    unhonoured = unhonoured_settings(stated, options, unread, model_family.in_effect(model))
    return unused_settings(stated, options) | unread, unhonoured
