"""`doctor`: what this machine has, what a run would use, and whether its accelerator is right."""

import platform
from argparse import Namespace
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rich.filesize import decimal

from reprotrain.api import functions as api
from reprotrain.api.verification import verify_runs
from reprotrain.base.errors import InputError, RunError
from reprotrain.base.machine.cores import bfloat16_instructions, usable_cores, usable_memory
from reprotrain.base.machine.nvidia import library_versions, nvidia_driver
from reprotrain.base.machine.startup import uses_onednn
from reprotrain.cli.flags import checked_options
from reprotrain.engine.placement.devices import Machine, find_machine
from reprotrain.engine.placement.gpus import why_cards_are_unused
from reprotrain.engine.registry import backend_for
from reprotrain.runs.run_json import Replay, describe_hardware

RECIPE = "fashion_resnet8"
_FEW_UPDATES: dict[str, Any] = {"iterations": 4, "warmup_epochs": 0, "abs_learning_rate": 0.02}
# IPUs draw dropout masks of their own, which no CPU can repeat.
_NOISE = {"dropout_rate": 0.2, "mixup_alpha": 0.2}


def doctor(arguments: Namespace) -> None:
    """Print what there is and what is used. Fail if a card is unusable or its results are wrong."""
    device = checked_options(arguments).get("device", "auto")
    _show(found := inventory())
    if "Problem" in found and device in ("auto", "gpu"):
        raise RunError("a card is there, and runs cannot use it; see the problem above")
    _show(choices(device))
    if not (trials := trials_for(device)):
        print("There is no accelerator to check against the CPU.")
        return
    print("A few updates on the accelerator, each replayed on the CPU:", flush=True)
    failed = []
    for name, options in trials.items():
        difference = check_against_cpu(options).difference
        print(f"  {name}: {f'FAILED: {difference}' if difference else 'agrees'}", flush=True)
        failed += [name] * bool(difference)
    if failed:
        raise RunError(f"{len(failed)} of {len(trials)} checks failed: {'; '.join(failed)}")


def _show(lines: dict[str, str]) -> None:
    print(*(f"{heading:<17}{line}" for heading, line in lines.items()), "", sep="\n", flush=True)


def inventory() -> dict[str, str]:
    """This machine's software and hardware, as a line for each heading."""
    packages = [f"{name} {version(name)}" for name in ("reprotrain", "tensorflow", "keras")]
    instructions = ", ".join(bfloat16_instructions()) or "no instructions for bfloat16"
    return {
        "Software": ", ".join([f"Python {platform.python_version()}", *packages]),
        "Processor": f"{describe_hardware(usable_cores())}; {instructions}",
        "oneDNN": "on" if uses_onednn() else "off",
        "Memory": decimal(usable_memory()),
        **_nvidia_inventory(),
    }


def _nvidia_inventory() -> dict[str, str]:
    # This comes first, since it has TensorFlow load the libraries whose versions are asked for.
    problem, driver, lines = why_cards_are_unused(), nvidia_driver(), {}
    for number, card in enumerate(driver.cards):
        capability = ".".join(map(str, card.compute_capability))
        lines[f"GPU {number}"] = (
            f"{card.name}, {decimal(card.memory)}, compute capability {capability}"
        )
    if driver.cards:
        cuda, cudnn = (found or "missing" for found in library_versions())
        lines["NVIDIA"] = (
            f"driver {driver.version or 'of unknown version'} for CUDA up to "
            f"{driver.newest_cuda}; CUDA {cuda}, cuDNN {cudnn}"
        )
    return (lines or {"GPUs": "no NVIDIA card is in sight"}) | (
        {"Problem": problem} if problem else {}
    )


def choices(device: str) -> dict[str, str]:
    """What a run with this `device` option would use here, as a line for each heading."""
    layout = backend_for(api.make_plan(RECIPE, device=device)).summary()
    lines = {"Runs go to": f"the {layout.device_kind}", RECIPE: layout.executor_text}
    if device == "ipu":
        return lines
    machine = find_machine(layout.device_kind.lower())
    return lines | {
        "float16 recipes": "run in float16" if machine.float16_is_fast else "run in float32",
        "--bfloat16": "can be used" if machine.bfloat16_is_fast else "is refused, as too slow",
    }


def trials_for(device: str) -> dict[str, dict[str, Any]]:
    """The options of each short training that tries out the accelerator. A CPU has none."""
    if device == "ipu":
        return {"pipeline": {"device": "ipu"}}
    machine = find_machine("cpu" if why_cards_are_unused() else device)
    return dict(gpu_trials(machine)) if machine.kind == "GPU" else {}


def gpu_trials(machine: Machine) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the name and options of a training for each way in which runs use these GPUs."""
    common = {"device": "gpu", **_NOISE}
    yield "compiled, float32", common | {"executor": "compiled"}
    yield "compiled, float16", common | {"executor": "compiled", "precision": "16.32"}
    if machine.bfloat16_is_fast:
        yield "compiled, bfloat16", common | {"executor": "compiled", "bfloat16": True}
    yield "pipeline, float32", common | {"executor": "pipeline"}
    if machine.capacity > 1:
        yield "two workers", common | {"replicas": 2, "workers": 2}


def check_against_cpu(options: dict[str, Any]) -> Replay:
    """Train a few updates with `options` in a new process, and replay them on this one's CPU."""
    with TemporaryDirectory(prefix="reprotrain-") as folder:
        try:
            run = api.train(
                RECIPE, progress=False, logs_path=Path(folder, "run"), **_FEW_UPDATES | options
            )
        except (InputError, RunError) as error:
            return Replay(difference=f"it did not train: {error}")
        ((_, replay),) = verify_runs(run.path, {"device": "cpu"})
    if not (replay.difference or any(check.startswith("the first") for check in replay.agreed)):
        replay.difference = f"its updates were not compared ({'; '.join(replay.skipped)})"
    return replay
