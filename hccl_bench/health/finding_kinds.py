"""The kinds of finding, each with its traits and its sentences. A new kind is one more entry of KINDS."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from hccl_bench.base.units import format_number, format_ranks
from hccl_bench.documents.language import comma_list, current, prose, tr
from hccl_bench.faults.hardware_text import event_sentences
from hccl_bench.hardware.inventory import RankLocation
from hccl_bench.store.diagnosis_record import Finding

Locations = Mapping[int, RankLocation]

# With these symptoms a job still runs, so they fail an acceptance only if it is strict.
TOLERABLE = ("slow", "late", "stall", "erratic", "rails")
# With these hints, the fault may as well be elsewhere, so no host is bad.
DOUBTS = ("lead", "tie")
_MOST_NAMED = 8  # hosts, ranges of hosts or sets in one sentence
_NUMBERED = re.compile(r"(.*\D|)(\d{1,9})")


@dataclass(frozen=True)
class FindingKind:
    # Whether the hosts that it drops are bad: always, only if it lies inside one host, or never.
    blames: Literal["always", "inside", "never"]
    check: str  # the JUnit test case that it fails, unless it is a hang, an error or wrong data
    says: Callable[[Finding, Locations], str]


def blames_its_hosts(finding: Finding) -> bool:
    """Says whether the fault is the dropped hosts' own. If it is not, they are only untested."""
    blames = "never" if finding.hint in DOUBTS else KINDS[finding.kind].blames
    return blames == "always" or (blames == "inside" and len(finding.hosts) == 1)


def sentence(finding: Finding, locations: Locations) -> str:
    """Says what is wrong, with the readings, the cause and what to do where they are known."""
    first = KINDS[finding.kind].says(finding, locations)
    return prose([first, *_details(finding)])


def symptom_words(symptom: str) -> str:
    """Completes a sentence about a bad host, or about a number of them."""
    return {
        "absent": tr("never came"),
        "unusable": tr("could not use a device"),
        "differs": tr("differed from the others"),
        "hung": tr("hung"),
        "wrong": tr("gave wrong data"),
        "lost": tr("dropped out"),
        "gone": tr("dropped out"),
        "slow": tr("ran slowly"),
        "erratic": tr("ran slowly"),
        "late": tr("came late"),
        "stall": tr("stalled"),
        "blocked": tr("had a port that cannot connect"),
        "degraded": tr("showed a fault in npu-smi or hccn_tool"),
    }.get(symptom) or tr("raised an error")


def _details(finding: Finding) -> Iterator[str]:
    if finding.gb_s and finding.usual_gb_s and finding.kind != "fabric":
        yield tr("It reaches {gb_s} GB/s, and a healthy one {usual} GB/s.", **_rates(finding))
    if finding.cause:
        yield tr("Cause: {cause}.", cause=finding.cause.rstrip(". "))
    if finding.hint == "mtu":
        yield tr(
            "Small messages pass and large ones hang, so check that the MTU is the same on its ports and the switch."
        )
    if finding.hint == "lead":
        yield tr("The fault may be on the machine that leads the job, so check that first.")
    if finding.hint == "tie":
        yield tr("As many hosts are one way as the other, so either side may be the wrong one.")
    if finding.hint == "distance":
        yield tr("A host that is alone in another rack looks the same. If this one is, give --topology.")
    if finding.events and finding.kind != "hardware":
        yield tr("On {signs}", signs=event_sentences(finding.events))
    if finding.kind == "link" and len(finding.dropped) == 1 < len(finding.hosts):
        yield tr("Either end may be at fault; leaving out {host} clears the link.", host=finding.dropped[0])
    elif finding.kind == "group" and len(finding.hosts) > 1 and not finding.dropped:
        yield tr("No host was found to cause it, so look at the switches.")


def host_ranges(hosts: Sequence[str]) -> str:
    """Names hosts briefly, as in 'node1-3, node7'."""
    runs: list[list[str]] = []
    for host in sorted(hosts, key=_name_and_number):
        if runs and host == _next_name(runs[-1][-1]):
            runs[-1].append(host)
        else:
            runs.append([host])
    names = [
        f"{run[0]}-{run[-1][len(_name_and_number(run[0])[0]) :]}" if len(run) > 1 else run[0]
        for run in runs[:_MOST_NAMED]
    ]
    more = sum(map(len, runs[_MOST_NAMED:]))
    return tr("{names} and {count} more", names=comma_list(names), count=more) if more else comma_list(names)


def _name_and_number(host: str) -> tuple[str, int]:
    parts = _NUMBERED.fullmatch(host)
    return (parts[1], int(parts[2])) if parts else (host, -1)


def _next_name(host: str) -> str | None:
    parts = _NUMBERED.fullmatch(host)
    return parts and f"{parts[1]}{int(parts[2]) + 1:0{len(parts[2])}}"


def ranks_text(ranks: Sequence[int]) -> str:
    return tr("rank {rank}", rank=ranks[0]) if len(ranks) == 1 else tr("ranks {ranks}", ranks=format_ranks(ranks))


