"""What the export of a finished classifier refuses."""

import numpy as np
import pytest
import tensorflow as tf

from reprotrain import InputError
from reprotrain.engine.serving import export_classifier, load_classifier
from tests.training import small_run


def test_a_step_that_calls_python_predicts_but_is_not_exported(tiny, tmp_path):
    steps = ["tests.own_parts:halved_in_python"]
    settings = {"model": "tests.nets:small", "train_steps": steps, "validation_steps": steps}
    folder = small_run(tiny, tmp_path / "run", **settings)
    image = tf.io.encode_png(tiny.split("validation").images[0])
    assert np.isfinite(load_classifier(folder).classify([image])["logits"]).all()
    with pytest.raises(InputError, match="calls Python"):
        export_classifier(folder, "final", tmp_path / "served")
    assert not (tmp_path / "served").exists()
