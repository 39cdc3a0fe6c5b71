"""Block momentum, after Chen and Huo, "Scalable Training of Deep Learning Machines by Incremental
Block Training with Intra-block Parallel Optimization and Blockwise Model-Update Filtering" (2016).

Each of K workers trains alone for a block. Then, from the weights P at the block's start:

    G = sum over workers of (P - W);   S = eta S + (1 - eta) G;   W = P - S

and with Nesterov a further - eta S. At the stated block size, eta is 1 - 1/K.
"""

import math
from collections.abc import Mapping

import tensorflow as tf

from reprotrain.recipes.options import Options
from reprotrain.replicas.combining import AllReduce, Collectives, Learner, summed


class BlockMomentum(AllReduce):
    diverges = True

    def __init__(
        self, group: Collectives, learner: Learner, options: Options, warm_updates: int
    ) -> None:
        super().__init__(group, learner)
        assert options.block_size
        self._options, self._warm_updates = options, warm_updates
        workers, batch = group.size, options.global_batch_size
        self._block_updates = math.ceil((options.block_size // workers) / (batch // workers))
        self._momentum = (1 - 1 / workers) ** (self._block_updates * batch / options.block_size)
        self._start, self._step = {}, {}
        for name, gradient in learner.gradients.items():
            with tf.device(gradient.device):
                self._start[name] = tf.Variable(tf.zeros(gradient.shape))
                self._step[name] = tf.Variable(tf.zeros(gradient.shape))

    def before_update(self, done: int, count: float, scale: float) -> float:
        if done < self._warm_updates:
            return super().before_update(done, count, scale)
        if self._between_blocks(done):
            for name, start in self._start.items():
                start.assign(self._read(name), read_value=False)
        return count

    def after_update(self, done: int) -> None:
        if done <= self._warm_updates or not self._between_blocks(done):
            return
        eta = self._momentum
        reach = 1 + eta if self._options.block_nesterov else 1
        changes = summed(self._group, [start - self._read(n) for n, start in self._start.items()])
        for (name, start), change in zip(self._start.items(), changes, strict=True):
            step = self._step[name].assign(eta * self._step[name] + (1 - eta) * change)
            self._write(name, start - reach * step)
        moving = {name: self._read(name) for name in self._learner.statistics}
        for name, mean in self.agreed(moving).items():
            self._write(name, mean)
        if self._options.block_reset:
            self._learner.reset_optimiser()

    def agreed(self, weights: Mapping[str, tf.Tensor]) -> Mapping[str, tf.Tensor]:
        """Their mean. CNTK synchronises instead, which applies little of a short block."""
        changing = [
            name for name in weights if name in self._start or name in self._learner.statistics
        ]
        totals = summed(self._group, [weights[name] for name in changing])
        means = {n: total / self._group.size for n, total in zip(changing, totals, strict=True)}
        return {**weights, **means}

    @property
    def state(self) -> dict[str, tf.Variable]:
        starts = {f"block_start/{name}": start for name, start in self._start.items()}
        return starts | {f"block_step/{name}": step for name, step in self._step.items()}

    def _between_blocks(self, done: int) -> bool:
        return (done - self._warm_updates) % self._block_updates == 0

    def _read(self, name: str) -> tf.Tensor:
        return tf.cast(self._learner.weights[name].read_value(), tf.float32)

    def _write(self, name: str, value: tf.Tensor) -> None:
        weight = self._learner.weights[name]
        weight.assign(tf.cast(value, weight.dtype), read_value=False)
