"""`make_plan`, `train`, `load_run` and `Run`, and the events that callbacks get."""

import gc
import os
import re
import signal
import sys
from functools import partial

import keras
import numpy as np
import pandas as pd
import psutil
import pytest
from PIL import Image

import reprotrain
from reprotrain import InputError, RunError, events
from reprotrain.runs.events import EVENT_FILE_VARIABLE
from reprotrain.user_code.modules import load_function
from tests import nets
from tests.processes import ROOT, run

RANDOM = np.random.default_rng(0)
LABELS = np.array(["top", "bottom"] * 24)
# One class is bright at the top, and the other at the bottom.
BRIGHT = (np.arange(8)[:, None] < 4) == (LABELS == "top")[:, None, None]
IMAGES = np.uint8(RANDOM.integers(0, 128, (48, 8, 8)) + 127 * BRIGHT)
ARRAYS = {"data": (IMAGES[:32], LABELS[:32]), "validation_data": (IMAGES[32:], LABELS[32:])}
QUICK = ARRAYS | {"micro_batch_size": 8, "epochs": 3, "abs_learning_rate": 0.01}
QUICK["train_with_valid_preprocessing"] = True

train_here = partial(reprotrain.train, in_process=True, progress=False)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    heard, folder = [], tmp_path_factory.mktemp("trained")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(EVENT_FILE_VARIABLE, str(folder / "events"))
        done = train_here(
            model=nets.small, **QUICK, callbacks=[heard.append], logs_path=folder / "run"
        )
    return done, heard


def test_events_tell_what_the_files_hold(trained):
    done, heard = trained

    def of(kind):
        return [event for event in heard if isinstance(event, kind)]

    rows = pd.DataFrame([event.row for event in of(events.RowLogged)])
    pd.testing.assert_frame_equal(rows, done.training, check_dtype=False)
    assert [event.iteration for event in of(events.CheckpointSaved)] == [4, 8, 12]
    assert all(event.path.is_file() for event in of(events.CheckpointSaved))
    assert [e.metrics["val_acc"] for e in of(events.Validated)] == list(done.validation["val_acc"])
    order = [e.iteration for e in of(events.CheckpointSaved | events.Validated)]
    assert order == [4, 4, 8, 8, 12, 12]
    assert [(e.done, e.total) for e in of(events.RunStarted | events.TrainingEnded)] == [
        (0, 12),
        (12, 12),
    ]
    assert str(of(events.RowLogged)[-1]) in (done.path / "log.txt").read_text()
    assert events.read_events(done.path.parent / "events")[0] == heard


def test_an_event_that_is_half_written_is_read_later(tmp_path):
    line = events.Notice(text="caf\u00e9\nau lait").model_dump_json().encode() + b"\n"
    (file := tmp_path / "events").write_bytes(line + line[:9])
    assert events.read_events(file) == ([events.Notice(text="caf\u00e9\nau lait")], len(line))
    file.write_bytes(2 * line)
    assert len(events.read_events(file, len(line))[0]) == 1


def test_a_run_predicts_as_its_validation_did_from_arrays_and_files(trained):
    done, _ = trained
    predicted = done.predict(IMAGES[32:])
    assert 100 * (predicted["class"] == LABELS[32:]).mean() == done.validation["val_acc"].iloc[-1]
    assert done.validation["val_acc"].iloc[-1] == 100
    Image.fromarray(IMAGES[33]).save("light.png")
    assert done.predict("light.png").loc["light.png"].tolist() == pytest.approx(
        predicted.iloc[1].tolist()
    )
    assert not done.probabilities(IMAGES[:2], "ckpt-0").equals(done.probabilities(IMAGES[:2]))
    for images in (IMAGES / 255, IMAGES[0], np.zeros((8, 8, 3), np.uint8)):
        with pytest.raises(InputError, match=r"uint8 array of shape"):
            done.predict(images)
    with pytest.raises(InputError, match=r"unknown weights 'ckpt-5'.*ckpt-"):
        done.predict(IMAGES, "ckpt-5")


def test_the_keras_model_comes_back_trained(trained):
    done, _ = trained
    logits = done.keras_model()(done.preprocess(IMAGES))
    np.testing.assert_allclose(keras.ops.softmax(logits), done.probabilities(IMAGES), atol=1e-5)
    assert done.verdict == "no claim"


def test_a_runs_display_keeps_the_users_text_as_text(trained, tmp_path):
    (tmp_path / "<i>").symlink_to(trained[0].path)
    shown = reprotrain.load_run("<i>")._repr_html_()
    assert "&lt;i&gt;" in shown
    assert "<i>" not in shown


def test_a_plan_trains_as_its_keywords_do_and_takes_no_other_maths(trained):
    plan = reprotrain.make_plan(model=nets.small, **QUICK)
    assert plan.counts.iterations == 3 * 32 / 8
    np.testing.assert_equal(train_here(plan).weights(), trained[0].weights())
    second = train_here(plan, seed=2)
    assert train_here(plan, restore_path=second.path).plan.options.seed == 2
    with pytest.raises(InputError, match="cannot be combined"):
        reprotrain.train(plan, restore_path=second.path, restart=True)
    with pytest.raises(InputError, match="mistyped is not a run folder"):
        reprotrain.train(plan, restore_path="mistyped")
    with pytest.raises(InputError, match="epochs would make another plan"):
        reprotrain.train(plan, epochs=1)


