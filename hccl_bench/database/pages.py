"""The documents of `db add`, `db check` and `db export`, and a database's part of a report."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from hccl_bench.base.errors import printable
from hccl_bench.base.units import format_number, format_size, plural
from hccl_bench.cases.result import Result
from hccl_bench.database.audit import Audit, audit
from hccl_bench.database.coverage import MAPPED, SIMULATED_GRIDS, Gaps, Uncovered, simulated_topology, uncovered_groups
from hccl_bench.database.export import Exported
from hccl_bench.database.link_speeds import SERVING_FILE, host_link, serving_text
from hccl_bench.database.merge import CurveId
from hccl_bench.database.op_mapping import needed_reference, reference_to
from hccl_bench.database.simulator_device import FittedDevice
from hccl_bench.database.update import Filed
from hccl_bench.documents.document import Block, Bullets, Code, Details, Document, Heading, Paragraph, Table
from hccl_bench.documents.language import comma_list, tr
from hccl_bench.hardware.topology import Topology
from hccl_bench.operations.collectives import COLLECTIVES
from hccl_bench.store.database.provenance import Entry
from hccl_bench.store.run_folder import Dataset

_ERRORS_SHOWN = 30


def filed_document(filed: Filed, dry_run: bool) -> Document:
    """Sums up what `db add` did to one folder. A dry run also lists each change."""
    folder = filed.destination.folder
    counts = Counter(change.verb for change in filed.changes)
    summary = f"{folder}: rows " + ", ".join(f"{verb} {counts[verb]:,}" for verb in ("added", "updated", "removed"))
    if filed.merge.conflicts:
        summary += f", in conflict {len(filed.merge.conflicts):,}"
    if dry_run:
        cells = [_change_cells(each.verb, each.curve, each.old, each.new) for each in filed.changes]
        cells += [_change_cells("conflict", each.curve, each.old, each.new) for each in filed.merge.conflicts]
        header = ["row", "table", "devices", "tier", "dtype", "message", "old us", "new us", "change"]
        tables = [Table(header, cells, "<<>><>>>>", range(len(filed.changes), len(cells)))] if cells else []
        return Document("Database changes", [*tables, _unwrapped([f"{summary} (dry run: nothing changed)"])])
    lines = [summary]
    if not filed.destination.root:
        lines += ["in op_mapping.yaml:", reference_to(folder)]
    elif reference := needed_reference(folder):
        lines += ["For msmodeling to find it, use 'hccl-bench db export', or set in op_mapping.yaml:", reference]
    return Document("Database changes", [_unwrapped(lines)])


def _change_cells(verb: str, curve: CurveId, old: Entry | None, new: Entry | None) -> list[str]:
    entry = new or old
    assert entry
    dtype, size = entry.point.dtype.removeprefix("DT_").lower(), format_size(entry.point.message_bytes)
    times = (format_number(each.time_us if each else None) for each in (old, new))
    change = f"{new.time_us / old.time_us - 1:+.0%}" if old and new else "-"
    return [verb, *map(str, curve), dtype, size, *times, change]


def audit_document(audit: Audit, gaps: Gaps, device: str | None = None) -> Document:
    """Shows what `db check` found in one folder and, with `device`, what msmodeling will miss on that device."""
    topology = audit.database.topology_or_blank
    uncovered = uncovered_groups(audit.database, SIMULATED_GRIDS[device]) if device else []
    blocks = [
        _unwrapped([str(audit.database.folder)]),
        *_interpolation_blocks(audit, topology),
        Paragraph(_calibrated_sentences(audit)),
        *_gap_blocks(gaps.matrix, gaps.missing, topology),
        *(uncovered_blocks(device, uncovered, simulated_topology(device), topology) if device else ()),
        *(Paragraph(f"warning: {warning}") for warning in audit.warnings),
        _unwrapped(_error_lines(audit.errors)),  # one line each, for an editor to jump to
    ]
    data = _audit_data(audit, gaps.matrix, gaps.missing)
    if device:
        data |= {"simulated_device": device, "uncovered": [asdict(each) for each in uncovered]}
    return _with_verdict(blocks, data)


def joined_audits(documents: Sequence[Document]) -> Document:
    """Joins the documents of all the databases under one root."""
    if len(documents) == 1:
        return documents[0]
    data = {
        "errors": [error for each in documents for error in each.data["errors"]],
        "warnings": [f"{each.data['folder']}: {warning}" for each in documents for warning in each.data["warnings"]],
        "databases": [each.data for each in documents],
    }
    return _with_verdict(
        [block for each in documents for block in each.blocks], data, f" in {len(documents)} databases"
    )


def _with_verdict(blocks: Sequence[Block], data: dict[str, Any], where: str = "") -> Document:
    verdict = f"{plural(len(data['errors']), 'error')}, {plural(len(data['warnings']), 'warning')}{where}"
    return Document("Database check", blocks, verdict, "bad" if data["errors"] else "good", data=data)


def uncovered_blocks(
    device: str, uncovered: Sequence[Uncovered], simulated: Topology, measured: Topology
) -> list[Block]:
    if not uncovered:
        return [Paragraph(f"The tables have every usual group that msmodeling asks for on {device}.")]
    cells = [
        [
            str(each.num_devices),
            simulated.tier_cell(each.topology_tier),
            ", ".join(map(measured.tier_cell, each.other_tiers)) or "-",
            "all tables" if each.collectives == MAPPED else ", ".join(each.collectives),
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
        yield Heading("The profiling model's error, when a size is left out and predicted from the rest")
        yield Table(["table", "devices", "tier", "sizes", "mean error", "worst error"], cells, "<>>>>>")


def _calibrated_sentences(audit: Audit) -> str:
    text = _dtype_sentence(audit.calibrated.dtypes)
    if (worst := audit.calibrated.worst_percent) is not None:
        text += f" It interpolates between the two neighbours, and its worst error is {worst:.1f}%."
    if obstacles := audit.calibrated.obstacles:
        text += f" Give it the tables with 'db export', because it refuses this folder itself: {'; '.join(obstacles)}."
    return text


def _gap_blocks(matrix: list[Result], gaps: list[Result], topology: Topology) -> Iterator[Block]:
    if not matrix:
        return
    possible = sum(row.status == "planned" for row in matrix)
    advice = " Add --scenario FILE to get a sweep that measures the rest." if gaps else ""
    yield Paragraph(
        f"The tables have {possible - len(gaps):,} of the {plural(possible, 'row')} that msmodeling recommends "
        f"for this device.{advice}"
    )
    groups: dict[tuple[int, int | None], list[Result]] = {}
    for row in gaps:
        groups.setdefault((row.num_devices, row.topology_tier), []).append(row)
    names = list(dict.fromkeys(row.collective for row in gaps))
    cells = [
        [
            str(devices),
            _tier_cell(topology, tier),
            *(str(sum(row.collective == name for row in rows)) for name in names),
        ]
        for (devices, tier), rows in groups.items()
    ]
    if cells:
        yield Heading(f"Missing rows, in {' and '.join(dict.fromkeys(row.dtype for row in gaps))}")
        yield Table(["devices", "tier", *names], cells, ">" * (2 + len(names)))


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
        "calibrated": asdict(audit.calibrated),
        "missing": [{axis: getattr(row, axis) for axis in axes} for row in gaps],
        "cannot_run": sum(row.status == "skipped" for row in matrix),
    }


def export_document(done: Exported) -> Document:
    device = done.device
    blocks: list[Block] = [
        _unwrapped([f"Wrote {done.folder}."]),
    ]
    if done.uncovered is None:
        blocks.append(Paragraph("No table was exported, so the simulator uses its own figures for collectives."))
    else:
        blocks += _fit_blocks(device)
        blocks += uncovered_blocks(device.name, done.uncovered, device.topology, device.topology)
    blocks += _speed_blocks(done)
    if done.calibrated_dtypes:
        blocks.append(Paragraph(_dtype_sentence(done.calibrated_dtypes)))
    if done.reference:
        advice = "To use the database itself and not this copy, set this line in your own op_mapping.yaml:"
        blocks += [Paragraph(advice), _unwrapped([done.reference])]
    where = "In msmodeling's checkout and its" if done.in_checkout else "In msmodeling's"
    what = (
        "build the profile (this needs release 26.2 or later), and then simulate" if done.commands[1:] else "run this"
    )
    blocks.append(Paragraph(f"{where} Python environment, {what} with your own layout:"))
    return Document("Database export", [*blocks, *(Code(command, indent="") for command in done.commands)])


def _speed_blocks(done: Exported) -> Iterator[Block]:
    speeds, topology = done.device.speeds, done.device.topology
    numbers = {old: new for new, old in done.device.tiers.items()}
    cells = [
        [
            name,
            str(speed.largest.num_devices),
            topology.tier_cell(numbers.get(speed.largest.tier, 0)) if name == "transfer" else "-",
            format_size(speed.largest.message_bytes),
            format_number(speed.largest.true_bandwidth),
        ]
        for name, speed in speeds.items()
    ]
    if cells:
        yield Table(["operation", "devices", "tier", "size", "GB/s of each"], cells, "<>>>>")
    if link := host_link(speeds):
        yield Paragraph(
            f"The fitted device has a host link of {format_number(link.gb_s)} GB/s and "
            f"{format_number(link.latency_us)} us, if your release of msmodeling has fields for it."
        )
    if serving_text(speeds):
        yield Paragraph("For ServingCast, copy this file into each instance group of your instances file:")
        yield _unwrapped([str(done.folder / SERVING_FILE)])


def _dtype_sentence(dtypes: Sequence[str]) -> str:
    if not dtypes:
        return "The calibrated model can use none of these rows."
    return (
        f"The calibrated model takes the times of {' and '.join(dtypes)} tensors from the tables. "
        "For any other dtype it uses a formula."
    )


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
