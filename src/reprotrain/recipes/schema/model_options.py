"""Options that shape the model.

A field with no default takes that of the model's family.
"""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat

from reprotrain.recipes.schema.fields import (
    IMAGES,
    LOWER_CASE,
    MATHS,
    NUMBER_OR_NAME,
    VIDEO,
    Count,
    Frames,
    Multiplier,
    Only,
    OptionGroup,
    Probability,
    Proportion,
    Width,
)

# A family's name may be in any letter case. A user's module:function keeps its own.
_FAMILY_OR_FUNCTION = BeforeValidator(
    lambda name: name.lower() if isinstance(name, str) and ":" not in name else name
)
_RESNEXT = ("resnext",)
_EFFICIENTNET = ("efficientnet",)
_FROZEN_IN_TIME = ("frozen_in_time",)
_VIT = ("vit",)


class ModelOptions(OptionGroup):
    """The options of the model's architecture."""

    model: Annotated[str, _FAMILY_OR_FUNCTION, MATHS] = "resnet"
    """Names the model: a built-in family, or your own module:function. Speech, pronunciation and
    video data each have a default model of their own."""

    model_size: Annotated[int | str, NUMBER_OR_NAME, MATHS]
    """Sets the model's size: a depth, an LSTM's width, or a name such as B0. A ViT's is a
    name such as small, or its width, depth, heads and MLP's width, as in 384x12x6x1536."""

    resnet_variant: Annotated[
        Literal["graphcore", "torchvision"],
        LOWER_CASE,
        MATHS,
        Only(model=("resnet",), large_images=(True,)),
    ] = "graphcore"
    """Chooses whose padding and shortcuts an ImageNet ResNet has."""

    batch_norm: Annotated[bool, MATHS, Only(kind=IMAGES)]
    """Normalises with batch norm, and switches group_norm off."""

    group_norm: Annotated[bool, MATHS, Only(kind=IMAGES)]
    """Normalises with group norm, and switches batch_norm off."""

    groups: Annotated[Count, MATHS, Only(group_norm=(True,))]
    """Sets the number of channel groups in each group norm."""

    BN_decay: Annotated[Proportion, MATHS, Only(batch_norm=(True,))] = 0.97
    """Sets the share of batch norm's moving mean and variance that each update keeps."""

    BN_span: Annotated[Count, MATHS, Only(batch_norm=(True,))] = 1
    """Sets how many replicas pool their batch-norm statistics. It is a power of two that divides
    replicas."""

    dropout_rate: Annotated[Probability, MATHS, Only(kind=IMAGES + VIDEO)] = 0.0
    """Sets the probability of dropping a unit before the classifier, or within DistilBERT."""

    group_dim: Annotated[Width, MATHS, Only(model=_RESNEXT + _EFFICIENTNET)] = 1
    """Sets the number of channels in each group of a grouped convolution."""

    convolution_groups: Annotated[Width, MATHS, Only(model=_RESNEXT)] = 32
    """Sets the cardinality: the number of groups in each grouped convolution."""

    widenet: Annotated[bool, MATHS, Only(model=_RESNEXT)] = False
    """Makes the input and output of each block four times as wide on small images."""

    use_bypass: Annotated[bool, MATHS, Only(model=("squeezenet",))] = False
    """Adds residual connections around fire modules."""

    expand_ratio: Annotated[int, Field(gt=0, le=64), MATHS, Only(model=_EFFICIENTNET)] = 6
    """Sets the factor by which the blocks of stages 2 to 7 widen their input."""

    use_relu: Annotated[bool, MATHS, Only(model=_EFFICIENTNET)] = False
    """Uses ReLU as the activation in place of swish."""

    se: Annotated[bool, MATHS, Only(model=_EFFICIENTNET)] = True
    """Gives each block a squeeze-and-excitation layer."""

    proxy_norm: Annotated[bool, MATHS, Only(model=_EFFICIENTNET)] = False
    """Normalises each activation function's output by the statistics that it has on a Gaussian
    proxy."""

    proxy_epsilon: Annotated[
        PositiveFloat, MATHS, Only(model=_EFFICIENTNET, proxy_norm=(True,))
    ] = 0.03
    """Sets the constant that proxy norm adds to the proxy's variance."""

    norm_epsilon: Annotated[PositiveFloat, MATHS, Only(model=_EFFICIENTNET + _VIT)] = 1e-3
    """Sets the constant that each norm layer adds to the variance."""

    block_survival_prob: Annotated[Proportion, MATHS, Only(model=_EFFICIENTNET)] = 0.8
    """Sets stochastic depth: a block's probability of being kept falls linearly from 1 towards this
    value with its depth."""

    width_coefficient: Annotated[Multiplier | None, MATHS, Only(model=_EFFICIENTNET)] = None
    """Multiplies the number of channels of every layer. It overrides the factor that model_size
    gives."""

    depth_coefficient: Annotated[Multiplier | None, MATHS, Only(model=_EFFICIENTNET)] = None
    """Multiplies the number of blocks in every stage. It overrides the factor that model_size
    gives."""

    depth_divisor: Annotated[Width, MATHS, Only(model=_EFFICIENTNET)] = 8
    """Rounds every layer's number of channels to a multiple of this number."""

    top_width: Annotated[Width, MATHS, Only(model=_EFFICIENTNET)] = 1280
    """Sets the number of channels of the last convolution, before width_coefficient scales it."""

    auxiliary_loss_weight: Annotated[NonNegativeFloat, MATHS, Only(model=("inception_v3",))] = 0.3
    """Sets the weight of the auxiliary classifier's loss, where the main loss has weight 1."""

    attention_window: Annotated[Width, MATHS, Only(model=("seq2seq",))] = 20
    """Sets how many letters, counted back from the end of the word, the decoder attends to."""

    patch_size: Annotated[Width, MATHS, Only(model=_VIT + _FROZEN_IN_TIME)] = 32
    """Sets the side, in pixels, of the patches that an image or a frame is cut into."""

    layer_scale: Annotated[bool, MATHS, Only(model=_VIT)] = False
    """Multiplies each channel of each residual branch by a learnt factor, as DINOv2 does."""

    position_offset: Annotated[Probability, MATHS, Only(model=_VIT)] = 0.0
    """Adds this to the number of patches on a side, in the factor by which the position embeddings
    from init_path are resized. It is 0 in transformers, and 0.1 in DINOv2's own code."""

    max_frames: Annotated[Frames, MATHS, Only(model=_FROZEN_IN_TIME)] = 4
    """Sets the number of temporal position embeddings, and so the most frames that a clip can
    have."""

    time_init: Annotated[
        Literal["random", "zeros"], LOWER_CASE, MATHS, Only(model=_FROZEN_IN_TIME)
    ] = "random"
    """Chooses how temporal attention is initialised. With zeros, the model begins as a ViT that
    sees each frame alone."""

    load_temporal_fix: Annotated[
        Literal["zeros", "interp", "bilinear"], LOWER_CASE, MATHS, Only(model=_FROZEN_IN_TIME)
    ] = "zeros"
    """Chooses how the temporal position embeddings from init_path are extended to max_frames."""

    text_model: Annotated[str | None, MATHS, Only(model=_FROZEN_IN_TIME)] = None
    """Names a DistilBERT, on Hugging Face or in a folder, that gives the text encoder its
    vocabulary and first weights."""

    video_model: Annotated[str | None, MATHS, Only(model=_FROZEN_IN_TIME)] = None
    """Names a ViT, on Hugging Face or in a folder, that gives the video encoder its first
    weights."""
