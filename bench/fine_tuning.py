"""Fine-tuning on a few hundred images: a sweep of settings on three of CIFAR-10's classes.

    python -m bench.fine_tuning --data-dir CIFAR --classes cat dog deer resnet18_few_images

Each setting is a recipe's name, perhaps with options: `resnet18_fine_tuning,lr=0.002,BN_decay=0.8`.
"""

import argparse
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

import reprotrain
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


def accuracy(setting: str, folder: Path, seed: int) -> float:
    """The test accuracy of one run."""
    recipe, *stated = setting.split(",")
    options = dict(option.split("=") for option in stated)
    options |= {"data_dir": str(folder), "image_size": str(SIDE), "ckpts_per_epoch": "0"}
    run = reprotrain.train(
        recipe,
        seed=seed,
        logs=False,
        progress=False,
        in_process=True,
        **options,  # type: ignore[arg-type]
    )
    return float(run.validation["val_acc"].iloc[-1])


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
        write_task(Path(temporary), arguments.data_dir, arguments.classes, arguments.test_images)
        for setting in arguments.settings:
            values = [accuracy(setting, Path(temporary), n + 1) for n in range(arguments.seeds)]
            each = ", ".join(f"{value:.1f}" for value in values)
            print(f"{fmean(values):.1f} ({each})  {setting}", flush=True)


if __name__ == "__main__":
    main()
