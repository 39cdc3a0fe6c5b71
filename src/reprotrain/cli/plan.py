"""`reprotrain plan`"""

import json
from argparse import Namespace

from rich.console import Console
from rich.filesize import decimal
from rich.table import Table

from reprotrain.cli.selection import select
from reprotrain.data.known import KNOWN
from reprotrain.data.prepare import describe
from reprotrain.recipes.fields import Effect
from reprotrain.recipes.plan import Plan
from reprotrain.runs.record import LayoutSummary


def run(arguments: Namespace) -> None:
    selection = select(arguments)
    request = selection.data_request
    if request.dataset in KNOWN and "data_dir" not in selection.overrides:
        request = request.model_copy(update={"data_dir": None})
    plan = selection.plan(describe(request), download=False)

    from reprotrain.engine.layout import plan_layout

    layout = plan_layout(plan)
    summary, problem = layout.summary(), layout.memory_problem()
    if arguments.json:
        here = summary.model_dump() | {"memory_bytes": layout.memory_needed(), "problem": problem}
        print(json.dumps(plan.model_dump(mode="json") | {"this_machine": here}, indent=2))
        return
    console = Console(markup=False, emoji=False, highlight=False)
    for part in (_headline(plan), _folding(plan, summary), _shards(summary)):
        console.print(part, end="\n")
        console.print()
    console.print(
        f"Memory: about {decimal(layout.memory_needed())} for a worker, beyond TensorFlow's own."
    )
    if problem:
        console.print(f"It cannot train here: {problem}.")
    if len(plan.shards) > 1 and not plan.options.stated_splits:
        console.print("These splits are estimated. A run times the pieces and may move them.")
    for deviation in plan.deviations:
        console.print(f"{'Noted' if deviation.comparable else 'Not comparable'}: {deviation}")
    for key, reason in plan.unused.items():
        console.print(f"Unused: {key} ({reason})")


def _headline(plan: Plan) -> str:
    options, counts = plan.options, plan.counts
    maths = options.values(Effect.MATHS).items()
    return (
        f"{plan.recipe or 'No recipe'}: {options.model} {options.model_size} on {plan.data.name}, "
        f"{plan.parameters:,} parameters, {counts.iterations:,} updates "
        f"({counts.epochs:.4g} epochs)\n\n"
        + "  ".join(f"{key}={json.dumps(v, separators=(',', ':'))}" for key, v in maths if v)
    )


def _folding(plan: Plan, layout: LayoutSummary) -> Table:
    options = plan.options
    devices = {shard.device for shard in layout.shards}
    rows = {
        "Replicas": (options.replicas, layout.workers),
        "Micro-batch": (options.micro_batch_size, layout.micro_batch_size),
        "Accumulation": (options.gradient_accumulation_count, layout.gradient_accumulation_count),
        "Global batch": (
            plan.global_batch_size,
            layout.workers * layout.micro_batch_size * layout.gradient_accumulation_count,
        ),
        "Shards": (options.shards, len(layout.shards)),
        "Devices": (options.shards * options.replicas, layout.workers * len(devices)),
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
