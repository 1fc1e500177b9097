"""Lays out a diagnosis as a document, and its links as blocks for other documents."""

from collections.abc import Sequence
from statistics import median
from typing import Any

from hccl_bench.base.units import format_number, format_size
from hccl_bench.documents.document import (
    Block,
    Bullets,
    Check,
    Details,
    Document,
    Gauge,
    Heading,
    Paragraph,
    Plot,
    Table,
)
from hccl_bench.documents.language import prose, tr
from hccl_bench.documents.run_blocks import cpu_notice, hosts_and_versions, repeating_command
from hccl_bench.documents.text import paragraphs, wrap
from hccl_bench.faults.hardware_page import hardware_blocks
from hccl_bench.faults.hardware_text import unchecked_lines
from hccl_bench.hardware.inventory import RankLocation
from hccl_bench.hardware.topology import NamedTier
from hccl_bench.health.diagnosis import Diagnosis, Finding
from hccl_bench.health.pages import diagnosis_hosts, findings
from hccl_bench.health.pages.findings import Locations
from hccl_bench.health.pages.host_states import HostEntry, host_gauges, hosts_data
from hccl_bench.health.stored_diagnosis import read_diagnosis
from hccl_bench.store.datasets import rank_locations
from hccl_bench.store.evidence import hosts_of
from hccl_bench.store.run_folder import Dataset

MAX_LISTED_LINKS, MAX_SENTENCES = 500, 20
_MOST_UNFOLDED_LINKS = 40
_SLOW_CHECKS = {
    "host": "no host is slow",
    "rank": "no rank is slow",
    "link": "no link is slow",
    "late": "no rank is late",
    "stall": "no rank stalls",
    "device": "no device is slow",
    "group": "no group is slow",
}
_ROLL_CALL, _BROKEN, _WRONG = "every host is present and alike", "nothing hangs or fails", "the data is right"


def first_few(sentences: Sequence[str]) -> list[str]:
    more = len(sentences) - MAX_SENTENCES
    return [*sentences[:MAX_SENTENCES], *([tr("There are {count:,} more.", count=more)] if more > 0 else [])]


def hosts_of_diagnosis(run: Dataset) -> list[HostEntry]:
    """If the diagnosis did not finish, no host was tested."""
    if diagnosis := read_diagnosis(run):
        return diagnosis_hosts.diagnosed_hosts(diagnosis, rank_locations(run))
    return [HostEntry(host, "untested", _unfinished(run)) for host in hosts_of(run)]


def _unfinished(run: Dataset) -> str:
    return tr("The diagnosis did not finish: {error}.", error=run.record.error or tr("the run ended first"))


def diagnosis_text(run: Dataset) -> str:
    """Returns the findings and the notes for a terminal, and last the count of good hosts."""
    stored = run.record.diagnosis
    assert stored
    sentences = [wrap(text, hang="") for text in first_few(stored.verdict)]
    notes = [wrap(tr("Note: {note}.", note=note)) for note in stored.notes]
    notes += map(wrap, first_few(unchecked_lines(run.record.hardware.hosts if run.record.hardware else {})))
    return paragraphs([*sentences, *notes, wrap(diagnosis_hosts.hosts_sentence(hosts_of_diagnosis(run)), hang="")])


def diagnosis_data(run: Dataset) -> dict[str, Any]:
    if run.record.diagnosis is None or (diagnosis := read_diagnosis(run)) is None:
        return {"run": str(run.path), "passed": False, "error": run.record.error}
    locations = rank_locations(run)
    links = [
        {
            "ranks": link,
            "hosts": [locations[rank].host for rank in link],
            "tier": diagnosis.tiers[link].number,
            "tier_name": diagnosis.tiers[link].name,
            "gb_s": diagnosis.bandwidths[link],
            "ratio": ratio,
        }
        for link, ratio in diagnosis.ratios.items()
    ]
    stored = run.record.diagnosis.model_dump(mode="json", include={"findings", "verdict", "notes"}, exclude_unset=True)
    hosts = hosts_data(diagnosis_hosts.diagnosed_hosts(diagnosis, locations))
    about = {"passed": _is_clean(diagnosis), "thresholds": diagnosis.thresholds, "unfinished": diagnosis.unfinished}
    return stored | about | {"run": str(run.path), "host_states": hosts, "links": links}


def _is_clean(diagnosis: Diagnosis) -> bool:
    all_good = all(host.state == "good" for host in diagnosis.hosts.values())
    return all_good and not (diagnosis.findings or diagnosis.wrong or diagnosis.unfinished)


