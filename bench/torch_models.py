"""The models and their augmentation in PyTorch."""

import io
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.nn import functional

from bench import workload


def _conv_batch_norm(channels: int, width: int, stride: int = 1) -> Any:
    conv = nn.Conv2d(channels, width, 3, stride, padding=1, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(width, momentum=0.03))


class _BasicBlock(nn.Module):  # type: ignore[misc]
    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.extra = width - channels
        first = _conv_batch_norm(channels, width, 2 if self.extra else 1)
        self.branch = nn.Sequential(first, nn.ReLU(inplace=True), _conv_batch_norm(width, width))

    def forward(self, x: Any) -> Any:
        shortcut = (
            functional.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, 0, self.extra)) if self.extra else x
        )
        return functional.relu(self.branch(x) + shortcut, inplace=True)


def resnet20() -> Any:
    """ResNet-20 for CIFAR-10, as a PyTorch module."""
    widths = [width for width in workload.STAGE_WIDTHS for _ in range(workload.BLOCKS_PER_STAGE)]
    return nn.Sequential(
        _conv_batch_norm(3, widths[0]),
        nn.ReLU(inplace=True),
        *map(_BasicBlock, [widths[0], *widths], widths),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(widths[-1], 10),
    )


def pad_and_crop(images: Any) -> Any:
    """A batch of standardised images, each mirrored at random and cropped from a padding of 4."""
    x, size = torch.from_numpy(images).float(), len(images)
    deviation, mean = torch.std_mean(x, (1, 2, 3), keepdim=True, correction=0)
    x = functional.pad((x - mean) / deviation.clamp(min=3072**-0.5), (0, 0, 4, 4, 4, 4))
    rows, columns = torch.randint(9, (2, size, 1)) + torch.arange(32)
    columns = torch.where(torch.rand(size, 1) < 0.5, 39 - columns, columns)
    return x[torch.arange(size)[:, None, None], rows[:, :, None], columns[:, None, :]]


def _conv_group_norm(
    channels: int, width: int, size: int = 1, stride: int = 1, groups: int = 1
) -> Any:
    conv = nn.Conv2d(channels, width, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.GroupNorm(workload.NORM_GROUPS, width, eps=1e-3))


class _InvertedBlock(nn.Module):  # type: ignore[misc]
    def __init__(self, block: workload.Block) -> None:
        super().__init__()
        channels, inner, width, kernel, stride, self.drop_rate = block
        expansion = [_conv_group_norm(channels, inner), nn.SiLU()] if inner > channels else []
        grouped = _conv_group_norm(inner, inner, kernel, stride, inner // workload.GROUP_DIM)
        self.body = nn.Sequential(*expansion, grouped, nn.SiLU())
        self.gate = nn.Sequential(
            nn.Linear(inner, channels // 4),
            nn.SiLU(),
            nn.Linear(channels // 4, inner),
            nn.Sigmoid(),
        )
        self.projection, self.residual = _conv_group_norm(inner, width), channels == width

    def forward(self, x: Any) -> Any:
        y = self.body(x)
        y = self.projection(y * self.gate(y.mean((2, 3)))[:, :, None, None])
        if not self.residual:
            return y
        return x + y * functional.dropout(torch.ones(len(x), 1, 1, 1), self.drop_rate)


def efficientnet() -> Any:
    """EfficientNet-B0 with grouped convolutions and group norm, as a PyTorch module."""
    return nn.Sequential(
        _conv_group_norm(3, 32, 3, 2),
        nn.SiLU(),
        *map(_InvertedBlock, workload.efficientnet_blocks()),
        _conv_group_norm(320, 1280),
        nn.SiLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Dropout(0.2),
        nn.Linear(1280, workload.CLASSES),
    )


def random_window(contents: Any) -> Any:
    """A random window of each JPEG in a batch, resized and mirrored at random."""
    random, windows = np.random.default_rng(), []
    for image in (Image.open(io.BytesIO(content)) for content in contents):
        area = random.uniform(0.1, 1) * image.width * image.height
        aspect = random.uniform(0.75, 1.33)
        extent = np.minimum(np.sqrt([area * aspect, area / aspect]).astype(int), image.size)
        start = random.integers(image.size - extent + 1)
        box = (*start, *(start + extent))
        window = np.asarray(image.resize([workload.IMAGE_SIZE] * 2, Image.Resampling.BILINEAR, box))
        windows.append(window[:, :: random.choice([1, -1])])
    return torch.from_numpy(np.stack(windows)) - torch.tensor(workload.PIXEL_MEAN)


MODELS = {
    workload.RESNET: (resnet20, pad_and_crop),
    workload.EFFICIENTNET: (efficientnet, random_window),
}
