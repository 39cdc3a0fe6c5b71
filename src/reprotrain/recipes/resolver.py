"""From settings and a model's defaults to a full, consistent set of options."""

from reprotrain.base.errors import InputError, concerning
from reprotrain.recipes.batch import BatchConfig
from reprotrain.recipes.datasets import DataKind, DataSummary
from reprotrain.recipes.options import Options
from reprotrain.recipes.schema.learning_options import UNQUANTISED
from reprotrain.recipes.schema.learning_rate_options import PIECEWISE
from reprotrain.recipes.schema.parts import WeightGroup
from reprotrain.recipes.schema.plug_in_options import PLUG_IN_OPTIONS
from reprotrain.recipes.settings import Settings, check_settings, overlay

MAX_MICRO_BATCHES = 65_536
# A mirrored digit is not that digit.
_UNAUGMENTED_DATASETS = ("mnist",)


def resolve_options(settings: Settings, defaults: Settings) -> Options:
    """The options that `settings` give over `defaults`, with the derived ones filled in.

    Options that contradict each other raise an `InputError`.
    """
    values = defaults | settings | _norm_choice(settings)
    if values.get("iterations") and "epochs" not in settings:
        values["epochs"] = None
    if values.get("epochs") == 0 and not values.get("iterations"):
        values |= {"weight_avg_exp": (), "weight_avg_N": (), "weight_avg_ema": ()}
        values["keep_ckpts"] = None
    if values.get("optimiser") == "LARS":
        # LARS takes over the model's default decay.
        values = {"lars_weight_decay": defaults["weight_decay"]} | values
        values["weight_decay"] = settings.get("weight_decay", 0.0)
    if values.get("optimiser") == "momentum":  # A model's default is for its own optimiser.
        values["nesterov"] = settings.get("nesterov", False)
    rates = ("abs_learning_rate", "base_learning_rate_exponent")
    stated_rates = [key for key in rates if settings.get(key) is not None]
    if values.get("lr_schedule") == "by_epoch" and stated_rates:
        raise InputError(
            f"{stated_rates[0]} has no part in lr_schedule by_epoch; give learning_rates, "
            "or another lr_schedule"
        )
    if values.get("abs_learning_rate"):
        values["base_learning_rate_exponent"] = None
    if values.get("shards", 1) > 1 or values.get("pipeline_splits"):
        values["pipeline"] = True
    batch = _batch(values)
    values["gradient_accumulation_count"] = batch.gradient_accumulation_count
    values["global_batch_size"] = batch.global_batch_size
    options = Options.parse(values, "options")
    for check in (_check_pairs, _check_length, check_workers, _check_crop, _check_last_batch):
        check(options)
    options = _with_update_resolved(options)
    for group in options.weight_groups:
        with concerning(f"weight_groups: {group.name}"):
            _check_step_decay(
                group_options(options, group),
                {*settings, *check_settings(group.settings, group.name)},
            )
    _check_step_decay(options, set(settings))
    return options


def _check_step_decay(options: Options, stated: set[str]) -> None:
    """The defaults of these options are other schedules', and would decay at every update."""
    if options.lr_schedule == "step_decay" and not {"lr_decay_rate", "lr_decay_every"} <= stated:
        raise InputError("lr_schedule step_decay needs lr_decay_rate and lr_decay_every")


def group_options(options: Options, group: WeightGroup) -> Options:
    """The options under which one group's weights are updated."""
    stated = check_settings(group.settings, f"weight_groups: {group.name}")
    # An overlay drops the rivals of what is stated, and those return to their defaults.
    values: Settings = overlay(dict(options), stated) | {"weight_groups": ()}
    return _with_update_resolved(Options.model_construct(**values))


def _with_update_resolved(options: Options) -> Options:
    """The options with RMSprop's decay filled in, once their rule and schedule are checked."""
    for check in (_check_rate, _check_by_epoch, _check_arguments):
        check(options)
    if options.optimiser == "RMSprop":
        return options.model_copy(update={"rmsprop_decay": _rmsprop_decay(options)})
    return options


