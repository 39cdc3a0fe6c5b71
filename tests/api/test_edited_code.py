"""A run outside a project is resumed and served only by the code that trained it."""

import json
import os
import shutil
import sys
from contextlib import chdir
from pathlib import Path

import keras
import numpy as np
import pytest

import reprotrain
from reprotrain.base.errors import InputError
from reprotrain.project.run_store import RunStore
from reprotrain.recipes.plug_ins.user_functions import plug_in_hash
from reprotrain.runs.engine_files.freshness import user_code_change
from reprotrain.runs.folder import RunFolder
from reprotrain.trainers.builtin.training import train
from reprotrain.user_code.source_hashes import first_source_hash
from tests.training import small_plan

FILES = {
    "edited.py": """
import keras, numpy as np, tensorflow as tf
import shapes

def net(classes):
    layers = [keras.layers.Rescaling(float(np.load("scale.npy"))), keras.layers.Flatten()]
    return keras.Sequential([*layers, keras.layers.Dense(classes)])

def rate(peak):
    return peak * shapes.flat()
""",
    "shapes.py": "def flat():\n    return 1.0\n\ndef spare():\n    return 2.0\n",
}
OPTIONS = {"model": "edited:net", "lr_schedule": "edited:rate", "iterations": 2}


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    with chdir(tmp_path):
        yield tmp_path
    for name in ("edited", "shapes"):
        sys.modules.pop(name, None)


@pytest.fixture
def old_run(home, tiny):
    """A run whose plan and run.json are as format version 2 had them, and its present plan."""
    for name, text in FILES.items():
        Path(name).write_text(text)
    np.save("scale.npy", 1.0)
    plan, run = small_plan(tiny, **OPTIONS), RunFolder(Path("run"))
    train(plan, tiny, run, 1, code="old", listeners=[])
    hashes = {
        "model_hash": first_source_hash("edited:net"),
        "plug_in_hash": plug_in_hash(plan.options, first_source_hash),
    }
    assert all(getattr(plan, key) != value for key, value in hashes.items())
    old_plan, record = plan.model_copy(update=hashes), run.record()
    began = record.provenance.model_copy(update={"model": old_plan.model_hash})
    old = record.changed(identity=old_plan.identity(1), provenance=began, user_code=None)
    run.begin(old_plan, old)
    return plan, run


def test_an_old_run_is_kept_for_the_same_code_and_then_knows_its_files(old_run, tiny):
    plan, run = old_run
    store = RunStore(Path("store"))
    stored = store.add(run)
    assert [found.path for found in store.whole_runs(plan, 1)] == [stored.path]

    later = RunFolder(shutil.copytree(run.path, Path("later")))
    train(plan, tiny, run, 1, code="new", listeners=[])
    assert [known.role for known in run.record().provenances] == ["began", "replayed"]
    assert run.record().identity == run.plan().identity(1) == plan.identity(1)
    Path("shapes.py").write_text(FILES["shapes.py"].replace("2.0", "3.0"))
    assert user_code_change(run) is None
    Path("shapes.py").write_text(FILES["shapes.py"])

    # Nothing tells what a file held for an old run, if it was written afterwards.
    os.utime("scale.npy", (ended := run.record().finished_at.timestamp() + 60, ended))
    with pytest.raises(InputError, match=r"scale\.npy was written after the run"):
        train(plan, tiny, later, 1, code="new", listeners=[])
    np.save("scale.npy", 2.0)
    assert user_code_change(run) == "the file scale.npy has changed"

    # An old replay may have passed it on to an edited model.
    record = json.loads(later.record_file.read_text())
    record["provenance"]["model"] = "of another model"
    later.record_file.write_text(json.dumps(record))
    assert user_code_change(later) == "the source of edited:net has changed"


@pytest.mark.slow
def test_code_with_relative_paths_predicts_from_another_folder(old_run, home, monkeypatch):
    images = np.random.default_rng(0).integers(255, size=(3, 8, 8, 3), dtype="uint8")
    run = reprotrain.load_run("run")
    wanted = run.probabilities(images)
    Path("elsewhere").mkdir()
    with chdir("elsewhere"):
        np.save("scale.npy", 5.0)
        assert run.keras_model().layers[0].scale == 1
        with monkeypatch.context() as patch:
            patch.setattr(os, "chdir", None)
            assert np.allclose(run.probabilities(images), wanted, atol=1e-6)


def function_of_a_script(slope):
    def net(classes):
        hidden = [keras.layers.Flatten(), keras.layers.LeakyReLU(slope)]
        return keras.Sequential([*hidden, keras.layers.Dense(classes)])

    return net


def test_an_edited_function_of_a_script_gets_neither_the_folder_nor_the_weights(home):
    images = np.random.default_rng(0).integers(255, size=(20, 4, 4), dtype="uint8")
    options = {"data": (images, np.arange(20) % 2), "iterations": 1, "micro_batch_size": 4}
    options |= {"logs_path": "run", "in_process": True, "progress": False}
    run = reprotrain.train(model=function_of_a_script(0.1), **options)
    same = reprotrain.load_run("run", model=function_of_a_script(0.1))
    assert same.predict(images).equals(run.predict(images))
    with pytest.raises(InputError, match="the code of __main__:net has changed"):
        reprotrain.train(model=function_of_a_script(0.2), **options)
    with pytest.raises(InputError, match="only in the model that trained them"):
        reprotrain.validate(reprotrain.load_run("run", model=function_of_a_script(0.2)))
