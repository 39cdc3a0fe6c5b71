"""The vision transformer (Dosovitskiy et al., 2021), and with `layer_scale` that of DINOv2.

Its features are the class token after the last norm. In weights' names, "merge" is the output
projection of attention. Frozen in Time's video encoder is made of the same layers.
"""

from collections.abc import Sequence

import tensorflow as tf

from reprotrain.base.arrays import Arrays
from reprotrain.base.errors import InputError
from reprotrain.models.family import (
    Family,
    batch_tag,
    has_large_images,
    input_shape,
    precision_tag,
    with_fixed_norms,
)
from reprotrain.models.layers import (
    LINEAR,
    Apply,
    Bias,
    Chain,
    Conv,
    Dense,
    Dropout,
    LayerNorm,
    ScaledDense,
    attend,
    feed_forward,
    join_heads,
    truncated_normal,
)
from reprotrain.models.piece import Call, Layer, Model, Role, Weight, layer_piece, weights_of
from reprotrain.models.pretrained.architectures import published_settings, published_weights
from reprotrain.models.pretrained.transformers_vit import POSITIONS, VitSize, resized_positions
from reprotrain.recipes.datasets import DataSummary
from reprotrain.recipes.options import Options
from reprotrain.recipes.settings import Settings

SMALL = truncated_normal(0.02)
_PASSED_ON = {
    *("model", "model_size", "patch_size", "norm_epsilon", "layer_scale", "position_offset"),
    *("image_size", "validation_crop_share", "keep_proportions", "resize_method"),
    *("normalise_input", "input_mean", "input_deviation", "resize_arrays"),
}


def defaults(settings: Settings) -> Settings:
    """The defaults of a ViT: AdamW on a cosine, at a lower rate if it has starting weights."""
    is_large = has_large_images(settings)
    rate = 5e-5 if settings.get("init_path") else 5e-4
    return {
        "model_size": "small" if is_large else "tiny",
        "patch_size": 16 if is_large else 4,
        "norm_epsilon": 1e-6,
        "batch_norm": False,
        "group_norm": False,
        "groups": 1,
        "micro_batch_size": 32,
        "epochs": 10 if settings.get("init_path") else 100,
        "optimiser": "AdamW",
        "weight_decay": 0.05,
        "base_learning_rate_exponent": None,
        "abs_learning_rate": None if "base_learning_rate_exponent" in settings else rate,
        "lr_schedule": "cosine",
        "precision": "32.32",
    }


