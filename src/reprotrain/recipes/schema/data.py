"""Options that say which data is read, and how it is transformed."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from reprotrain.documents import Record
from reprotrain.recipes import datasets
from reprotrain.recipes.datasets import LARGE_IMAGES, Kind
from reprotrain.recipes.fields import (
    IMAGES,
    LISTED,
    LOWER_CASE,
    MATHS,
    RUN,
    VIDEO,
    About,
    Frames,
    HeldOut,
    Seed,
    Share,
    Width,
)

_GRAPHCORE_CROP = ("graphcore",)
_CNTK_CROP = ("side", "area")
_REAL_DATA = (False,)
_FILES = ("files",)
_DECODED = (*LARGE_IMAGES, *datasets.VIDEO)
_SPEECH, _SPELLING = (Kind.SPEECH,), (Kind.SPELLING,)


class DataOptions(Record):
    dataset: Annotated[str, LOWER_CASE, About(MATHS, "A known dataset, else read off the data")]
    data_dir: Annotated[str | None, About(RUN, "Folder, archive or CSV ($DATA_DIR)")] = None
    generated_data: Annotated[bool, About(MATHS, "Repeat one random example")] = False
    validation_share: Annotated[
        HeldOut | None,
        About(RUN, "Held out where there is no validation set; images allow 1", source=_FILES),
    ] = None
    split_seed: Annotated[Seed, About(RUN, "Seed of that split", source=_FILES)] = 0
    skip_broken: Annotated[
        bool, About(RUN, "Leave out and count unreadable files", dataset=_DECODED)
    ] = False
    label_offset: Annotated[
        NonNegativeInt | None,
        About(RUN, "First class's number; else 1 in TFRecords, 0 in text", dataset=LARGE_IMAGES),
    ] = None
    image_size: Annotated[
        int,
        Field(gt=0, le=4096),
        About(MATHS, "Side that files are resized to", kind=IMAGES + VIDEO),
    ]
    normalise_input: Annotated[
        bool,
        About(
            MATHS,
            "Divide by the channel deviations too",
            dataset=LARGE_IMAGES,
            crop=_GRAPHCORE_CROP,
        ),
    ] = False
    raw_pixels: Annotated[
        bool,
        About(MATHS, "Hand the model pixels from 0 to 255", kind=IMAGES, crop=_GRAPHCORE_CROP),
    ] = False
    eight_bit_io: Annotated[
        bool, About(MATHS, "Truncate resized pixels to 8 bits", dataset=LARGE_IMAGES)
    ] = False
    train_with_valid_preprocessing: Annotated[
        bool, About(MATHS, "Do not augment", kind=IMAGES + VIDEO)
    ] = False
    fused_preprocessing: Annotated[
        bool,
        About(
            MATHS, "Add a fourth input channel of zeros", dataset=LARGE_IMAGES, crop=_GRAPHCORE_CROP
        ),
    ] = False
    validation_crop_share: Annotated[
        float,
        Field(ge=0.25, le=1),
        About(MATHS, "Share of the short side that evaluation keeps", dataset=LARGE_IMAGES),
    ] = 0.875
    resize_method: Annotated[
        Literal["tf1_bilinear", "bilinear", "bicubic"],
        LOWER_CASE,
        About(
            MATHS,
            "Interpolation; all but the first antialias",
            dataset=LARGE_IMAGES,
            crop=_GRAPHCORE_CROP,
        ),
    ] = "tf1_bilinear"
    crop: Annotated[
        Literal["graphcore", "side", "area"],
        LOWER_CASE,
        About(MATHS, "Graphcore's transforms, or CNTK's with this kind of crop", kind=IMAGES),
    ] = "graphcore"
    crop_range: Annotated[
        tuple[Share, ...],
        LISTED,
        About(MATHS, "Least and most of the side or area", crop=_CNTK_CROP),
    ] = (0.8, 0.8)
    colour_jitter: Annotated[
        bool,
        About(
            MATHS, "Vary contrast, brightness and saturation", dataset=LARGE_IMAGES, crop=_CNTK_CROP
        ),
    ] = False
    pixel_mean: Annotated[
        tuple[NonNegativeFloat, ...],
        LISTED,
        About(MATHS, "Subtracted from R, G and B", dataset=LARGE_IMAGES, crop=_CNTK_CROP),
    ] = (124, 117, 104)
    pixel_scale: Annotated[
        PositiveFloat, About(MATHS, "Factor on pixels after the mean", crop=_CNTK_CROP)
    ] = 1.0
    mixup_alpha: Annotated[
        NonNegativeFloat,
        About(MATHS, "Mixup's Beta parameter; 0 is off", kind=IMAGES, generated_data=_REAL_DATA),
    ] = 0.0
    cutmix_lambda: Annotated[
        Share,
        About(MATHS, "Share that cutmix keeps; 1 is off", kind=IMAGES, generated_data=_REAL_DATA),
    ] = 1.0
    cutmix_version: Annotated[
        int,
        Field(ge=1, le=2),
        About(MATHS, "1 draws the box's size, 2 fixes it", kind=IMAGES, generated_data=_REAL_DATA),
    ] = 1
    context_frames: Annotated[
        int, Field(ge=0, le=64), About(MATHS, "Frames joined on each side", kind=_SPEECH)
    ] = 2
    truncation_length: Annotated[
        Width, About(MATHS, "Frames that a gradient reaches back through", kind=_SPEECH)
    ] = 250
    standardise_features: Annotated[
        bool, About(MATHS, "By the training frames' mean and deviation", kind=_SPEECH)
    ] = False
    shuffle: Annotated[bool, About(MATHS, "Shuffle the words for each pass", kind=_SPELLING)] = True
    frames: Annotated[Frames, About(MATHS, "Frames taken from a clip", kind=VIDEO)] = 1
    validation_frames: Annotated[
        Frames | None, About(MATHS, "The same in evaluation; else frames", kind=VIDEO)
    ] = None
    caption_tokens: Annotated[
        int, Field(ge=3, le=512), About(MATHS, "Length that captions are cut to", kind=VIDEO)
    ] = 64
    least_crop_area: Annotated[
        float, Field(gt=0, le=1), About(MATHS, "Least share of a frame that is kept", kind=VIDEO)
    ] = 0.5
    mirror: Annotated[bool, About(MATHS, "Mirror half of the clips", kind=VIDEO)] = True
