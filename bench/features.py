"""A pretrained model's features of CIFAR-10's images: ours, beside those of its own library."""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bench import workload
from reprotrain.base.hub import PINNED_COMMITS
from reprotrain.data.store.reader import Store

# Each model with its own library. Both take the images as the published probes do.
MODELS = {"facebook/dinov2-small": "transformers", "timm/resnet50.tv_in1k": "timm"}
_INPUT = {"validation_crop_share": 1.0, "resize_method": "pillow_bicubic", "image_size": 224}
_IMAGES_PER_CORE, _OURS = 16, "reprotrain"


def compare(store: Path, rounds: int) -> None:
    """Print each model's images a second, from stored pixels to features, on all cores."""
    from reprotrain.base.machine.cores import usable_cores

    count, file = _IMAGES_PER_CORE * usable_cores(), store.with_name("images.npy")
    np.save(file, Store(store).split("train").take(np.arange(count))["image"])
    for model, library in MODELS.items():
        job: dict[str, Any] = {"model": model, "commit": PINNED_COMMITS[model]}
        job |= {"images": file, "store": store}
        with ExitStack() as stack:
            contenders, features = {}, []
            for name, module in ((_OURS, "features"), (library, "torch_features")):
                contenders[name] = stack.enter_context(workload.Contender(module, **job))
                features.append(np.array(contenders[name].ask()))
            seconds = pd.DataFrame(workload.ask_in_turns(contenders, rounds))
        speeds = count / seconds.median()
        low, median, high = (seconds[library] / seconds[_OURS]).quantile([0.25, 0.5, 0.75])
        print(
            f"{model}: {speeds[_OURS]:.1f} images/s, and {speeds[library]:.1f} in {library}; "
            f"{median:.2f} times as fast ({low:.2f} to {high:.2f}) over {rounds} rounds. "
            f"The features differ by at most {np.abs(features[0] - features[1]).max():.1g}",
            flush=True,
        )


def _embedder(job: dict[str, Any]) -> Callable[[], Any]:
    from reprotrain.engine.linear_probe import inference
    from reprotrain.engine.planning import options_for
    from reprotrain.engine.program import Program
    from reprotrain.engine.starting_weights import starting_weights
    from reprotrain.tasks.classification import Classification

    inference.use_streams("cpu")
    data = (store := Store(Path(job["store"]))).manifest.summary
    program = Program.build(options_for(_INPUT | {"init_path": job["model"]}, data), data)
    task = program.task
    assert isinstance(task, Classification)
    weights = starting_weights(program.options, program.model, data.class_count)
    pieces = [task.input_piece("float32"), *program.model.pieces[:-1]]
    batches = task.evaluation_batches(store, "train", np.arange(len(np.load(job["images"]))))
    network = inference.FixedNetwork(pieces, weights, "cpu")
    return lambda: np.concatenate([outputs["x"] for outputs in network.outputs(batches)])


if __name__ == "__main__":
    embed = _embedder(workload.job())
    sys.stdin.readline()
    workload.answer(embed().tolist())
    workload.serve_rounds(embed)
