"""What can be shown of training on a GPU without one: its kernels, and its waits for the host."""

from collections import Counter
from dataclasses import replace

import pytest
import tensorflow as tf
from tensorflow.python.framework import kernels, ops

from reprotrain.data.known import KNOWN
from reprotrain.engine.local.compiled import Compiled
from reprotrain.engine.placement.devices import Machine
from reprotrain.models.piece import run_pieces
from reprotrain.recipes.catalogue import Catalogue
from reprotrain.tasks.classification import Classification
from tests.data.augment.test_batched_steps import EVERYTHING
from tests.training import chosen_layout, known_options, known_program

GPU = Machine("GPU", 1, 80 * 2**30, bfloat16_is_fast=True)
# Loops and calls are the runtime's, and the other two are only ever a function's arguments.
NO_KERNEL_NEEDED = {"While", "StatelessWhile", "Placeholder", "NoOp"}
SMALL = {"model_size": 8, "micro_batch_size": 32, "gradient_accumulation_count": 48}
NOISY = SMALL | {"dropout_rate": 0.2, "mixup_alpha": 0.2, "cutmix_lambda": 0.8}
RECIPES = [
    ("cifar10_resnet20", NOISY),
    pytest.param(("cifar10_resnet20", NOISY | {"bfloat16": True}), marks=pytest.mark.slow),
    pytest.param(("imagenet_resnet50", {}), marks=pytest.mark.slow),
    pytest.param(("B0-G1-GN-Native_16IPU_2x8", {}), marks=pytest.mark.slow),
    pytest.param(("B0-G16-GN-Native_16IPU_2x8", {}), marks=pytest.mark.slow),
]

pytestmark = pytest.mark.skipif(
    not tf.test.is_built_with_cuda(), reason="this TensorFlow lists no GPU kernels"
)


def program_of(name, overrides):
    return known_program(**Catalogue().recipe(name).settings | overrides)


@pytest.fixture(scope="module", params=RECIPES, ids=lambda recipe: recipe[0])
def compiled(request):
    """The layout that a GPU gets, and its executor, with the variables on the CPU."""
    layout = chosen_layout(program_of(*request.param), GPU)
    assert layout.executor == "compiled"
    return layout, Compiled(layout, ["CPU:0"], seed=1)


def nodes_of(function, *specs):
    graph = tf.function(function, autograph=False).get_concrete_function(*specs).graph
    definition = graph.as_graph_def()
    return [*definition.node, *(n for f in definition.library.function for n in f.node_def)]


def without_kernel(nodes, device):
    def accepts(kernel, node):
        # Outside XLA, a kernel registered for DEFAULT serves every device that has none of its own.
        return kernel.device_type in {device, device if "XLA" in device else "DEFAULT"} and all(
            node.attr[each.name].type in each.allowed_values.list.type
            for each in kernel.constraint
            if node.attr[each.name].type
        )

    registered = {op: kernels.get_registered_kernels_for_op(op) for op in {n.op for n in nodes}}
    return {
        node.op
        for node in nodes
        if not any(accepts(kernel, node) for kernel in registered[node.op].kernel)
    } - NO_KERNEL_NEEDED


def test_every_op_of_both_programs_has_a_gpu_kernel(compiled):
    layout, executor = compiled
    scalar, totals = tf.TensorSpec(()), tf.TensorSpec((4,))
    nodes = nodes_of(executor._trace_window, scalar, totals, *executor._windows.specs.values())
    nodes += nodes_of(executor._trace_update, scalar, scalar, tf.TensorSpec((), tf.int64), totals)
    assert {"Conv2DBackpropFilter", "AssignVariableOp"} <= {node.op for node in nodes}
    assert layout.precision.compute != tf.float32
    tf.function(tf.negative, jit_compile=True)(1.0)  # XLA registers its kernels when first used.
    assert without_kernel(nodes, "XLA_GPU_JIT") == set()
    # A pipeline on GPUs runs the same graph without XLA.
    traced = layout.first_graph
    assert without_kernel(traced.graph.as_graph_def().node, "GPU") == set()


def test_every_op_of_the_batched_steps_and_of_cntks_crop_has_a_gpu_kernel():
    task = Classification(known_options(**EVERYTHING), KNOWN["cifar-10"].summary)
    assert task.batch_spec(4)["image"].dtype == tf.uint8
    piece = task.input_piece(tf.float32)
    nodes = nodes_of(lambda b: run_pieces([piece], {}, b, b["draws"][:, :2]), task.batch_spec(4))
    tf.function(tf.negative, jit_compile=True)(1.0)
    assert without_kernel(nodes, "XLA_GPU_JIT") == without_kernel(nodes, "GPU") == set()


def test_that_check_notices_an_op_or_a_type_without_a_gpu_kernel():
    nodes = nodes_of(lambda x: [tf.as_string(x), x @ x, -x], tf.TensorSpec((2, 2), tf.int32))
    assert without_kernel(nodes, "GPU") == {"AsString", "MatMul"}


@pytest.mark.parametrize(("dynamic", "waits"), [(False, 1), (True, 3)])
def test_three_updates_wait_for_the_device_at_most_once_each(compiled, monkeypatch, dynamic, waits):
    layout, executor = compiled
    program, calls, row = layout.program, Counter(), tf.ones(5)
    specs = program.task.batch_spec(program.samples)
    batch = {name: tf.zeros(spec.shape, spec.dtype) for name, spec in specs.items()}
    keys = tf.zeros((program.options.pooled_replicas, 2), tf.int32)
    stream = iter(lambda: batch | {"keys": keys}, None)

    def counted(name, function):
        return lambda *arguments: calls.update([name]) or function(*arguments)

    # XLA would take minutes over these programs on a CPU. They hold no op that runs on the host.
    monkeypatch.setattr(executor, "_run_window", counted("window", lambda given: [given[1]]))
    monkeypatch.setattr(executor, "_run_rule", counted("update", lambda _: [row]))
    monkeypatch.setattr(executor, "loss_scale", replace(executor.loss_scale, dynamic=dynamic))
    # Every way to read a tensor's value, `float` and `bool` included, comes down to this one.
    monkeypatch.setattr(ops.EagerTensor, "_numpy", counted("read", ops.EagerTensor._numpy))
    assert len(executor.run(stream, 0, [0.1] * 3)) == 3
    assert calls == {"window": 3 * executor._windows.per_update, "update": 3, "read": waits}


@pytest.mark.slow
def test_a_gpu_gets_native_grouped_convolutions_and_no_padded_batch():
    program = program_of("cifar10_resnext29_10_epochs", {"micro_batch_size": 1})
    traced = chosen_layout(program, GPU, executor="pipeline").first_graph
    convolutions = [op for op in traced.graph.get_operations() if op.type == "Conv2D"]
    assert len(convolutions) == sum(len(weight.shape) == 4 for weight in program.model.weights)
    assert {op.inputs[0].shape[0] for op in convolutions} == {1}