def diagnosis_document(run: Dataset) -> Document:
    title, data, hosts = tr("Diagnosis"), diagnosis_data(run), hosts_of_diagnosis(run)
    about = [*hosts_and_versions([run]), Heading(tr("How to repeat this")), *repeating_command(run)]
    if (diagnosis := read_diagnosis(run)) is None:
        checks, gauges = [Check("the diagnosis finishes", "failed", _unfinished(run))], host_gauges(hosts)
        return Document(title, about, _unfinished(run), "bad", checks, data, list(gauges))
    locations = rank_locations(run)
    sentences = findings.verdict(diagnosis, locations)
    several, reasons = len(sentences) > 1, {host.reason for host in hosts} if len(hosts) > 1 else set()
    others = [text for text in sentences if text not in reasons] if several else []
    listed: list[Block] = [Heading(tr("Findings")), Bullets(first_few(others))] if others else []
    blocks: list[Block] = [
        *cpu_notice([run]),
        *(diagnosis_hosts.host_blocks(hosts, diagnosis) if len(hosts) > 1 else []),
        *listed,
        *hardware_blocks([run]),
        Heading(tr("Links")),
        *link_blocks(diagnosis, locations),
        Heading(tr("What was measured")),
        *about,
    ]
    count = len(diagnosis.findings) or len(diagnosis.wrong)
    found = tr("The diagnosis found {count} problems.", count=count) if count > 1 else prose(sentences)
    return Document(
        title,
        blocks,
        prose([diagnosis_hosts.hosts_sentence(hosts), found]),
        "good" if _is_clean(diagnosis) else "bad",
        _checks(diagnosis, locations, hosts),
        data,
        [*host_gauges(hosts), Gauge("findings", "The number of findings.", len(diagnosis.findings))],
    )


def _check_of(finding: Finding) -> str:
    if finding.kind == "roll_call":
        return _ROLL_CALL
    if finding.symptom in ("slow", "late", "stall"):
        return _SLOW_CHECKS[finding.kind]
    return _WRONG if finding.symptom == "wrong" else _BROKEN


def _checks(diagnosis: Diagnosis, locations: Locations, hosts: Sequence[HostEntry]) -> list[Check]:
    """Returns the same test cases every time, so that a CI server can follow each of them."""
    found: dict[str, list[str]] = {name: [] for name in (*_SLOW_CHECKS.values(), _ROLL_CALL, _BROKEN, _WRONG)}
    for finding in diagnosis.findings:
        found[_check_of(finding)].append(findings.sentence(finding, locations))
    found[_WRONG] += [f"Wrong data in {row.title()}: {row.reason}." for row in diagnosis.wrong]
    untested = [f"{host.name}: {host.reason}" for host in hosts if host.state == "untested"]
    found["the diagnosis finishes"] = untested or ["The deadline came first."] * bool(diagnosis.unfinished)
    return [Check(name, "failed" if said else "passed", " ".join(first_few(said))) for name, said in found.items()]


def link_blocks(diagnosis: Diagnosis, locations: Locations) -> list[Block]:
    notes = [Paragraph(tr("Note: {note}.", note=note), quiet=True) for note in findings.notes(diagnosis, locations)]
    if not diagnosis.ratios:
        return [Paragraph(tr("No link was measured.")), *notes]
    by_tier: dict[NamedTier, list[float]] = {}
    for link, tier in diagnosis.tiers.items():
        by_tier.setdefault(tier, []).append(diagnosis.bandwidths[link])
    tiers = [
        [
            tier.cell,
            f"{len(rates):,}",
            *map(format_number, (min(rates), median(rates), max(rates))),
        ]
        for tier, rates in sorted(by_tier.items())
    ]
    links = sorted(diagnosis.ratios, key=lambda link: -diagnosis.ratios[link])[:MAX_LISTED_LINKS]
    blamed = {link for finding in diagnosis.findings for link in finding.links}
    listed = Table(
        [tr("one end"), tr("other end"), tr("tier"), "GB/s", tr("ratio to the tier's usual time")],
        [
            [
                *(_end(locations[rank]) for rank in link),
                diagnosis.tiers[link].cell,
                format_number(diagnosis.bandwidths[link]),
                f"{diagnosis.ratios[link]:.2f}",
            ]
            for link in links
        ],
        "<<>>>",
        [place for place, link in enumerate(links) if link in blamed],
    )
    if len(links) < len(diagnosis.ratios):
        summary = tr("The {count} slowest links (the JSON output has all of them)", count=len(links))
    else:
        summary = tr("Every link, with the slowest first")
    method = tr(
        "The two ends of each link sent each other {size} bytes, while other pairs did the same. "
        "The bandwidth is for one direction.",
        size=format_size(diagnosis.size_bytes),
    )
    if diagnosis.delay_subtracted:
        late = tr("A late rank's delay lowers the bandwidth of its links. Their ratios do not include that delay.")
        method = prose([method, late])
    return [
        Paragraph(method),
        Table(
            [tr("tier"), tr("links"), tr("slowest (GB/s)"), tr("median (GB/s)"), tr("fastest (GB/s)")], tiers, ">>>>>"
        ),
        *notes,
        Details(summary, [listed], open=len(links) <= _MOST_UNFOLDED_LINKS),
        Plot(
            lambda: _heat_map(diagnosis, locations), tr("A darker cell is a slower link. Grey pairs were not measured.")
        ),
    ]


def _end(location: RankLocation) -> str:
    if location.physical is None:
        return tr("{host}, rank {rank}", host=location.host, rank=location.rank)
    return tr("{host}, device {device} (rank {rank})", host=location.host, device=location.physical, rank=location.rank)


def _heat_map(diagnosis: Diagnosis, locations: Locations) -> str:
    from hccl_bench.health.pages.heat_map import heat_map_svg

    return heat_map_svg(sorted(locations, key=lambda rank: locations[rank].place), diagnosis.ratios)
