"""No option of the maths is ignored silently, and no random draw is lost in tracing."""

import numpy as np
import pytest
import tensorflow as tf

from reprotrain.engine.local.update import (
    UpdateScalars,
    clipping_factor,
    group_scalars,
    updated_weight,
)
from reprotrain.engine.planning import make_plan, options_for
from reprotrain.engine.program import Program
from reprotrain.engine.starting_weights import starting_weights
from reprotrain.engine.traced_pieces import RANDOM_KEYS
from reprotrain.models.layers import constant
from reprotrain.models.piece import Role, Weight, run_pieces
from reprotrain.models.registry import family
from reprotrain.optim.lr_schedules import learning_rate
from reprotrain.recipes.counts import derive_counts
from reprotrain.recipes.options import OPTION_INFO, Options
from reprotrain.recipes.schema.fields import Effect
from reprotrain.recipes.schema.linear_probe_options import LinearProbeOptions
from reprotrain.recipes.schema.model_options import ModelOptions
from reprotrain.recipes.schema.plug_in_options import PlugInOptions
from reprotrain.recipes.settings import check_settings, overlay
from reprotrain.recipes.unused import unused_settings
from reprotrain.runs.tensor_files import write_arrays
from tests.published import write_vit
from tests.safety.cases import CASES, store_of
from tests.safety.curves import validation_outputs

# What a run can be seen by. Each is far cheaper than training.


def rates(program, store):
    options = program.options
    counts = derive_counts(options, program.epoch_size)
    return [learning_rate(options, counts, done) for done in range(counts.iterations)]


def rule(program, store):
    """A kernel and a moving statistic after three updates on fixed numbers, in different epochs."""
    results = []
    for role in (Role.KERNEL, Role.STATISTIC):
        weight = Weight(name := "fc1/kernel", (2, 2), role, constant(0))
        value, slots = tf.constant([[1.0, -2.0], [0.5, 3]]), program.first_slots(weight, tf.float32)
        for step, done in enumerate((1, 30, 60), 1):
            at = UpdateScalars(tf.constant(0.5), tf.constant(done), tf.constant(4.0))
            gradient, at = (
                tf.constant([[0.3, 0.1], [0, 1]]) * step,
                group_scalars(program, at)[name],
            )
            if program.options.gradient_clip_norm:
                gradients = dict.fromkeys(program.trained, gradient)
                gradient *= clipping_factor(program, gradients, 1.0, at.done)
            value, slots = updated_weight(program, weight, value, slots, gradient, at)
        results.append(value.numpy())
    return results


def first_layers_rate(program, store):
    at = UpdateScalars(tf.constant(0.5), tf.constant(1), tf.constant(4.0))
    return float(group_scalars(program, at)[program.model.weights[0].name].rate)


def shapes(program, store):
    return {w.name: (w.shape, w.name in program.trained) for w in program.model.weights}


def start(program, store):
    return starting_weights(program.options, program.model, store.manifest.summary.class_count)


def inputs(program, store):
    """What the model gets in the first update."""
    stream, piece = program.stream(store, 1, done=0), program.task.input_piece(tf.float32)
    batches = [next(stream) for _ in range(program.micro_batches)]
    results = (run_pieces([piece], {}, batch, batch[RANDOM_KEYS]) for batch in batches)
    return [{name: x.numpy() for name, x in result.tensors.items()} for result in results]


def _initial(program):
    return {weight.name: weight.initial_value(1) for weight in program.model.weights}


def loss(program, store):
    batch, task = next(program.stream(store, 1, done=0)), program.task
    pieces = [task.input_piece(tf.float32), *program.model.pieces, task.loss_piece()]
    outputs = run_pieces(pieces, _initial(program), batch, batch[RANDOM_KEYS]).tensors
    return float(outputs["loss/sum"])


def loss_of_two_heads(program, store):
    logits = tf.eye(2, store.manifest.summary.class_count)
    tensors = {"x": logits, "auxiliary": logits, "label": tf.range(2)}
    return float(run_pieces([program.task.loss_piece()], {}, tensors).tensors["loss/sum"])


def scores(program, store):
    """The validation's metrics of a stand-in model, whose logits are an image's first pixels."""

    def predict(batches):
        for batch in batches:
            inputs = run_pieces([program.task.input_piece(tf.float32)], {}, batch).tensors
            yield inputs | {"x": inputs["x"][:, 0, :4, 0]}

    return program.task.evaluate(store, predict, None).columns


