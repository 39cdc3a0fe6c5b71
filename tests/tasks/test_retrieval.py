import numpy as np
import pytest
import tensorflow as tf
from scipy.special import erf, log_softmax, softmax
from scipy.stats import rankdata

from reprotrain.engine.evaluation import Evaluator
from reprotrain.engine.starting_weights import starting_weights
from reprotrain.models.families.space_time import TEMPORAL_TABLE, inflated
from reprotrain.models.piece import run_pieces
from reprotrain.runs.tensor_files import write_arrays
from reprotrain.tasks.retrieval import recall_metrics
from tests.training import assert_close, random_weights, small_plan, small_program, weights_after
from tests.video_sources import TINY_FROZEN

TINY = TINY_FROZEN | {"iterations": 2}


def plain_block(weights, x, frames, patches):
    """Both attentions as one masked attention over all tokens."""

    def norm(x, name):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-6)
        return x * weights[f"video/0/{name}/norm/gamma"] + weights[f"video/0/{name}/norm/beta"]

    def dense(x, name):
        return x @ weights[f"video/0/{name}/kernel"] + weights[f"video/0/{name}/bias"]

    def attention(x, name, groups):
        sees = np.pad(groups[:, None] == groups, [(1, 0), (1, 0)], constant_values=True)
        q, k, v = dense(norm(x, name), f"{name}/qkv").reshape(-1, 3, 4, 16).transpose(1, 2, 0, 3)
        shares = softmax(np.where(sees, q @ k.transpose(0, 2, 1) / 4, -np.inf), -1)
        return dense(np.concatenate(shares @ v, 1), f"{name}/merge")

    frame, place = np.divmod(np.arange(frames * patches), patches)
    s = x + attention(x + attention(x, "time", place), "space", frame)
    hidden = dense(norm(s, "mlp"), "mlp/expand")
    return s + dense(hidden * (1 + erf(hidden / np.sqrt(2))) / 2, "mlp/reduce")


def test_a_block_equals_masked_attention(clips):
    model = small_program(clips, **TINY).model
    weights, x = random_weights(model, 0.1), np.random.default_rng(1).normal(size=(2, 13, 64))
    actual = run_pieces(model.pieces[1:2], weights, {"x": tf.constant(x, tf.float32)}).tensors["x"]
    np.testing.assert_allclose(actual, [plain_block(weights, one, 3, 4) for one in x], atol=1e-4)


def test_the_loss_is_the_mean_of_both_directions(clips):
    text, video = np.random.default_rng(0).normal(size=(2, 4, 5)).astype("float32")
    piece, tensors = small_program(clips, **TINY).task.loss_piece(), {"text": text, "video": video}
    totals = run_pieces([piece], {}, tensors | {"scale": tf.constant([3.0])}).tensors
    scores = 3 * text @ video.T / np.outer(*(np.linalg.norm(x, axis=1) for x in (text, video)))
    expected = -np.mean([np.diag(log_softmax(scores, axis)) for axis in (0, 1)])
    assert float(totals["loss/sum"] / totals["loss/count"]) == pytest.approx(expected, rel=1e-5)


def test_tied_ranks_are_averaged():
    queries, answers = np.random.default_rng(0).integers(3, size=(2, 40, 3))
    ranks = np.diag(rankdata(-queries @ answers.T, axis=1)) - 1
    expected = {f"x_R{k}": 100 * np.mean(ranks < k) for k in (1, 5, 10)}
    assert recall_metrics("x", queries, answers) == expected | {
        "x_median_rank": np.median(ranks) + 1
    }
    collapsed = recall_metrics("x", np.ones((40, 3)), np.ones((40, 3)))
    assert (collapsed["x_R10"], collapsed["x_median_rank"]) == (0, 20.5)


@pytest.mark.parametrize(
    ("method", "rows", "expected"),
    [
        ("zeros", 4, [4, 8, 0, 0]),
        ("interp", 4, [4, 4, 8, 8]),
        ("bilinear", 4, [4, 5, 7, 8]),
        ("bilinear", 1, [4]),
    ],
)
def test_inflation(method, rows, expected):
    assert inflated(np.array([[4.0], [8.0]]), rows, method)[:, 0].tolist() == expected


def test_the_next_step_inflates_and_starts_its_temperature_afresh(clips, tmp_path):
    earlier = random_weights(small_program(clips, **TINY, max_frames=2).model)
    write_arrays(path := tmp_path / "weights.safetensors", earlier, {})
    program = small_program(clips, **TINY, init_path=str(path), load_temporal_fix="interp")
    changed = {
        TEMPORAL_TABLE: earlier[TEMPORAL_TABLE][[0, 0, 1, 1]],
        "temperature/log_scale": [np.log(1 / 0.07)],
    }
    assert_close(starting_weights(program.options, program.model, 0), earlier | changed)


@pytest.mark.slow
def test_shards_change_no_weight_and_the_batch_no_score(clips):
    noisy = TINY | {"dropout_rate": 0.1, "gradient_accumulation_count": 2}
    plain = weights_after(program := small_program(clips, **noisy), clips)
    split = small_program(clips, **noisy, shards=3, pipeline_splits=["video/1", "text/0"])
    assert_close(weights_after(split, clips), plain)
    assert plain["temperature/log_scale"] != np.float32(np.log(1 / 0.07))
    plan = small_plan(clips, **noisy)
    options = plan.options.model_copy(update={"validation_micro_batch_size": 1})
    plans = plan, plan.model_copy(update={"options": options})
    whole, singly = (Evaluator(program, each, clips).evaluate(plain) for each in plans)
    assert (whole, whole.samples) == (singly, 5)
