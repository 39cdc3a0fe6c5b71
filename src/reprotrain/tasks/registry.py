"""The task for each kind of data."""

from collections.abc import Callable

from reprotrain.recipes.datasets import DataKind
from reprotrain.recipes.options import Options
from reprotrain.recipes.plan import DataSummary
from reprotrain.tasks.classification import Classification
from reprotrain.tasks.frame_labelling import FrameLabelling
from reprotrain.tasks.grapheme_to_phoneme import GraphemeToPhoneme
from reprotrain.tasks.retrieval import Retrieval
from reprotrain.tasks.task import Task

TASKS: dict[DataKind, Callable[[Options, DataSummary], Task]] = {
    DataKind.IMAGES: Classification,
    DataKind.SPEECH: FrameLabelling,
    DataKind.SPELLING: GraphemeToPhoneme,
    DataKind.VIDEO: Retrieval,
}
