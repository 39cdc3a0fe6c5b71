"""PyTorch as a contender: eager, channels-last, on all cores, augmenting a batch at a time."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from bench import workload
from reprotrain.data.store import Store


def conv_norm(channels: int, width: int, stride: int = 1) -> Any:
    conv = nn.Conv2d(channels, width, 3, stride, padding=1, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(width, momentum=0.03))


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.extra = width - channels
        first = conv_norm(channels, width, 2 if self.extra else 1)
        self.branch = nn.Sequential(first, nn.ReLU(inplace=True), conv_norm(width, width))

    def forward(self, x: Any) -> Any:
        shortcut = (
            functional.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, 0, self.extra)) if self.extra else x
        )
        return functional.relu(self.branch(x) + shortcut, inplace=True)


def resnet20() -> Any:
    widths = [width for width in workload.STAGE_WIDTHS for _ in range(workload.BLOCKS_PER_STAGE)]
    return nn.Sequential(
        conv_norm(3, widths[0]),
        nn.ReLU(inplace=True),
        *map(Block, [widths[0], *widths], widths),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(widths[-1], 10),
    ).to(memory_format=torch.channels_last)


def batches(store: Store, size: int) -> Iterator[tuple[Any, Any]]:
    split = workload.training_samples(store)
    images, labels = torch.tensor(split["image"]), torch.tensor(split["label"]).long()
    samples, side = torch.arange(size)[:, None, None], torch.arange(32)
    while True:
        for chosen in torch.randperm(len(labels))[: len(labels) // size * size].split(size):
            x = images[chosen].float()
            deviation, mean = torch.std_mean(x, (1, 2, 3), keepdim=True, correction=0)
            x = functional.pad((x - mean) / deviation.clamp(min=3072**-0.5), (0, 0, 4, 4, 4, 4))
            rows, columns = torch.randint(9, (2, size, 1)) + side
            columns = torch.where(torch.rand(size, 1) < 0.5, 39 - columns, columns)
            yield (
                x[samples, rows[:, :, None], columns[:, None, :]].permute(0, 3, 1, 2),
                labels[chosen],
            )


def main(job: dict[str, Any]) -> None:
    model, size, accumulation = resnet20(), job["micro_batch"], job["accumulation"]
    assert sum(weight.numel() for weight in model.parameters()) == workload.PARAMETERS
    optimiser = torch.optim.SGD(
        model.parameters(), workload.RATE, weight_decay=workload.WEIGHT_DECAY
    )
    stream = batches(Store(Path(job["store"])), size)

    def one_round() -> int:
        correct = 0
        for step in range(1, workload.SAMPLES_PER_ROUND // size + 1):
            images, labels = next(stream)
            logits = model(images)
            (functional.cross_entropy(logits, labels) / accumulation).backward()
            correct += (logits.argmax(1) == labels).sum()
            if step % accumulation == 0:
                optimiser.step()
                optimiser.zero_grad()
        return correct

    workload.serve_rounds(one_round)


main(workload.job())
