"""What a held-out part, and image files of one size, mean for a run's input and identity."""

import numpy as np
import pytest

import reprotrain
from reprotrain.base.errors import InputError
from tests.sources import image_bytes, noise, prepared, write_files
from tests.training import model_inputs, small_plan, small_program

NET = {"model": "tests.nets:small"}


def test_cntks_mean_image_is_of_the_trained_images_and_runs_with_another_are_not_reused(tiny):
    stated = NET | {"crop": "side", "crop_range": [0.8, 0.8], "held_out": 6, "held_out_from": "end"}
    mean = small_program(tiny, **stated).task.fitted(tiny)["mean"]
    np.testing.assert_allclose(mean, tiny.split("train").images[:90].mean(0), rtol=1e-6)
    plan = small_plan(tiny, **stated)
    assert plan.identity(1) != plan.model_copy(update={"data": tiny.manifest.summary}).identity(1)


def test_a_plan_holds_near_copies_out_together():
    scenes = np.arange(60) // 3
    images = np.stack(
        [noise(s, 8, 8) // 2 + noise(99 + n, 8, 8) // 99 for n, s in enumerate(scenes)]
    )
    others = np.stack([noise(n, 8, 8) for n in range(200, 204)]), np.arange(4) % 2
    plan = reprotrain.make_plan(
        **NET, data=(images, scenes % 2), validation_data=others, held_out=10, iterations=1
    )
    assert plan.data.held_out_samples % 3 == 0
    assert plan.counts.train_samples == 60 - plan.data.held_out_samples


def test_image_files_of_one_size_have_a_mean_image(tmp_path):
    images = {
        f"{s}/{n % 2}/{n}.png": noise(n + len(s), 8, 8) for s in ("train", "val") for n in (0, 9)
    }
    stated = NET | {"train_steps": ["subtract_mean_image"], "micro_batch_size": 2}

    def stored(name):
        source = write_files(tmp_path / name, {k: image_bytes(v, "PNG") for k, v in images.items()})
        return prepared(source)

    store = stored("same")
    batch = model_inputs(small_program(store, **stated), store)
    gap = np.abs(images["train/0/0.png"] / 2 - images["train/1/9.png"] / 2)
    np.testing.assert_allclose(np.abs(batch), [gap, gap], atol=1e-4)
    images["train/0/wide.png"] = noise(50, 8, 9)
    with pytest.raises(InputError, match="the images differ in size"):
        small_program(stored("mixed"), **stated)
