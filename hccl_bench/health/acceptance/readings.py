"""Holds one row to one limit."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from hccl_bench.cases.case import Case
from hccl_bench.cases.result import Measurement, significant
from hccl_bench.hardware.expectations import ceiling_gb_s, share_of_nominal
from hccl_bench.health.acceptance.required_rows import Gap, RequiredRows
from hccl_bench.health.acceptance.requirements import LinkLimits, Requirement
from hccl_bench.store.diagnosis_record import MeasuredLink
from hccl_bench.store.evidence import Source
from hccl_bench.store.run_folder import Dataset

OUTCOMES = ("wrong", "missed", "unmeasured", "unsure", "met")  # the worst first


@dataclass(frozen=True)
class Reading:
    """One limit held against one row, or against the lack of one."""

    number: int  # of the requirement in its file, from 1
    case: Case
    key: str  # the limit's name in the file
    limit: float
    outcome: str
    source: Source | None = None
    host: str = ""  # the one host that it speaks for, if there is one
    value: float | None = None
    interval: tuple[float, float] | None = None
    gap: Gap | None = None  # why there is no value

    @property
    def margin(self) -> float | None:
        """The share of the limit by which the value is better than it."""
        if self.value is None:
            return None
        return (self.limit - self.value if self.key.startswith("max") else self.value - self.limit) / self.limit


def worst(readings: Iterable[Reading]) -> Reading:
    return min(readings, key=severity)


def severity(reading: Reading) -> tuple[int, float]:
    return OUTCOMES.index(reading.outcome), -math.inf if reading.margin is None else reading.margin


def readings_of(number: int, requirement: Requirement, rows: RequiredRows) -> Iterator[Reading]:
    for case in requirement.cases(rows.spans):
        for host, found in rows.answers(case, requirement):
            for key, limit in requirement.limits.items():
                blank = Reading(number, case, key, limit, "unmeasured", host=host)
                if isinstance(found, Gap):
                    readings = [replace(blank, gap=found)]
                else:
                    readings = [
                        _read(replace(blank, case=s.row, source=s, host=host or s.host), s, rows) for s in found
                    ]
                if requirement.span == "all" and rows.meant_for_several_hosts:
                    readings = list(map(_excusing_a_lone_host, readings))
                # Where that limit has no value, another limit of the requirement says whether the case ran.
                yield from (each for each in readings if each.value is not None or key != "min_of_known_nominal")


def _excusing_a_lone_host(reading: Reading) -> Reading:
    """A limit for all ranks of several hosts does not show that a host is slow by itself."""
    if reading.outcome in ("missed", "unsure") and reading.source and len(reading.source.hosts) == 1:
        return replace(reading, outcome="unmeasured", value=None, interval=None, gap=Gap("one_host"))
    return reading


def link_floors(run: Dataset, links: Iterable[MeasuredLink], limits: LinkLimits) -> dict[tuple[int, str], float]:
    """Returns the GB/s that a link must reach, by the number and the name of its tier."""
    floors = {}
    for tier, name in {(link.tier, link.tier_name) for link in links}:
        exchange = Case(
            collective="sendrecv", dtype="int8", num_devices=2, topology_tier=tier, tier_name=name,
            size_bytes=0, message_bytes=0, timing="", backend=run.record.backend, device=run.record.device,
        )  # fmt: skip
        nominal = ceiling_gb_s(exchange, run.topology) or 0
        floors[tier, name] = max(limits.min_gb_s or 0, nominal * (limits.min_of_known_nominal or 0) / 100)
    return floors


def _read(blank: Reading, source: Source, rows: RequiredRows) -> Reading:
    """Fills in the value and the outcome. A limit is met only if the row's whole interval meets it."""
    row = source.row
    if row.status == "wrong":
        return replace(blank, outcome="wrong")
    if row.status != "ok" or not isinstance(row, Measurement):
        return replace(blank, gap=Gap(row.status, row.reason))
    value = _value(blank.key, row, source, rows)
    if isinstance(value, Gap):
        return replace(blank, gap=value)
    at_most, interval = blank.key.startswith("max"), None
    if row.ci_low_us is not None and row.ci_high_us is not None:
        low, high = row.ci_low_us, row.ci_high_us
        if not at_most:
            low, high = (significant(value * row.time_us / time) for time in (high, low))
        interval = low, high
    meets = [each <= blank.limit if at_most else each >= blank.limit for each in (value, *(interval or ()))]
    outcome = "met" if all(meets) else "unsure" if meets[0] else "missed"
    return replace(blank, outcome=outcome, value=value, interval=interval)


def _value(key: str, row: Measurement, source: Source, rows: RequiredRows) -> float | Gap:
    if key == "max_time_us":
        return row.time_us
    if key == "min_algbw_gb_s":
        return row.algbw_gb_s
    if not row.busbw_gb_s:
        return Gap("no_bus_bandwidth")
    if key == "min_busbw_gb_s":
        return row.busbw_gb_s
    if source.run.on_cpu:
        return Gap("nominal_on_cpu")
    if rows.topology and rows.topology.tiers:
        share = share_of_nominal(replace(row, topology_tier=rows.tier_in_file(source)), rows.topology)
    else:
        share = share_of_nominal(row, source.run.topology)
    return Gap("no_nominal") if share is None else significant(100 * share)
