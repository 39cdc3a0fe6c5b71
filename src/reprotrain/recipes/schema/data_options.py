"""Options that say which data is read, and how it is transformed."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from reprotrain.base.documents import Record
from reprotrain.recipes import datasets
from reprotrain.recipes.datasets import LARGE_IMAGES, DataKind
from reprotrain.recipes.schema.fields import (
    IMAGES,
    LISTED,
    LOWER_CASE,
    MATHS,
    RUN,
    VIDEO,
    Frames,
    HeldOutShare,
    OptionInfo,
    Proportion,
    Seed,
    Width,
)

_GRAPHCORE_CROP = ("graphcore",)
_CNTK_CROP = ("side", "area")
_REAL_DATA = (False,)
_FILES = ("files",)
_DECODED = (*LARGE_IMAGES, *datasets.VIDEO)
_SPEECH, _SPELLING = (DataKind.SPEECH,), (DataKind.SPELLING,)


class DataOptions(Record):
    dataset: Annotated[
        str, LOWER_CASE, OptionInfo(MATHS, "A known dataset, else read off the data")
    ]
    data_dir: Annotated[str | None, OptionInfo(RUN, "Folder, archive or CSV ($DATA_DIR)")] = None
    generated_data: Annotated[bool, OptionInfo(MATHS, "Repeat one random example")] = False
    validation_share: Annotated[
        HeldOutShare | None,
        OptionInfo(RUN, "Held out where there is no validation set; images allow 1", source=_FILES),
    ] = None
    split_seed: Annotated[Seed, OptionInfo(RUN, "Seed of that split", source=_FILES)] = 0
    skip_broken: Annotated[
        bool, OptionInfo(RUN, "Leave out and count unreadable files", dataset=_DECODED)
    ] = False
    label_offset: Annotated[
        NonNegativeInt | None,
        OptionInfo(
            RUN, "First class's number; else 1 in TFRecords, 0 in text", dataset=LARGE_IMAGES
        ),
    ] = None
    image_size: Annotated[
        int,
        Field(gt=0, le=4096),
        OptionInfo(MATHS, "Side that files are resized to", kind=IMAGES + VIDEO),
    ]
    normalise_input: Annotated[
        bool,
        OptionInfo(
            MATHS,
            "Divide by the channel deviations too",
            dataset=LARGE_IMAGES,
            crop=_GRAPHCORE_CROP,
        ),
    ] = False
    raw_pixels: Annotated[
        bool,
        OptionInfo(MATHS, "Hand the model pixels from 0 to 255", kind=IMAGES, crop=_GRAPHCORE_CROP),
    ] = False
    eight_bit_io: Annotated[
        bool, OptionInfo(MATHS, "Truncate resized pixels to 8 bits", dataset=LARGE_IMAGES)
    ] = False
    train_with_valid_preprocessing: Annotated[
        bool, OptionInfo(MATHS, "Do not augment", kind=IMAGES + VIDEO)
    ] = False
    fused_preprocessing: Annotated[
        bool,
        OptionInfo(
            MATHS, "Add a fourth input channel of zeros", dataset=LARGE_IMAGES, crop=_GRAPHCORE_CROP
        ),
    ] = False
    validation_crop_share: Annotated[
        float,
        Field(ge=0.25, le=1),
        OptionInfo(MATHS, "Share of the short side that evaluation keeps", dataset=LARGE_IMAGES),
    ] = 0.875
    resize_method: Annotated[
        Literal["tf1_bilinear", "bilinear", "bicubic"],
        LOWER_CASE,
        OptionInfo(
            MATHS,
            "Interpolation; all but the first antialias",
            dataset=LARGE_IMAGES,
            crop=_GRAPHCORE_CROP,
        ),
    ] = "tf1_bilinear"
    crop: Annotated[
        Literal["graphcore", "side", "area"],
        LOWER_CASE,
        OptionInfo(MATHS, "Graphcore's transforms, or CNTK's with this kind of crop", kind=IMAGES),
    ] = "graphcore"
    crop_range: Annotated[
        tuple[Proportion, ...],
        LISTED,
        OptionInfo(MATHS, "Least and most of the side or area", crop=_CNTK_CROP),
    ] = (0.8, 0.8)
    colour_jitter: Annotated[
        bool,
        OptionInfo(
            MATHS, "Vary contrast, brightness and saturation", dataset=LARGE_IMAGES, crop=_CNTK_CROP
        ),
    ] = False
    pixel_mean: Annotated[
        tuple[NonNegativeFloat, ...],
        LISTED,
        OptionInfo(MATHS, "Subtracted from R, G and B", dataset=LARGE_IMAGES, crop=_CNTK_CROP),
    ] = (124, 117, 104)
    pixel_scale: Annotated[
        PositiveFloat, OptionInfo(MATHS, "Factor on pixels after the mean", crop=_CNTK_CROP)
    ] = 1.0
    mixup_alpha: Annotated[
        NonNegativeFloat,
        OptionInfo(
            MATHS, "Mixup's Beta parameter; 0 is off", kind=IMAGES, generated_data=_REAL_DATA
        ),
    ] = 0.0
    cutmix_lambda: Annotated[
        Proportion,
        OptionInfo(
            MATHS, "Share that cutmix keeps; 1 is off", kind=IMAGES, generated_data=_REAL_DATA
        ),
    ] = 1.0
    cutmix_version: Annotated[
        int,
        Field(ge=1, le=2),
        OptionInfo(
            MATHS, "1 draws the box's size, 2 fixes it", kind=IMAGES, generated_data=_REAL_DATA
        ),
    ] = 1
    context_frames: Annotated[
        int, Field(ge=0, le=64), OptionInfo(MATHS, "Frames joined on each side", kind=_SPEECH)
    ] = 2
    truncation_length: Annotated[
        Width, OptionInfo(MATHS, "Frames that a gradient reaches back through", kind=_SPEECH)
    ] = 250
    standardise_features: Annotated[
        bool, OptionInfo(MATHS, "By the training frames' mean and deviation", kind=_SPEECH)
    ] = False
    shuffle: Annotated[
        bool, OptionInfo(MATHS, "Shuffle the words for each pass", kind=_SPELLING)
    ] = True
    frames: Annotated[Frames, OptionInfo(MATHS, "Frames taken from a clip", kind=VIDEO)] = 1
    validation_frames: Annotated[
        Frames | None, OptionInfo(MATHS, "The same in evaluation; else frames", kind=VIDEO)
    ] = None
    caption_tokens: Annotated[
        int, Field(ge=3, le=512), OptionInfo(MATHS, "Length that captions are cut to", kind=VIDEO)
    ] = 64
    least_crop_area: Annotated[
        float,
        Field(gt=0, le=1),
        OptionInfo(MATHS, "Least share of a frame that is kept", kind=VIDEO),
    ] = 0.5
    mirror: Annotated[bool, OptionInfo(MATHS, "Mirror half of the clips", kind=VIDEO)] = True
