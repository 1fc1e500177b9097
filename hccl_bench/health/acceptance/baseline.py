"""Writes a requirements file from a run that is known to be good."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from typing import Any

from hccl_bench.base.errors import UserError, printable
from hccl_bench.base.units import exact_size, format_size, plural
from hccl_bench.base.yaml_file import MAX_BYTES
from hccl_bench.cases.case import AXES, AXIS_OPTIONS, NOT_TREES, CaseKey
from hccl_bench.cases.identity import case_identity
from hccl_bench.cases.result import Measurement
from hccl_bench.documents.coverage_blocks import some_names
from hccl_bench.health.acceptance.delivery import Delivery, read_delivery
from hccl_bench.health.acceptance.required_rows import swept_settings, under_own_settings
from hccl_bench.health.acceptance.requirements import Requirement, check_requirement_count
from hccl_bench.health.stored_diagnosis import read_diagnosis, wrong_rows
from hccl_bench.operations.collectives import COLLECTIVES
from hccl_bench.operations.registry import OPERATIONS
from hccl_bench.store.evidence import Source, hosts_of, sources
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

    Groups that ran at the same time give one requirement, from the slowest of them. An acceptance is a delivery: only
    its sound hosts count, and its file fits any number of hosts.
    """
    _require_good(run)
    delivery = read_delivery(run) if run.record.requirements else None
    everywhere = set(delivery.hosts if delivery else hosts_of(run))
    lines, used = [], []
    for members in _ran_together(run, set(delivery.unsound if delivery else ())):
        rows = [each.row for each in members if isinstance(each.row, Measurement)]
        each_host = rows[0].groups == "all" and {each.host for each in members} == everywhere
        if not (entry := _entry(rows[0], each_host)):
            continue
        hosts, slack = max(len(each.hosts) for each in members), 1.0
        if delivery and hosts > 1:
            slack = delivery.unevenness(max(rows, key=lambda row: row.time_us).ranks)
            if _fits_any_job(rows[0], delivery):
                entry = {name: value for name, value in entry.items() if name != "tiers"} | {"devices": "all"}
        line = _line(entry | ({"each": "host"} if each_host else {}), rows, margin, slack)
        if delivery and hosts > 2 and entry["devices"] != "all":
            line = f"  # Only for a job of {hosts} hosts or more:\n  # {line.strip()}"
        lines.append(line)
        used += rows
    if not (count := sum(line.startswith("  - ") for line in lines)):
        which = " that fits two hosts" if lines else ", apart from any under --env"
        raise UserError(f"{run.path} has no measured row of the backend's own calls{which}")
    check_requirement_count(run.path, len(lines))
    timings = {row.timing for row in used}
    head: dict[str, Any] = {"description": f"What {printable(run.name)} measured, less a margin of {margin * 100:g}%"}
    if len(timings) == 1 and (timing := timings.pop()) in SELECTABLE:
        head["timing"] = timing
    head |= _delivered(delivery, margin) if delivery else {}
    text = "\n".join([*(f"{name}: {_yaml(value)}" for name, value in head.items()), "requirements:", *lines, ""])
    if len(text.encode()) > MAX_BYTES:
        raise UserError(f"{len(lines):,} requirements are over the limit of {format_size(MAX_BYTES)} for one file")
    notes = list(_delivery_notes(delivery, head, lines)) if delivery else []
    if not delivery and len(everywhere) > 1:
        notes.append("for a file that fits any number of hosts, and has limits for links, name a folder of 'accept'")
    if left_out := len(run.rows) - len(used):
        why = "of those hosts, with no time," if delivery and delivery.unsound else "with no time, under --env,"
        notes.append(f"left out {plural(left_out, 'row')} {why} or that a file cannot name")
    if run.on_cpu:
        notes.append("this run was on the CPU, so the limits say nothing about an NPU or a GPU")
    return Baseline(text, count, notes)


