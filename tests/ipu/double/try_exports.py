"""Put each export below the current folder through the runner, on zeros, and print how it went.

With `--trace`, stop once the API has accepted the pipeline and its gradients and update are built.
"""

import json
import os
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.python.ipu import computing, pipelining_ops

sys.path.insert(0, "")
from reprotrain_ipu_runner.ipu_config import open_ipus
from reprotrain_ipu_runner.trainer import IpuTrainer


def attempt(program):
    batch = {name: np.zeros(shape, dtype) for name, (dtype, shape) in program["feed"].items()}
    batch.update(rate=0.1, done=0)
    strategy, _ = open_ipus(program["settings"], program["seed"])
    trainer = IpuTrainer(program, strategy, lambda: (batch for _ in iter(int, 1)))
    try:
        if "--trace" not in sys.argv:
            return trainer.update(1)["totals"]["loss/count"]
        (call,) = pipelining_ops.pipelines_in(
            trainer._step.get_concrete_function(tf.constant(1.0)).graph
        )
        work = computing.Computation(call)
        passed = work._group_pass.get_concrete_function(
            [[tf.TensorSpec(s.shape, s.dtype) for s in call.specs]]
        )
        (outputs,), gradients = tf.nest.map_structure(
            lambda t: tf.TensorSpec(t.shape, t.dtype), passed.structured_outputs
        )
        work._apply.get_concrete_function(outputs, gradients)
        return len(gradients)
    except tf.errors.FailedPreconditionError as error:
        return error.message


results = {}
for file in sorted(Path.cwd().glob("*/program.json")):
    os.chdir(file.parent)
    results[file.parent.name] = attempt(json.loads(file.read_text()))
print(json.dumps(results), flush=True)
os._exit(0)
