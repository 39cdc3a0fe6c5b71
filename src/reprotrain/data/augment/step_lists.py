"""A recipe's lists of steps: checked, tried, and each divided into a head and a tail."""

from collections.abc import Sequence
from functools import cache, cached_property, partial
from itertools import accumulate, chain
from typing import NamedTuple

import tensorflow as tf

from reprotrain.base.errors import InputError
from reprotrain.base.internals import function_graph_class
from reprotrain.data.augment.steps.registry import (
    RANDOM_INPUTS,
    STATISTICS_READ,
    bound_steps,
    gives_bytes,
    takes_batches,
)
from reprotrain.data.augment.transform import Transform
from reprotrain.recipes.datasets import DataSummary
from reprotrain.recipes.options import Options
from reprotrain.recipes.plug_ins.plug_in import PlugIn
from reprotrain.recipes.schema.parts import PRESET

Steps = Sequence[PlugIn]
_Shape = tuple[int, int, int] | None


class Division(NamedTuple):
    """A list of steps, as a head that takes one image at a time and a tail that takes batches."""

    head: Steps
    tail: Steps
    # One image between the two.
    spec: tf.TensorSpec
    # The steps of each view, which follow the one or the other and give a stack for each image.
    head_views: Sequence[Steps] = ()
    tail_views: Sequence[Steps] = ()

    @property
    def needs_only_the_preset(self) -> bool:
        """Whether the host's part is that of the preset, and no more."""
        return not self.head and begins_with_preset(self.tail)


