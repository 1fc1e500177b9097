"""What `db export` built, as a document."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from hccl_bench.base.errors import printable
from hccl_bench.base.units import format_number
from hccl_bench.database.coverage import Uncovered
from hccl_bench.database.pages.check import coverage_blocks
from hccl_bench.database.simulator_device import FittedDevice
from hccl_bench.documents.document import Block, Code, Document, Paragraph, Table


def export_document(
    folder: Path,
    device: FittedDevice,
    uncovered: Sequence[Uncovered],
    reference: str | None,
    command: str,
    in_checkout: bool,
) -> Document:
    blocks: list[Block] = [Code(printable(f"Wrote {folder}."), indent=""), *_fit_blocks(device)]
    blocks += coverage_blocks(device.name, uncovered, device.topology, device.topology)
    if reference:
        advice = "To use the database itself and not this copy, set this line in your own op_mapping.yaml:"
        blocks += [Paragraph(advice), Code(printable(reference), indent="")]
    where = "In msmodeling's checkout and" if in_checkout else "In"
    blocks.append(Paragraph(f"{where} msmodeling's Python environment, run this with your own layout:"))
    return Document("Database export", [*blocks, Code(command, indent="")])


def _fit_blocks(device: FittedDevice) -> Iterator[Block]:
    cells = [
        [
            device.topology.tier_cell(tier),
            str(link.rows),
            format_number(link.hop_latency_us),
            format_number(link.bandwidth_gbps),
            f"{link.mean_error_percent:.1f}%",
            f"{link.worst_error_percent:.1f}%",
        ]
        for tier in device.tiers
        if (link := device.link(tier))
    ]
    if cells:
        yield Paragraph(
            "Where the tables have no time, the simulator uses its formula with these fitted figures, "
            f"and adds {format_number(device.fit.call_us)} us to every call."
        )
        yield Table(["tier", "rows", "time per hop (us)", "GB/s", "mean error", "worst error"], cells, ">>>>>>")
    for tier in device.tiers:
        if not device.link(tier):
            yield Paragraph(
                f"Tier {device.topology.tier_cell(tier)} has too few or too small sizes for a fit, "
                f"so it keeps the nominal figures of tier {device.base_tier(tier)} of {device.base}."
            )
