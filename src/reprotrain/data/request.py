"""A request for data: which dataset is wanted, where it is, and how to split it."""

import logging
from fractions import Fraction
from pathlib import Path
from typing import Annotated

from reprotrain.base.errors import InputError, unknown_name
from reprotrain.base.project_root import located
from reprotrain.data.known import KNOWN
from reprotrain.recipes.datasets import OWN_NAMES
from reprotrain.recipes.schema.fields import LOWER_CASE
from reprotrain.recipes.schema.source_options import SourceOptions

logger = logging.getLogger(__name__)


DEFAULT_VALIDATION_SHARE = 0.1


class DataRequest(SourceOptions):
    """A known dataset's name, a source's path, or both. The rest says how to read the source."""

    dataset: Annotated[str | None, LOWER_CASE] = None  # type: ignore[assignment]

    @property
    def path(self) -> Path | None:
        """The source's file or folder, or None if no source is to be read."""
        if self.data_dir and not self.generated_data:
            return located(self.data_dir)
        return None

    @property
    def window(self) -> tuple[float, float] | None:
        """The stated values of black and white in images of more than 8 bits, or None."""
        return (self.pixel_range[0], self.pixel_range[1]) if self.pixel_range else None

    def share_to_hold_out(
        self, has_validation: bool, default: float = DEFAULT_VALIDATION_SHARE
    ) -> Fraction:
        """The share of the training data to validate on, or 0 if there is a validation set."""
        if has_validation:
            self.warn_of_unused_share()
            return Fraction(0)
        return Fraction(str(self.validation_share or default))

    def warn_of_unused_share(self) -> None:
        """Warn if a share is to be held out of a source that has its own validation set."""
        # A share of 1 asks only for something to score, which such a source has.
        if self.validation_share not in (None, 1):
            source = self.path or self.dataset
            logger.warning("validation_share is unused: %s has a validation set", source)

    def check(self) -> None:
        """Refuse a request that names no data, or a dataset that is not known."""
        if self.dataset in KNOWN or self == NO_DATA:
            return
        if self.dataset and not (self.dataset in OWN_NAMES and self.path):
            problem = unknown_name("dataset", self.dataset, KNOWN)
            if not (self.path or self.generated_data):
                problem += ". For your own data, give data_dir"
            raise InputError(problem)
        if self.generated_data:
            raise InputError("generated_data needs a dataset to stand in for")
        if not self.path:
            raise InputError(
                "no data is named: give data_dir, a known dataset or a recipe with one"
            )


# The request of a trainer that reads no dataset.
NO_DATA = DataRequest(dataset="none")
