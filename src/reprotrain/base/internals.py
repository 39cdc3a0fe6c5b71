"""The private names of TensorFlow, Keras, DVC and argparse that we use, to check at an upgrade.

Each function imports its library itself. Importing this module therefore loads none of them.
"""

import random
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any


def unchecked_caller(concrete_function: Any) -> Callable[[Sequence[Any]], list[Any]]:
    """A function that runs a concrete `tf.function` on a list of tensors, and returns a list.

    An ordinary call checks every argument in Python, which holds up other threads meanwhile.
    """
    captured = concrete_function.captured_inputs
    return lambda tensors: list(concrete_function.inference_fn.call_flat(*tensors, *captured) or ())


def gpu_memory_limits() -> list[int]:
    """The bytes that TensorFlow may use on each GPU. Asking opens every one of them."""
    from tensorflow.python.client import device_lib

    devices = device_lib.list_local_devices()
    return [device.memory_limit for device in devices if device.device_type == "GPU"]


def slurm_tasks_by_node(node_list: str, tasks_per_node: str) -> list[tuple[str, int]]:
    """Each node's name and task count, from Slurm's short forms such as `n[08-09]` and `2(x2)`."""
    from tensorflow.python.distribute.cluster_resolver import slurm_cluster_resolver as slurm

    nodes, counts = slurm.expand_hostlist(node_list), slurm.expand_tasks_per_node(tasks_per_node)
    return list(zip(nodes, counts, strict=True))


def runtime_has_started() -> bool:
    """Whether TensorFlow has created its devices, as it does at its first operation."""
    return bool(_runtime()._initialized)


def reset_runtime() -> None:
    """Put TensorFlow back to before its first operation, when devices can still be configured."""
    from tensorflow.python.eager import context

    if runtime_has_started():
        context._reset_context()


def enable_collectives(server: Any, leader_task: str, own_task: str) -> None:
    """Make this process the task `own_task` of the cluster in `server`, a `tf.train.ServerDef`."""
    runtime = _runtime()
    runtime.configure_collective_ops(leader_task, device_filters=[own_task])
    server.default_session_config.CopyFrom(runtime.config)
    runtime.enable_collective_ops(server)


def initialise_runtime() -> None:
    """Create TensorFlow's devices now, and start its gRPC server if collectives are enabled."""
    _runtime().ensure_initialized()


def ping_task(task: str, seconds: float) -> None:
    """Raise a `tf.errors.OpError` unless that task of the cluster answers within `seconds`."""
    _runtime().check_collective_ops_peer_health(task, int(1000 * seconds))


def abort_collectives(error_code: int, message: str) -> None:
    """Make every running and future collective of this process fail with this error."""
    _runtime().abort_collective_ops(error_code, message)


def function_graph_class() -> Any:
    """The class of a `tf.function`'s graph, in which `==` on tensors compares their values."""
    import tensorflow as tf

    return tf.__internal__.FuncGraph


@contextmanager
def replacing_ops(stand_ins: Mapping[str, Callable[[Any], Any]]) -> Iterator[None]:
    """A block in which this thread's traces take what `stand_ins[op.type](op)` returns for an op.

    The op must have one output, and stays if that is None.
    """
    import tensorflow as tf
    from tensorflow.python.framework import op_callbacks

    def replace(kind: str, inputs: Any, attributes: Any, outputs: Any, **where: Any) -> Any:
        if kind not in stand_ins or where["graph"] is None:
            return None
        result = stand_ins[kind](outputs[0].op)
        return None if result is None else [tf.ensure_shape(result, outputs[0].shape)]

    op_callbacks.add_op_callback(replace)
    try:
        yield
    finally:
        op_callbacks.remove_op_callback(replace)


def _runtime() -> Any:
    from tensorflow.python.eager import context

    return context.context()


# DVC. It has no public API for its graph, for a stage's status or for its remotes' drivers.


def dvc_stages(repo: Any) -> Iterator[dict[str, Any]]:
    """A description of each stage of a `dvc.repo.Repo`, with its templates filled in.

    `matches_lock` is a function that says whether the stage is now as dvc.lock has it.
    """
    from dvc.exceptions import DvcException

    graph, one_thread = repo.index.graph, threading.Lock()  # Its edges point upstream.

    def matches_lock(stage: Any) -> bool:
        try:
            with one_thread, repo, repo.lock:
                changes = stage.status().get(stage.addressing, [])
        except (DvcException, OSError):
            return False  # `dvc repro` then waits for the lock, or explains what is wrong.
        return all(change == "always changed" for change in changes)

    for stage in graph:
        commands = stage.cmd if isinstance(stage.cmd, list) else (stage.cmd or "").splitlines()
        yield {
            "name": stage.addressing,
            "parents": {parent.addressing for parent in graph[stage]},
            "commands": tuple(commands),
            "folder": Path(stage.wdir),
            "frozen": stage.frozen,
            "always_runs": stage.always_changed or stage.is_callback,
            "matches_lock": partial(matches_lock, stage),
        }


def run_dvc(arguments: Sequence[str]) -> int:
    """Run DVC's command line in this process, and exit with a failed stage's own status.

    DVC has one status for all failures, and keeps a stage's own only in the text of its error.
    """
    from dvc.cli import main
    from dvc.stage import run

    def exit_with(_command: str, status: int) -> SystemExit:
        return SystemExit(status if status > 0 else 128 - status)  # A signal, as shells give it.

    run.StageCmdFailedError = exit_with
    return int(main(list(arguments)))