class Enough(Exception):
    pass


def stop_at_the_first_checkpoint(event):
    if isinstance(event, events.RowLogged) and event.row["iteration"] == 4:
        raise Enough


@pytest.mark.parametrize("in_process", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_an_exception_from_a_callback_saves_the_run_which_then_resumes(trained, in_process):
    stopping = {"callbacks": [stop_at_the_first_checkpoint], "in_process": in_process}
    with pytest.raises(Enough):
        reprotrain.train(model=nets.small, **QUICK, logs_path="run", **stopping)
    assert not reprotrain.load_run("run").finished
    heard = []
    resumed = train_here(restore_path="run", callbacks=[heard.append])
    assert [event.done for event in heard if isinstance(event, events.RunStarted)] == [4]
    np.testing.assert_equal(resumed.weights(), trained[0].weights())


@pytest.mark.slow
def test_a_training_process_that_is_killed_is_a_failed_run():
    earlier = set(psutil.Process().children())

    def kill(event):
        (child,) = (p for p in set(psutil.Process().children()) - earlier if p.name() != "sh")
        os.kill(child.pid, signal.SIGKILL)

    with pytest.raises(RunError, match="ended by SIGKILL"):
        reprotrain.train(model=nets.small, **QUICK, callbacks=[kill])


def test_each_run_keeps_its_function_as_it_was_and_a_changed_one_resumes_nothing():
    def build(classes):
        layers = keras.layers
        return keras.Sequential([layers.Flatten(), layers.Dense(width), layers.Dense(classes)])

    width = 3
    narrow = train_here(model=build, **QUICK, logs_path="run")
    width = 5
    with pytest.raises(InputError, match="does not repeat"):
        train_here(model=build, **QUICK, logs_path="run")
    assert narrow.keras_model().layers[1].units == 3
    with pytest.raises(InputError, match="not __main__:lambda"):
        reprotrain.load_run("run", model=lambda: None)
    with pytest.raises(InputError, match="pass it as `model`"):
        load_function("__main__:build")


def test_a_run_without_logs_lasts_as_long_as_its_object(tmp_path):
    done = train_here(model=nets.small, **QUICK, logs=False)
    assert len(done.validation) == 3
    path = done.path
    del done
    gc.collect()
    assert not path.exists()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"recipe": "fashion_resnet_8"}, "nearest known one is 'fashion_resnet8'"),
        ({"recipe": nets.small}, "as model=function"),
        ({"learning_rate_schedule": np.array([0.5, 7])}, "learning_rate_schedule = [0.5, 7.0]"),
        ({"epoch": 1}, "keyword arguments: unknown option 'epoch'"),
        ({"epochs": -1}, "epochs = -1"),
        (ARRAYS | {"data_dir": "."}, "data and data_dir both"),
        ({"validation_data": ARRAYS["data"]}, "go with arrays given as data"),
        ({"callbacks": ["print"]}, "callbacks must be functions"),
        ({"model": keras.Sequential()}, "give a function that makes one"),
        ({"model": "__main__:nothing"}, "unknown function 'nothing'"),
        (ARRAYS | {"model": lambda: 1 / 0, "in_process": True}, "ZeroDivisionError"),
    ],
)
def test_bad_input_is_named(keywords, message):
    with pytest.raises(InputError, match=re.escape(message)):
        reprotrain.train(**keywords)


def test_validate_takes_a_datasets_name_and_no_maths(trained):
    with pytest.raises(InputError, match="source, not epochs"):
        reprotrain.validate(trained[0], epochs=1)
    with pytest.raises(InputError, match="was trained on other data"):
        reprotrain.validate(trained[0], dataset="fashion-mnist-sample")


def test_a_recorded_run_has_its_curves_and_its_entrys_verdict():
    recorded = reprotrain.load_run(ROOT / "reports/reproductions/quickstart")
    assert (recorded.seed, recorded.verdict) == (1, "reproduced")
    assert len(recorded.outcome.values) == 3
    assert recorded.training["epoch"].iloc[-1] == pytest.approx(3, abs=0.01)


def test_a_commands_run_can_be_displayed():
    shown = reprotrain.load_run(ROOT / "reports/reproductions/mnist1d_cnn")._repr_html_()
    assert "mnist1d_cnn: inconclusive" in shown
    assert "python classify.py" in shown


def test_the_package_and_the_help_load_no_large_library(tmp_path):
    script = (
        "import sys, contextlib, reprotrain\n"
        "reprotrain.InputError, reprotrain.BatchConfig\n"
        "import reprotrain.cli.main as cli\n"
        "with contextlib.suppress(SystemExit): cli.main(['train', '--help'])\n"
        "from reprotrain.events import RowLogged\n"
        "reprotrain.train, reprotrain.Project, reprotrain.Run, reprotrain.events\n"
        "print('Loaded:', *{'tensorflow', 'keras', 'prefect', 'dvc'} & set(sys.modules))"
    )
    assert run([sys.executable, "-c", script], tmp_path).endswith("Loaded:\n")
    assert all(getattr(reprotrain, name) for name in reprotrain.__all__)
