"""Warnings about a plan for Ascend machines: what will run, but not as its user may expect."""

from collections.abc import Iterator, Sequence

from hccl_bench.cases.case import OVER_ROCE
from hccl_bench.cases.result import Result
from hccl_bench.hardware import box16
from hccl_bench.hardware.inventory import Inventory
from hccl_bench.hardware.known_settings import INTRA_ROCE
from hccl_bench.hardware.servers import by_server, crosses_roce
from hccl_bench.hardware.settings import hazards
from hccl_bench.hardware.support import COPIES_INCLUDED, copies_shares
from hccl_bench.operations.transfer import sender_count
from hccl_bench.plan.env_axis import env_values
from hccl_bench.plan.hccl_modes import ZERO_COPY
from hccl_bench.plan.options import Sweep
from hccl_bench.plan.plan import Plan
from hccl_bench.plan.timing_choice import timing_notes


def ascend_caveats(plan: Plan, inventory: Inventory, sweeps: Sequence[Sweep]) -> Iterator[str]:
    planned = [row for row in plan.rows if row.status == "planned"]
    yield from _about_settings(plan, inventory, sweeps)
    yield from _about_links(plan, inventory, planned)
    yield from timing_notes(planned, plan.options, inventory)
    if any(copies_shares(plan.family, row) for row in planned):
        yield f"for scatter, {COPIES_INCLUDED}"


def _about_settings(plan: Plan, inventory: Inventory, sweeps: Sequence[Sweep]) -> Iterator[str]:
    exported, swept = inventory.settings, {name for sweep in sweeps for name in sweep.env}
    for label in dict.fromkeys(row.env for row in plan.rows):
        yield from hazards(exported | env_values(label))
    if "RANK_TABLE_FILE" in {*exported, *swept}:
        yield (
            "the ranks run without RANK_TABLE_FILE, because with it a group smaller than the job would stall; "
            "--rank-table takes the layout from that file"
        )
    if exported.get(ZERO_COPY) == "1" or ZERO_COPY in swept:
        yield f"{ZERO_COPY} alone does not show whether a row had zero copy; use --memory zero_copy"
    if "HCCL_ALGO" in swept and len(by_server(plan.locations)) == 1:
        yield "HCCL_ALGO chooses the algorithm between servers, so it has no effect on these groups in one"


def _about_links(plan: Plan, inventory: Inventory, planned: list[Result]) -> Iterator[str]:
    if any(row.tier_name == OVER_ROCE for row in planned):
        yield (
            "rows that cross RoCE stay out of the database, because tier 0 of an A3 is HCCS; "
            "a --device-name that ends in _ROCE gives them a folder of their own"
        )
    examined = plan.family == "A3" and not plan.options.dry_run and inventory.locations
    unknown = examined and len(by_server(plan.locations)) > 1 and not all(each.pod for each in plan.locations)
    if unknown and not crosses_roce(plan.locations, inventory.settings):
        yield (
            "neither CANN nor npu-smi tells which super-pod each server is in, so all are taken to be in one; "
            "if RoCE joins any of them, give --rank-table, or set HCCL_LOGIC_SUPERPOD_ID on each host"
        )
    for name, ranks, env in {(row.collective, row.ranks, row.env) for row in planned if _sends_to_any_card(row)}:
        group = [plan.location_of[rank] for rank in ranks]
        if box16.crosses_pcie(plan.topology, group, inventory.settings | env_values(env)):
            advice = f"if it fails with EI0010, set {INTRA_ROCE}=1"
            yield f"{name} joins cards of the two modules that do not match; {advice}"


def _sends_to_any_card(row: Result) -> bool:
    """Says whether a rank may send to another than the one at its own position in the other half of the group."""
    if row.collective == "transfer":
        return 2 * sender_count(row) != row.num_devices
    return row.collective == "sendrecv" and row.num_devices > 2