def data_defaults(data: DataSummary) -> Settings:
    """The defaults that follow from the data, whatever the model."""
    if not data.image_shape:
        return {"image_size": 224, "learning_rate_schedule": (0.3, 0.6, 0.8, 0.9)}
    return {
        "image_size": data.image_shape[0],
        "learning_rate_schedule": (0.5, 0.75),
        "train_with_valid_preprocessing": data.name in _UNAUGMENTED_DATASETS,
    }


def _rmsprop_decay(options: Options) -> float:
    if options.rmsprop_decay is not None:
        return options.rmsprop_decay
    if options.rmsprop_base_decay_exp is None:
        raise InputError("optimiser RMSprop needs rmsprop_decay or rmsprop_base_decay_exp")
    decay = 1 - options.step_samples * 2**options.rmsprop_base_decay_exp
    if decay <= 0:
        raise InputError(
            f"rmsprop_base_decay_exp = {options.rmsprop_base_decay_exp:g} gives a decay of "
            f"{decay:g} at global batch {options.global_batch_size}; it must be above 0"
        )
    return float(decay)


def _norm_choice(settings: Settings) -> Settings:
    """Both norms' switches, where stating one sets the other. Group norm wins a tie."""
    batch, group = settings.get("batch_norm"), settings.get("group_norm")
    if batch is None and group is None:
        return {}
    if batch is False and group is False:
        raise InputError("batch_norm and group_norm are both off; the model needs one of them")
    use_group = not batch if group is None else group
    return {"batch_norm": not use_group, "group_norm": use_group}


def _batch(values: Settings) -> BatchConfig:
    asked = values.get("global_batch_size")
    try:
        batch = BatchConfig(
            values["micro_batch_size"],
            values.get("replicas", 1),
            values.get("gradient_accumulation_count", None if asked else 1),
            asked,
        )
    except ValueError as error:
        raise InputError(str(error)) from None
    if batch.num_micro_batches_per_weight_update > MAX_MICRO_BATCHES:
        raise InputError(
            f"gradient_accumulation_count x replicas is "
            f"{batch.num_micro_batches_per_weight_update:,}; the limit is {MAX_MICRO_BATCHES:,}"
        )
    return batch


def _check_pairs(options: Options) -> None:
    """Refuse two options whose values cannot go together."""
    span = options.BN_span
    if span & (span - 1) or options.replicas % span:
        raise InputError(
            f"BN_span = {span} must be a power of two that divides replicas = {options.replicas}"
        )
    if options.mixes_images and options.micro_batch_size == 1:
        raise InputError("mixup and cutmix mix within a micro-batch, so its size must be above 1")
    if (count := len(options.available_memory_proportion)) not in (0, 1, 2 * options.shards):
        raise InputError(
            f"available_memory_proportion has {count} values; give one, "
            f"or two for each of the {options.shards} shards"
        )
    if not (options.score_test_set or options.held_out):
        raise InputError("score_test_set is off, so held_out must name a part to score instead")
    for key in ("lookahead_every", "weight_avg_ema"):
        if getattr(options, key) and options.block_size:
            raise InputError(
                f"{key} cannot go with block momentum, where each worker has weights of its own"
            )


def _check_rate(options: Options) -> None:
    no_rate = options.abs_learning_rate is None and options.base_learning_rate_exponent is None
    if no_rate and options.lr_schedule != "by_epoch":
        raise InputError(
            f"{options.model} on {options.dataset} has no default rate for {options.optimiser}; "
            "give base_learning_rate_exponent or abs_learning_rate"
        )
    if options.lr_schedule in PIECEWISE and not options.lr_points:
        raise InputError(f"lr_schedule {options.lr_schedule} needs lr_points")
    if options.lr_schedule == "inverse_time" and not options.inverse_time_decay:
        raise InputError("lr_schedule inverse_time needs inverse_time_decay")
    if options.lr_decay_every == "0 updates":
        raise InputError("lr_decay_every must be above 0")


def _check_arguments(options: Options) -> None:
    for key in PLUG_IN_OPTIONS:
        if getattr(options, f"{key}_arguments") and ":" not in (getattr(options, key) or ""):
            raise InputError(f"{key}_arguments is for your own function, and {key} names none")