def patch_count(patch_size: int, *sides: int) -> int:
    """The number of patches in an image of two `sides`, which they must tile."""
    for side in sides:
        if side % patch_size:
            lower = max(side // patch_size, 1) * patch_size
            raise InputError(
                f"patch_size = {patch_size} does not divide image_size = {side}, as it does "
                f"{lower} and {lower + patch_size}"
            )
    return sides[0] * sides[1] // patch_size**2


def patch_projection(name: str, channels: int, width: int, side: int) -> Layer:
    """The linear map of each patch, which gives (sample, row, column, channel)."""
    conv = Conv(name, channels, width, side, LINEAR, stride=side, padding="VALID")
    return Chain(conv, Bias(name, width))


def class_token_norm(name: str, width: int, epsilon: float) -> Layer:
    """From all tokens to the features: the first token, normalised."""
    return Chain(Apply(lambda x: x[:, 0]), LayerNorm(name, width, epsilon))


class _PatchEmbedding:
    """An image as tokens with their positions: the class token, and then the patches by rows."""

    def __init__(self, shape: tuple[int, ...], width: int, patch_size: int) -> None:
        self._count = patch_count(patch_size, *shape[:2])
        self._patches = patch_projection("embedding", shape[2], width, patch_size)
        # As biases they escape weight decay, as they do in timm.
        self._tables = (
            Weight("embedding/class_token", (1, width), Role.BIAS, SMALL),
            Weight(POSITIONS, (1 + self._count, width), Role.BIAS, SMALL),
        )
        self.weights = (*self._patches.weights, *self._tables)

    def __call__(self, x: tf.Tensor, call: Call) -> tf.Tensor:
        token, positions = (call.read(table, x.dtype) for table in self._tables)
        patches = tf.reshape(self._patches(x, call), (-1, self._count, token.shape[1]))
        offsets = tf.concat([token + positions[:1], positions[1:]], 0)
        return tf.pad(patches, [(0, 0), (1, 0), (0, 0)]) + offsets


class _EncoderBlock:
    """Attention and an MLP, each after a norm. The `last` block computes only the class token.

    Within it, each token is a row of one matrix: oneDNN fuses nothing across a reshape.
    """

    def __init__(self, name: str, size: VitSize, options: Options, last: bool) -> None:
        width, epsilon, scaled = size.width, options.norm_epsilon, options.layer_scale
        self._heads, self._last = size.heads, last
        self._norm = LayerNorm(f"{name}/attention/norm", width, epsilon)
        self._project = Dense(f"{name}/attention/qkv", width, 3 * width, LINEAR)
        merge = Dense(f"{name}/attention/merge", width, width, LINEAR)
        self._merge: Layer = ScaledDense(merge, f"{name}/attention") if scaled else merge
        self._mlp = Chain(
            LayerNorm(f"{name}/mlp/norm", width, epsilon),
            feed_forward(f"{name}/mlp", width, size.mlp_width, scaled),
        )
        self.weights = weights_of((self._norm, self._project, self._merge, self._mlp))

    def __call__(self, x: tf.Tensor, call: Call) -> tf.Tensor:
        normalised, width = self._norm(x, call), x.shape[2]
        x, asking = (x[:, :1], normalised[:, :1]) if self._last else (x, normalised)
        parts = self._projected((asking, normalised, normalised), call)
        mixed = tf.reshape(join_heads(attend(parts, call)), (-1, width))
        rows = self._merge(mixed, call) + tf.reshape(x, (-1, width))
        return tf.reshape(self._mlp(rows, call) + rows, (-1, *x.shape[1:]))

    def _projected(self, inputs: Sequence[tf.Tensor], call: Call) -> list[tf.Tensor]:
        """What `split_heads` gives, but by cutting and scaling the kernel, which is smaller."""
        kernels, biases = (tf.split(call.read(weight), 3, -1) for weight in self._project.weights)
        width, parts = inputs[0].shape[2], []
        channels = width // self._heads
        for x, *pair, factor in zip(inputs, kernels, biases, (channels**-0.5, 1, 1), strict=True):
            kernel, bias = (tf.cast(weight * factor, x.dtype) for weight in pair)
            rows = tf.nn.bias_add(tf.reshape(x, (-1, width)) @ kernel, bias)
            by_head = tf.reshape(rows, (-1, x.shape[1], self._heads, channels))
            parts.append(tf.transpose(by_head, (0, 2, 1, 3)))
        return parts


def build(options: Options, data: DataSummary) -> Model:
    """The ViT of `model_size`, whose last piece is a dense layer on its features."""
    size, shape = VitSize.of(options.model_size), input_shape(options, data)
    layers: dict[str, Layer] = {"embedding": _PatchEmbedding(shape, size.width, options.patch_size)}
    for number in range(size.depth):
        name = f"blocks/{number}"
        layers[name] = _EncoderBlock(name, size, options, last=number == size.depth - 1)
    layers["norm"] = class_token_norm("norm", size.width, options.norm_epsilon)
    # A new head starts near zero, so that its first gradients do not disturb pretrained features.
    head = Dense("head", size.width, data.class_count, truncated_normal(0.002))
    layers["head"] = Chain(Dropout("dropout", options.dropout_rate), head)
    pieces = tuple(layer_piece(name, layer) for name, layer in layers.items())
    return Model(pieces, frozenset({Role.NORM, Role.BIAS}), can_fuse=True)


def pretrained(options: Options) -> Arrays:
    """The weights of the ViT or DINOv2 that `init_path` names, or none without one."""
    if not options.init_path:
        return {}
    # No weight's shape shows the number of heads.
    size = VitSize.of(published_settings(options.init_path)["model_size"])
    if size != VitSize.of(options.model_size):
        raise InputError(f"model_size is {options.model_size}, but {options.init_path} is {size}")
    return inherit(options, published_weights(options.init_path))


def inherit(options: Options, arrays: Arrays) -> Arrays:
    """Starting weights, with their position embeddings resized for `image_size`."""
    if POSITIONS not in arrays or not options.large_images:
        return arrays
    side = options.image_size // options.patch_size
    return arrays | {POSITIONS: resized_positions(arrays[POSITIONS], side, options.position_offset)}


def passed_on(options: Options) -> Settings:
    """The options to save with the weights, for later runs: architecture and preprocessing."""
    passed = options.model_dump(mode="json", include=_PASSED_ON)
    if not options.large_images:
        del passed["image_size"]
    return passed | {"resize_arrays": options.large_images}


def run_name(options: Options) -> str:
    """The start of a run folder's name, such as `ViT_small_14_bs32_32.32`."""
    tags = (options.model_size, options.patch_size, batch_tag(options), precision_tag(options))
    return "_".join(map(str, ("ViT", *tags)))


FAMILY = Family(
    defaults,
    build,
    run_name,
    with_fixed_norms,
    pretrained=pretrained,
    inherit=inherit,
    passed_on=passed_on,
)
