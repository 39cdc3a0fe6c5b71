"""The task for each kind of data, or the user's own."""

from collections.abc import Callable

from reprotrain.base.errors import InputError
from reprotrain.recipes.datasets import DataKind, DataSummary
from reprotrain.recipes.options import Options
from reprotrain.recipes.plug_ins.plug_in import PlugIn
from reprotrain.tasks.classification import Classification
from reprotrain.tasks.frame_labelling import FrameLabelling
from reprotrain.tasks.grapheme_to_phoneme import GraphemeToPhoneme
from reprotrain.tasks.retrieval import Retrieval
from reprotrain.tasks.task import Task
from reprotrain.user_code.modules import is_own_model

TASKS: dict[DataKind, Callable[[Options, DataSummary], Task]] = {
    DataKind.IMAGES: Classification,
    DataKind.SPEECH: FrameLabelling,
    DataKind.SPELLING: GraphemeToPhoneme,
    DataKind.VIDEO: Retrieval,
}
_TASK_MEMBERS = [name for name in (*Task.__annotations__, *vars(Task)) if not name.startswith("_")]


def task_for(options: Options, data: DataSummary) -> Task:
    """The user's own task if the options name one, and otherwise that of the data's kind."""
    if not options.task:
        return TASKS[data.kind](options, data)
    function = PlugIn.of("task", options)
    task: Task = function(options=options, data=data)
    if missing := [name for name in _TASK_MEMBERS if not hasattr(task, name)]:
        raise function.misuse(f"gives a {type(task).__name__}, which lacks a task's {missing[0]}")
    return task


def takes_logits(task: Task) -> bool:
    """Whether the task has our loss of classification, which needs a logit for each class."""
    return getattr(type(task), "loss_piece", None) is Classification.loss_piece


def as_model_input(options: Options, data: DataSummary, task: Task) -> DataSummary:
    """The data as the model gets it, since a recipe's steps may change the images' shape."""
    if options.large_images:
        data = data.model_copy(update={"image_shape": None})
    if not (options.has_steps and isinstance(task, Classification)):
        return data
    if data.image_shape or is_own_model(options.model):
        return data.model_copy(update={"image_shape": task.input_shape})
    if task.input_shape != (wanted := (options.image_size, options.image_size, data.channels)):
        raise InputError(
            f"the steps give images of shape {task.input_shape}, where model {options.model} with "
            f"image_size = {options.image_size} takes {wanted}"
        )
    return data
