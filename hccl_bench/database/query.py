"""db query: the times that the simulator would look up in a database."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hccl_bench.base.errors import UserError
from hccl_bench.base.units import format_number, format_size
from hccl_bench.database import calibrated
from hccl_bench.database.coverage import SIMULATED_GRIDS, asked_tier, tiers_with_rows
from hccl_bench.documents.document import Document, Table
from hccl_bench.hardware.topology import Topology
from hccl_bench.operations.dtypes import Dtype
from hccl_bench.store.database.folder import find_folder, open_database
from hccl_bench.store.database.lookup import consult, explain


@dataclass(frozen=True)
class Lookup:
    """One answer, whose fields are the columns of `--format csv`."""

    collective: str
    message_bytes: int
    num_devices: int
    topology_tier: int | None
    time_us: float | None
    method: str
    how: str


def query_document(lookups: Sequence[Lookup], topology: Topology) -> Document:
    cells = [
        [
            format_size(each.message_bytes),
            "-" if each.topology_tier is None else topology.tier_cell(each.topology_tier),
            format_number(each.time_us),
            each.how,
        ]
        for each in lookups
    ]
    return Document("Database query", [Table(["message", "tier", "time us", "how"], cells, ">>><")])


def query_database(
    folder: Path,
    collective: str,
    sizes: Sequence[int],
    devices: int,
    *,
    tier: int | None,
    device_name: str | None,
    bracket_linear: bool = False,
    calibrated_dtype: Dtype | None = None,
) -> tuple[list[Lookup], Topology]:
    """Gives an answer for each size, and the topology that names the tiers.

    The answers are those of the profiling model or, with `calibrated_dtype`, of the calibrated model after an export.
    """
    database, which = open_database(find_folder(folder)), collective
    if calibrated_dtype:
        database = calibrated.usable_part(database, [calibrated_dtype.database_name])
        which, bracket_linear = f"{calibrated_dtype.name} {collective}", True
    if tier is not None and device_name:
        raise UserError("--tier and --device-name both choose the tier; give one")
    asked = asked_tier(SIMULATED_GRIDS[device_name], devices) if device_name else tier
    at, curve = consult(database, collective, devices, asked)
    tiers = sorted(tiers_with_rows(database, collective, devices))
    if curve is None and at is None and tiers:
        raise UserError(f"{collective} on {devices} devices has rows at several tiers; pass --tier")
    topology = database.topology_or_blank
    miss = f"a miss: no {which} rows for {devices} devices"
    if at is not None:
        miss += f" at {topology.tier_title(at)}"
    if device_name:
        miss += f", where msmodeling asks on {device_name}"
    if tiers:
        miss += f"; there are rows at {', '.join(map(topology.tier_title, tiers))}"
    if calibrated_dtype and calibrated_dtype.database_name not in calibrated.DTYPES:
        miss = "a miss: the calibrated model takes only bf16, fp16 and fp32"
    elif calibrated_dtype and collective not in calibrated.TABLES:
        miss = f"a miss: the calibrated model reads only the tables of {', '.join(calibrated.TABLES)}"
    if curve is None:
        return [Lookup(collective, size, devices, at, None, "miss", miss) for size in sizes], topology
    answers = {size: curve.look_up(size, bracket_linear) for size in sizes}
    return [
        Lookup(collective, size, devices, at, answer.time_us, answer.how, explain(curve, answer))
        for size, answer in answers.items()
    ], topology
