"""Options of the built-in transforms: the image presets, mixing, speech frames and video clips."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat

from reprotrain.recipes.datasets import IMAGENET_DEVIATION, IMAGENET_MEAN, DataKind
from reprotrain.recipes.schema.fields import (
    IMAGES,
    LISTED,
    LOWER_CASE,
    MATHS,
    VIDEO,
    Frames,
    Only,
    Proportion,
    Width,
)
from reprotrain.recipes.schema.source_options import SourceOptions

_GRAPHCORE_CROP = ("graphcore",)
_CNTK_CROP = ("side", "area")
_REAL_DATA, _PRESET, _LARGE = (False,), (True,), (True,)
_RESIZING = Only(large_images=_LARGE, crop=_GRAPHCORE_CROP, uses_preset=_PRESET)
_NORMALISING = Only(**_RESIZING.needs, normalise_input=(True,))
_EACH_COLOUR = Field(min_length=3, max_length=3)
# Spelling is grapheme-to-phoneme conversion.
_SPEECH, _SPELLING = (DataKind.SPEECH,), (DataKind.SPELLING,)


class DataOptions(SourceOptions):
    """The options of the data: those of its source, and then those of its transforms."""

    image_size: Annotated[int, Field(gt=0, le=4096), MATHS, Only(kind=IMAGES + VIDEO)]
    """Sets the side, in pixels, that image files and video frames are resized to."""

    resize_arrays: Annotated[
        bool, MATHS, Only(source=("pixel arrays",), model=("resnet", "vit"))
    ] = False
    """Treats stored pixels as image files are treated: they become RGB, are resized to image_size,
    and get ImageNet's models and transforms. Pretrained models switch it on."""

    normalise_input: Annotated[bool, MATHS, _RESIZING] = False
    """Scales the pixels to run from 0 to 1, subtracts input_mean, and divides by
    input_deviation."""

    input_mean: Annotated[tuple[Proportion, ...], _EACH_COLOUR, LISTED, MATHS, _NORMALISING] = (
        IMAGENET_MEAN
    )
    """Gives the means of red, green and blue."""

    input_deviation: Annotated[
        tuple[PositiveFloat, ...], _EACH_COLOUR, LISTED, MATHS, _NORMALISING
    ] = IMAGENET_DEVIATION
    """Gives the standard deviations of red, green and blue."""

    raw_pixels: Annotated[
        bool, MATHS, Only(kind=IMAGES, crop=_GRAPHCORE_CROP, uses_preset=_PRESET)
    ] = False
    """Gives the model pixels from 0 to 255, with no mean subtracted and no standardisation."""

    eight_bit_io: Annotated[bool, MATHS, Only(large_images=_LARGE, uses_preset=_PRESET)] = False
    """Truncates resized pixels to 8 bits before they are sent to the device."""

    mirror: Annotated[bool, MATHS, Only(kind=(*IMAGES, *VIDEO), uses_preset=_PRESET)] = True
    """Mirrors half of the training images or clips from left to right."""

    train_with_valid_preprocessing: Annotated[bool, MATHS, Only(kind=IMAGES + VIDEO)] = False
    """Switches augmentation off, so that training samples are transformed as validation samples
    are."""

    fused_preprocessing: Annotated[bool, MATHS, _RESIZING] = False
    """Appends a fourth input channel of zeros to each image."""

    validation_crop_share: Annotated[
        float, Field(ge=0.25, le=1), MATHS, Only(large_images=_LARGE, uses_preset=_PRESET)
    ] = 0.875
    """Sets the share of an image's short side that the centre crop keeps in evaluation."""

    keep_proportions: Annotated[bool, MATHS, _RESIZING] = True
    """Keeps an image's proportions in evaluation. Without it, both sides are resized alike to the
    length that the short side would get."""

    resize_method: Annotated[
        Literal["tf1_bilinear", "bilinear", "bicubic", "pillow_bilinear", "pillow_bicubic"],
        LOWER_CASE,
        MATHS,
        _RESIZING,
    ] = "tf1_bilinear"
    """Chooses the interpolation that resizes images. All but tf1_bilinear antialias, and
    Pillow's round to 8 bits, as that library does."""

    crop: Annotated[
        Literal["graphcore", "side", "area"],
        LOWER_CASE,
        MATHS,
        Only(kind=IMAGES, uses_preset=_PRESET),
    ] = "graphcore"
    """Chooses Graphcore's image transforms, or CNTK's with a crop that is drawn by its side or by
    its area."""

    crop_range: Annotated[
        tuple[Proportion, ...], LISTED, MATHS, Only(crop=_CNTK_CROP, uses_preset=_PRESET)
    ] = (0.8, 0.8)
    """Gives the least and the greatest share of an image's side or area that a random crop
    keeps."""

    colour_jitter: Annotated[
        bool, MATHS, Only(large_images=_LARGE, crop=_CNTK_CROP, uses_preset=_PRESET)
    ] = False
    """Varies the contrast, brightness and saturation of training images at random."""

    pixel_mean: Annotated[
        tuple[NonNegativeFloat, ...],
        LISTED,
        MATHS,
        Only(large_images=_LARGE, crop=_CNTK_CROP, uses_preset=_PRESET),
    ] = (124, 117, 104)
    """Gives the values, from 0 to 255, that are subtracted from red, green and blue. One value
    serves all three."""

    pixel_scale: Annotated[PositiveFloat, MATHS, Only(crop=_CNTK_CROP, uses_preset=_PRESET)] = 1.0
    """Multiplies the pixels by this factor, after the mean is subtracted."""

    mixup_alpha: Annotated[
        NonNegativeFloat, MATHS, Only(kind=IMAGES, generated_data=_REAL_DATA)
    ] = 0.0
    """Sets the parameter of the Beta distribution from which mixup draws its weights. 0 switches
    mixup off."""

    cutmix_lambda: Annotated[Proportion, MATHS, Only(kind=IMAGES, generated_data=_REAL_DATA)] = 1.0
    """Sets the share of an image's area that cutmix keeps. 1 switches cutmix off."""

    cutmix_version: Annotated[
        int, Field(ge=1, le=2), MATHS, Only(kind=IMAGES, generated_data=_REAL_DATA)
    ] = 1
    """Chooses the size of cutmix's box: version 1 draws it at random, and version 2 fixes it by
    cutmix_lambda."""

    context_frames: Annotated[int, Field(ge=0, le=64), MATHS, Only(kind=_SPEECH)] = 2
    """Sets how many neighbouring frames on each side are appended to a frame's features."""

    truncation_length: Annotated[Width, MATHS, Only(kind=_SPEECH)] = 250
    """Sets the number of frames in truncated backpropagation through time."""

    standardise_features: Annotated[bool, MATHS, Only(kind=_SPEECH)] = False
    """Standardises each feature by its mean and standard deviation over the training frames."""

    shuffle: Annotated[bool, MATHS, Only(kind=IMAGES + _SPELLING)] = True
    """Shuffles the samples anew for each epoch. Without it, they come in the stored order."""

    frames: Annotated[Frames, MATHS, Only(kind=VIDEO)] = 1
    """Sets how many frames are taken from each clip."""

    validation_frames: Annotated[Frames | None, MATHS, Only(kind=VIDEO)] = None
    """Sets how many frames are taken from each clip in evaluation, where it overrides frames."""

    caption_tokens: Annotated[int, Field(ge=3, le=512), MATHS, Only(kind=VIDEO)] = 64
    """Sets the number of tokens that longer captions are cut to."""

    least_crop_area: Annotated[float, Field(gt=0, le=1), MATHS, Only(kind=VIDEO)] = 0.5
    """Sets the least share of a frame's area that a random crop keeps."""
