"""The `plan` command, which shows what would run and how it would run on this machine."""

import json
import time
from argparse import Namespace
from typing import TYPE_CHECKING

from rich.console import Console
from rich.filesize import decimal
from rich.table import Table

from reprotrain.cli.flags import selection_from
from reprotrain.data.known import KNOWN
from reprotrain.data.prepare import describe, prepare_cached
from reprotrain.data.request import DataRequest
from reprotrain.data.store.reader import Store
from reprotrain.recipes.plan import Plan
from reprotrain.recipes.schema.fields import Effect
from reprotrain.runs.run_json import LayoutSummary

if TYPE_CHECKING:
    from reprotrain.estimating import RunEstimate


def show_plan(arguments: Namespace) -> None:
    """Print the plan that the flags describe, beside its layout here, as text or as JSON."""
    selection = selection_from(arguments)
    request = selection.data_request
    if request.dataset in KNOWN and "data_dir" not in selection.overrides:
        request = request.model_copy(update={"data_dir": None})
    data = describe(request)
    store = _store_to_time(selection.data_request) if arguments.estimate else None
    began = time.perf_counter()  # After preparing, which happens once for all runs.
    plan = selection.plan(data, download=False)
    measured = store and _estimate(plan, store, began)

    from reprotrain.backends import backend_for

    backend = backend_for(plan)
    summary, (replicas, devices, facts, remarks, advice) = backend.summary(), backend.describe()
    remarks += filter(None, [advice])
    if measured:
        facts["estimate"] = measured.model_dump() | {"seconds": round(measured.seconds, 1)}
        remarks.append(str(measured))
    if arguments.json:
        here = summary.model_dump() | facts
        print(json.dumps(plan.model_dump(mode="json") | {"this_machine": here}, indent=2))
        return
    console = Console(markup=False, emoji=False, highlight=False)
    for part in (_headline(plan), _folding(plan, summary, replicas, devices), _shards(summary)):
        console.print(part, end="\n")
        console.print()
    console.print(*remarks, sep="\n", soft_wrap=True)
    for departure in plan.deviations:
        console.print(f"{'Noted' if departure.comparable else 'Not comparable'}: {departure}")
    for key, reason in plan.unused.items():
        console.print(f"Unused: {key} ({reason})")


def _store_to_time(request: DataRequest) -> Store:
    """The data to time updates on. A known dataset that is not at hand gets a stand-in."""
    known = KNOWN.get(request.dataset or "")
    if known and not (request.path or known.embedded or known.drawn):
        request = request.model_copy(update={"generated_data": True})
    return prepare_cached(request)


def _estimate(plan: Plan, store: Store, began: float) -> "RunEstimate":
    from reprotrain.estimating import estimate, trial_plan
    from reprotrain.workers.roles import leading

    trial = trial_plan(plan)
    with leading(trial, store, plan.options.workers) as group:
        return estimate(plan, trial, store, group, began)


def _headline(plan: Plan) -> str:
    options, counts = plan.options, plan.counts
    maths = options.values(Effect.MATHS).items()
    return (
        f"{plan.recipe or 'No recipe'}: {plan.model_label} on {plan.data.name}, "
        f"{plan.parameters:,} parameters, {counts.iterations:,} updates "
        f"({counts.epochs:.4g} epochs)\n\n"
        + "  ".join(f"{key}={json.dumps(v, separators=(',', ':'))}" for key, v in maths if v)
    )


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
