"""Turns the search's own result into the stored models."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from hccl_bench.store.diagnosis_record import Diagnosis, Finding, HostTests, MeasuredLink


def search_with(
    examination: Any,
    threshold: float | None,
    known: Sequence[Finding],
    hosts: Sequence[str],
    switches: Mapping[str, str],
) -> Diagnosis:
    if hasattr(examination, "so_far"):
        result: Diagnosis = examination.run(threshold, known, hosts, switches)
        return result
    from hccl_bench.health import diagnosis as old

    names = ("hosts", "devices", "cause", "symptom", "stage", "dropped")
    given = [old.Finding(f.kind, f.ranks, f.ratio, **{name: getattr(f, name) for name in names}) for f in known]
    found = examination.run(threshold, given, hosts)
    return Diagnosis(
        findings=[Finding(**asdict(each)) for each in found.findings],
        stages=("search",),
        hosts={
            name: HostTests(worked=("search",) if host.state == "good" else (), ratio=host.ratio)
            for name, host in found.hosts.items()
        },
        links=[
            MeasuredLink(ranks=link, ratio=ratio, tier=tier.number, tier_name=tier.name, gb_s=found.bandwidths[link])
            for link, ratio in found.ratios.items()
            for tier in [found.tiers[link]]
        ],
        wrong=[row.as_data() for row in found.wrong],
        **{
            name: getattr(found, name)
            for name in ("size_bytes", "left_out", "delay_subtracted", "thresholds", "unfinished", "unmeasured")
        },
    )
