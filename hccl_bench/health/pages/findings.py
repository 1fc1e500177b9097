"""Puts a diagnosis's findings into sentences."""

from collections import Counter
from collections.abc import Iterator, Mapping

from hccl_bench.base.units import format_number, format_ranks
from hccl_bench.documents.language import current, prose, tr
from hccl_bench.documents.titles import case_title
from hccl_bench.faults.hardware_text import event_sentences
from hccl_bench.hardware.inventory import RankLocation
from hccl_bench.health.diagnosis import Diagnosis, Finding
from hccl_bench.health.search.pairings import ALL_PAIRS_UP_TO, every_host_pair

Locations = Mapping[int, RankLocation]
_MOST_HOSTS = 8  # that a sentence names


def verdict(diagnosis: Diagnosis, locations: Locations) -> list[str]:
    """Returns a sentence for each finding. In format version 1, wrong data was a row and no finding."""
    explained = any(finding.symptom == "wrong" for finding in diagnosis.findings)
    sentences = [
        tr("Wrong data in {case}: {reason}.", case=case_title(row), reason=row.reason)
        for row in ([] if explained else diagnosis.wrong)
    ]
    sentences += [sentence(finding, locations) for finding in diagnosis.findings]
    if diagnosis.unfinished:
        text = tr("The diagnosis ended during {stage}, so no host counts as good.", stage=_stage(diagnosis.unfinished))
        sentences.append(text)
    return sentences or [prose(_all_is_well(diagnosis, locations))]


def _all_is_well(diagnosis: Diagnosis, locations: Locations) -> Iterator[str]:
    yield tr(
        "Nothing stands out among {ranks} ranks and {links}: "
        "no rank, host or link is slow, and no rank is late or stalls.",
        ranks=len(locations),
        links=tr("1 link") if len(diagnosis.ratios) == 1 else tr("{count:,} links", count=len(diagnosis.ratios)),
    )
    if ratios := {name: host.ratio for name, host in diagnosis.hosts.items() if host.ratio}:
        worst = max(ratios, key=ratios.__getitem__)
        text = tr(
            "The worst host is {host}, where links take {ratio:.2f} times as long as healthy ones.",
            host=worst,
            ratio=ratios[worst],
        )
        yield text
    inside, between = diagnosis.thresholds.get("host"), diagnosis.thresholds.get("pairs")
    if inside and between and inside != between:
        yield tr(
            "The threshold is {between:g} between hosts, and {inside:g} inside a host.", between=between, inside=inside
        )
    elif threshold := between or inside:
        yield tr("The threshold is {threshold:g}.", threshold=threshold)


def _stage(stage: str) -> str:
    names = {
        "roll_call": tr("the roll call"),
        "device": tr("the test of each device"),
        "host": tr("the test of each host"),
        "pairs": tr("the test of pairs of hosts"),
    }
    return names.get(stage) or tr("the test of all hosts together")


def notes(diagnosis: Diagnosis, locations: Locations) -> list[str]:
    """Says what this diagnosis could not see."""
    found = [
        tr("tier {tier} has a single link, so there is nothing to compare it to", tier=tier.cell)
        for tier, links in Counter(diagnosis.tiers.values()).items()
        if links == 1
    ]
    ranks_on = Counter(location.host for rank, location in locations.items() if rank not in diagnosis.left_out)
    if len(ranks_on) == 2:
        found.append(tr("with two hosts, a slow host looks the same as a slow network; add a third host"))
    if not every_host_pair(len(ranks_on), len(locations)) or max(ranks_on.values(), default=0) > ALL_PAIRS_UP_TO:
        found.append(tr("in a job of this size, only some pairs are timed, so one slow link can be missed"))
    if diagnosis.left_out:
        ranks = _ranks(tuple(diagnosis.left_out))
        found.append(tr("the links of {ranks} were not measured; fix the stalls, then diagnose again", ranks=ranks))
    if "matmul" in diagnosis.unmeasured:
        found.append(tr("no device could run a matmul, so a throttled chip can be missed; install the kernels package"))
    if "reach" in diagnosis.unmeasured:
        found.append(tr("the library could not connect all pairs of hosts at once, so a dead link can be missed"))
    return found


def _ranks(ranks: tuple[int, ...]) -> str:
    return tr("rank {rank}", rank=ranks[0]) if len(ranks) == 1 else tr("ranks {ranks}", ranks=format_ranks(ranks))


def _rank_with_host(location: RankLocation) -> str:
    device = "CPU" if location.physical is None else tr("device {number}", number=location.physical)
    return tr("rank {rank} (host {host}, {device})", rank=location.rank, host=location.host, device=device)


