"""Options that shape the model."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat

from reprotrain.base.documents import Record
from reprotrain.recipes.datasets import LARGE_IMAGES
from reprotrain.recipes.schema.fields import (
    IMAGES,
    LOWER_CASE,
    MATHS,
    NUMBER_OR_NAME,
    VIDEO,
    Count,
    Frames,
    Multiplier,
    OptionInfo,
    Probability,
    Proportion,
    Width,
)

_FAMILY_OR_FUNCTION = BeforeValidator(
    lambda name: name.lower() if isinstance(name, str) and ":" not in name else name
)
_RESNEXT = ("resnext",)
_EFFICIENTNET = ("efficientnet",)
_FROZEN = ("frozen_in_time",)


class ModelOptions(Record):
    model: Annotated[
        str,
        _FAMILY_OR_FUNCTION,
        OptionInfo(MATHS, "A family, or your module:function; else by the data"),
    ] = "resnet"
    model_size: Annotated[
        int | str, NUMBER_OR_NAME, OptionInfo(MATHS, "Depth, an LSTM's width, or a name")
    ]
    resnet_variant: Annotated[
        Literal["graphcore", "torchvision"],
        LOWER_CASE,
        OptionInfo(MATHS, "Whose padding and shortcuts", model=("resnet",), dataset=LARGE_IMAGES),
    ] = "graphcore"
    batch_norm: Annotated[bool, OptionInfo(MATHS, "Use batch norm", kind=IMAGES)]
    group_norm: Annotated[bool, OptionInfo(MATHS, "Use group norm", kind=IMAGES)]
    groups: Annotated[Count, OptionInfo(MATHS, "Groups of a group norm", group_norm=(True,))]
    BN_decay: Annotated[
        Proportion, OptionInfo(MATHS, "Momentum of the moving statistics", batch_norm=(True,))
    ] = 0.97
    BN_span: Annotated[
        Count, OptionInfo(MATHS, "Replicas that pool their batch statistics", batch_norm=(True,))
    ] = 1
    dropout_rate: Annotated[
        Probability,
        OptionInfo(MATHS, "Before the classifier, or in DistilBERT", kind=IMAGES + VIDEO),
    ] = 0.0
    group_dim: Annotated[
        Width, OptionInfo(MATHS, "Channels in a convolution group", model=_RESNEXT + _EFFICIENTNET)
    ] = 1
    convolution_groups: Annotated[Width, OptionInfo(MATHS, "Cardinality", model=_RESNEXT)] = 32
    widenet: Annotated[
        bool, OptionInfo(MATHS, "Four times the outer widths on small images", model=_RESNEXT)
    ] = False
    use_bypass: Annotated[bool, OptionInfo(MATHS, "Residual links", model=("squeezenet",))] = False
    expand_ratio: Annotated[
        int,
        Field(gt=0, le=64),
        OptionInfo(MATHS, "Expansion in stages 2 to 7", model=_EFFICIENTNET),
    ] = 6
    use_relu: Annotated[bool, OptionInfo(MATHS, "ReLU in place of swish", model=_EFFICIENTNET)] = (
        False
    )
    se: Annotated[bool, OptionInfo(MATHS, "Squeeze and excite", model=_EFFICIENTNET)] = True
    proxy_norm: Annotated[
        bool, OptionInfo(MATHS, "Normalise activations by a Gaussian proxy", model=_EFFICIENTNET)
    ] = False
    proxy_epsilon: Annotated[
        PositiveFloat,
        OptionInfo(MATHS, "Added to the proxy's variance", model=_EFFICIENTNET, proxy_norm=(True,)),
    ] = 0.03
    norm_epsilon: Annotated[
        PositiveFloat, OptionInfo(MATHS, "Added to a norm's variance", model=_EFFICIENTNET)
    ] = 1e-3
    block_survival_prob: Annotated[
        Proportion,
        OptionInfo(MATHS, "Stochastic depth: survival at the far end", model=_EFFICIENTNET),
    ] = 0.8
    width_coefficient: Annotated[
        Multiplier | None, OptionInfo(MATHS, "Scales widths; by size", model=_EFFICIENTNET)
    ] = None
    depth_coefficient: Annotated[
        Multiplier | None, OptionInfo(MATHS, "Scales repeats; by size", model=_EFFICIENTNET)
    ] = None
    depth_divisor: Annotated[
        Width, OptionInfo(MATHS, "Widths are multiples of this", model=_EFFICIENTNET)
    ] = 8
    top_width: Annotated[
        Width, OptionInfo(MATHS, "Last convolution's width before scaling", model=_EFFICIENTNET)
    ] = 1280
    auxiliary_loss_weight: Annotated[
        NonNegativeFloat,
        OptionInfo(MATHS, "Weight of the second head's loss", model=("inception_v3",)),
    ] = 0.3
    attention_window: Annotated[
        Width, OptionInfo(MATHS, "The last letters that attention sees", model=("seq2seq",))
    ] = 20
    patch_size: Annotated[Width, OptionInfo(MATHS, "Side of a patch in pixels", model=_FROZEN)] = 32
    max_frames: Annotated[
        Frames, OptionInfo(MATHS, "Rows of the temporal table", model=_FROZEN)
    ] = 4
    time_init: Annotated[
        Literal["random", "zeros"],
        LOWER_CASE,
        OptionInfo(MATHS, "How time attention starts; at zeros, a frame sees a ViT", model=_FROZEN),
    ] = "random"
    load_temporal_fix: Annotated[
        Literal["zeros", "interp", "bilinear"],
        LOWER_CASE,
        OptionInfo(MATHS, "How init_path's temporal table is lengthened", model=_FROZEN),
    ] = "zeros"
    text_model: Annotated[
        str | None,
        OptionInfo(MATHS, "DistilBERT whose vocabulary and weights start the text", model=_FROZEN),
    ] = None
    video_model: Annotated[
        str | None, OptionInfo(MATHS, "ViT whose weights start the video encoder", model=_FROZEN)
    ] = None
