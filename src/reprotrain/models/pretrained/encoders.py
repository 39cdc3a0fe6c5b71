"""A published ViT's and DistilBERT's weights, under the names of Frozen in Time's encoders.

Frozen in Time is a text-video retrieval model. Its video encoder is a ViT with attention over time
added, and its text encoder is a DistilBERT. A `source` is a model's name on Hugging Face, or a
folder with its files.
"""

from collections.abc import Sequence

import numpy as np

from reprotrain.base.arrays import Arrays
from reprotrain.base.hub import PretrainedTensors

# Our name for a layer, and then its names in transformers and in timm. Our "summary" is the class
# token, "places" the position embeddings, and "space/merge" the output projection of attention.
_VIT_NAMES = {
    "summary": ("embeddings.cls_token", "cls_token"),
    "places": ("embeddings.position_embeddings", "pos_embed"),
    "patches": ("embeddings.patch_embeddings.projection", "patch_embed.proj"),
    "block": ("encoder.layer", "blocks"),
    "space/norm": ("layernorm_before", "norm1"),
    "space/merge": ("attention.output.dense", "attn.proj"),
    "mlp/norm": ("layernorm_after", "norm2"),
    "mlp/expand": ("intermediate.dense", "mlp.fc1"),
    "mlp/reduce": ("output.dense", "mlp.fc2"),
    "norm": ("layernorm", "norm"),
}


def vit_weights(source: str, blocks: int) -> Arrays:
    """The video encoder's weights from the first `blocks` blocks of a ViT.

    A ViT has none for attention over time, or for the temporal position embeddings.
    """
    theirs = PretrainedTensors(source, prefix="vit.")
    from_timm = "cls_token" in theirs
    name = {part: names[from_timm] for part, names in _VIT_NAMES.items()}
    arrays = {f"video/embedding/{part}": theirs[name[part]][0] for part in ("summary", "places")}
    arrays |= theirs.dense(name["patches"], "video/embedding")
    for number in range(blocks):
        layer, ours = f"{name['block']}.{number}", f"video/{number}"
        separate = [f"{layer}.attention.attention.{part}" for part in ("query", "key", "value")]
        projections = [f"{layer}.attn.qkv"] if from_timm else separate
        arrays |= joined_projections(theirs, projections, f"{ours}/space/qkv")
        for part in ("space/norm", "mlp/norm"):
            arrays |= theirs.norm(f"{layer}.{name[part]}", f"{ours}/{part}")
        for part in ("space/merge", "mlp/expand", "mlp/reduce"):
            arrays |= theirs.dense(f"{layer}.{name[part]}", f"{ours}/{part}")
    return arrays | theirs.norm(name["norm"], "video/norm")


def distilbert_weights(source: str, layers: int) -> Arrays:
    """The text encoder's weights from the first `layers` layers of a DistilBERT."""
    theirs = PretrainedTensors(source, prefix="distilbert.")
    arrays = theirs.norm("embeddings.LayerNorm", "text/embedding/norm") | {
        "text/embedding/words": theirs["embeddings.word_embeddings.weight"],
        "text/embedding/positions": theirs["embeddings.position_embeddings.weight"],
    }
    for number in range(layers):
        layer, ours = f"transformer.layer.{number}", f"text/{number}"
        projections = [f"{layer}.attention.{part}_lin" for part in "qkv"]
        arrays |= joined_projections(theirs, projections, f"{ours}/qkv")
        arrays |= theirs.dense(f"{layer}.attention.out_lin", f"{ours}/merge")
        arrays |= theirs.norm(f"{layer}.sa_layer_norm", f"{ours}/norm1")
        arrays |= theirs.dense(f"{layer}.ffn.lin1", f"{ours}/mlp/expand")
        arrays |= theirs.dense(f"{layer}.ffn.lin2", f"{ours}/mlp/reduce")
        arrays |= theirs.norm(f"{layer}.output_layer_norm", f"{ours}/norm2")
    return arrays


def joined_projections(theirs: PretrainedTensors, layers: Sequence[str], ours: str) -> Arrays:
    """Separate query, key and value `layers`, joined into our one dense layer `ours`."""
    parts = [theirs.dense(layer, ours) for layer in layers]
    return {name: np.concatenate([part[name] for part in parts], -1) for name in parts[0]}
