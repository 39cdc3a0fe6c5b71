"""PyTorch as a contender: eager or compiled, channels-last, on all cores or on one GPU."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.nn import functional

from bench import workload
from bench.torch_models import EFFICIENTNET_SIDE, MODELS

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def cifar_batches(folder: Path, size: int) -> Iterator[tuple[Any, Any]]:
    """Standardised images, mirrored at random and cropped from a padding of 4, on the device."""
    records = np.concatenate([np.fromfile(file, np.uint8) for file in folder.rglob("data_batch*")])
    table = torch.from_numpy(records.reshape(-1, 3073)).to(DEVICE)
    images = table[:, 1:].reshape(-1, 3, 32, 32).permute(0, 2, 3, 1).contiguous()
    samples, pixels = torch.arange(size, device=DEVICE), torch.arange(32, device=DEVICE)
    while True:
        chosen = torch.randint(len(table), (size,), device=DEVICE)
        x = functional.pad((images[chosen] - 120.0) / 64, (0, 0, 4, 4, 4, 4))
        rows, columns = torch.randint(9, (2, size, 1), device=DEVICE) + pixels
        columns = torch.where(torch.rand(size, 1, device=DEVICE) < 0.5, 39 - columns, columns)
        yield x[samples[:, None, None], rows[:, :, None], columns[:, None, :]], table[chosen, 0]


class _RandomWindows(torch.utils.data.IterableDataset):  # type: ignore[misc]
    """A random window of a random JPEG, resized and mirrored at random, without end."""

    def __init__(self, folder: Path) -> None:
        self.files = list(folder.rglob("*.jpg"))

    def __iter__(self) -> Iterator[tuple[Any, int]]:
        random = np.random.default_rng()
        while True:
            image = Image.open(file := self.files[random.integers(len(self.files))])
            area = random.uniform(0.1, 1) * image.width * image.height
            aspect = random.uniform(0.75, 1.33)
            extent = np.minimum(np.sqrt([area * aspect, area / aspect]).astype(int), image.size)
            start = random.integers(image.size - extent + 1)
            box = (*start, *(start + extent))
            window = image.resize([EFFICIENTNET_SIDE] * 2, Image.Resampling.BILINEAR, box)
            yield np.asarray(window)[:, :: random.choice([1, -1])].copy(), int(file.parent.name)


def jpeg_batches(folder: Path, size: int) -> Iterator[tuple[Any, Any]]:
    """Random windows of JPEGs, which every core decodes ahead of their use."""
    workers = torch.get_num_threads()
    loader = torch.utils.data.DataLoader(_RandomWindows(folder), size, num_workers=workers)
    return ((images.to(DEVICE) - 120.0, labels.to(DEVICE)) for images, labels in loader)


def main(job: dict[str, Any]) -> None:
    """Describe the model once it is warm, and then time a round whenever the harness asks."""
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high" if DEVICE == "cuda" else "highest")  # As TensorFlow.
    build, optimiser_of = MODELS[job["twin"]]
    model = build().to(DEVICE, memory_format=torch.channels_last)
    optimiser = optimiser_of([weight for weight in model.parameters() if weight.requires_grad])
    forward = torch.compile(model) if job["compiled"] else model
    batches = jpeg_batches if job["on_jpegs"] else cifar_batches
    stream = batches(Path(job["data_dir"]), job["micro_batch"])

    def one_round() -> int:
        correct = torch.zeros((), device=DEVICE)
        for step in range(1, job["updates"] * job["accumulation"] + 1):
            images, labels = next(stream)
            with torch.autocast(DEVICE, torch.bfloat16, enabled=job["bfloat16"]):
                logits = forward(images.permute(0, 3, 1, 2)).float()
            (functional.cross_entropy(logits, labels.long()) / job["accumulation"]).backward()
            correct += (logits.argmax(1) == labels).sum()
            if step % job["accumulation"] == 0:
                optimiser.step()
                optimiser.zero_grad()
        return int(correct)  # This makes a GPU finish.

    sys.stdin.readline()
    one_round()
    parameters = sum(weight.numel() for weight in model.parameters())
    workload.answer({"device": "GPU" if DEVICE == "cuda" else "CPU", "parameters": parameters})
    workload.serve_rounds(one_round)


main(workload.job())
