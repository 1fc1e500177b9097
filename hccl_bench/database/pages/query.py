"""The answers of `db query`."""

from collections.abc import Sequence
from dataclasses import dataclass

from hccl_bench.base.units import format_number, format_size
from hccl_bench.documents.document import Document, Table
from hccl_bench.hardware.topology import Topology


@dataclass(frozen=True)
class Lookup:
    """Its fields are the columns of `--format csv`."""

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
