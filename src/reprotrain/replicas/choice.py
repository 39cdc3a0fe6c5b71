"""The way of combining that the options ask for."""

import math

from reprotrain.recipes.options import Options
from reprotrain.recipes.schema.learning import UNQUANTISED
from reprotrain.replicas.block_momentum import BlockMomentum
from reprotrain.replicas.combining import AllReduce, Collectives, Combiner, Learner
from reprotrain.replicas.quantised import Quantised


def choose_combiner(options: Options, group: Collectives | None, learner: Learner) -> Combiner:
    if group is None:
        return Combiner()
    warm_updates = math.ceil(options.warm_start_samples / options.global_batch_size)
    if options.block_size:
        return BlockMomentum(group, learner, options, warm_updates)
    if options.quantization_bits != UNQUANTISED:
        return Quantised(group, learner, options.quantization_bits, warm_updates)
    return AllReduce(group, learner)
