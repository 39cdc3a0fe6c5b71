"""Training with no graph and no pipeline: each piece runs eagerly under a `GradientTape`."""

from collections import defaultdict

import tensorflow as tf

from reprotrain.engine.local.update import UpdateScalars, updated_weight
from reprotrain.engine.traced_pieces import RANDOM_KEYS
from reprotrain.models.piece import Role, run_pieces
from reprotrain.optim.update_rules import OPTIMISERS
from tests.safety.curves import SEED, Trained


def train_eagerly(program, store, rates):
    """One update for each rate, from the seed's weights."""
    declared = {weight.name: weight for weight in program.model.weights}
    weights = {name: tf.constant(w.initial_value(SEED)) for name, w in declared.items()}
    optimiser = OPTIMISERS[program.options.optimiser]
    slots = {name: optimiser.first_slots(w.shape, tf.float32) for name, w in declared.items()}
    shapes = {n: s for piece in program.model.pieces for n, s in piece.state_shapes.items()}
    states = [
        {name: tf.zeros(s) for name, s in shapes.items()} for _ in range(program.replica_groups)
    ]
    stream, losses, history = program.stream(store, SEED, done=0), [], [weights]
    for done, rate in enumerate(rates):
        loss, terms, means = _accumulate(program, weights, states, stream)
        weights, at = dict(weights), UpdateScalars(tf.constant(rate), tf.constant(done), terms)
        for name, mean in means.items():
            own = at._replace(rate=at.rate * program.layer_factors[name])
            weights[name], slots[name] = updated_weight(
                program, declared[name], weights[name], slots[name], mean, own
            )
        losses.append(float(loss))
        history.append(weights)
    kept = [{name: w.numpy() for name, w in history[n].items()} for n in (0, 1, -1)]
    return Trained(program, store, rates, losses, kept)


def _accumulate(program, weights, states, stream):
    """An update's loss, its number of terms, and each weight's mean gradient or statistic."""
    task, model = program.task, program.model
    pieces = [task.input_piece(tf.float32), *model.pieces, task.loss_piece()]
    learnt = {
        weight.name: weights[weight.name]
        for weight in model.weights
        if weight.name in program.trained and weight.role is not Role.STATISTIC
    }
    loss, terms, sums = 0, 0, defaultdict(float)
    for number in range(program.micro_batches):
        batch, replica = dict(next(stream)), number % len(states)
        keys = batch.pop(RANDOM_KEYS)
        with tf.GradientTape() as tape:
            tape.watch(learnt)
            outputs, statistics, states[replica] = run_pieces(
                pieces, weights, batch, keys, states[replica]
            )
        gradients = tape.gradient(outputs["loss/sum"], learnt, unconnected_gradients="zero")
        for name, value in (gradients | statistics).items():
            sums[name] += tf.convert_to_tensor(value)
        loss, terms = loss + outputs["loss/sum"], terms + outputs["loss/count"]
    means = {n: sums[n] / (terms if n in learnt else program.micro_batches) for n in sums}
    return loss / terms, terms, means
