"""`reprotrain plan`"""

import json
import shlex
import time
from argparse import Namespace
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.filesize import decimal
from rich.table import Table

from reprotrain.cli.selection import select
from reprotrain.data.known import KNOWN
from reprotrain.data.prepare import describe, prepare_cached
from reprotrain.data.request import DataRequest
from reprotrain.data.store import Store
from reprotrain.durations import span
from reprotrain.recipes.fields import Effect
from reprotrain.recipes.plan import Plan
from reprotrain.runs.record import LayoutSummary

if TYPE_CHECKING:
    from reprotrain.engine.backend import LocalBackend
    from reprotrain.estimating import Estimate
    from reprotrain.ipu.backend import IpuBackend


def run(arguments: Namespace) -> None:
    selection = select(arguments)
    request = selection.data_request
    if request.dataset in KNOWN and "data_dir" not in selection.overrides:
        request = request.model_copy(update={"data_dir": None})
    data = describe(request)
    store = _store_to_time(selection.data_request) if arguments.estimate else None
    began = time.perf_counter()  # After preparing, which happens once for all runs.
    plan = selection.plan(data, download=False)
    measured = store and _estimate(plan, store, began)

    from reprotrain.engine.backend import LocalBackend
    from reprotrain.ipu.backend import IpuBackend

    if plan.options.device == "ipu":
        summary, (facts, remarks) = (ipus := IpuBackend(plan)).summary(), _on_ipus(plan, ipus)
    else:
        summary, (facts, remarks) = (local := LocalBackend(plan)).summary(), _here(plan, local)
    if measured:
        facts["estimate"] = measured.model_dump() | {"seconds": round(measured.seconds, 1)}
        remarks.append(
            f"Estimate, from {measured.timed_updates} updates: {span(measured.seconds)} for each "
            f"seed ({span(measured.starting_seconds)} to start, {span(measured.training_seconds)} "
            f"of training, {span(measured.validation_seconds)} of validation), "
            f"and {decimal(measured.peak_bytes)} of memory at the peak."
        )
    if arguments.json:
        here = summary.model_dump() | facts
        print(json.dumps(plan.model_dump(mode="json") | {"this_machine": here}, indent=2))
        return
    console = Console(markup=False, emoji=False, highlight=False)
    for part in (_headline(plan), _folding(plan, summary, facts.get("ipu")), _shards(summary)):
        console.print(part, end="\n")
        console.print()
    console.print(*remarks, sep="\n", soft_wrap=True)
    for deviation in plan.deviations:
        console.print(f"{'Noted' if deviation.comparable else 'Not comparable'}: {deviation}")
    for key, reason in plan.unused.items():
        console.print(f"Unused: {key} ({reason})")


def _store_to_time(request: DataRequest) -> Store:
    """A known dataset that is not at hand has a stand-in of its form."""
    known = KNOWN.get(request.dataset or "")
    if known and not (request.path or known.embedded or known.drawn):
        request = request.model_copy(update={"generated_data": True})
    return prepare_cached(request)


def _estimate(plan: Plan, store: Store, began: float) -> "Estimate":
    from reprotrain.engine.workers import leading
    from reprotrain.estimating import estimate, trial_plan

    trial = trial_plan(plan)
    with leading(trial, store, plan.options.workers) as group:
        return estimate(plan, trial, store, group, began)


def _here(plan: Plan, backend: "LocalBackend") -> tuple[dict[str, Any], list[str]]:
    needed, problem = backend.layout.memory_needed(), backend.layout.memory_problem()
    remarks = [f"Memory: about {decimal(needed)} for a worker, beyond TensorFlow's own."]
    if problem:
        remarks.append(f"It cannot train here: {problem}.")
    if len(plan.shards) > 1 and not plan.options.stated_splits:
        remarks.append("These splits are estimated. A run times the pieces and may move them.")
    return {"memory_bytes": needed, "problem": problem}, remarks


def _on_ipus(plan: Plan, backend: "IpuBackend") -> tuple[dict[str, Any], list[str]]:
    from reprotrain.ipu.sdk import INTERPRETER_VARIABLE, named_interpreter, runner_command

    settings, interpreter = backend.settings, named_interpreter(plan.options)
    command = runner_command(interpreter or f"${INTERPRETER_VARIABLE}", settings)
    plain = settings.model_dump(mode="json")
    shown = {key: value for key, value in plain.items() if key != "config"}
    shown |= {f"IPUConfig.{key}": value for key, value in settings.config.items()}
    remarks = [
        f"IPUs: {settings.ipus}, which is {settings.ipus_per_replica} for each replica.",
        *(f"  {key} = {json.dumps(value)}" for key, value in shown.items()),
        f"Graphs: {', '.join(backend.export.graphs)}",
        f"Command: {shlex.join(command) if interpreter else ' '.join(command)}",
    ]
    return {"ipu": plain | {"command": command}}, remarks


def _headline(plan: Plan) -> str:
    options, counts = plan.options, plan.counts
    maths = options.values(Effect.MATHS).items()
    return (
        f"{plan.recipe or 'No recipe'}: {plan.model_label} on {plan.data.name}, "
        f"{plan.parameters:,} parameters, {counts.iterations:,} updates "
        f"({counts.epochs:.4g} epochs)\n\n"
        + "  ".join(f"{key}={json.dumps(v, separators=(',', ':'))}" for key, v in maths if v)
    )


def _folding(plan: Plan, layout: LayoutSummary, ipu: dict[str, Any] | None) -> Table:
    options = plan.options
    replicas = ipu["replicas"] if ipu else layout.workers
    devices = {shard.device for shard in layout.shards}
    rows = {
        "Replicas": (options.replicas, replicas),
        "Micro-batch": (options.micro_batch_size, layout.micro_batch_size),
        "Accumulation": (options.gradient_accumulation_count, layout.gradient_accumulation_count),
        "Global batch": (
            plan.global_batch_size,
            replicas * layout.micro_batch_size * layout.gradient_accumulation_count,
        ),
        "Shards": (options.shards, len(layout.shards)),
        "Devices": (
            options.shards * options.replicas,
            ipu["ipus"] if ipu else replicas * len(devices),
        ),
        "Precision": (options.precision, layout.precision),
    }
    table = Table("", "Recipe", "This machine", box=None, pad_edge=False)
    for name, values in rows.items():
        table.add_row(name, *map(str, values))
    return table


def _shards(layout: LayoutSummary) -> Table:
    headers = ("Shard", "Device", "Pieces", "Parameters", "Cost", "In flight", "Activations")
    table = Table(*headers, box=None, pad_edge=False)
    for number, shard in enumerate(layout.shards):
        table.add_row(
            str(number),
            shard.device,
            f"{shard.pieces[0]} to {shard.pieces[-1]}",
            f"{shard.parameters:,}",
            f"{shard.cost_share:.0%}",
            str(shard.in_flight),
            decimal(shard.activation_bytes),
        )
    return table
