"""A diagnosis as run.json keeps it, so that its page can be made later and in any language."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from hccl_bench.base.errors import UserError
from hccl_bench.hardware.inventory import RankLocation
from hccl_bench.hardware.topology import NamedTier, Topology
from hccl_bench.health.diagnosis import Diagnosis, Finding, HostState, located
from hccl_bench.store.datasets import rank_locations
from hccl_bench.store.diagnosis_record import Finding as StoredFinding
from hccl_bench.store.diagnosis_record import MeasuredLink as StoredLink
from hccl_bench.store.journal_rows import rows_of
from hccl_bench.store.novelty import field_names
from hccl_bench.store.run_folder import Dataset
from hccl_bench.store.run_record import damaged


def evidence(diagnosis: Diagnosis) -> dict[str, Any]:
    return {
        "findings": [asdict(finding) for finding in diagnosis.findings],
        "links": [
            {
                "ranks": link,
                "ratio": round(ratio, 3),
                "tier": diagnosis.tiers[link].number,
                "tier_name": diagnosis.tiers[link].name,
                "gb_s": diagnosis.bandwidths[link],
            }
            for link, ratio in diagnosis.ratios.items()
        ],
        "size_bytes": diagnosis.size_bytes,
        "wrong": [row.as_data() for row in diagnosis.wrong],
        "left_out": diagnosis.left_out,
        "delay_subtracted": diagnosis.delay_subtracted,
        "hosts": {name: asdict(host) for name, host in diagnosis.hosts.items()},
        "thresholds": diagnosis.thresholds,
        "unfinished": diagnosis.unfinished,
        "unmeasured": diagnosis.unmeasured,
    }


def _says_where(stored: StoredFinding) -> bool:
    about_hosts = stored.kind in ("roll_call", "hardware")
    return bool(stored.hosts and stored.symptom if about_hosts else stored.ranks)


def _finding(stored: StoredFinding, locations: Mapping[int, RankLocation]) -> Finding:
    """A finding of format version 1 has only ranks, so all their hosts count as bad."""
    finding = Finding(**stored.model_dump(include=field_names(Finding) - {"signs"}), signs=stored.signs)
    if finding.symptom:
        return finding
    finding = located(finding, [locations[rank] for rank in finding.ranks])
    return replace(finding, symptom=finding.kind if finding.kind in ("late", "stall") else "slow")


def _hosts_of_version_1(findings: list[Finding], locations: Mapping[int, RankLocation]) -> dict[str, HostState]:
    bad = {host for finding in findings for host in finding.dropped}
    return {at.host: HostState("bad" if at.host in bad else "good") for at in locations.values()}


def _tier(link: StoredLink, topology: Topology) -> NamedTier:
    return NamedTier(link.tier, link.tier_name or topology.tier_name(link.tier))


def read_diagnosis(run: Dataset) -> Diagnosis | None:
    """Returns None if the run has no diagnosis, or is from the first release, which kept only the sentences."""
    if run.record.diagnosis is None or (stored := run.record.diagnosis.evidence) is None:
        return None
    links = {link.ranks: link for link in stored.links}
    named = {rank for ranks in (*links, *(each.ranks for each in stored.findings)) for rank in ranks}
    locations = rank_locations(run)
    if not named <= locations.keys() or not all(map(_says_where, stored.findings)):
        raise damaged(run.path, "the diagnosis")
    try:
        wrong = rows_of({"type": "rows", "rows": stored.wrong})
    except UserError:
        raise damaged(run.path, "the diagnosis") from None
    any_late = any(each.kind == "late" for each in stored.findings)
    findings = [_finding(each, locations) for each in stored.findings]
    hosts = {name: HostState(host.state or "untested", host.ratio) for name, host in stored.hosts.items()}
    return Diagnosis(
        findings=findings,
        ratios={ranks: link.ratio for ranks, link in links.items()},
        tiers={ranks: _tier(link, run.topology or Topology(())) for ranks, link in links.items()},
        bandwidths={ranks: link.gb_s for ranks, link in links.items()},
        size_bytes=stored.size_bytes,
        wrong=wrong,
        left_out=stored.left_out,
        delay_subtracted=any_late if stored.delay_subtracted is None else stored.delay_subtracted,
        hosts=hosts or _hosts_of_version_1(findings, locations),
        thresholds=stored.thresholds,
        unfinished=stored.unfinished,
        unmeasured=stored.unmeasured,
    )
