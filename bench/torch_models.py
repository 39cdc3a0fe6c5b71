"""The shipped networks in PyTorch, each with its recipe's kind of optimiser.

Where ours pool before a ReLU, so do these.
"""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import nn
from torch.nn import functional

EFFICIENTNET_SIDE = 160
# Each stage's kernel, stride, width and repeats.
_B0 = (
    (3, 1, 16, 1),
    (3, 2, 24, 2),
    (5, 2, 40, 2),
    (3, 2, 80, 3),
    (5, 1, 112, 3),
    (5, 2, 192, 4),
    (3, 1, 320, 1),
)
_relu = partial(nn.ReLU, inplace=True)


class _Parallel(nn.Module):  # type: ignore[misc]
    """Two branches on one input, and a function that joins their outputs."""

    def __init__(self, join: Any, first: Any, second: Any) -> None:
        super().__init__()
        self.join, self.first, self.second = join, first, second

    def forward(self, x: Any) -> Any:
        return self.join(self.first(x), self.second(x))


def _residual(*branch: Any, shortcut: Any = None) -> Any:
    return _Parallel(torch.add, nn.Sequential(*branch), shortcut or nn.Identity())


def _conv(channels: int, width: int, size: int, stride: int = 1, groups: int = 1) -> Any:
    return nn.Conv2d(channels, width, size, stride, size // 2, groups=groups, bias=False)


def _conv_batch_norm(channels: int, width: int, *shape: int) -> Any:
    return nn.Sequential(_conv(channels, width, *shape), nn.BatchNorm2d(width))


def _pooled_head(channels: int, classes: int = 10, dropout: float = 0) -> list[Any]:
    return [
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Dropout(dropout),
        nn.Linear(channels, classes),
    ]


def _dense_head(*widths: int, dropout: float = 0) -> Iterator[Any]:
    yield nn.Flatten()
    for before, width in pairwise(widths[:-1]):
        yield from (nn.Linear(before, width), _relu(), nn.Dropout(dropout))
    yield nn.Linear(*widths[-2:])


def _resnet20() -> Any:
    layers = [_conv_batch_norm(3, 16, 3), _relu()]
    for channels, width in pairwise([16] * 4 + [32] * 3 + [64] * 3):
        first = _conv_batch_norm(channels, width, 3, width // channels)
        widen = nn.Sequential(nn.AvgPool2d(1, 2), nn.ZeroPad3d((0, 0, 0, 0, 0, width - channels)))
        branch = (first, _relu(), _conv_batch_norm(width, width, 3))
        layers += [_residual(*branch, shortcut=widen if width > channels else None), _relu()]
    return nn.Sequential(*layers, *_pooled_head(64))


def _resnext29() -> Any:
    layers = [_conv_batch_norm(3, 16, 3), _relu()]
    for channels, width in pairwise([16] + [64] * 3 + [128] * 3 + [256] * 3):
        stride, inner = 2 if width == 2 * channels else 1, 2 * width
        block = _residual(
            _conv_batch_norm(channels, inner, 1),
            _relu(),
            _conv_batch_norm(inner, inner, 3, stride, 32),
            _relu(),
            _conv_batch_norm(inner, width, 1),
            shortcut=_conv_batch_norm(channels, width, 1, stride) if width > channels else None,
        )
        layers += [block, _relu()]
    return nn.Sequential(*layers, *_pooled_head(256))


def _squeezenet() -> Any:
    layers, channels = [_conv(3, 96, 7, 2), nn.MaxPool2d(3, 2), _relu()], 96
    for number, squeeze in enumerate((16, 16, 32, 32, 48, 48, 64, 64), 2):
        expansions = (_conv(squeeze, 4 * squeeze, size) for size in (1, 3))
        expand = _Parallel(lambda *parts: torch.cat(parts, 1), *expansions)
        fire = nn.Sequential(_conv(channels, squeeze, 1), _relu(), expand, _relu())
        layers.append(_residual(fire) if channels == 8 * squeeze else fire)
        layers += [nn.MaxPool2d(3, 2)] if number in (4, 8) else []
        channels = 8 * squeeze
    return nn.Sequential(*layers, nn.Dropout(0.5), *_dense_head(channels, 20), _relu())


def _convnet() -> Any:
    layers = []
    for number, channels in enumerate((3, 64, 64, 64)):
        pool = nn.MaxPool2d(3, 2, 1) if number % 2 else nn.Identity()
        layers += [nn.Conv2d(channels, 64, 3, padding=1), pool, _relu()]
    return nn.Sequential(*layers, *_dense_head(4096, 256, 128, 10, dropout=0.5))


def _3c3d() -> Any:
    layers = []
    for channels, width, size, padding in ((3, 64, 5, 0), (64, 96, 3, 0), (96, 128, 3, 1)):
        layers += [nn.Conv2d(channels, width, size, 1, padding), nn.MaxPool2d(3, 2, 1), _relu()]
    return nn.Sequential(*layers, *_dense_head(1152, 512, 256, 10))


def _airbench() -> Any:
    def norm(width: int) -> list[Any]:
        layer = nn.BatchNorm2d(width)
        layer.weight = None
        return [layer, nn.GELU()]

    layers = [nn.Conv2d(3, 24, 2), nn.GELU()]
    layers[0].weight.requires_grad = False
    for channels, width in pairwise((24, 64, 128, 128)):
        layers += [_conv(channels, width, 3), nn.MaxPool2d(2), *norm(width)]
        layers += [_conv(width, width, 3), *norm(width)]
    return nn.Sequential(*layers, nn.MaxPool2d(3), nn.Flatten(), nn.Linear(128, 10, bias=False))


def _efficientnet() -> Any:
    def conv_norm(channels: int, width: int, *shape: int) -> Any:
        return nn.Sequential(_conv(channels, width, *shape), nn.GroupNorm(4, width, eps=1e-3))

    layers, channels = [conv_norm(3, 32, 3, 2), nn.SiLU()], 32
    rows = [(k, 1 if n else stride, width) for k, stride, width, count in _B0 for n in range(count)]
    for number, (kernel, stride, width) in enumerate(rows):
        inner = channels * (4 if number else 1)
        gate = nn.Sequential(
            *_pooled_head(inner, channels // 4),
            nn.SiLU(),
            nn.Linear(channels // 4, inner),
            nn.Sigmoid(),
            nn.Unflatten(1, (inner, 1, 1)),
        )
        block = nn.Sequential(
            *([conv_norm(channels, inner, 1), nn.SiLU()] if number else []),
            conv_norm(inner, inner, kernel, stride, inner // 16),
            nn.SiLU(),
            _Parallel(torch.mul, nn.Identity(), gate),
            conv_norm(inner, width, 1),
        )
        depth = _DropSamples(0.2 * number / len(rows))
        layers.append(_residual(block, depth) if channels == width else block)
        channels = width
    return nn.Sequential(
        *layers, conv_norm(320, 1280, 1), nn.SiLU(), *_pooled_head(1280, 1000, 0.2)
    )


class _DropSamples(nn.Dropout):  # type: ignore[misc]
    def forward(self, x: Any) -> Any:
        return x * functional.dropout(x.new_ones(len(x), 1, 1, 1), self.p)


_sgd = partial(torch.optim.SGD, lr=1e-3, weight_decay=1e-4, fused=True)
_momentum = partial(_sgd, momentum=0.9)
MODELS = {
    "resnet20": (_resnet20, _sgd),
    "resnext29": (_resnext29, _sgd),
    "squeezenet": (_squeezenet, _sgd),
    "convnet": (_convnet, _momentum),
    "3c3d": (_3c3d, _momentum),
    "airbench": (_airbench, partial(_momentum, nesterov=True)),
    "efficientnet": (_efficientnet, partial(torch.optim.RMSprop, lr=1e-5, momentum=0.9)),
}
