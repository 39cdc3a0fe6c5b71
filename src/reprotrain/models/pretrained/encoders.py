"""A published ViT's and DistilBERT's weights, under the names of Frozen in Time's encoders.

Frozen in Time is a text-video retrieval model. Its video encoder is a ViT with attention over time
added, and its text encoder is a DistilBERT. A `source` is a model's name on Hugging Face, or a
folder with its files.
"""

import re

from reprotrain.base.arrays import Arrays
from reprotrain.base.hub import PretrainedTensors, unloadable
from reprotrain.models.pretrained.transformers_vit import encoder_weights, joined_projections

# The parts of a ViT's names that the video encoder has other words for.
_IN_VIDEO = {"blocks/": "", "attention": "space", "class_token": "summary", "positions": "places"}


def vit_weights(source: str, blocks: int) -> Arrays:
    """The video encoder's weights from the first `blocks` blocks of a ViT.

    A ViT has none for attention over time, or for the temporal position embeddings.
    """
    arrays = encoder_weights(PretrainedTensors(source, prefix="vit."), blocks)
    if "blocks/0/mlp/scale" in arrays:
        raise unloadable(source, "is a DINOv2, whose layer scales the video encoder lacks")
    return {
        "video/" + re.sub("|".join(_IN_VIDEO), lambda part: _IN_VIDEO[part[0]], name): value
        for name, value in arrays.items()
    }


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