class StepLists:
    """The steps of `train`, of `validation` and of each of its `views`, for the images of `data`.

    `preset` is the chain that the step of that name stands for.
    """

    def __init__(self, options: Options, data: DataSummary, preset: Transform) -> None:
        self._options, self._data, self._preset = options, data, preset
        self.train = bound_steps("train_steps", options.acting_train_steps)
        self.validation = bound_steps("validation_steps", options.acting_validation_steps)
        self.views = [bound_steps("validation_views", v.steps) for v in options.validation_views]
        self._shape_after = cache(self._try)
        self._check_lists()

    @cached_property
    def input_shape(self) -> tf.TensorShape:
        """The shape of one image as the model gets it, once every step has been tried."""
        return self._input_shape_from(self.stored_shape)

    @cached_property
    def stored_shape(self) -> _Shape:
        """The shape of all images. Files of one size have it if the steps cannot take any size."""
        if self._data.file_size:
            try:
                self._input_shape_from(None)
            except InputError:
                return (*self._data.file_size, self._data.channels)
        return self._data.image_shape

    def _input_shape_from(self, stored: _Shape) -> tf.TensorShape:
        shapes = {"train_steps": self.shapes(self.train, stored)[-1]}
        for view in self.views or [[]]:
            key = "validation_views" if view else "validation_steps"
            shapes[key] = self.shapes([*self.validation, *view], stored)[-1]
            if not shapes[key].is_fully_defined() or not shapes["train_steps"].is_fully_defined():
                key = key if shapes["train_steps"].is_fully_defined() else "train_steps"
                raise InputError(f"{key} must give the images one size; add a resize or a crop")
            if shapes[key] != shapes["train_steps"]:
                raise InputError(
                    f"train_steps gives images of shape {shapes['train_steps']}, and {key} of "
                    f"shape {shapes[key]}; the model takes one shape"
                )
        return shapes["train_steps"]

    def _check_lists(self) -> None:
        evaluating = list(chain(self.validation, *self.views))
        for step in evaluating:
            if set(step.wanted) & set(RANDOM_INPUTS):
                if step.key == "validation_steps" and self._options.validation_steps is None:
                    raise InputError(
                        f"train_steps has the random step {step.name}, so validation_steps must "
                        "say what validation images get"
                    )
                raise InputError(f"{step.key}: {step.name} is random, and so only for training")
        if self._options.train_steps is None and not begins_with_preset(self.validation):
            raise InputError("validation_steps needs train_steps beside it")
        measured = [step.name for step in self.validation if "statistics" in step.wanted]
        for step in (*self.train, *evaluating):
            if "statistics" in step.wanted and measured.count(step.name) != 1:
                raise InputError(
                    f"{step.key}: {step.name} takes statistics where it stands in "
                    "validation_steps, so it must be there once"
                )

    def shapes(self, steps: Steps, stored: _Shape) -> list[tf.TensorShape]:
        """An image's shape before each step, and after the last."""
        shape = tf.TensorShape(stored or (None, None, self._data.channels))
        if begins_with_preset(steps):
            shape = self._preset.sent_spec.shape
            shape = shape[:2].concatenate([shape[2] + self._options.padding_channels])
        return list(accumulate(steps, partial(self._shape_after, stored=stored), initial=shape))

    def _try(self, shape: tf.TensorShape, step: PlugIn, stored: _Shape) -> tf.TensorShape:
        """The shape after one step, which is traced alone to be blamed alone."""
        with step.on_trial(function_graph_class()("step")):
            image = tf.compat.v1.placeholder(tf.float32, shape)
            statistics = dict.fromkeys(("mean", "deviation"), tf.ones(shape[2:]))
            is_elsewhere = step.key != "validation_steps" and "statistics" in step.wanted
            whole = self._measured_shape(step, stored) if is_elsewhere else shape
            if whole.is_fully_defined():
                statistics |= dict.fromkeys(("mean_image", "deviation_image"), tf.ones(whole))
            key, epoch = (tf.compat.v1.placeholder(tf.int32, s) for s in ((2,), ()))
            result = step(image=image, key=key, image_key=key, epoch=epoch, statistics=statistics)
        if not (tf.is_tensor(result) and result.shape.rank == 3 and result.shape[2]):
            raise step.misuse(
                "must return a tensor of rows, columns and a known number of channels; "
                "tf.ensure_shape can state them"
            )
        return result.shape

    def _measured_shape(self, step: PlugIn, stored: _Shape) -> tf.TensorShape:
        """The shape of the mean image that a step gets, which is taken among the validation's."""
        names = [each.name for each in self.validation]
        return self.shapes(self.validation[: names.index(step.name)], stored)[-1]

    @cached_property
    def training(self) -> Division:
        """The division of the training steps."""
        return self.divided(self.train)

    @cached_property
    def evaluation(self) -> Division:
        """The division of the validation steps, with their views."""
        division, views = self.divided(self.validation), self.views
        takes_batch = all(takes_batches(step.name) for step in chain(*views))
        if takes_batch and division.spec.shape.is_fully_defined():
            return division._replace(tail_views=views)
        stack = tf.TensorSpec((len(views), *self.input_shape))
        return Division(self.validation, (), stack, head_views=views)

    def divided(self, steps: Steps) -> Division:
        """The division with the longest tail whose steps take batches, of images of one size."""
        shapes, cut = self.shapes(steps, self.stored_shape), len(steps)
        while cut and takes_batches(steps[cut - 1].name) and shapes[cut - 1].is_fully_defined():
            cut -= 1
        spec = tf.TensorSpec(shapes[cut], tf.uint8 if gives_bytes(steps[:cut]) else tf.float32)
        division = Division(steps[:cut], steps[cut:], spec)
        if division.needs_only_the_preset:
            return division._replace(spec=self._preset.sent_spec)
        return division

    def statistics_for(self, division: Division) -> dict[str, Sequence[int]]:
        """The shape of each statistic that a tail reads, by its name among the fitted ones."""
        shapes: dict[str, Sequence[int]] = {}
        if division.needs_only_the_preset:
            shapes |= self._preset.fitted_shapes
        for step in chain(division.tail, *division.tail_views):
            for name in STATISTICS_READ.get(step.name, ()):
                whole = self._measured_shape(step, self.stored_shape)
                shapes[f"{step.name}/{name}"] = whole if name.endswith("_image") else whole[2:]
        return shapes


def begins_with_preset(steps: Steps) -> bool:
    """Whether the first of these steps stands for the preset."""
    return bool(steps) and steps[0].name == PRESET
