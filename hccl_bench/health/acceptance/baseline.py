"""Writes a requirements file from a run that is known to be good."""

import json
import re
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from typing import Any

from hccl_bench.base.errors import UserError, printable
from hccl_bench.base.units import exact_size, format_size, plural
from hccl_bench.base.yaml_file import MAX_BYTES
from hccl_bench.cases.case import AXES, AXIS_OPTIONS, NOT_TREES, CaseKey
from hccl_bench.cases.identity import case_identity
from hccl_bench.cases.result import Measurement, Result
from hccl_bench.health.acceptance.required_rows import swept_settings, under_own_settings
from hccl_bench.health.acceptance.requirements import Requirement, check_requirement_count
from hccl_bench.health.stored_diagnosis import read_diagnosis, wrong_rows
from hccl_bench.operations.registry import OPERATIONS
from hccl_bench.store.evidence import hosts_of, sources
from hccl_bench.store.run_folder import NOT_REACHED, Dataset
from hccl_bench.timing.modes import SELECTABLE

BANDWIDTH_FROM_BYTES = 1 << 20  # smaller sizes get a limit on their time
_DIGITS = 4
_ALIKE = ("ranks", "timing", "env", "groups", "call_path")  # a requirement may match rows that differ in these


@dataclass(frozen=True)
class Baseline:
    text: str
    requirements: int
    notes: list[str]


def baseline(run: Dataset, margin: float) -> Baseline:
    """Writes a file that this run passes. `margin` is a fraction.

    Groups that ran at the same time give one requirement, from the slowest of them.
    """
    _require_good(run)
    swept = swept_settings(run)
    together: dict[CaseKey, list[tuple[Result, str]]] = {}
    for source in sources(run):
        row = source.row
        tried = row.status != "skipped" and row.reason != NOT_REACHED
        if tried and row.algorithm in NOT_TREES and under_own_settings(row, swept):
            together.setdefault(case_identity(row, ("ranks", "timing", "env")), []).append((row, source.host))
    failed = {case_identity(row, _ALIKE) for members in together.values() for row, _ in members if row.status != "ok"}
    everywhere, lines, used = set(hosts_of(run)), [], []
    for members in together.values():
        rows = [row for row, _ in members if isinstance(row, Measurement)]
        each_host = members[0][0].groups == "all" and {host for _, host in members} == everywhere
        if rows and case_identity(rows[0], _ALIKE) not in failed and (line := _line(rows, each_host, margin)):
            lines.append(line)
            used += rows
    if not lines:
        raise UserError(f"{run.path} has no measured row of the backend's own calls, apart from any under --env")
    check_requirement_count(run.path, len(lines))
    timings = {row.timing for row in used}
    description = f"What {printable(run.name)} measured, less a margin of {margin * 100:g}%"
    head = [f"description: {_scalar(description)}"]
    head += [f"timing: {timing}" for timing in timings if len(timings) == 1 and timing in SELECTABLE]
    text = "\n".join([*head, "requirements:", *lines, ""])
    if len(text.encode()) > MAX_BYTES:
        raise UserError(f"{len(lines):,} requirements are over the limit of {format_size(MAX_BYTES)} for one file")
    notes = []
    if left_out := len(run.rows) - len(used):
        notes.append(f"left out {plural(left_out, 'row')} with no time, under --env, or that a file cannot name")
    if run.on_cpu:
        notes.append("this run was on the CPU, so the limits say nothing about an NPU or a GPU")
    return Baseline(text, len(lines), notes)


def _require_good(run: Dataset) -> None:
    diagnosis, record = read_diagnosis(run), run.record
    if not run.traits.measurements:
        raise UserError(f"{run.path} is {run.traits.what}, whose rows are no measurements; name a folder of 'run'")
    if wrong := [row for row in run.rows if row.status == "wrong"] + wrong_rows(run, diagnosis):
        flaw = f"wrong data in {wrong[0].title()}"
    elif record.failures:
        flaw = f"a log without a result, {record.failures[0].source}"
    elif record.with_diagnosis and (diagnosis.unfinished or not diagnosis.stages):
        flaw = "a diagnosis that did not finish"
    else:
        return
    raise UserError(f"{run.path} has {flaw}, so it is not a good run; name another")


def _entry(row: Measurement, each_host: bool) -> dict[str, Any] | None:
    """Returns the keys that describe this row's case, or None if a requirement cannot describe it."""
    if row.collective not in OPERATIONS:
        return None
    entry: dict[str, Any] = {"collective": row.collective, "dtype": row.dtype}
    entry |= {"op": row.reduce_op} if row.reduce_op not in ("", "sum") else {}
    entry |= {"root": row.root} if row.root else {}
    entry["devices"] = row.num_devices
    entry |= {} if row.topology_tier is None else {"tiers": row.topology_tier}
    options = OPERATIONS[row.collective].size_options
    if not row.shape:
        entry["sizes"] = exact_size(row.size_bytes)
    else:  # one option takes the whole shape, or each takes one of its numbers
        entry |= zip(options, [row.shape] if len(options) == 1 else row.shape.split("x"), strict=False)
    entry |= {"algorithm": "composed"} if row.algorithm == "composed" else {}
    for name in sorted(AXES.keys() - {"algorithm", "env", *(["groups"] if each_host else [])}):
        entry |= {} if getattr(row, name) == AXES[name].default else {AXIS_OPTIONS[name]: getattr(row, name)}
    try:
        cases = list(Requirement.model_validate(entry).cases())
    except ValueError:  # another tool's dtype or operator
        return None
    unnamed = ("ranks", "timing", "env", "groups")
    return entry if [case_identity(case, unnamed) for case in cases] == [case_identity(row, unnamed)] else None


def _line(rows: list[Measurement], each_host: bool, margin: float) -> str:
    row = max(rows, key=lambda each: each.time_us)
    if not (entry := _entry(row, each_host)):
        return ""
    # A limit inside the run's own interval would fail the very run that it came from.
    weakest = max(each.ci_high_us or each.time_us for each in rows)
    if row.size_bytes >= BANDWIDTH_FROM_BYTES and row.busbw_gb_s:
        key, share, rounding = "min_busbw_gb_s", 1 - margin, ROUND_FLOOR
        limit, widened = row.busbw_gb_s * min(share, row.time_us / weakest), row.time_us / weakest < share
    else:
        key, share, rounding = "max_time_us", 1 + margin, ROUND_CEILING
        limit, widened = max(row.time_us * share, weakest), weakest > row.time_us * share
    entry[key] = f"{Context(_DIGITS, rounding).create_decimal(f'{limit:.12g}').normalize():f}"
    entry |= {"each": "host"} if each_host else {}
    remark = "  # noisy, so the limit is the end of its interval" if widened else ""
    return f"  - {{{', '.join(f'{name}: {_scalar(value)}' for name, value in entry.items())}}}{remark}"


def _scalar(value: Any) -> str:
    return str(value) if re.fullmatch(r"[\w.]+", str(value), re.ASCII) else json.dumps(value, ensure_ascii=False)
