"""Model families by name."""

from typing import Protocol

from reprotrain.errors import InputError, unknown_name
from reprotrain.models import resnet
from reprotrain.models.piece import Model
from reprotrain.recipes.options import Options
from reprotrain.recipes.plan import DataSummary
from reprotrain.recipes.settings import Settings


class Family(Protocol):
    """What a family's module defines."""

    def defaults(self, settings: Settings) -> Settings:
        """Values for the options that the schema leaves to the model."""

    def run_name(self, options: Options) -> str:
        """How the name of a new run folder begins."""

    def build(self, options: Options, data: DataSummary) -> Model: ...


FAMILIES: dict[str, Family] = {
    "resnet": resnet,
}


def family(name: str) -> Family:
    if name not in FAMILIES:
        raise InputError(unknown_name("model", name, FAMILIES))
    return FAMILIES[name]
