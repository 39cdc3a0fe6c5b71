"""Parameter groups: a model's weights, divided by how they are updated."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from reprotrain.base.errors import InputError, concerning
from reprotrain.models.piece import Model, Role, Weight
from reprotrain.optim.lr_schedules import (
    cycled_momentum,
    learning_rates,
    peak_rate,
    schedule_formula,
)
from reprotrain.optim.update_rules import Optimiser, optimiser_for
from reprotrain.recipes.counts import Counts, derive_counts, in_updates
from reprotrain.recipes.departures import as_written
from reprotrain.recipes.options import Options
from reprotrain.recipes.resolver import group_options
from reprotrain.recipes.schema.parts import WeightGroup
from reprotrain.recipes.settings import RATE_OPTIONS, check_settings

# A schedule that the loop does not hand over is a table in the update's graph.
MAX_TABULATED_UPDATES = 5_000_000
_THE_REST = WeightGroup.model_validate({"name": "the rest"})


@dataclass(frozen=True)
class ParameterGroup:
    """Weights that share an update rule, a schedule and a time of freezing.

    `stated` is the recipe's entry for it, and `options` has that laid over the recipe's.
    `epoch_size` is the number of samples in an epoch.
    """

    stated: WeightGroup
    options: Options
    weights: tuple[Weight, ...]
    epoch_size: int
    # The roles that weight decay leaves alone.
    undecayed: frozenset[Role]

    @property
    def learnt(self) -> list[Weight]:
        """Its weights that follow a gradient."""
        return [weight for weight in self.weights if weight.role is not Role.STATISTIC]

    @cached_property
    def optimiser(self) -> Optimiser:
        """Its update rule."""
        return optimiser_for(self.options, [weight.shape for weight in self.learnt])

    @property
    def decouples_decay(self) -> bool:
        """Whether weight decay shrinks the weights directly, and is not added to the gradient."""
        return self.options.decoupled_decay or self.optimiser.decouples_decay

    @cached_property
    def counts(self) -> Counts:
        """The run's length, with this group's warm-up."""
        return derive_counts(self.options, self.epoch_size)

    def rate(self, run_rate: tf.Tensor, done: tf.Tensor) -> tf.Tensor:
        """Its learning rate after `done` updates, where the recipe's is `run_rate`."""
        rate = run_rate if self._own_rates is None else _looked_up(self._own_rates, done)
        return rate if self.stated.rate_factor == 1 else rate * self.stated.rate_factor

    def momentum(self, done: tf.Tensor) -> tf.Tensor | None:
        """Its momentum after `done` updates, if a schedule sets that."""
        return None if self._momenta is None else _looked_up(self._momenta, done)

    def is_learning(self, done: tf.Tensor) -> tf.Tensor | None:
        """Whether the update after `done` others changes it. None if it is never frozen."""
        if not (self.stated.frozen_until or self.stated.frozen_from):
            return None
        first, end = self._learning_span
        return tf.logical_and(done >= first, done < end)

    def check(self) -> None:
        """Raise an `InputError` if its rule or its schedule cannot act on its weights."""
        if self.stated.frozen or not self.counts.iterations:
            return
        _ = self.optimiser, self._own_rates, self._momenta
        if self.options.optimiser == "Muon" and (
            flat := [weight.name for weight in self.learnt if len(weight.shape) < 2]
        ):
            raise InputError(
                f"Muon is for matrices and convolution kernels, and {flat[0]} is neither. "
                "Give such weights a group with another optimiser"
            )
        first, end = self._learning_span
        if self.stated.frozen_from and self.stated.frozen_until and end <= first:
            raise InputError("frozen_from is not after frozen_until; for that, say frozen: true")

    def formulas(self) -> list[str]:
        """Its update and its rate as formulas, in the order in which they act."""
        options, stated = self.options, self.stated
        if stated.frozen:
            return ["frozen"]
        if not self.learnt:
            return list(self._freezing())
        lines = []
        if options.gradient_clip:
            lines.append(f"g = clip(g, -{options.gradient_clip:g}, {options.gradient_clip:g})")
        spared = sorted({w.role.name.lower() for w in self.learnt if w.role in self.undecayed})
        if options.weight_decay and any(w.role not in self.undecayed for w in self.learnt):
            decay = f"{options.weight_decay:g}"
            line = f"w *= 1 - {decay} lr" if self.decouples_decay else f"g += {decay} w"
            lines.append(line + (f", but not for {' or '.join(spared)} weights" if spared else ""))
        rate = f"lr = {schedule_formula(options)}"
        if options.lr_schedule != "by_epoch":
            rate += f"; lr0 = {peak_rate(options) * stated.rate_factor:g}"
        elif stated.rate_factor != 1:
            rate += f", times {stated.rate_factor:g}"
        if warmup := self.counts.warmup_iterations:
            rate += f"; times t / {warmup:g} for the first {warmup:g} updates"
        own = [key for key in stated.settings if key in RATE_OPTIONS and key != "abs_learning_rate"]
        rate += "".join(f"; {key} = {as_written(stated.settings[key])}" for key in own)
        return [*lines, self.optimiser.formula(options), rate, *self._freezing()]

    def _freezing(self) -> Iterator[str]:
        first, end = self._learning_span
        if self.stated.frozen_until:
            yield f"frozen for the first {first:,} updates"
        if self.stated.frozen_from:
            yield f"frozen after {end:,} updates"

    @property
    def _learning_span(self) -> tuple[int, int]:
        times = (self.stated.frozen_until or "0 updates", self.stated.frozen_from or "100%")
        first, end = (min(in_updates(t, self.options, self.counts), 2**31 - 1) for t in times)
        return first, end

    @cached_property
    def _own_rates(self) -> NDArray[np.float32] | None:
        if not self.stated.settings.keys() & set(RATE_OPTIONS):
            return None
        return np.array(learning_rates(self.options, self.counts, self._updates()), np.float32)

    @cached_property
    def _momenta(self) -> NDArray[np.float32] | None:
        if not self.options.one_cycle_momentum or self.options.unmet_need("one_cycle_momentum"):
            return None
        momenta = [cycled_momentum(self.options, self.counts, done) for done in self._updates()]
        return np.array(momenta, np.float32)

    def _updates(self) -> range:
        if self.counts.iterations > MAX_TABULATED_UPDATES:
            raise InputError(
                f"a group's own rate, or a cycled momentum, is for runs of up to "
                f"{MAX_TABULATED_UPDATES:,} updates; rate_factor has no such limit"
            )
        return range(max(self.counts.iterations, 1))


