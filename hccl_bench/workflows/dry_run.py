"""Planning a sweep without starting a rank."""

from dataclasses import dataclass

from hccl_bench.launch.assumed import assumed_inventory
from hccl_bench.launch.detection import detect
from hccl_bench.plan.device_naming import named_ascend_device, requested_topology
from hccl_bench.plan.plan import Plan
from hccl_bench.plan.planner import make_plan
from hccl_bench.plan.scenario import Request


@dataclass(frozen=True)
class DryRun:
    plan: Plan
    assumption: str  # about the machines


def dry_run(request: Request) -> DryRun | None:
    """None on the ranks of a launcher other than 0."""
    if (launcher := detect()) and launcher.rank:
        return None
    topology = requested_topology(request)
    named = named_ascend_device(request.options, topology)
    inventory, assumption = assumed_inventory(request.options, named, launcher.world if launcher else None)
    return DryRun(make_plan(request, inventory, topology), assumption)