def _check_last_batch(options: Options) -> None:
    if options.last_batch == "filled" or options.unmet_need("last_batch"):
        return
    if options.epoch_size:
        raise InputError("last_batch is for an epoch that is one pass; leave epoch_size out")
    obstacles = {
        "on IPUs, whose batches have one size": options.device == "ipu",
        "with a BN_span above 1": options.replica_groups != options.replicas,
        f"under {options.combining}": options.workers_are_maths,
    }
    if options.last_batch == "kept" and (found := [k for k, holds in obstacles.items() if holds]):
        raise InputError(f"last_batch cannot be kept {found[0]}; choose dropped or filled")


def _check_by_epoch(options: Options) -> None:
    lists = {"learning_rates": "learning_rate_epochs", "momentum_time_constants": "momentum_epochs"}
    for key, ends_key in lists.items():
        values, ends = getattr(options, key), getattr(options, ends_key)
        if options.unmet_need(key) or not (values or key == "learning_rates"):
            continue
        if len(values) != len(ends) + 1 or list(ends) != sorted(set(ends)):
            raise InputError(
                f"{key} = {list(values)} needs one value more than {ends_key} = {list(ends)}, "
                "which must rise"
            )


def _check_crop(options: Options) -> None:
    if options.crop == "graphcore":
        return
    if len(options.crop_range) != 2 or not 0 < options.crop_range[0] <= options.crop_range[1]:
        raise InputError(f"crop_range = {list(options.crop_range)} must be a low and a high share")
    if options.large_images and options.source != "files":
        raise InputError(f"crop = {options.crop!r} is not for resized arrays; state train_steps")
    if options.crop == "area" and not options.large_images:
        raise InputError(f"crop = 'area' is for image files, not for {options.dataset}")
    if len(options.pixel_mean) not in (1, 3):
        raise InputError(f"pixel_mean = {list(options.pixel_mean)} must be one value or three")


def _check_length(options: Options) -> None:
    if options.epochs is None and options.iterations is None:
        raise InputError("the training has no length; give epochs or iterations")
    if not (options.epochs or options.iterations or options.pretrained_sources):
        raise InputError("epochs = 0 only validates, so it needs the weights of an init_path")
    if options.epochs_per_ckpt and options.ckpts_per_epoch != 1:
        raise InputError(
            f"epochs_per_ckpt = {options.epochs_per_ckpt} and ckpts_per_epoch = "
            f"{options.ckpts_per_epoch} contradict each other; give one"
        )


def check_workers(options: Options) -> None:
    """Raise an `InputError`, with remedies, unless the workers can share the replicas."""
    if options.block_size and options.quantization_bits != UNQUANTISED:
        raise InputError(
            f"quantization_bits = {options.quantization_bits} and block_size = "
            f"{options.block_size} cannot be combined: block momentum exchanges no gradients"
        )
    if options.block_size and options.block_size < options.global_batch_size:
        raise InputError(
            f"block_size = {options.block_size} is less than one update of all replicas, "
            f"which is {options.global_batch_size} samples"
        )
    if options.replica_groups % options.workers:
        spanned = " / BN_span" if options.replica_groups < options.replicas else ""
        raise InputError(
            f"workers = {options.workers} does not divide replicas{spanned} = "
            f"{options.replica_groups}. Give {', or '.join(_worker_remedies(options))}"
        )


def _worker_remedies(options: Options) -> list[str]:
    """The flags for fewer workers, and those for as many replica groups as workers."""
    workers, groups = options.workers, options.replica_groups
    fewer = max(count for count in range(1, workers) if groups % count == 0)
    replicas = f"--replicas {workers * (options.replicas // groups)}"
    accumulation, micro_batches_left = divmod(groups * options.gradient_accumulation_count, workers)
    size, samples_left = divmod(groups * options.micro_batch_size, workers)
    whole_windows = options.kind is not DataKind.SPEECH or size % options.truncation_length == 0
    if not micro_batches_left:
        kept = "maths" if options.replicas_fold else "batch"
        other = f"{replicas} --gradient-accumulation-count {accumulation}, for the same {kept}"
    elif not samples_left and whole_windows:
        other = f"{replicas} --micro-batch-size {size}, for the same batch"
    else:
        other = f"{replicas}, for another global batch"
    return [f"--workers {fewer}", other]
