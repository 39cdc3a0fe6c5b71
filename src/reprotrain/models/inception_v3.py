"""CNTK's Inception-V3. Its second head's logits travel beside `x`, as `auxiliary`."""

from reprotrain.models import cntk
from reprotrain.models.branches import Fork, Path, Unit, assemble
from reprotrain.models.family import Family, with_fixed_norms
from reprotrain.models.layers import (
    GLOBAL_AVERAGE,
    Chain,
    Dense,
    Dropout,
    average_pool,
    he_normal,
    max_pool,
)
from reprotrain.models.piece import Call, Model, Piece, Tensors, layer_piece
from reprotrain.recipes.options import Options
from reprotrain.recipes.plan import DataSummary
from reprotrain.recipes.settings import Settings

# Below this, the second head's 5x5 convolution has no room.
_SIDE = 299
_AVERAGE, _HALVE = average_pool("SAME", stride=1), max_pool("VALID")
_ROW, _COLUMN = (1, 7), (7, 1)


def _unpadded(width: int, stride: int = 1) -> Unit:
    return Unit(width, 3, stride, "VALID")


def _at_35(pooled: int) -> Path:
    double: Path = [Unit(64), Unit(96, 3), Unit(96, 3)]
    return [Fork([Unit(64)], [Unit(48), Unit(64, 5)], double, [_AVERAGE, Unit(pooled)])]


def _at_17(c: int) -> Path:
    single: Path = [Unit(c), Unit(c, _ROW), Unit(192, _COLUMN)]
    double: Path = [Unit(c), Unit(c, _COLUMN), Unit(c, _ROW), Unit(c, _COLUMN), Unit(192, _ROW)]
    return [Fork([Unit(192)], single, double, [_AVERAGE, Unit(192)])]


def _at_8() -> Path:
    both = Fork([Unit(384, (1, 3))], [Unit(384, (3, 1))])
    return [
        Fork([Unit(320)], [Unit(384), both], [Unit(448), Unit(384, 3), both], [_AVERAGE, Unit(192)])
    ]


_BLOCKS: dict[str, Path] = {
    "stem1": [_unpadded(32, 2), _unpadded(32), Unit(64, 3), _HALVE],
    "stem2": [Unit(80), _unpadded(192), _HALVE],
    "5b": _at_35(32),
    "5c": _at_35(64),
    "5d": _at_35(64),
    "6a": [Fork([_unpadded(384, 2)], [Unit(64), Unit(96, 3), _unpadded(96, 2)], [_HALVE])],
    "6b": _at_17(128),
    "6c": _at_17(160),
    "6d": _at_17(160),
    "6e": _at_17(192),
    "7a": [
        Fork(
            [Unit(192), _unpadded(320, 2)],
            [Unit(192), Unit(192, _ROW), Unit(192, _COLUMN), _unpadded(192, 2)],
            [_HALVE],
        )
    ],
    "7b": _at_8(),
    "7c": _at_8(),
}
_BEFORE_SECOND_HEAD = "6e"


def defaults(settings: Settings) -> Settings:
    return cntk.defaults(
        settings,
        batch_norm=True,
        micro_batch_size=64,
        epochs=300,
        dropout_rate=0.2,
        weight_decay=1e-4,
        nesterov=True,
        learning_rates=(0.45,),
        learning_rate_samples=32,
        lr_decay_rate=0.94,
        lr_decay_epochs=2,
    ) | cntk.for_files(
        settings,
        image_size=_SIDE,
        crop="area",
        crop_range=(0.05, 1),
        colour_jitter=True,
        pixel_mean=(128,),
        pixel_scale=1 / 128,
    )


def build(options: Options, data: DataSummary) -> Model:
    cntk.check_size(options, 1)
    cntk.input_sides(options, data, least=_SIDE)
    pieces, channels = [], data.channels
    for name, path in _BLOCKS.items():
        layer, channels = assemble(name, channels, path)
        pieces.append(layer_piece(name, layer))
        if name == _BEFORE_SECOND_HEAD:
            pieces.append(_second_head(channels, data.class_count))
    dense = Dense("logits", channels, data.class_count, he_normal)
    head = Chain(GLOBAL_AVERAGE, Dropout("dropout", options.dropout_rate), dense)
    return cntk.model([*pieces, layer_piece("logits", head)])


def _second_head(channels: int, classes: int) -> Piece:
    path: Path = [average_pool("VALID", size=5, stride=3), Unit(128), Unit(768, 5, 1, "VALID")]
    features, width = assemble("auxiliary", channels, path)
    head = Chain(features, GLOBAL_AVERAGE, Dense("auxiliary/logits", width, classes, he_normal))

    def compute(tensors: Tensors, call: Call) -> Tensors:
        return tensors | {"auxiliary": head(tensors["x"], call)} if call.training else tensors

    return Piece("auxiliary", head.weights, compute)


FAMILY = Family(defaults, build, cntk.run_name, with_fixed_norms)
