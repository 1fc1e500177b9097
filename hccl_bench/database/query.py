"""db query: the times that the simulator would look up in a database."""

from collections.abc import Sequence
from pathlib import Path

from hccl_bench.base.errors import UserError
from hccl_bench.database.coverage import SIMULATED_GRIDS, asked_tier, tiers_with_rows
from hccl_bench.database.pages.query import Lookup
from hccl_bench.hardware.topology import Topology
from hccl_bench.store.database.folder import find_folder, open_database
from hccl_bench.store.database.lookup import consult, explain


def query_database(
    folder: Path,
    collective: str,
    sizes: Sequence[int],
    devices: int,
    *,
    tier: int | None,
    device_name: str | None,
    bracket_linear: bool,
) -> tuple[list[Lookup], Topology]:
    """Gives an answer for each size, and the topology that names the tiers."""
    database = open_database(find_folder(folder))
    if tier is not None and device_name:
        raise UserError("--tier and --device-name both choose the tier; give one")
    asked = asked_tier(SIMULATED_GRIDS[device_name], devices) if device_name else tier
    at, curve = consult(database, collective, devices, asked)
    tiers = sorted(tiers_with_rows(database, collective, devices))
    if curve is None and at is None and tiers:
        raise UserError(f"{collective} on {devices} devices has rows at several tiers; pass --tier")
    topology = database.topology_or_blank
    miss = f"a miss: no {collective} rows for {devices} devices"
    if at is not None:
        miss += f" at {topology.tier_title(at)}"
    if device_name:
        miss += f", where msmodeling asks on {device_name}"
    if tiers:
        miss += f"; there are rows at {', '.join(map(topology.tier_title, tiers))}"
    if curve is None:
        return [Lookup(collective, size, devices, at, None, "miss", miss) for size in sizes], topology
    answers = {size: curve.look_up(size, bracket_linear) for size in sizes}
    return [
        Lookup(collective, size, devices, at, answer.time_us, answer.how, explain(curve, answer))
        for size, answer in answers.items()
    ], topology
