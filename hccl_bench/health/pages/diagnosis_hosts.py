"""Lays out a diagnosis's hosts: the bad ones first, each with its reason."""

from collections import Counter
from collections.abc import Iterator, Sequence

from hccl_bench.documents.document import Block, Heading, Paragraph
from hccl_bench.documents.language import comma_list, prose, tr
from hccl_bench.health.diagnosis import Diagnosis, Finding
from hccl_bench.health.pages import findings
from hccl_bench.health.pages.findings import Locations
from hccl_bench.health.pages.host_states import STATES, HostEntry, and_list, host_tables

_MOST_REASONS = 3  # of one host
_SUMMED_FROM = 5  # bad hosts


def diagnosed_hosts(diagnosis: Diagnosis, locations: Locations) -> list[HostEntry]:
    """Returns the hosts in the order of the job."""
    against: dict[str, list[Finding]] = {}
    for finding in diagnosis.findings:
        for host in finding.dropped:
            against.setdefault(host, []).append(finding)
    entries = []
    for host, found in diagnosis.hosts.items():
        said = [findings.sentence(each, locations) for each in against.get(host, [])[:_MOST_REASONS]]
        if not said and found.state != "good":
            said = [_without_finding(found.state, diagnosis)]
        entries.append(HostEntry(host, found.state, prose(said), found.ratio))
    return entries


def _without_finding(state: str, diagnosis: Diagnosis) -> str:
    if state == "bad":
        return tr("It took part in an exchange that gave wrong data.")
    return tr("The deadline came before its tests had ended.") if diagnosis.unfinished else tr("It was not tested.")


def hosts_sentence(hosts: Sequence[HostEntry]) -> str:
    """Returns sentences such as '62 of 64 hosts passed. n17 and n42 failed.', or nothing for a single host."""
    if len(hosts) < 2:
        return ""
    bad, untested, good = ([host.name for host in hosts if host.state == state] for state in STATES)
    parts = [
        tr("{good:,} of {total:,} hosts passed.", good=len(good), total=len(hosts))
        if bad or untested
        else tr("All {total:,} hosts passed.", total=len(hosts)),
        tr("{hosts} failed.", hosts=and_list(bad)) if bad else "",
        tr("{hosts} could not be tested.", hosts=and_list(untested)) if untested else "",
    ]
    return prose(parts)


def host_blocks(hosts: Sequence[HostEntry], diagnosis: Diagnosis) -> Iterator[Block]:
    hosts = sorted(hosts, key=lambda host: (STATES.index(host.state), host.state == "good" and -(host.ratio or 0)))
    counts = Counter(host.state for host in hosts)
    words = {"bad": tr("bad"), "untested": tr("not tested"), "good": tr("good")}
    rows = [[h.name, words[h.state], "-" if h.ratio is None else f"{h.ratio:.2f}", h.reason] for h in hosts]
    yield Heading(tr("Hosts"))
    if counts["bad"] >= _SUMMED_FROM:
        yield Paragraph(_symptoms(diagnosis))
    header = [tr("host"), tr("verdict"), tr("slowest link's ratio"), tr("why")]
    yield from host_tables(header, "<<><", rows, counts["bad"], len(hosts) - counts["good"])


def _symptoms(diagnosis: Diagnosis) -> str:
    """Counts the bad hosts by their first symptom, so that a common cause shows among hundreds of rows."""
    first = {host: finding.symptom for finding in reversed(diagnosis.findings) for host in finding.dropped}
    counted = [_counted(symptom, count) for symptom, count in Counter(first.values()).most_common()]
    return tr("Of the bad hosts, {counts}.", counts=comma_list(counted))


def _counted(symptom: str, count: int) -> str:
    return {
        "absent": tr("{count:,} never came", count=count),
        "unusable": tr("{count:,} could not use a device", count=count),
        "differs": tr("{count:,} differed from the others", count=count),
        "hung": tr("{count:,} hung", count=count),
        "error": tr("{count:,} raised an error", count=count),
        "wrong": tr("{count:,} gave wrong data", count=count),
        "lost": tr("{count:,} dropped out", count=count),
        "slow": tr("{count:,} ran slowly", count=count),
        "late": tr("{count:,} came late", count=count),
        "stall": tr("{count:,} stalled", count=count),
        "blocked": tr("{count:,} had a port that cannot connect", count=count),
        "degraded": tr("{count:,} showed a fault in npu-smi or hccn_tool", count=count),
    }[symptom]
