"""A database's coverage and interpolation error, for its page."""

from hccl_bench.base.units import format_size
from hccl_bench.database.audit import audit
from hccl_bench.documents.document import Block, Bullets, Details, Heading, Paragraph, Table
from hccl_bench.documents.language import comma_list, tr
from hccl_bench.hardware.topology import Topology
from hccl_bench.operations.collectives import COLLECTIVES
from hccl_bench.store.run_folder import Dataset


def coverage_blocks(dataset: Dataset) -> list[Block]:
    found = audit(dataset.path)
    sizes: dict[tuple[str, int, int | None], list[int]] = {}
    for row in dataset.rows:
        sizes.setdefault((row.collective, row.num_devices, row.topology_tier), []).append(row.message_bytes)
    rows, topology = [], dataset.topology or Topology(())
    for curve in found.curves:
        covered = sizes[curve.table, curve.num_devices, curve.topology_tier]
        tier = tr("any") if curve.topology_tier is None else topology.tier_cell(curve.topology_tier)
        ends = map(format_size, (min(covered), max(covered)))
        errors = (
            "-" if percent is None else f"{percent:.1f}%" for percent in (curve.mean_percent, curve.worst_percent)
        )
        rows.append([curve.table, str(curve.num_devices), tier, str(curve.sizes), *ends, *errors])
    header = [
        tr("table"),
        tr("devices"),
        tr("tier"),
        tr("number of sizes"),
        tr("smallest message"),
        tr("largest message"),
    ]
    blocks: list[Block] = [
        Heading(tr("Coverage and interpolation error of {name}", name=dataset.name)),
        Paragraph(
            tr(
                "The simulator finds a time only for these groups, and between these sizes. "
                "To find the error, each size is left out in turn, and its time is predicted by the simulator's rule."
            ),
            quiet=True,
        ),
        Table([*header, tr("mean error"), tr("worst error")], rows, "<>>>>>>>"),
    ]
    present = {curve.table for curve in found.curves}
    if absent := [name for name, each in COLLECTIVES.items() if each.simulator_op and name not in present]:
        blocks.append(
            Paragraph(tr("The simulator also reads {tables}, which have no rows.", tables=comma_list(absent)))
        )
    if found.errors:
        blocks.append(Details(tr("Errors ({count})", count=len(found.errors)), [Bullets(found.errors)], open=True))
    if found.warnings:
        blocks.append(Details(tr("Warnings ({count})", count=len(found.warnings)), [Bullets(found.warnings)]))
    return blocks
