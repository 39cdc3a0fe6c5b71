"""Print the double's signatures, enums and options, and what it raises for each broken rule."""

import inspect
import json
from enum import Enum
from functools import reduce

import tensorflow as tf
from tensorflow.python import ipu
from tensorflow.python.ipu.distributed import popdist_strategy

api, config = ipu.pipelining_ops, ipu.config
Infeed, Outfeed = ipu.ipu_infeed_queue.IPUInfeedQueue, ipu.ipu_outfeed_queue.IPUOutfeedQueue
weight, ones = tf.Variable(1.0), tf.data.Dataset.from_tensors((1.0,)).repeat()
sgd, one = tf.compat.v1.train.GradientDescentOptimizer(0.1), tf.constant(1.0)


class Annotated(tf.compat.v1.train.GradientDescentOptimizer):
    def apply_gradients(self, grads_and_vars: list):
        pass


def configure(**values):
    settings = config.IPUConfig()
    for name, value in {"auto_select_ipus": 2, **values}.items():
        *categories, option = name.split("__")
        setattr(reduce(getattr, categories, settings), option, value)
    settings.configure_ipu_system()


def run(last=lambda x: [2 * x], system=None, **changes):
    configure(**system or {})
    infeed = Infeed(ones)
    _ = infeed.initializer
    arguments = {
        "computational_stages": [lambda x: [x * weight], last],
        "gradient_accumulation_count": 4,
        "infeed_queue": infeed,
        "outfeed_queue": Outfeed(),
        "optimizer_function": lambda loss: api.OptimizerFunctionOutput(
            sgd, loss, compute_gradients_kwargs={"var_list": [weight]}
        ),
    }

    def step():
        outer = 2 * weight
        closing = (
            {"computational_stages": [lambda x: [x * outer], last]}
            if changes.pop("outer", 0)
            else {}
        )
        api.pipeline(**{**arguments, **changes, **closing})

    ipu.ipu_strategy.IPUStrategy().run(tf.function(step, jit_compile=True, autograph=False))


def enqueue_twice():
    queue = Outfeed()
    tf.function(lambda: [queue.enqueue(one), queue.enqueue(one)])()


