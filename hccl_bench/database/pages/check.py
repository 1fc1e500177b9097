"""What `db check` found, as a document."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from hccl_bench.base.errors import printable
from hccl_bench.base.units import plural
from hccl_bench.cases.result import Result
from hccl_bench.database.audit import Audit
from hccl_bench.database.coverage import Uncovered, simulated_topology
from hccl_bench.documents.document import Block, Code, Document, Heading, Paragraph, Table
from hccl_bench.hardware.topology import Topology

_ERRORS_SHOWN = 30


def audit_document(
    audit: Audit, matrix: list[Result], gaps: list[Result], device: str | None, uncovered: Sequence[Uncovered]
) -> Document:
    """`uncovered` is what msmodeling will miss when it simulates `device`."""
    topology = audit.database.topology_or_blank
    blocks = [
        _unwrapped([str(audit.database.folder)]),
        *_interpolation_blocks(audit, topology),
        *_gap_blocks(matrix, gaps, topology),
        *(coverage_blocks(device, uncovered, simulated_topology(device), topology) if device else ()),
        *(Paragraph(f"warning: {warning}") for warning in audit.warnings),
        _unwrapped(_error_lines(audit.errors)),  # one line each, for an editor to jump to
    ]
    data = _audit_data(audit, matrix, gaps)
    if device:
        data |= {"simulated_device": device, "uncovered": [asdict(each) for each in uncovered]}
    verdict = f"{plural(len(audit.errors), 'error')}, {plural(len(audit.warnings), 'warning')}"
    return Document("Database check", blocks, verdict, "bad" if audit.errors else "good", data=data)


def coverage_blocks(
    device: str, uncovered: Sequence[Uncovered], simulated: Topology, measured: Topology
) -> list[Block]:
    if not uncovered:
        return [Paragraph(f"The tables have every usual group that msmodeling asks for on {device}.")]
    cells = [
        [
            str(each.num_devices),
            simulated.tier_cell(each.topology_tier),
            ", ".join(map(measured.tier_cell, each.other_tiers)) or "-",
            ", ".join(each.collectives),
        ]
        for each in uncovered
    ]
    return [
        Paragraph(f"On {device}, msmodeling asks for these groups. The tables lack them, so it will use a formula."),
        Table(["devices", "asked tier", "rows at tier", "lacking"], cells, ">><<"),
    ]


def _unwrapped(lines: Sequence[str]) -> Code:
    return Code("\n".join(map(printable, lines)), indent="")


def _tier_cell(topology: Topology, tier: int | None) -> str:
    return "any" if tier is None else topology.tier_cell(tier)


def _interpolation_blocks(audit: Audit, topology: Topology) -> Iterator[Block]:
    cells = [
        [
            curve.table,
            str(curve.num_devices),
            _tier_cell(topology, curve.topology_tier),
            str(curve.sizes),
            *("-" if error is None else f"{error:.1f}%" for error in (curve.mean_percent, curve.worst_percent)),
        ]
        for curve in audit.curves
    ]
    if cells:
        yield Heading("Interpolation error, when each size is left out and predicted from the others")
        yield Table(["table", "devices", "tier", "sizes", "mean error", "worst error"], cells, "<>>>>>")


def _gap_blocks(matrix: list[Result], gaps: list[Result], topology: Topology) -> Iterator[Block]:
    if not matrix:
        return
    possible = sum(row.status == "planned" for row in matrix)
    yield Paragraph(
        f"The collection matrix lacks {len(gaps):,} of {plural(possible, 'case')}; "
        f"{len(matrix) - possible:,} more cannot run."
    )
    groups: dict[tuple[int, int | None], list[Result]] = {}
    for row in gaps:
        groups.setdefault((row.num_devices, row.topology_tier), []).append(row)
    cells = [
        [
            str(devices),
            _tier_cell(topology, tier),
            str(len(rows)),
            ", ".join(dict.fromkeys([*(row.collective for row in rows), *(row.dtype for row in rows)])),
        ]
        for (devices, tier), rows in groups.items()
    ]
    if cells:
        yield Table(["devices", "tier", "missing", "collectives and dtypes"], cells, ">>><")


def _error_lines(errors: Sequence[str]) -> list[str]:
    lines = [f"error: {error}" for error in errors[:_ERRORS_SHOWN]]
    if len(errors) > _ERRORS_SHOWN:
        lines.append(f"and {len(errors) - _ERRORS_SHOWN:,} more; --format json lists all")
    return lines


def _audit_data(audit: Audit, matrix: list[Result], gaps: list[Result]) -> dict[str, Any]:
    axes = ("collective", "dtype", "num_devices", "topology_tier", "message_bytes")
    return {
        "folder": str(audit.database.folder),
        "errors": audit.errors,
        "warnings": audit.warnings,
        "curves": [asdict(curve) for curve in audit.curves],
        "missing": [{axis: getattr(row, axis) for axis in axes} for row in gaps],
        "cannot_run": sum(row.status == "skipped" for row in matrix),
    }