def _rank_with_host(location: RankLocation) -> str:
    device = "CPU" if location.physical is None else tr("device {number}", number=location.physical)
    return tr("rank {rank} (host {host}, {device})", rank=location.rank, host=location.host, device=device)


def _subject(finding: Finding, locations: Locations) -> str:
    """Names what the finding is about, to begin a sentence. Imported results have hosts, but no ranks."""
    hosts, ranks = finding.hosts, finding.ranks
    if finding.kind == "link" and len(ranks) == 2:
        one, other = (_rank_with_host(locations[rank]) for rank in ranks)
        text = tr("the link between {one} and {other}", one=one, other=other)
    elif finding.kind == "link":
        text = tr("the link between hosts {one} and {other}", one=hosts[0], other=hosts[-1])
    elif finding.kind in ("group", "job") and ranks:
        text = tr("the group of {count:,} ranks on {hosts}", count=len(ranks), hosts=host_ranges(hosts))
    elif len(ranks) == 1 and finding.kind != "host":
        text = _rank_with_host(locations[ranks[0]])
    elif ranks:
        text = tr("host {host} ({ranks})", host=hosts[0], ranks=ranks_text(ranks))
    else:
        text = tr("host {host}", host=host_ranges(hosts))
    return text[0].upper() + text[1:] if current() == "en" else text


def _ratio(finding: Finding) -> str:
    ratio = finding.ratio or 0
    return f"{ratio:.{2 if ratio < 2 else 1}f}"


def _rates(finding: Finding) -> dict[str, str]:
    return {"gb_s": format_number(finding.gb_s), "usual": format_number(finding.usual_gb_s)}


def _what_happens(finding: Finding) -> str:
    words = {"wrong": tr("gives wrong data"), "hung": tr("hangs or cannot connect"), "lost": tr("cannot take part")}
    return words.get(finding.symptom) or tr("fails")


def _failure(finding: Finding, who: str) -> str:
    words = {"who": who, "what": _what_happens(finding)}
    if finding.symptom != "lost" and finding.kind == "device":
        return tr("{who} {what}, with no network involved.", **words)
    if finding.symptom != "lost" and finding.kind in ("rank", "host") and finding.stage == "pairs":
        return tr("{who} {what} when it is paired with other hosts.", **words)
    if finding.symptom != "lost" and finding.kind in ("rank", "host") and finding.stage == "host":
        return tr("{who} {what} inside the host.", **words)
    return tr("{who} {what}.", **words)


def _measured(slow: Callable[[Finding, str], str]) -> Callable[[Finding, Locations], str]:
    """Returns the wording for a kind that can fail or be erratic, given its sentence for being slow."""

    def says(finding: Finding, locations: Locations) -> str:
        who = _subject(finding, locations)
        if finding.symptom == "erratic":
            return tr(
                "{who} is erratic: {share:.0%} of its calls take {ratio} times as long as the others. "
                "Look for lost packets.",
                who=who,
                share=finding.slow_share or 0,
                ratio=_ratio(finding),
            )
        return _failure(finding, who) if finding.ratio is None else slow(finding, who)

    return says


def _slow_device(finding: Finding, who: str) -> str:
    if finding.probe == "host_copy":
        return _slow_host_copy(finding, who)
    work = tr("a matmul") if finding.probe == "matmul" else tr("a copy")
    return tr(
        "{who} is slow by itself: {work} takes {ratio} times as long as on a healthy device.",
        who=who,
        work=work,
        ratio=_ratio(finding),
    )


def _slow_host_copy(finding: Finding, who: str) -> str:
    """Words a slow copy from the host. Without other hosts to compare with, it is a remark that drops nobody."""
    if finding.dropped:
        return tr(
            "{who} needs {ratio} times as long to copy from its host as the same device of other hosts. "
            "Look for lost PCIe lanes.",
            who=who,
            ratio=_ratio(finding),
        )
    return tr(
        "{who} needs {ratio} times as long to copy from its host as the host's other devices. "
        "If that is not by design, look for lost PCIe lanes.",
        who=who,
        ratio=_ratio(finding),
    )


def _slow_group(finding: Finding, who: str) -> str:
    if finding.links:
        return tr(
            "{who} is slow: its links take {ratio} times as long as healthy ones.", who=who, ratio=_ratio(finding)
        )
    return tr(
        "{who} is slower than its links allow: an allreduce takes {ratio} times as long.",
        who=who,
        ratio=_ratio(finding),
    )


def _slow_host(finding: Finding, who: str) -> str:
    words = {"host": who, "ratio": _ratio(finding)}
    if finding.ranks and not finding.links:
        return _slow_group(finding, who)
    if finding.stage == "host":
        return tr("{host} is slow: the links inside it take {ratio} times as long as healthy ones.", **words)
    return tr("{host} is slow: its links to other hosts take {ratio} times as long as healthy ones.", **words)


