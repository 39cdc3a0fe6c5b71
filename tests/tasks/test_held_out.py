"""What a held-out part means for a run's input and identity."""

import numpy as np

import reprotrain
from tests.sources import noise
from tests.training import small_plan, small_program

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