def second_epoch(program, store):
    batch = next(program.stream(store, 1, done=program.epoch_size // program.samples))
    return batch["image"].numpy()


def evaluation(program, store):
    return validation_outputs(program, store, _initial(program))


_RESNET = {"model_size": 8, "micro_batch_size": 4, "epochs": 4, "warmup_epochs": 0}
_SMALL_NET = {"model": "tests.nets:small", "augment": True, "micro_batch_size": 8, "epochs": 1}
_BY_EPOCH = {"lr_schedule": "by_epoch", "learning_rates": [0.1, 0.01], "learning_rate_epochs": [2]}
_TIME_CONSTANTS = {"momentum_time_constants": [10, 20], "momentum_epochs": [1]}
_VIEWS = [{}, {"steps": ["mirror"]}]
_ON_FILES = _SMALL_NET | {"image_size": 16}


def pixels(**settings):
    return "pixels", _RESNET | settings


def files(**settings):
    return "files", _ON_FILES | settings


def case(name, **settings):
    return CASES[name][0], CASES[name][1] | settings


# What must change; the data and the settings; and the new value of each option.
LIVE = [
    (rates, pixels(), {"epochs": 3, "iterations": 5, "epoch_size": 40, "warmup_epochs": 1}),
    (rates, pixels(), {"base_learning_rate_exponent": -3, "abs_learning_rate": 0.3}),
    (rates, pixels(), {"lr_schedule": "cosine", "learning_rate_decay": 0.5}),
    (rates, pixels(), {"learning_rate_schedule": [0.2]}),
    (rates, pixels(lr_schedule="exponential"), {"lr_decay_rate": 0.5, "lr_drops": 3}),
    (
        rates,
        pixels(lr_schedule="polynomial_decay_lr"),
        {"poly_lr_decay_power": 1, "poly_lr_end_ratio": 0.1, "abs_end_learning_rate": 0.01},
    ),
    (rates, pixels(lr_schedule="cosine"), {"lr_changes": "every_epoch"}),
    (rates, pixels(lr_schedule="piecewise_linear", lr_points={0: 1}), {"lr_points": {"50%": 2}}),
    (
        rates,
        pixels(lr_schedule="inverse_time", inverse_time_decay=1),
        {"inverse_time_decay": 2, "inverse_time_power": 2, "lr_decay_every": "1 epoch"},
    ),
    (
        rates,
        pixels(lr_schedule="one_cycle"),
        {"one_cycle_rise": 0.5, "one_cycle_ends": [0, 0], "one_cycle_shape": "linear"},
    ),
    (rule, pixels(lr_schedule="one_cycle", optimiser="Adam"), {"one_cycle_momentum": [0.9, 0.1]}),
    (rule, pixels(optimiser="momentum", weight_decay=0.1), {"decoupled_decay": True}),
    (rule, pixels(optimiser="Adam", adam_epsilon=0.1), {"adam_epsilon_place": "before_correction"}),
    (rule, pixels(optimiser="Muon"), {"muon_steps": 1, "muon_scaling": "weight_norm"}),
    (rule, pixels(), {"gradient_clip_norm": 0.1, "lookahead_every": 2}),
    (rule, pixels(), {"weight_groups": [{"name": "head", "weights": "fc1", "rate_factor": 2}]}),
    (rule, pixels(lookahead_every=1), {"lookahead_keep": 0.9, "lookahead_power": 2}),
    (
        rule,
        pixels(optimiser="RMSprop", rmsprop_decay=0.5),
        {"rmsprop_start": 0, "rmsprop_epsilon_place": "outside_root"},
    ),
    (inputs, pixels(), {"train_steps": ["mirror"], "shuffle": False, "shuffle_buffer": 8}),
    (inputs, pixels(), {"balanced_sampling": True}),
    (inputs, pixels(), {"held_out": 8}),
    (inputs, pixels(held_out=8), {"held_out_from": "start"}),
    (second_epoch, pixels(micro_batch_size=7), {"last_batch": "dropped"}),
    (loss, pixels(label_smoothing=0.2), {"label_smoothing_over": "all_classes"}),
    (scores, pixels(), {"validation_last_batch": "dropped", "validation_views": _VIEWS}),
    (scores, pixels(validation_views=_VIEWS), {"view_average": "probabilities"}),
    (scores, pixels(train_steps=[]), {"validation_steps": ["mirror"]}),
    (rates, pixels(**_BY_EPOCH), {"learning_rates": [0.1, 0.02], "learning_rate_epochs": [1]}),
    (rates, pixels(**_BY_EPOCH), {"learning_rate_samples": 8, "lr_decay_epochs": 1}),
    (rule, pixels(), {"optimiser": "momentum", "weight_decay": 0.1, "gradient_clip": 0.2}),
    (rule, pixels(optimiser="momentum"), {"momentum": 0.5, "BN_decay": 0.5}),
    (rule, pixels(optimiser="AdamW"), {"adam_betas": [0.5, 0.5], "adam_epsilon": 0.1}),
    (
        rule,
        pixels(optimiser="RMSprop", rmsprop_base_decay_exp=-5),
        {"rmsprop_decay": 0.5, "rmsprop_base_decay_exp": -4, "rmsprop_epsilon": 0.1},
    ),
    (rule, pixels(optimiser="LARS"), {"lars_eeta": 0.1, "lars_epsilon": 0.1}),
    (rule, pixels(optimiser="LARS"), {"lars_weight_decay": 0.1, "lars_skip_list": ["kernel"]}),
    (rule, pixels(optimiser="cntk_momentum"), {"unit_gain": False, "nesterov": True}),
    (
        rule,
        pixels(optimiser="FSAdaGrad", **_TIME_CONSTANTS),
        {"momentum_time_constants": [10, 5], "momentum_epochs": [2], "variance_time_constant": 2},
    ),
    (shapes, pixels(), {"model_size": 14, "variable_filter": ["fc1"]}),
    (shapes, pixels(), {"batch_norm": False, "group_norm": True}),
    (shapes, pixels(model_size=11), {"model": "resnext"}),
    (shapes, case("resnet_on_files"), {"resnet_variant": "graphcore"}),
    (shapes, case("resnext"), {"group_dim": 2, "convolution_groups": 2, "widenet": True}),
    (shapes, case("efficientnet"), {"expand_ratio": 3, "se": False, "proxy_norm": False}),
    (shapes, case("efficientnet"), {"width_coefficient": 1, "depth_coefficient": 1}),
    (shapes, case("efficientnet"), {"depth_divisor": 4, "top_width": 128}),
    (shapes, case("frozen_in_time"), {"patch_size": 4, "max_frames": 3}),
    (shapes, case("vit"), {"layer_scale": False}),
    (shapes, pixels(model_size=14), {"resize_arrays": True}),
    (first_layers_rate, pixels(), {"layer_decay": 0.5}),
    (start, pixels(init_path="vit", model_size="8x2x2x24", image_size=8), {"position_offset": 0.1}),
    (start, pixels(), {"init_path": "pixels.safetensors"}),
    (
        start,
        case("frozen_in_time", init_path="clips.safetensors", max_frames=8),
        {"load_temporal_fix": "interp"},
    ),
    (inputs, pixels(), {"micro_batch_size": 2, "gradient_accumulation_count": 2, "replicas": 2}),
    (inputs, pixels(), {"global_batch_size": 8, "raw_pixels": True, "crop": "side"}),
    (inputs, pixels(), {"train_with_valid_preprocessing": True}),
    (inputs, pixels(), {"mixup_alpha": 1, "cutmix_lambda": 0.5}),
    (inputs, pixels(replicas=2), {"BN_span": 2}),
    (inputs, pixels(cutmix_lambda=0.5), {"cutmix_version": 2}),
    (inputs, pixels(crop="side"), {"crop_range": [0.5, 0.6], "pixel_scale": 2}),
    (inputs, files(), {"image_size": 12, "normalise_input": False, "eight_bit_io": True}),
    (inputs, files(), {"fused_preprocessing": True, "resize_method": "bicubic"}),
    (inputs, files(normalise_input=True), {"input_mean": [0] * 3, "input_deviation": [1] * 3}),
    (inputs, files(crop="side"), {"colour_jitter": True, "pixel_mean": [100]}),
    (inputs, case("speech_lstm"), {"context_frames": 1, "truncation_length": 10}),
    (inputs, case("speech_lstm"), {"standardise_features": False}),
    (inputs, case("seq2seq"), {"shuffle": False}),
    (inputs, case("frozen_in_time"), {"frames": 1, "caption_tokens": 4}),
    (inputs, case("frozen_in_time"), {"least_crop_area": 0.1, "mirror": False}),
    (loss, pixels(), {"dropout_rate": 0.5, "label_smoothing": 0.2}),
    (loss, pixels(group_norm=True), {"groups": 2}),
    (loss, case("squeezenet"), {"use_bypass": False}),
    (loss, case("efficientnet"), {"use_relu": True, "proxy_epsilon": 0.5, "norm_epsilon": 0.5}),
    (loss, case("efficientnet", depth_coefficient=0.4), {"block_survival_prob": 1}),
    (loss, case("seq2seq"), {"attention_window": 1}),
    (loss, case("frozen_in_time"), {"time_init": "zeros"}),
    (loss_of_two_heads, case("inception_v3"), {"auxiliary_loss_weight": 1}),
    (evaluation, files(), {"validation_crop_share": 0.5, "keep_proportions": False}),
    (evaluation, case("frozen_in_time"), {"validation_frames": 1}),
]
# These act only between workers or on downloads, where other tests follow them. Here they must be
# listed as unused or as a departure.
LISTED = {
    "quantization_bits": 1,
    "block_size": 64,
    "block_nesterov": False,
    "block_reset": False,
    "warm_start_samples": 8,
    "text_model": "a/b",
    "video_model": "a/b",
}
# These choose the data, whose content is part of a run's identity.
OF_THE_DATA = {"dataset", "generated_data"}
# tests/test_plug_ins.py, tests/linear_probe/ and the tests of the rules follow these.
FOLLOWED_ELSEWHERE = {
    *PlugInOptions.model_fields,
    *LinearProbeOptions.model_fields,
    "folded_momentum",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("liveness")
    for data, settings in (pixels(), case("frozen_in_time")):
        weights = program_for(store_of(data, folder), settings).model.weights
        arrays = {weight.name: np.ones(weight.shape, np.float32) for weight in weights}
        write_arrays(folder / f"{data}.safetensors", arrays, {})
    write_vit(folder / "vit")
    return folder


def program_for(store, settings, **changes):
    layered = overlay(*(check_settings(layer, "test") for layer in (settings, changes)))
    return Program.build(options_for(layered, store.manifest.summary), store.manifest.summary)


def is_same(a, b):
    try:
        np.testing.assert_equal(a, b)
    except AssertionError:
        return False
    return True


def test_every_option_of_the_maths_is_covered():
    covered = {key for _, _, changes in LIVE for key in changes} | LISTED.keys() | OF_THE_DATA
    covered |= FOLLOWED_ELSEWHERE
    assert covered == {key for key, info in OPTION_INFO.items() if info.effect is Effect.MATHS}


@pytest.mark.parametrize(("seen", "base", "changes"), LIVE, ids=["+".join(r[2]) for r in LIVE])
def test_changing_an_option_changes_the_run(folder, monkeypatch, seen, base, changes):
    monkeypatch.chdir(folder)
    store, settings = store_of(base[0], folder), base[1]
    before = seen(program_for(store, settings), store)
    # Otherwise noise would pass for a change.
    assert is_same(seen(program_for(store, settings), store), before)
    for key, value in changes.items():
        program = program_for(store, settings, **{key: value})
        assert not is_same(seen(program, store), before), key
        stated = check_settings({key: value}, "test")
        assert not unused_settings(stated, program.options)


@pytest.mark.parametrize("key", LISTED)
def test_an_option_that_changes_nothing_is_listed(folder, key):
    data, settings = pixels(**{key: LISTED[key]})
    assert key in make_plan(None, settings, store_of(data, folder).manifest.summary).unused


@pytest.mark.parametrize("name", CASES)
def test_each_family_reads_every_model_option_or_lists_it(folder, monkeypatch, name):
    store, read = store_of(CASES[name][0], folder), set()
    options = program_for(store, CASES[name][1]).options
    model_family = family(options.model)
    with monkeypatch.context() as patch:
        patch.setattr(
            Options,
            "__getattribute__",
            lambda o, key: read.add(key) or object.__getattribute__(o, key),
        )
        model = model_family.build(options, store.manifest.summary)
    # These act after the model is built, and `LIVE` or `LISTED` has them.
    later = {"model", "BN_decay", "BN_span", "auxiliary_loss_weight", "text_model", "video_model"}
    stated = {key: getattr(options, key) for key in ModelOptions.model_fields.keys() - later - read}
    listed = unused_settings(stated, options) | model_family.unread(options, model)
    silent = model_family.interpret(stated | {"dataset": options.dataset}).keys() - listed.keys()
    # Stating either norm's switch sets the other.
    assert silent <= {"dataset", *(["group_norm"] if "batch_norm" in read else [])}


def test_each_random_draw_changes_the_traced_input(folder):
    store = store_of("pixels", folder)
    mixed = {"mixup_alpha": 1, "cutmix_lambda": 0.7, "cutmix_version": 2}
    program = program_for(store, _SMALL_NET | mixed)
    # The first piece only flattens the input.
    traced = next(program.trace([program.piece_names[:1], program.piece_names[1:]], tf.float32))

    @tf.function(autograph=False)
    def model_input(batch):
        feeds = {traced.inputs[name].name: tensor for name, tensor in batch.items()}
        return traced.call(feeds, [traced.outputs["x"]])[0]

    batch = next(program.stream(store, 1, done=0))
    batch["mixing"] = tf.fill(batch["mixing"].shape, 0.7)
    # The crop's row and column, and the flip; mixup's weight, and the size and place of the box.
    for name, columns, step in (("draws", 3, 1), ("mixing", 4, -0.3)):
        for column in range(columns):
            other = batch[name] + tf.one_hot(column, 4, step, 0 * step)
            assert not is_same(*(model_input(b).numpy() for b in (batch, batch | {name: other})))
