"""A contender of `input_speed`, which answers with the speeds of one round at a time.

It uses only what the last release has too, so that a checkout of that can run it.
"""

import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import chdir
from itertools import islice
from pathlib import Path
from typing import Any

from bench import workload
from bench.whole_run import train_in_rounds
from reprotrain.data.prepare import prepare
from reprotrain.data.request import DataRequest
from reprotrain.engine.planning import options_for
from reprotrain.engine.program import Program
from reprotrain.recipes.catalogue import Catalogue

import keras  # isort: skip  # After the engine, which gives TensorFlow its settings.

JOB = workload.job()
_MICRO_BATCH, _MICRO_BATCHES_PER_ROUND = 128, 80
_STEPS = ["scale: 1/255", "pad: 4", "random_crop: 32", "random_mirror"]
_IMAGES_AT_ONCE, _LEAST_CPU_SECONDS = 1024, 0.25
# A process is at rest once it works for less than this share of a pause of so many seconds.
_IDLE_SHARE, _PAUSE = 0.02, 0.1


def one_dense_layer(input_shape: tuple[int, ...], classes: int) -> Any:
    """A linear classifier."""
    layers = [keras.Input(input_shape), keras.layers.Flatten(), keras.layers.Dense(classes)]
    return keras.Sequential(layers)


def _host_alone(folder: Path) -> None:
    store = prepare(DataRequest(data_dir=JOB["source"]), folder)
    data, streams = store.manifest.summary, {}
    for name in JOB["recipes"]:
        program = Program.build(options_for(Catalogue().recipe(name).settings, data), data)
        streams[name] = (program.stream(store, 0, 0), program.samples)
    for _ in sys.stdin:
        workload.answer({name: _per_cpu_second(*each) for name, each in streams.items()})


def _per_cpu_second(stream: Iterator[Any], size: int) -> float:
    """The images that `stream` yields for each second of all this process's threads."""
    start, images = time.process_time(), 0
    while time.process_time() - start < _LEAST_CPU_SECONDS:
        images += size * len(list(islice(stream, _IMAGES_AT_ONCE // size)))
    # It now refills what was ready at the start, and that counts too.
    before, end = start, time.process_time()
    while end - before > _IDLE_SHARE * _PAUSE:
        time.sleep(_PAUSE)
        before, end = end, time.process_time()
    return images / (end - start)


def _training(folder: Path) -> None:
    accumulation = JOB["accumulation"]
    name = f"micro-batch {_MICRO_BATCH}, accumulation {accumulation}"
    train_in_rounds(
        folder,
        _MICRO_BATCHES_PER_ROUND // accumulation,
        lambda seconds: seconds and {name: _MICRO_BATCH * _MICRO_BATCHES_PER_ROUND / seconds},
        model=one_dense_layer,
        data_dir=JOB["source"],
        train_steps=_STEPS,
        validation_steps=_STEPS[:1],
        micro_batch_size=_MICRO_BATCH,
        gradient_accumulation_count=accumulation,
        epochs_per_ckpt=1000,
        abs_learning_rate=0.001,
    )


# In the checkout's folder, a release would read this checkout's recipes and claims.
with tempfile.TemporaryDirectory() as temporary, chdir(temporary):
    (_host_alone if "recipes" in JOB else _training)(Path(temporary, "work"))
