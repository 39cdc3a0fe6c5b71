"""Fine-tuning on a few hundred images: a sweep of settings on three of CIFAR-10's classes.

    python -m bench.fine_tuning --data-dir CIFAR --seeds 1 dinov2_small_probe

Each setting is a recipe's name, perhaps with options: `resnet18_few_images,image_size=96`.
"""

import argparse
import os
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from PIL import Image

from bench.probes import measured_run
from reprotrain.data.prepare import prepare_cached
from reprotrain.data.request import DataRequest

SIDE = 96
TRAINING_IMAGES = (100, 60, 20)


def write_task(folder: Path, cifar: str | None, classes: list[str], test_images: int) -> None:
    """Write each class's first training and test images, enlarged, as class folders."""
    store = prepare_cached(DataRequest(dataset="cifar-10", data_dir=cifar))
    for split, counts in (("train", TRAINING_IMAGES), ("validation", [test_images] * 3)):
        samples = store.split(split)
        for name, count in zip(classes, counts, strict=True):
            (destination := folder / split / name).mkdir(parents=True)
            chosen = np.flatnonzero(samples.labels == store.manifest.classes.index(name))[:count]
            for number, pixels in zip(chosen, samples.take(chosen)["image"], strict=True):
                image = Image.fromarray(pixels).resize((SIDE, SIDE), Image.Resampling.BICUBIC)
                image.save(destination / f"{number}.png")


def flags_of(setting: str) -> list[str]:
    """The flags of `reprotrain train` for a setting."""
    recipe, *options = setting.split(",")
    return ["--config", recipe, *(f"--{option.replace('_', '-')}" for option in options)]


def main() -> None:
    """Print each setting's accuracy on each seed, and their mean."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="+")
    parser.add_argument("--data-dir", help="CIFAR-10, which is otherwise downloaded")
    parser.add_argument("--classes", nargs=3, default=["cat", "dog", "deer"])
    parser.add_argument("--test-images", type=int, default=300, help="For each class")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    with TemporaryDirectory() as temporary:
        task = Path(temporary, "task")
        write_task(task, arguments.data_dir, arguments.classes, arguments.test_images)
        os.environ["REPROTRAIN_CACHE"] = str(Path(temporary, "cache"))  # It has no features yet.
        for setting in arguments.settings:
            flags = [*flags_of(setting), "--ckpts-per-epoch=0"]
            seeds = range(1, arguments.seeds + 1)
            runs = pd.DataFrame([measured_run(task, *flags, f"--seed={n}") for n in seeds], seeds)
            print(f"\n{setting}: {runs.accuracy.mean():.1f}\n{runs.round(2)}", flush=True)


if __name__ == "__main__":
    main()
