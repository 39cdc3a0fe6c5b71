"""The `plan` command, which shows what would run and how it would run on this machine."""

import json
import time
from argparse import Namespace
from textwrap import wrap
from typing import TYPE_CHECKING

from rich.console import Console
from rich.filesize import decimal
from rich.table import Table

from reprotrain.cli.flags import selection_from
from reprotrain.data.known import KNOWN
from reprotrain.data.prepare import describe, prepare_cached
from reprotrain.data.request import DataRequest
from reprotrain.data.store.reader import Store
from reprotrain.recipes.departures import as_written
from reprotrain.recipes.plan import Plan
from reprotrain.recipes.reference import describe_preset
from reprotrain.runs.run_json import LayoutSummary

if TYPE_CHECKING:
    from reprotrain.engine.program import Program


def plan(arguments: Namespace) -> None:
    """Print the plan that the flags describe, beside its layout here, as text or as JSON."""
    selection = selection_from(arguments)
    request = selection.data_request
    if request.dataset in KNOWN and "data_dir" not in selection.overrides:
        request = request.model_copy(update={"data_dir": None})
    data = describe(request)
    store = _store_to_time(selection.data_request) if arguments.estimate else None
    began = time.perf_counter()  # After preparing, which happens once for all runs.
    plan = selection.plan(data, download=False)

    from reprotrain.engine.registry import placement_for
    from reprotrain.trainers.builtin.estimating import estimate

    measured = store and estimate(plan, store, began)
    from reprotrain.report.outcome import departures_from_claim  # A run does not wait for it.

    backend = placement_for(plan)
    summary, (replicas, devices, facts, remarks, advice) = backend.summary(), backend.describe()
    remarks += filter(None, [advice])
    if measured:
        facts["estimate"] = measured.model_dump() | {"seconds": round(measured.seconds, 1)}
        remarks.append(str(measured))
    if arguments.json:
        here = summary.model_dump() | facts
        groups = {g.stated.name: [w.name for w in g.weights] for g in backend.program.groups}
        more = {"this_machine": here} | ({"groups": groups} if plan.options.weight_groups else {})
        print(json.dumps(plan.model_dump(mode="json") | more, indent=2))
        return
    console = Console(markup=False, emoji=False, highlight=False)
    has_updates = plan.counts.iterations and not plan.options.linear_probe
    update = [_update(backend.program)] if has_updates else []
    console.print("\n\n".join([_headline(plan), _maths(plan), *update]), end="\n\n", soft_wrap=True)
    tables = (_folding(plan, summary, replicas, devices), _shards(summary))
    for part in () if plan.options.linear_probe else tables:
        console.print(part, end="\n")
        console.print()
    console.print(*remarks, sep="\n", soft_wrap=True)
    for notice in plan.notices:
        console.print(f"Noted: {notice}")
    for departure in departures_from_claim(plan):
        console.print(departure.line)
    for key, reason in plan.unused.items():
        console.print(f"Unused: {key} ({reason})")


def _store_to_time(request: DataRequest) -> Store:
    """The data to time updates on. A known dataset that is not at hand gets a stand-in."""
    known = KNOWN.get(request.dataset or "")
    if known and not (request.path or known.embedded or known.drawn):
        request = request.model_copy(update={"generated_data": True})
    return prepare_cached(request)


def _headline(plan: Plan) -> str:
    counts = plan.counts
    length = f"{counts.iterations:,} updates ({counts.epochs:.4g} epochs)"
    if plan.options.linear_probe:
        length = f"fitted on {plan.global_batch_size:,} images"
    return f"{plan.recipe or 'No recipe'}: {plan.label}, {plan.parameters:,} parameters, {length}"


def _maths(plan: Plan) -> str:
    """The options that act, as a recipe would write them. A list of steps has a line for each."""
    lines = []
    for key, value in plan.acting_settings().items():
        if key in ("train_steps", "validation_steps", "validation_views") and value:
            lines += [f"{key}:", *(f"  - {as_written(step)}" for step in value)]
        elif key != "weight_groups":  # The update shows them.
            lines.append(f"{key}: {as_written(value)}")
        if key == "crop":
            lines[-1] += f"  # {describe_preset(plan.options)}"
    return "\n".join(lines)


def _update(program: "Program") -> str:
    """The update as formulas, for each group of weights with its members."""
    from reprotrain.optim.averaging import averaging_formulas

    options = program.options
    lines = ["Update t of T, from 0, where g is the mean gradient and lr0 the peak rate:"]
    if limit := options.gradient_clip_norm:
        lines.append(f"  g *= min(1, {limit:g} / the norm of all gradients)")
    if options.layer_decay < 1:
        least = min(program.layer_factors.values())
        lines.append(f"  lr *= {options.layer_decay:g} a layer below the head, down to {least:.3g}")
    for group in (group for group in program.groups if group.weights):
        if not options.weight_groups:
            lines += (f"  {formula}" for formula in group.formulas())
            continue
        names = ", ".join(weight.name for weight in group.weights)
        lines += wrap(
            f"{group.stated.name}: {names}",
            initial_indent="  ",
            subsequent_indent=" " * 6,
            width=100,
        )
        lines += (f"    {formula}" for formula in group.formulas())
    return "\n".join([*lines, *(f"  {formula}" for formula in averaging_formulas(options))])


def _folding(plan: Plan, layout: LayoutSummary, replicas: int, devices: int) -> Table:
    options = plan.options
    rows = {
        "Replicas": (options.replicas, replicas),
        "Micro-batch": (options.micro_batch_size, layout.micro_batch_size),
        "Accumulation": (options.gradient_accumulation_count, layout.gradient_accumulation_count),
        "Global batch": (
            plan.global_batch_size,
            replicas * layout.micro_batch_size * layout.gradient_accumulation_count,
        ),
        "Executor": ("", layout.executor_text),
        "Shards": (options.shards, len(layout.shards)),
        "Devices": (options.shards * options.replicas, devices),
        "Precision": (options.stated_precision, layout.precision),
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