def _slow_rank(finding: Finding, who: str) -> str:
    return tr(
        "{rank} is slow: {count} of its links take {ratio} times as long as healthy ones.",
        rank=who,
        count=len(finding.links),
        ratio=_ratio(finding),
    )


def _slow_link(finding: Finding, who: str) -> str:
    if finding.stage == "together":
        return tr(
            "{link} is slow in an allreduce, which takes {ratio} times as long as it should.",
            link=who,
            ratio=_ratio(finding),
        )
    return tr("{link} is slow: it takes {ratio} times as long as a healthy one.", link=who, ratio=_ratio(finding))


def _late(finding: Finding, locations: Locations) -> str:
    return tr(
        "{rank} arrives {delay} ms late at collectives: the others wait {ratio} times as long as it does.",
        rank=_subject(finding, locations),
        delay=format_number(finding.late_us / 1e3) if finding.late_us else "?",
        ratio=_ratio(finding),
    )


def _stall(finding: Finding, locations: Locations) -> str:
    return tr(
        "{who} stalls: it stands still for {share:.0%} of the time, with no network involved, and the others run "
        "{ratio} times as much. Look for a CPU quota, or for other work on its cores.",
        who=_subject(finding, locations),
        share=finding.stalled_share or 0,
        ratio=_ratio(finding),
    )


def _roll_call(finding: Finding, locations: Locations) -> str:
    host = finding.hosts[0]
    if finding.symptom == "absent":
        return tr("Host {host} is absent.", host=host)
    if finding.symptom == "differs":
        return tr("Host {host} differs from the others.", host=host)
    return tr("Host {host} cannot take part.", host=host)


def _whole_job(finding: Finding, locations: Locations) -> str:
    if finding.ratio is not None:
        first = _slow_group(finding, _subject(finding, locations))
    elif finding.stage == "device":
        first = tr("Every device {what} in the same way, when it is tested alone.", what=_what_happens(finding))
    else:
        first = _failure(finding, _subject(finding, locations))
    advice = tr("It may only need more time, so try a longer --timeout.") if finding.symptom == "hung" else ""
    return prose([first, tr("No host stands out, so none is blamed."), advice])


def _sets(finding: Finding) -> list[str]:
    """Names each set of hosts, with its switch where that is known."""
    switches = dict(enumerate(finding.switches))
    names = []
    for place, hosts in enumerate(finding.sets[:_MOST_NAMED]):
        name = host_ranges(hosts)
        name = f"[{name}]" if tr(", ") in name else name
        names.append(tr("{hosts} ({switch})", hosts=name, switch=switches[place]) if switches.get(place) else name)
    more = len(finding.sets) - _MOST_NAMED
    return names + ([tr("{count:,} more sets", count=more)] if more > 0 else [])


def _fabric(finding: Finding, locations: Locations) -> str:
    *others, last = names = _sets(finding)
    sets = tr("{names} and {last}", names=comma_list(others), last=last) if others else last
    rated = finding.gb_s and finding.usual_gb_s
    if finding.symptom == "split":
        return tr(
            "The network is split: {sets} cannot reach each other. Only {first} can be used. "
            "Ask the network team to check the uplinks between them.",
            sets=sets,
            first=names[0],
        )
    if finding.symptom == "rails":
        return tr(
            "Between hosts, only devices with the same number connect. allreduce, allgather and reduce-scatter "
            "will work, but alltoall and the traffic of experts will not."
        )
    if finding.symptom == "congested":
        first = tr(
            "When all links between {sets} run at once, each keeps {share:.0%} of its bandwidth.",
            sets=sets,
            share=1 / (finding.ratio or 1),
        )
        rates = tr("A link then reaches {gb_s} GB/s, and alone {usual} GB/s.", **_rates(finding)) if rated else ""
        return prose([first, rates])
    words = {"sets": sets, "ratio": _ratio(finding)}
    if others:
        first = tr("{sets} are each well inside, and {ratio} times slower between them.", **words)
    else:
        first = tr("{sets} are well among themselves, and {ratio} times slower to the other hosts.", **words)
    rates = tr("Those links reach {gb_s} GB/s, and the links inside {usual} GB/s.", **_rates(finding)) if rated else ""
    return prose([first, rates])


KINDS = {
    "host": FindingKind("always", "no host is slow", _measured(_slow_host)),
    "rank": FindingKind("always", "no rank is slow", _measured(_slow_rank)),
    "link": FindingKind("inside", "no link is slow", _measured(_slow_link)),
    "late": FindingKind("always", "no rank is late", _late),
    "stall": FindingKind("always", "no rank stalls", _stall),
    "device": FindingKind("always", "no device is slow", _measured(_slow_device)),
    "group": FindingKind("inside", "no group is slow", _measured(_slow_group)),
    "job": FindingKind("never", "no group is slow", _whole_job),
    "roll_call": FindingKind("always", "every host is present and alike", _roll_call),
    "hardware": FindingKind("always", "nothing hangs or fails", lambda finding, _: event_sentences(finding.events)),
    "fabric": FindingKind("never", "the fabric is well", _fabric),
}
