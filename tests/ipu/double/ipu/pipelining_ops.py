"""What the API checks when a pipeline is called and traced."""

import inspect
from enum import Enum, IntEnum
from types import SimpleNamespace

import tensorflow as tf

from .config import check_strings
from .ipu_infeed_queue import IPUInfeedQueue
from .ipu_outfeed_queue import IPUOutfeedMode, IPUOutfeedQueue

PipelineSchedule = IntEnum("PipelineSchedule", "Grouped Interleaved Sequential", start=0)
RecomputationMode = Enum(
    "RecomputationMode",
    "Auto RecomputeThenBackpropagate RecomputeAndBackpropagateInterleaved",
    start=0,
)
Reduction = Enum("GradientAccumulationReductionMethod", "SUM MEAN RUNNING_MEAN", start=0)


def pipelines_in(graph):
    if not hasattr(graph, "_pipelines"):
        graph._pipelines = []
    return graph._pipelines


def refuse(error, problems):
    for problem in filter(problems.get, problems):
        raise error(problem)


class PipelineStageOptions:
    def __init__(self, convolution_options=None, matmul_options=None, slice_options=None):
        for options in filter(None, (convolution_options, matmul_options, slice_options)):
            refuse(TypeError, {"options are a dict": not isinstance(options, dict)})
            check_strings(options)


class OptimizerFunctionOutput:
    def __init__(
        self,
        opt,
        loss,
        compute_gradients_args=None,
        compute_gradients_kwargs=None,
        apply_gradients_args=None,
        apply_gradients_kwargs=None,
        variables=None,
        tape=None,
        gradient_capture_context=None,
        captured_gradient_outfeed=None,
    ):
        self.opt, self.loss = opt, loss
        self.computing = compute_gradients_args or (), compute_gradients_kwargs or {}
        self.applying = apply_gradients_args or (), apply_gradients_kwargs or {}
        forms = zip((*self.computing, *self.applying), (tuple, dict) * 2)
        problems = {
            "opt must be a v1 optimizer": not isinstance(opt, tf.compat.v1.train.Optimizer),
            "loss must be a tensor": not isinstance(loss, tf.Tensor),
            "args are a tuple and kwargs a dict": not all(isinstance(*form) for form in forms),
        }
        refuse(TypeError, problems)
        refuse(ValueError, {"a v1 optimizer takes no variables or tape": variables or tape})
        for optimiser in (opt, getattr(opt, "_opt", opt)):
            inspect.getargspec(optimiser.apply_gradients)


def pipeline(
    computational_stages,
    gradient_accumulation_count=None,
    gradient_accumulation_dtype=None,
    gradient_accumulation_for_captured_grads=True,
    repeat_count=1,
    batch_serialization_iterations=1,
    inputs=None,
    infeed_queue=None,
    outfeed_queue=None,
    optimizer_function=None,
    device_mapping=None,
    pipeline_schedule=None,
    recomputation_mode=None,
    forward_propagation_stages_poplar_options=None,
    backward_propagation_stages_poplar_options=None,
    weight_update_poplar_options=None,
    offload_weight_update_variables=None,
    replicated_optimizer_state_sharding=False,
    offload_activations=None,
    offload_gradient_accumulation_buffers=None,
    replicated_weight_sharding=None,
    offload_weights=None,
    continuous_weight_updates=False,
    outfeed_loss=False,
    accumulate_outfeed=False,
    accumulate_outfeed_dtype=None,
    outfeed_mask=None,
    reduction_method=Reduction.SUM,
    name=None,
):
    call = SimpleNamespace(**locals())
    _check_types(call)
    stages = len(computational_stages)
    call.inputs = inputs or []
    call.device_mapping = device_mapping or range(stages)
    call.pipeline_schedule = pipeline_schedule or PipelineSchedule.Grouped
    method = getattr(reduction_method, "name", str(reduction_method).upper())
    call.reduction_method = Reduction.__members__.get(method)
    _check_values(call)
    unsupported = (outfeed_loss, accumulate_outfeed, gradient_accumulation_dtype)
    assert optimizer_function, "the double computes only what the runner asks for"
    assert not any(unsupported), "the double computes only what the runner asks for"
    _trace_stages(call)
    pipelines_in(tf.compat.v1.get_default_graph()).append(call)
    return tf.no_op()