def _looked_up(table: NDArray[np.float32], done: tf.Tensor) -> tf.Tensor:
    return tf.gather(table, tf.minimum(done, len(table) - 1))


def parameter_groups(model: Model, options: Options, epoch_size: int) -> tuple[ParameterGroup, ...]:
    """The recipe's groups, and last the group of all other weights, which may be empty.

    Only the weights that may change are in any. A pattern or role that fits none of them raises
    an `InputError`, as does a group whose weights all belong to earlier ones.
    """
    weights = _changeable(model, options)
    left, groups = dict.fromkeys(weights), []
    for stated in (*options.weight_groups, _THE_REST):
        members = tuple(weight for weight in left if _fits(weight, stated))
        if stated is not _THE_REST:
            with concerning(f"weight_groups: {stated.name}"):
                _check_selection(stated, weights, members)
        own = options if stated is _THE_REST else group_options(options, stated)
        # A decay that a group states is meant for all of its weights.
        undecayed = frozenset() if "weight_decay" in stated.settings else model.undecayed
        groups.append(ParameterGroup(stated, own, members, epoch_size, undecayed))
        for weight in members:
            del left[weight]
    return tuple(groups)


def layer_factors(model: Model, decay: float) -> dict[str, float]:
    """The factor on each weight's rate: 1 in the head, and `decay` times less in each layer below.

    A piece with no kernel, such as a ViT's last norm, belongs to the layer above it, as in BEiT.
    """
    factors, layers = dict[str, float](), 0
    for piece in reversed(model.pieces):
        layers += any(weight.role is Role.KERNEL for weight in piece.weights)
        factors |= {weight.name: decay ** max(layers - 1, 0) for weight in piece.weights}
    return factors