def dvc_remote_url(repo: Any, name: str) -> str:
    """The address of a remote of a `dvc.repo.Repo`, also of one that builds on another remote."""
    from dvc.fs import get_fs_config

    return str(get_fs_config(repo.config, name=name)["url"])


def has_dvc_driver(scheme: str) -> bool:
    """Whether the package with which DVC reaches addresses of this scheme is installed."""
    from dvc.fs import registry

    try:
        registry[scheme]
    except ImportError:
        return False
    return True


# argparse


def parser_flags(parser: Any) -> list[str]:
    """Every flag that an `ArgumentParser` accepts, those of its groups included."""
    return list(parser._option_string_actions)


# Keras


def keras_layers_within(model: Any) -> list[Any]:
    """A Keras model itself and all of its layers, however deeply they are nested."""
    return list(model._flatten_layers())


def keras_seed_generators(layer: Any) -> list[Any]:
    """The `keras.random.SeedGenerator`s that a layer holds itself."""
    return list(layer._seed_generators)


def keras_node_of(tensor: Any) -> Any:
    """The call of a layer that made a `keras.KerasTensor`.

    It has the attributes `operation`, `arguments`, `input_tensors` and `outputs`.
    """
    operation, index, _ = tensor._keras_history
    return operation._inbound_nodes[index]


def keras_logits(output: Any) -> Any:
    """The logits that Keras keeps beside a softmax's or sigmoid's result, or else the output."""
    return getattr(output, "_keras_logits", output)


@contextmanager
def replaced_attribute(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Give an object another attribute for a while, unnoticed by Keras's tracking of attributes."""
    attributes = vars(owner)
    before = {name: attributes[name]} if name in attributes else {}
    attributes[name] = value
    try:
        yield
    finally:
        del attributes[name]
        attributes.update(before)


@contextmanager
def fresh_keras_session(seed: int) -> Iterator[None]:
    """Act as after Keras's `clear_session` and `set_random_seed`, and then undo both.

    The caller gets back their layer-name counters and dtype policy, and the random states of
    Python, NumPy, TensorFlow and Keras.
    """
    import numpy as np
    from keras.src.backend.common import global_state
    from keras.src.utils.rng_utils import GLOBAL_RANDOM_SEED

    # The session is thread-local, so other threads keep theirs meanwhile.
    tracker = global_state.GLOBAL_STATE_TRACKER
    session = vars(tracker)
    with ExitStack() as undo:
        # The code within may call `clear_session`, which replaces the tracker.
        undo.enter_context(replaced_attribute(global_state, "GLOBAL_STATE_TRACKER", tracker))
        undo.callback(session.update, dict(session))
        undo.callback(session.clear)
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state(legacy=False))
        undo.enter_context(_tensorflow_seed(seed))
        session.clear()
        session[GLOBAL_RANDOM_SEED] = seed
        random.seed(seed)
        np.random.seed(seed)
        yield


@contextmanager
def shifted_seeds(function: Callable[..., Any]) -> Iterator[None]:
    """For a while, make a given seed yield other numbers in Keras, TensorFlow, NumPy and Python.

    That also holds for the user's `function`, whose module need not be in `sys.modules`.
    """
    import numpy as np
    import tensorflow as tf
    from tensorflow.python.ops import random_ops_util

    class OneDrawLater:
        """Stands for what makes or seeds a generator, and then draws once from that."""

        def __init__(self, original: Any, module: Any) -> None:
            self._original, self._module = original, module

        def __call__(self, *args: Any, **kwargs: Any) -> Any:
            ((made := self._original(*args, **kwargs)) or self._module).random()
            return made

        def __instancecheck__(self, instance: Any) -> bool:
            return isinstance(instance, self._original)

    key_of, set_seed = random_ops_util.get_key_counter_alg, tf.random.set_seed
    makers = {np.random: ("default_rng", "Generator", "RandomState", "seed"), random: ("seed",)}
    shifted: dict[int, Any] = {
        id(original := getattr(module, name)): OneDrawLater(original, module)
        for module, names in makers.items()
        for name in names
    }
    shifted[id(key_of)] = lambda seed, alg: key_of(tf.convert_to_tensor(seed) + 1, alg)
    shifted[id(set_seed)] = lambda seed: set_seed((seed or 0) + 1)
    with ExitStack() as undo:
        # Every module's names are searched, since `from numpy.random import ...` binds its own.
        modules = [vars(m) for m in list(sys.modules.values()) if isinstance(m, ModuleType)]
        for members in (*modules, getattr(function, "__globals__", {})):
            for name, value in list(members.items()):
                if id(value) in shifted:
                    undo.callback(members.update, {name: value})
                    members[name] = shifted[id(value)]
        yield


@contextmanager
def _tensorflow_seed(seed: int) -> Iterator[None]:
    """Act as after `tf.random.set_seed` for a while.

    That also empties the cache of kernels, in which each of the caller's seeded random ops keeps
    its position. So here it is only emptied if the code within runs such an op itself.
    """
    from tensorflow.python.framework import random_seed

    runtime, get_seed = _runtime(), random_seed.get_seed

    def first_get_seed(op_seed: int | None) -> Any:
        if runtime.executing_eagerly():
            runtime.clear_kernel_cache()
            random_seed.get_seed = get_seed
        return get_seed(op_seed)

    with (
        replaced_attribute(runtime, "_seed", seed),
        replaced_attribute(runtime, "_rng", random.Random(seed)),
        replaced_attribute(random_seed, "get_seed", first_get_seed),
    ):
        yield