def _option_lists(call):
    forward = call.forward_propagation_stages_poplar_options
    return [o for o in (forward, call.backward_propagation_stages_poplar_options) if o is not None]


def _check_types(call):
    sequences = [call.computational_stages, call.device_mapping or [], *_option_lists(call)]
    refuse(TypeError, {"not a list": not all(isinstance(s, (list, tuple)) for s in sequences)})
    typed = [
        (call.pipeline_schedule, PipelineSchedule),
        (call.recomputation_mode, RecomputationMode),
        (call.infeed_queue, IPUInfeedQueue),
        (call.outfeed_queue, IPUOutfeedQueue),
        (call.weight_update_poplar_options, PipelineStageOptions),
        *((options, PipelineStageOptions) for listed in _option_lists(call) for options in listed),
    ]
    for value, kind in typed:
        refuse(TypeError, {f"not a {kind.__name__}": value is not None and type(value) is not kind})


def _check_values(call):
    count, stages = call.gradient_accumulation_count, len(call.computational_stages)
    serial, devices = call.batch_serialization_iterations > 1, len(set(call.device_mapping))
    all_kept = call.outfeed_queue and call.outfeed_queue._mode is IPUOutfeedMode.ALL
    lists = [call.device_mapping, *_option_lists(call)]
    refuse(
        ValueError,
        {
            "a count must be given": count is None or not 0 <= count < 2**31,
            "no such reduction": call.reduction_method is None,
            "serialisation needs SUM": serial and call.reduction_method is not Reduction.SUM,
            "a pipeline has two stages or more": stages < 2,
            "a list has an entry for each stage": any(len(listed) != stages for listed in lists),
            "a mask excludes outfeed_loss": call.outfeed_mask and call.outfeed_loss,
            "that needs training": (call.outfeed_mask or call.outfeed_loss)
            and not call.optimizer_function,
            "accumulating needs an outfeed in ALL mode": call.accumulate_outfeed and not all_kept,
        },
    )
    schedule = call.pipeline_schedule.name
    refuse(
        NotImplementedError,
        {
            "continuous updates": call.continuous_weight_updates,
            "serialisation is Sequential, on one IPU": serial
            and (schedule != "Sequential" or devices > 1),
            "Interleaved stages cannot share an IPU": schedule == "Interleaved"
            and devices < stages,
        },
    )


def _trace_stages(call):
    """Each as a function of its own, which gets only what the one before returned."""
    call.specs = [
        *map(tf.TensorSpec.from_tensor, call.inputs),
        *call.infeed_queue._dataset.element_spec,
    ]
    specs, call.functions = call.specs, []
    for stage in call.computational_stages:
        call.functions.append(tf.function(stage, autograph=False).get_concrete_function(*specs))
        graph = call.functions[-1].graph
        ops = graph.get_operations()
        refuse(
            ValueError,
            {
                "a stage closes over a tensor of the outer graph": any(
                    hasattr(t, "graph") and t.dtype != tf.resource for t in graph.external_captures
                ),
                "a stage writes a variable": any(op.type.startswith("Assign") for op in ops),
            },
        )
        specs = [tf.TensorSpec(t.shape, t.dtype) for t in tf.nest.flatten(graph.structured_outputs)]
    call.outfeed_mask = [False] * len(specs) if call.outfeed_mask is None else call.outfeed_mask
    refuse(
        ValueError,
        {
            "the mask has an entry for each output": len(call.outfeed_mask) != len(specs),
            "outputs need an outfeed": not all(call.outfeed_mask) and not call.outfeed_queue,
        },
    )