def _changeable(model: Model, options: Options) -> list[Weight]:
    """The weights that training may change, moving statistics included.

    With a `variable_filter`, those are the weights that have one of its entries in their name.
    """
    if not model.weights:
        raise InputError(f"the model {options.model} has no weights")
    changeable = [weight for weight in model.weights if weight.role is not Role.FIXED]
    trained: set[str] = set()
    for entry in options.variable_filter or ("",):
        # Graphcore's names begin with `all/`, and its recipes' filters may too.
        matches = [weight for weight in changeable if entry in f"all/{weight.name}"]
        if all(weight.role is Role.STATISTIC for weight in matches):
            raise InputError(
                f"variable_filter: no trainable weight has {entry!r} in its name; "
                f"names look like {model.weights[0].name}"
            )
        trained.update(weight.name for weight in matches)
    return [weight for weight in changeable if weight.name in trained]


def with_muon_decoupled(options: Options) -> Options:
    """The options with `decoupled_decay` set wherever Muon has a weight decay, as in PyTorch.

    It is for a recipe that leaves that option open. A group that states it keeps its choice.
    """

    def is_decaying_muon(each: Options) -> bool:
        return each.optimiser == "Muon" and each.weight_decay > 0

    def resolved(group: WeightGroup) -> WeightGroup:
        own = group_options(options, group)
        inherits_rightly = not own.weight_decay or is_decaying_muon(own) == for_the_rest
        if inherits_rightly or "decoupled_decay" in check_settings(group.settings, group.name):
            return group
        settings = group.settings | {"decoupled_decay": not for_the_rest}
        return group if group.frozen else group.model_copy(update={"settings": settings})

    for_the_rest = is_decaying_muon(options)
    groups = tuple(map(resolved, options.weight_groups))
    return options.model_copy(update={"decoupled_decay": for_the_rest, "weight_groups": groups})


def _fits(weight: Weight, group: WeightGroup) -> bool:
    named = not group.weights or any(_matches(weight, pattern) for pattern in group.weights)
    return named and (not group.roles or weight.role.name.lower() in group.roles)


def _matches(weight: Weight, pattern: str) -> bool:
    """Whether the pattern fits the weight's whole name, or the part of it before a slash."""
    names = weight.name, re.sub(r"^sequential(_\d+)?/", "", weight.name)  # Keras's own prefix.
    return any(fnmatchcase(name, form) for name in names for form in (pattern, f"{pattern}/*"))


def _check_selection(
    group: WeightGroup, weights: list[Weight], members: tuple[Weight, ...]
) -> None:
    if not (group.weights or group.roles):
        raise InputError("give weights, a list of patterns, or roles")
    names = [weight.name for weight in weights]
    examples = ", ".join(names if len(names) <= 6 else [*names[:3], "...", *names[-3:]])
    for pattern in group.weights:
        if not any(_matches(weight, pattern) for weight in weights):
            raise InputError(f"no trained weight fits {pattern!r}; they are {examples}")
    for role in group.roles:
        if not any(weight.role.name.lower() == role for weight in weights):
            raise InputError(f"the model has no trained weight in the role {role}")
    if not members:
        taken = any(_fits(weight, group) for weight in weights)
        raise InputError(
            "all of its weights belong to earlier groups"
            if taken
            else "no weight has both such a name and such a role"
        )
