"""Which data is wanted, and where it is."""

from pathlib import Path
from typing import Annotated

from reprotrain.data.known import CUSTOM, known_dataset
from reprotrain.data.source import source_stamp
from reprotrain.documents import Record, digest
from reprotrain.errors import InputError
from reprotrain.recipes.fields import LOWER_CASE


class DataRequest(Record):
    """A known dataset, a folder, or both. The keys are those of the options."""

    dataset: Annotated[str | None, LOWER_CASE] = None
    data_dir: str | None = None
    generated_data: bool = False

    @property
    def path(self) -> Path | None:
        if self.data_dir and not self.generated_data:
            return Path(self.data_dir).expanduser()
        return None

    def check(self) -> None:
        if self.dataset and not (self.dataset == CUSTOM and self.path):
            known_dataset(self.dataset)
        elif self.generated_data:
            raise InputError("generated_data needs a dataset to stand in for")
        elif not self.path:
            raise InputError("no data is named: give data_dir, a known dataset or a recipe")

    def stamp(self) -> str:
        """A cheap value that changes when the request or the source's files do."""
        files = self.path and [str(self.path.resolve()), source_stamp(self.path)]
        return digest([self.dataset, self.generated_data, files])