def _ran_together(run: Dataset, unsound: set[str]) -> list[list[Source]]:
    """Returns the rows of each case that worked in all its groups, apart from the groups with an unsound host."""
    swept = swept_settings(run)
    together: dict[CaseKey, list[Source]] = {}
    for source in sources(run):
        row = source.row
        tried = row.status != "skipped" and row.reason != NOT_REACHED
        if tried and row.algorithm in NOT_TREES and under_own_settings(row, swept) and unsound.isdisjoint(source.hosts):
            together.setdefault(case_identity(row, ("ranks", "timing", "env")), []).append(source)
    failed = {case_identity(s.row, _ALIKE) for members in together.values() for s in members if s.row.status != "ok"}
    return [members for members in together.values() if case_identity(members[0].row, _ALIKE) not in failed]


def _fits_any_job(row: Measurement, delivery: Delivery) -> bool:
    """Says whether the row is a plain collective over all hosts. Fewer hosts should reach its figures too."""
    ranks = {rank for rank, at in delivery.examined.locations.items() if at.host in delivery.hosts}
    return row.collective in COLLECTIVES and not row.root and set(row.ranks) == ranks


def _delivered(delivery: Delivery, margin: float) -> dict[str, Any]:
    """Returns the keys above the requirements that hold a host to a delivery."""
    limits = delivery.link_limits(margin).model_dump(exclude_none=True)
    links = {name: _rounded(limit, ROUND_FLOOR) + "%" * (name != "min_gb_s") for name, limit in limits.items()}
    return delivery.options() | {"expect": delivery.expect()} | ({"links": links} if links else {})


def _delivery_notes(delivery: Delivery, head: dict[str, Any], lines: list[str]) -> Iterator[str]:
    """Says what the file does not hold a host to."""
    if delivery.unsound:
        yield f"the limits do not count {some_names(delivery.unsound)}, which did not pass in this run"
    elif not delivery.passed:
        yield "this run failed its own requirements, so the limits may be lower than you want"
    if "links" not in head and len(delivery.hosts) + len(delivery.unsound) > 1:
        yield "the file has no limits for links, since no diagnosis measured one between two sound hosts"
    if delivery.examined.run.record.backend == "hccl":
        if "roce" not in head["expect"]:
            yield "the file does not expect RoCE, since not every port was seen to be up"
        if "firmware" not in head["expect"].get("versions", {}):
            yield "the file expects no firmware, since not every card told its version"
    if len(delivery.hosts) > 1 and not any("each: host" in line for line in lines):
        yield "no requirement tests each host alone, since the run's own file had no 'each: host'"
    if larger := sum(not line.startswith("  - ") for line in lines):
        yield f"wrote {plural(larger, 'requirement')} for more than two hosts as comments"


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


def _line(entry: dict[str, Any], rows: list[Measurement], margin: float, slack: float) -> str:
    """Adds the limit to an entry. `slack` is the share of these rows' speed that another healthy group may have."""
    row = max(rows, key=lambda each: each.time_us)
    # A limit inside the run's own interval would fail the very run that it came from.
    weakest = max(each.ci_high_us or each.time_us for each in rows)
    if row.size_bytes >= BANDWIDTH_FROM_BYTES and row.busbw_gb_s:
        share, widened = min(1 - margin, row.time_us / weakest), row.time_us / weakest < 1 - margin
        # Fewer ranks should take no longer for the same size, but the same time gives them less bus bandwidth.
        column = "algbw_gb_s" if entry["devices"] == "all" else "busbw_gb_s"
        limit = {f"min_{column}": _rounded(getattr(row, column) * share * slack, ROUND_FLOOR)}
    else:
        allowed, widened = max(row.time_us * (1 + margin), weakest), weakest > row.time_us * (1 + margin)
        limit = {"max_time_us": _rounded(allowed / slack, ROUND_CEILING)}
    return f"  - {_yaml(entry | limit)}" + ("  # noisy, so the limit is the end of its interval" if widened else "")


def _rounded(limit: float, rounding: str) -> str:
    return f"{Context(_DIGITS, rounding).create_decimal(f'{limit:.12g}').normalize():f}"


def _yaml(value: Any) -> str:
    """Writes a value on one line."""
    if isinstance(value, dict):
        return f"{{{', '.join(f'{name}: {_yaml(each)}' for name, each in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_yaml, value))}]"
    plain = isinstance(value, str) and re.fullmatch(r"[\w.]+%?", value, re.ASCII)
    return value if plain else json.dumps(value, ensure_ascii=False)
