"""The registry of backends: what trains a plan on each kind of device."""

from reprotrain.engine.backend import Backend, LocalBackend
from reprotrain.engine.group import WorkerGroup
from reprotrain.engine.ipu.backend import IpuBackend
from reprotrain.engine.linear_probe.backbone import Backbone
from reprotrain.recipes.plan import Plan
from reprotrain.runs.run_json import LayoutSummary

# By the value of the `device` option.
BACKENDS: dict[str, type[LocalBackend | IpuBackend]] = {
    "auto": LocalBackend,
    "cpu": LocalBackend,
    "gpu": LocalBackend,
    "ipu": IpuBackend,
}


def backend_for(
    plan: Plan, group: WorkerGroup | None = None, earlier: LayoutSummary | None = None
) -> Backend:
    """The plan laid out on the kind of device that it names. `group` has its other workers.

    `earlier` is the layout of a run that is continued or replayed, which is kept where it fits.
    """
    return BACKENDS[plan.options.device](plan, group, earlier)


def placement_for(
    plan: Plan, group: WorkerGroup | None = None, earlier: LayoutSummary | None = None
) -> Backend | Backbone:
    """A plan's backend or, for a linear probe, which has no updates to run, its backbone."""
    return Backbone(plan) if plan.options.linear_probe else backend_for(plan, group, earlier)
