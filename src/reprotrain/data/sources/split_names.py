"""The names that people give to splits, and which split of a source is trained or scored on."""

import logging
import re
from collections.abc import Collection
from functools import lru_cache
from pathlib import Path

from reprotrain.data.request import DataRequest
from reprotrain.errors import InputError

logger = logging.getLogger(__name__)

TRAIN, VALIDATION, TEST, UNLABELLED = "train", "validation", "test", "unlabelled"
TRAIN_NAMES = ("train", "training")
VALIDATION_NAMES = ("val", "valid", "validation")
# A test set often has no labels, so it is validated on only where there is no validation set.
TEST_NAMES = ("test", "testing")
_SPLIT_WORDS = {
    TRAIN: (*TRAIN_NAMES, "trainval", "trn"),
    VALIDATION: (*VALIDATION_NAMES, "validate", "validating", "dev", "eval", "evaluation"),
    TEST: (*TEST_NAMES, "tests", "t10k", "holdout", "heldout"),
    UNLABELLED: ("pred", "predict", "prediction", "predictions", "unlabeled", "unlabelled"),
}
_FILLER = "set|data|dataset|images?|imgs?|photos|files|labels?|list|split|dir|folder"
_SPLIT_WORD = re.compile(
    "(?:{})(?:{})?".format(
        "|".join(f"(?P<{split}>{'|'.join(names)})" for split, names in _SPLIT_WORDS.items()),
        _FILLER,
    )
)


def words_of(name: str) -> list[str]:
    """The words of a name, in lower case: `seg_train`, `segTrain` and `Seg Train 2` have two."""
    return re.findall(r"t10k|[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name).lower())


@lru_cache(maxsize=256)
def split_named(name: str) -> str | None:
    """The split that a name speaks of, such as `train` for `seg_train`, or None."""
    splits = {match.lastgroup for match in map(_SPLIT_WORD.fullmatch, words_of(name)) if match}
    if splits == {TRAIN, VALIDATION}:
        return TRAIN
    return splits.pop() if len(splits) == 1 else None


def is_only_a_split(name: str) -> bool:
    """Whether a name says nothing but a split: `test_set` does, and `test tube` does not."""
    others = [word for word in words_of(name) if not _SPLIT_WORD.fullmatch(word)]
    return bool(split_named(name)) and all(re.fullmatch(_FILLER, word) for word in others)


def split_of_file(relative_path: str) -> str | None:
    """The split that a file's name speaks of, or else the nearest of its folders."""
    return next(filter(None, map(split_named, reversed(Path(relative_path).parts))), None)


def split_to_score(present: Collection[str], request: DataRequest) -> str | None:
    """Which of a source's splits is validated on, or None if some training data must be."""
    if request.validate_on and request.validate_on not in present:
        raise InputError(
            f"validate_on is {request.validate_on}, but {request.path or request.dataset} has no "
            "such split with labels"
        )
    if not request.validate_on and VALIDATION in present and TEST in present:
        logger.warning("the test split is not read; validate_on: test would score on it")
    return request.validate_on or next((s for s in (VALIDATION, TEST) if s in present), None)


def check_fixed_split(scored: str, request: DataRequest) -> None:
    """For a format that always scores this split: refuse another, and warn of a stated share."""
    split_to_score([scored], request)
    request.warn_of_unused_share()


def chosen_splits(present: Collection[str], request: DataRequest) -> tuple[str, str | None]:
    """The split to train on and the one to validate on, of the labelled ones that a source has.

    A source without a training split has one split returned, as its whole data, only if that is
    asked for: by `validation_share`, or by naming the split's one file.
    """
    if TRAIN in present:
        return TRAIN, split_to_score(present, request)
    if request.validation_share == 1 and (scored := split_to_score(present, request)):
        return scored, None
    is_one_file = bool(request.path and request.path.is_file())
    if len(present) == 1 and (request.validation_share or is_one_file):
        return next(iter(present)), None
    raise InputError(
        f"{request.path} has no labelled training images"
        + (f", only {' and '.join(sorted(present))} images" if present else "")
        + (". To score a model on them, set validation_share: 1" if present else "")
    )
