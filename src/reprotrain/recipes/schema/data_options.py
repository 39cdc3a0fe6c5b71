"""Options of the built-in transforms: the image presets, mixing, speech frames and video clips.

Each field's `OptionInfo` has what the option changes, and then its help. `MATHS` is the trained
weights. A keyword such as `kind=IMAGES` limits the option to runs that have one of those values.
"""

from typing import Annotated, Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveFloat,
)

from reprotrain.recipes.datasets import LARGE_IMAGES, DataKind
from reprotrain.recipes.schema.fields import (
    IMAGES,
    LISTED,
    LOWER_CASE,
    MATHS,
    VIDEO,
    Frames,
    OptionInfo,
    Proportion,
    Width,
)
from reprotrain.recipes.schema.source_options import SourceOptions

_GRAPHCORE_CROP = ("graphcore",)
_CNTK_CROP = ("side", "area")
_REAL_DATA, _PRESET = (False,), (True,)
# Spelling is grapheme-to-phoneme conversion.
_SPEECH, _SPELLING = (DataKind.SPEECH,), (DataKind.SPELLING,)


class DataOptions(SourceOptions):
    """The options of the data: those of its source, and then those of its transforms."""

    image_size: Annotated[
        int,
        Field(gt=0, le=4096),
        OptionInfo(
            MATHS,
            "Sets the side, in pixels, that image files and video frames are resized to.",
            kind=IMAGES + VIDEO,
        ),
    ]
    normalise_input: Annotated[
        bool,
        OptionInfo(
            MATHS,
            "Divides the pixels by ImageNet's channel deviations, after subtracting its channel "
            "means.",
            dataset=LARGE_IMAGES,
            crop=_GRAPHCORE_CROP,
            uses_preset=_PRESET,
        ),
    ] = False
    raw_pixels: Annotated[
        bool,
        OptionInfo(
            MATHS,
            "Gives the model pixels from 0 to 255, with no mean subtracted and no standardisation.",
            kind=IMAGES,
            crop=_GRAPHCORE_CROP,
            uses_preset=_PRESET,
        ),
    ] = False
    eight_bit_io: Annotated[
        bool,
        OptionInfo(
            MATHS,
            "Truncates resized pixels to 8 bits before they are sent to the device.",
            dataset=LARGE_IMAGES,
            uses_preset=_PRESET,
        ),
    ] = False
    mirror: Annotated[
        bool,
        OptionInfo(
            MATHS,
            "Mirrors half of the training images or clips from left to right.",
            kind=(*IMAGES, *VIDEO),
            uses_preset=_PRESET,
        ),
    ] = True
    train_with_valid_preprocessing: Annotated[
        bool,
        OptionInfo(
            MATHS,
            "Switches augmentation off, so that training samples are transformed as validation "
            "samples are.",
            kind=IMAGES + VIDEO,
        ),
    ] = False
    fused_preprocessing: Annotated[
        bool,
        OptionInfo(
            MATHS,
            "Appends a fourth input channel of zeros to each image.",
            dataset=LARGE_IMAGES,
            crop=_GRAPHCORE_CROP,
            uses_preset=_PRESET,
        ),
    ] = False
    validation_crop_share: Annotated[
        float,
        Field(ge=0.25, le=1),
        OptionInfo(
            MATHS,
            "Sets the share of an image's short side that the centre crop keeps in evaluation.",
            dataset=LARGE_IMAGES,
            uses_preset=_PRESET,
        ),
    ] = 0.875
    resize_method: Annotated[
        Literal["tf1_bilinear", "bilinear", "bicubic"],
        LOWER_CASE,
        OptionInfo(
            MATHS,
            "Chooses the interpolation that resizes images. All but tf1_bilinear antialias.",
            dataset=LARGE_IMAGES,
            crop=_GRAPHCORE_CROP,
            uses_preset=_PRESET,
        ),
    ] = "tf1_bilinear"
    crop: Annotated[
        Literal["graphcore", "side", "area"],
        LOWER_CASE,
        OptionInfo(
            MATHS,
            "Chooses Graphcore's image transforms, or CNTK's with a crop that is drawn by its "
            "side or by its area.",
            kind=IMAGES,
            uses_preset=_PRESET,
        ),
    ] = "graphcore"
    crop_range: Annotated[
        tuple[Proportion, ...],
        LISTED,
        OptionInfo(
            MATHS,
            "Gives the least and the greatest share of an image's side or area that a random crop "
            "keeps.",
            crop=_CNTK_CROP,
            uses_preset=_PRESET,
        ),
    ] = (0.8, 0.8)
    colour_jitter: Annotated[
        bool,
        OptionInfo(
            MATHS,
            "Varies the contrast, brightness and saturation of training images at random.",
            dataset=LARGE_IMAGES,
            crop=_CNTK_CROP,
            uses_preset=_PRESET,
        ),
    ] = False
    pixel_mean: Annotated[
        tuple[NonNegativeFloat, ...],
        LISTED,
        OptionInfo(
            MATHS,
            "Gives the values, from 0 to 255, that are subtracted from red, green and blue. One "
            "value serves all three.",
            dataset=LARGE_IMAGES,
            crop=_CNTK_CROP,
            uses_preset=_PRESET,
        ),
    ] = (124, 117, 104)
    pixel_scale: Annotated[
        PositiveFloat,
        OptionInfo(
            MATHS,
            "Multiplies the pixels by this factor, after the mean is subtracted.",
            crop=_CNTK_CROP,
            uses_preset=_PRESET,
        ),
    ] = 1.0
    mixup_alpha: Annotated[
        NonNegativeFloat,
        OptionInfo(
            MATHS,
            "Sets the parameter of the Beta distribution from which mixup draws its weights. 0 "
            "switches mixup off.",
            kind=IMAGES,
            generated_data=_REAL_DATA,
        ),
    ] = 0.0
    cutmix_lambda: Annotated[
        Proportion,
        OptionInfo(
            MATHS,
            "Sets the share of an image's area that cutmix keeps. 1 switches cutmix off.",
            kind=IMAGES,
            generated_data=_REAL_DATA,
        ),
    ] = 1.0
    cutmix_version: Annotated[
        int,
        Field(ge=1, le=2),
        OptionInfo(
            MATHS,
            "Chooses the size of cutmix's box: version 1 draws it at random, and version 2 fixes "
            "it by cutmix_lambda.",
            kind=IMAGES,
            generated_data=_REAL_DATA,
        ),
    ] = 1
    context_frames: Annotated[
        int,
        Field(ge=0, le=64),
        OptionInfo(
            MATHS,
            "Sets how many neighbouring frames on each side are appended to a frame's features.",
            kind=_SPEECH,
        ),
    ] = 2
    truncation_length: Annotated[
        Width,
        OptionInfo(
            MATHS,
            "Sets the number of frames in truncated backpropagation through time.",
            kind=_SPEECH,
        ),
    ] = 250
    standardise_features: Annotated[
        bool,
        OptionInfo(
            MATHS,
            "Standardises each feature by its mean and standard deviation over the training "
            "frames.",
            kind=_SPEECH,
        ),
    ] = False
    shuffle: Annotated[
        bool,
        OptionInfo(
            MATHS,
            "Shuffles the samples anew for each epoch. Without it, they come in the stored order.",
            kind=IMAGES + _SPELLING,
        ),
    ] = True
    frames: Annotated[
        Frames,
        OptionInfo(MATHS, "Sets how many frames are taken from each clip.", kind=VIDEO),
    ] = 1
    validation_frames: Annotated[
        Frames | None,
        OptionInfo(
            MATHS,
            "Sets how many frames are taken from each clip in evaluation, where it overrides "
            "frames.",
            kind=VIDEO,
        ),
    ] = None
    caption_tokens: Annotated[
        int,
        Field(ge=3, le=512),
        OptionInfo(MATHS, "Sets the number of tokens that longer captions are cut to.", kind=VIDEO),
    ] = 64
    least_crop_area: Annotated[
        float,
        Field(gt=0, le=1),
        OptionInfo(
            MATHS, "Sets the least share of a frame's area that a random crop keeps.", kind=VIDEO
        ),
    ] = 0.5