GROUP = "norms__experimental__distributed_batch_norm_replica_group_size"
INTERLEAVED = api.PipelineSchedule.Interleaved
BREACHES = {
    "none": run,
    "config.unknown": lambda: hasattr(config.IPUConfig(), "recompute"),
    "config.type": lambda: configure(floating_point_behaviour__esr=True),
    "config.category": lambda: configure(norms=1),
    "config.option_strings": lambda: configure(matmuls__poplar_options={"a": 0.1}),
    "config.both_selections": lambda: configure(select_ipus=[0]),
    "config.duplicate_ids": lambda: configure(auto_select_ipus=[], select_ipus=[0, 0]),
    "config.process_index": lambda: configure(
        experimental__multi_replica_distribution__process_count=1,
        experimental__multi_replica_distribution__process_index=1,
    ),
    "config.offline_version": lambda: configure(
        device_connection__type=config.DeviceConnectionType.NEVER
    ),
    "config.io_tiles": lambda: configure(io_tiles__place_ops_on_io_tiles=True),
    "config.bn_group_min": lambda: configure(**{GROUP: 0}),
    "config.bn_group_io": lambda: configure(io_tiles__num_io_tiles=32, **{GROUP: 2}),
    "strategy.plain_function": lambda: ipu.ipu_strategy.IPUStrategy().run(print),
    "strategy.float64": lambda: ipu.ipu_strategy.IPUStrategy().run(
        tf.function(lambda: tf.zeros((), tf.float64), jit_compile=True)
    ),
    "infeed.shape": lambda: Infeed(tf.data.Dataset.range(5).batch(2)),
    "infeed.prefetch": lambda: Infeed(ones, prefetch_depth=256),
    "infeed.uninitialised": lambda: run(infeed_queue=Infeed(ones)),
    "feed.ordinal": lambda: Outfeed(device_ordinal=-1),
    "outfeed.mode": lambda: Outfeed("all"),
    "outfeed.depth": lambda: Outfeed(buffer_depth=0),
    "outfeed.twice": enqueue_twice,
    "outfeed.early": lambda: Outfeed().dequeue(),
    "stage_options.dict": lambda: api.PipelineStageOptions({"a": 1}),
    "optimizer_output.opt": lambda: api.OptimizerFunctionOutput(tf.keras.optimizers.SGD(), one),
    "optimizer_output.loss": lambda: api.OptimizerFunctionOutput(sgd, 1.0),
    "optimizer_output.containers": lambda: api.OptimizerFunctionOutput(sgd, one, [1]),
    "optimizer_output.v1_extras": lambda: api.OptimizerFunctionOutput(sgd, one, variables=[weight]),
    "optimizer.signature": lambda: api.OptimizerFunctionOutput(Annotated(0.1), one),
    "pipeline.count": lambda: run(gradient_accumulation_count=None),
    "pipeline.reduction": lambda: run(reduction_method="median"),
    "pipeline.serial_reduction": lambda: run(
        batch_serialization_iterations=2, reduction_method="mean"
    ),
    "pipeline.continuous": lambda: run(continuous_weight_updates=True),
    "pipeline.schedule_type": lambda: run(pipeline_schedule="Grouped"),
    "pipeline.serial_schedule": lambda: run(batch_serialization_iterations=2),
    "pipeline.recompute_type": lambda: run(recomputation_mode=1),
    "pipeline.sequences": lambda: run(device_mapping=range(2)),
    "pipeline.queue_types": lambda: run(infeed_queue=iter(ones)),
    "pipeline.stages": lambda: run(computational_stages=[abs]),
    "pipeline.lengths": lambda: run(device_mapping=[0]),
    "pipeline.option_types": lambda: run(forward_propagation_stages_poplar_options=[{}, {}]),
    "pipeline.interleaved_mapping": lambda: run(
        pipeline_schedule=INTERLEAVED, device_mapping=[0, 0]
    ),
    "pipeline.outfeed_needs_training": lambda: run(optimizer_function=None, outfeed_loss=True),
    "pipeline.mask_and_loss": lambda: run(outfeed_mask=[True], outfeed_loss=True),
    "pipeline.accumulate": lambda: run(accumulate_outfeed=True, outfeed_queue=None),
    "pipeline.mask_length": lambda: run(outfeed_mask=[True, True]),
    "pipeline.no_outfeed": lambda: run(outfeed_queue=None),
    "pipeline.capture": lambda: run(outer=True),
    "pipeline.count_schedule": lambda: run(gradient_accumulation_count=6),
    "pipeline.recompute_schedule": lambda: run(
        pipeline_schedule=INTERLEAVED,
        recomputation_mode=api.RecomputationMode.RecomputeAndBackpropagateInterleaved,
    ),
    "pipeline.shared_variable": lambda: run(lambda x: [x * weight]),
    "pipeline.offload_activations": lambda: run(offload_activations=True),
    "replicas.divisible": lambda: run(device_mapping=[0, 2]),
    "replicas.bn_group": lambda: run(system={GROUP: 2}),
    "pipeline.stage_write": lambda: run(lambda x: [weight.assign(x)], device_mapping=[0, 0]),
}


def raised(breach):
    try:
        breach()
    except Exception as error:
        return [kind.__name__ for kind in type(error).__mro__]
    return []


def plain(value):
    return {"enum": f"{type(value).__name__}.{value.name}"} if isinstance(value, Enum) else value


def parameters(function):
    return [
        {
            "name": p.name,
            **({"required": True} if p.default is p.empty else {"default": plain(p.default)}),
        }
        for p in inspect.signature(function).parameters.values()
    ]


callables = [
    api.pipeline,
    api.PipelineStageOptions,
    api.OptimizerFunctionOutput,
    Infeed,
    Outfeed,
    ipu.ipu_strategy.IPUStrategy,
    ipu.optimizers.CrossReplicaOptimizer,
    ipu.utils.reset_ipu_seed,
    popdist_strategy.PopDistStrategy,
]
members = {**vars(api), **vars(config)}.values()
enums = [kind for kind in members if isinstance(kind, type(Enum)) and len(kind)]
shown = {
    "raised": {rule: raised(breach) for rule, breach in BREACHES.items()},
    "signatures": {f"{f.__module__}.{f.__name__}": parameters(f) for f in callables},
    "enums": {kind.__name__: {member.name: member.value for member in kind} for kind in enums},
    "options": {name: plain(value) for name, value in config.DEFAULTS.items()},
}
print(json.dumps(shown, default=list))
