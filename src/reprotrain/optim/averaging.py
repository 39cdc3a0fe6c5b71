"""Averages of a weight that are kept at every update: lookahead's, and exponential moving ones.

They are slots beside the update rule's, so they are saved, resumed and placed as those are. Both
cover a norm's moving statistics too, and start from the weight as it is before the first update.

Zhang et al., "Lookahead Optimizer: k steps forward, 1 step back" (arXiv:1907.08610).
"""

import tensorflow as tf

from reprotrain.models.piece import Tensors
from reprotrain.recipes.options import Options

SLOW = "slow"
# 0 until an update has been applied. Starting weights are loaded after the slots are made.
BEGUN = "averaging_begun"


def first_average_slots(options: Options, shape: tuple[int, ...]) -> Tensors:
    """The slots that averaging keeps for a weight of this shape, before the first update."""
    names = [*options.moving_averages, *([SLOW] if options.lookahead_every else [])]
    return {name: tf.zeros(shape) for name in names} | ({BEGUN: tf.zeros(())} if names else {})


def averaged(
    options: Options, total: int, done: tf.Tensor, old: tf.Tensor, new: tf.Tensor, slots: Tensors
) -> tuple[tf.Tensor, Tensors]:
    """A weight and its averages after the update that follows `done` others, of `total`.

    The rule has taken it from `old` to `new`. Then, with t = done + 1:

        if lookahead_every divides t: slow = w = a slow + (1 - a) w, where a = keep (t / T)^power
        average = decay average + (1 - decay) w
    """

    def present(name: str) -> tf.Tensor:
        return tf.where(slots[BEGUN] > 0, slots[name], old)

    results = {BEGUN: tf.ones(())}
    if every := options.lookahead_every:
        share_done = tf.cast(done + 1, tf.float32) / total
        keep = options.lookahead_keep * share_done**options.lookahead_power
        slow, is_due = present(SLOW), tf.equal((done + 1) % every, 0)
        results[SLOW] = tf.where(is_due, keep * slow + (1 - keep) * new, slow)
        new = tf.where(is_due, results[SLOW], new)
    for name, decay in options.moving_averages.items():
        results[name] = present(name) + (1 - decay) * (new - present(name))
    return new, results


def averaging_formulas(options: Options) -> list[str]:
    """What `averaged` does under these options, as formulas."""
    lines = []
    if every := options.lookahead_every:
        keep = f"{options.lookahead_keep:g}"
        keep += f" (t / T)^{options.lookahead_power:g}" if options.lookahead_power else ""
        lines.append(f"every {every} updates: slow = w = a slow + (1 - a) w, where a = {keep}")
    averages = options.moving_averages.items()
    return lines + [f"{name} += {1 - decay:g} (w - {name})" for name, decay in averages]
