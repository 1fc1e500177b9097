"""A diagnosis's findings, in sentences."""

from collections.abc import Mapping

from hccl_bench.analysis.diagnosis import Diagnosis, Finding
from hccl_bench.base.units import format_number, name_ranks, plural
from hccl_bench.hardware.inventory import RankLocation


def verdict(diagnosis: Diagnosis, locations: Mapping[int, RankLocation]) -> list[str]:
    sentences = [f"Wrong data in {row.title()}: {row.reason}." for row in diagnosis.wrong]
    sentences += [_sentence(finding, locations) for finding in diagnosis.findings]
    links = plural(len(diagnosis.ratios), "link")
    return sentences or [
        f"Nothing stands out among {len(locations)} ranks and {links}: "
        "no rank, host or link is slow, and no rank is late or stalls."
    ]


def _sentence(finding: Finding, locations: Mapping[int, RankLocation]) -> str:
    def who(rank: int) -> str:
        location = locations[rank]
        device = "CPU" if location.physical is None else f"device {location.physical}"
        return f"rank {rank} (host {location.host}, {device})"

    first, ratio = finding.ranks[0], f"{finding.ratio:.1f} times as long as"
    host = f"host {locations[first].host} ({name_ranks(finding.ranks)})"
    if finding.kind == "stall":
        text = (
            f"{host if len(finding.ranks) > 1 else who(first)} stalls: it stands still for "
            f"{finding.stalled_share:.0%} of the time, with no network involved, and the others run "
            f"{finding.ratio:.1f} times as much. Look for a CPU quota, or for other work on its cores"
        )
    elif finding.kind == "late":
        delay = format_number((finding.late_us or 0) / 1e3)
        text = f"{who(first)} arrives {delay} ms late at collectives: the others wait {ratio} it does"
    elif finding.kind == "host":
        text = f"{host} is slow: its links to other hosts take {ratio} healthy ones"
    elif finding.kind == "rank":
        text = f"{who(first)} is slow: {len(finding.links)} of its links take {ratio} healthy ones"
    elif len(finding.ranks) == 2:
        text = f"the link between {who(first)} and {who(finding.ranks[1])} is slow: it takes {ratio} a healthy one"
    else:
        hosts = " and ".join(dict.fromkeys(locations[rank].host for rank in finding.ranks))
        text = f"the link between hosts {hosts} ({name_ranks(finding.ranks)}) is slow: it takes {ratio} a healthy one"
    return f"{text[0].upper()}{text[1:]}."