def sentence(finding: Finding, locations: Locations) -> str:
    """Says what is wrong, with the cause where one is known, and which end of a link is left out."""
    if finding.kind == "hardware":
        return event_sentences(finding.signs)
    if finding.kind == "roll_call":
        parts = [_left_out(finding)]
    else:
        parts = [_failure(finding, locations) if finding.ratio is None else _slowness(finding, locations)]
    if current() == "en":
        parts[0] = parts[0][0].upper() + parts[0][1:]
    if finding.cause:
        parts.append(tr("Cause: {cause}.", cause=finding.cause.rstrip(". ")))
    if finding.signs:
        parts.append(tr("On {signs}", signs=event_sentences(finding.signs)))
    if finding.kind == "link" and len(finding.dropped) == 1 < len(finding.hosts):
        parts.append(tr("Either end may be at fault; leaving out {host} clears the link.", host=finding.dropped[0]))
    elif finding.kind == "group" and not finding.dropped:
        parts.append(tr("No host was found to cause it, so look at the switches."))
    return prose(parts)


def _left_out(finding: Finding) -> str:
    host = finding.hosts[0]
    if finding.symptom == "absent":
        return tr("Host {host} is absent.", host=host)
    if finding.symptom == "differs":
        return tr("Host {host} differs from the others.", host=host)
    return tr("Host {host} cannot take part.", host=host)


def _subject(finding: Finding, locations: Locations) -> str:
    first, ranks = locations[finding.ranks[0]], _ranks(finding.ranks)
    hosts = list(dict.fromkeys(locations[rank].host for rank in finding.ranks))
    if finding.kind == "link" and len(finding.ranks) == 2:
        one, other = (_rank_with_host(locations[rank]) for rank in finding.ranks)
        return tr("the link between {one} and {other}", one=one, other=other)
    if finding.kind == "link":
        return tr("the link between hosts {one} and {other} ({ranks})", one=hosts[0], other=hosts[-1], ranks=ranks)
    if finding.kind == "group":
        names = ", ".join([*hosts[:_MOST_HOSTS], *(["..."] if len(hosts) > _MOST_HOSTS else [])])
        return tr("the group of {count:,} ranks on {hosts}", count=len(finding.ranks), hosts=names)
    if finding.kind == "host" or len(finding.ranks) > 1:
        return tr("host {host} ({ranks})", host=first.host, ranks=ranks)
    return _rank_with_host(first)


def _failure(finding: Finding, locations: Locations) -> str:
    who = _subject(finding, locations)
    if finding.symptom == "lost":
        return tr("{who} cannot take part.", who=who)
    if finding.symptom == "wrong":
        what = tr("gives wrong data")
    else:
        what = tr("hangs or cannot connect") if finding.symptom == "hung" else tr("fails")
    if finding.kind == "device":
        return tr("{who} {what}, with no network involved.", who=who, what=what)
    if finding.kind in ("rank", "host") and finding.stage == "pairs":
        return tr("{who} {what} when it is paired with other hosts.", who=who, what=what)
    if finding.kind in ("rank", "host") and finding.stage == "host":
        return tr("{who} {what} inside the host.", who=who, what=what)
    return tr("{who} {what}.", who=who, what=what)


def _slowness(finding: Finding, locations: Locations) -> str:
    who, times = _subject(finding, locations), finding.ratio or 0
    ratio = f"{times:.{2 if times < 2 else 1}f}"
    if finding.kind == "stall":
        return tr(
            "{who} stalls: it stands still for {share:.0%} of the time, with no network involved, and the others run "
            "{ratio} times as much. Look for a CPU quota, or for other work on its cores.",
            who=who,
            share=finding.stalled_share or 0,
            ratio=ratio,
        )
    if finding.kind == "late":
        return tr(
            "{rank} arrives {delay} ms late at collectives: the others wait {ratio} times as long as it does.",
            rank=who,
            delay=format_number((finding.late_us or 0) / 1e3),
            ratio=ratio,
        )
    if finding.kind == "device":
        return tr(
            "{who} is slow by itself: {work} takes {ratio} times as long as on a healthy device.",
            who=who,
            work=tr("a matmul") if finding.probe == "matmul" else tr("a copy"),
            ratio=ratio,
        )
    if not finding.links:
        return tr(
            "{who} is slower than its links allow: an allreduce takes {ratio} times as long.", who=who, ratio=ratio
        )
    if finding.kind == "host" and finding.stage == "host":
        return tr(
            "{host} is slow: the links inside it take {ratio} times as long as healthy ones.", host=who, ratio=ratio
        )
    if finding.kind == "host":
        return tr(
            "{host} is slow: its links to other hosts take {ratio} times as long as healthy ones.",
            host=who,
            ratio=ratio,
        )
    if finding.kind == "rank":
        return tr(
            "{rank} is slow: {count} of its links take {ratio} times as long as healthy ones.",
            rank=who,
            count=len(finding.links),
            ratio=ratio,
        )
    return tr("{link} is slow: it takes {ratio} times as long as a healthy one.", link=who, ratio=ratio)
