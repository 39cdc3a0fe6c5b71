"""What the compiler checks, and a pipeline's result: plain accumulation on every replica."""

import tensorflow as tf

from .config import BN_GROUP, IO_TILES, PROCESSES, system
from .ipu_outfeed_queue import enqueued_in
from .optimizers import CrossReplicaOptimizer
from .pipelining_ops import Reduction, refuse

_RECOMPUTATION = {
    "Grouped": ("RecomputeThenBackpropagate", "RecomputeAndBackpropagateInterleaved"),
    "Interleaved": ("RecomputeThenBackpropagate",),
    "Sequential": ("RecomputeAndBackpropagateInterleaved",),
}


def _compile_error(kind):
    return lambda message: kind(None, None, message)


def _checked_replicas(call):
    """How many this process has."""
    count, stages = call.gradient_accumulation_count, len(call.computational_stages)
    schedule = call.pipeline_schedule.name
    multiple = {"Grouped": 2 * stages, "Interleaved": stages, "Sequential": 1}[schedule]
    least = multiple
    if schedule == "Grouped" and system[IO_TILES]:
        multiple, least = 1, 2 * stages + 2
    offloads = call.offload_activations and schedule != "Sequential"
    refuse(
        _compile_error(tf.errors.FailedPreconditionError),
        {
            f"the count must be a multiple of {multiple}": count % multiple or count < least,
            "no remote buffers": offloads and not system["device_connection.enable_remote_buffers"],
        },
    )
    mode = getattr(call.recomputation_mode, "name", "Auto")
    unlisted = mode not in ("Auto", *_RECOMPUTATION[schedule])
    refuse(_compile_error(tf.errors.UnimplementedError), {f"{mode} under {schedule}": unlisted})
    replicas, left = divmod(system["auto_select_ipus"], 1 << max(call.device_mapping).bit_length())
    places = {
        (v.ref(), ipu) for g, ipu in zip(call.functions, call.device_mapping) for v in g.variables
    }
    refuse(
        _compile_error(tf.errors.InternalError),
        {
            "a variable is on two IPUs": len(places) > len(dict(places)),
            "no device has that many IPUs": system["auto_select_ipus"]
            & (system["auto_select_ipus"] - 1),
            "the IPUs are not a whole number of replicas": left or not replicas,
            "batch norm's groups do not divide the replicas": replicas % system[BN_GROUP],
        },
    )
    return replicas


class Computation:
    def __init__(self, call):
        self._call, self._replicas = call, _checked_replicas(call)
        self._group_pass, self._apply = (
            tf.function(trace, jit_compile=True, autograph=False)
            for trace in (self._trace_group_pass, self._trace_apply)
        )

    def run(self, inputs):
        with self._call.infeed_queue._reading() as take:
            for _ in range(self._call.repeat_count):
                self._update(lambda: (*inputs, *take()))

    def _update(self, element):
        call, span, sums = self._call, system[BN_GROUP], None
        for _ in range(call.gradient_accumulation_count):
            outputs = []
            for _ in range(self._replicas // span):
                own, gradients = self._group_pass([element() for _ in range(span)])
                outputs += own
                if call.reduction_method is not Reduction.SUM:
                    gradients = [g.numpy() / call.gradient_accumulation_count for g in gradients]
                sums = [total + g for total, g in zip(sums, gradients)] if sums else gradients
            kept = [[t for t, dropped in zip(o, call.outfeed_mask) if not dropped] for o in outputs]
            call.outfeed_queue.enqueued = True
            call.outfeed_queue._push(kept)
        if system[PROCESSES]:
            import popdist

            sums = popdist.summed_over_instances(sums)
        means = [tf.constant(total / (self._replicas * (system[PROCESSES] or 1))) for total in sums]
        enqueued = self._apply(outputs[-1], means)
        for queue, tensors in zip(self._queues, enqueued):
            queue._push([tensors] * self._replicas)

    def _trace_group_pass(self, elements):
        """One micro-batch on each of the replicas that pool their batch statistics."""
        graph, outputs = tf.compat.v1.get_default_graph(), []
        # As on an IPU, each stage is differentiated as a function, unless norms must be pooled.
        stages = self._call.functions if len(elements) == 1 else self._call.computational_stages
        for values in elements:
            for stage in stages:
                values = stage(*values)
            outputs.append(values)
        norms = [op for op in graph.get_operations() if op.type == "FusedBatchNormV3"]
        each = len(norms) // len(elements)
        pooled = [_pooled(norms[n::each]) for n in range(each)] if len(elements) > 1 else []
        steps = [self._call.optimizer_function(*values) for values in outputs]
        step, loss = steps[0], tf.add_n([step.loss for step in steps])
        pairs = step.opt.compute_gradients(loss, *step.computing[0], **step.computing[1])
        sums, self._variables = map(list, zip(*pairs))
        for old, new in (pair for pairs in pooled for pair in pairs):
            _redirect(old, new)
        assert [total.dtype for total in sums] == [variable.dtype for variable in self._variables]
        return outputs, sums

    def _trace_apply(self, outputs, means):
        step = self._call.optimizer_function(*outputs)
        alone = self._replicas * (system[PROCESSES] or 1) == 1
        assert alone or isinstance(step.opt, CrossReplicaOptimizer), "the replicas would diverge"
        pairs = list(zip(means, self._variables))
        step.opt.apply_gradients(pairs, *step.applying[0], **step.applying[1])
        enqueued = enqueued_in(tf.compat.v1.get_default_graph())
        self._queues = list(enqueued)
        return list(enqueued.values())


def _pooled(norms):
    """One norm over all their inputs takes their place. Returns the statistics yet to move."""
    _, gamma, beta = norms[0].inputs[:3]
    joined = tf.concat([op.inputs[0] for op in norms], 0)
    epsilon = norms[0].get_attr("epsilon")
    y, *statistics = tf.compat.v1.nn.fused_batch_norm(joined, gamma, beta, epsilon=epsilon)
    for op, part in zip(norms, tf.split(y, len(norms))):
        _redirect(op.outputs[0], part)
    return [pair for op in norms for pair in zip(op.outputs[1:], statistics)]


def _redirect(old, new):
    for consumer in old.consumers():
        for index in (index for index, tensor in enumerate(consumer.inputs) if tensor is old):
            consumer._update_input(index, new)
