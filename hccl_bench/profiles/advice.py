"""Words a profile's verdict, and the commands to run next."""

import shlex
from collections.abc import Iterator, Sequence

from hccl_bench.base.units import format_number, format_ranks
from hccl_bench.documents.language import comma_list, prose, tr
from hccl_bench.hardware.known_settings import BLOCKS_HOST, KNOWN_SETTINGS
from hccl_bench.operations.collectives import COLLECTIVES
from hccl_bench.profiles.collectives import Profile
from hccl_bench.profiles.links import Link
from hccl_bench.profiles.verdict import LOG_LEVEL, UNCLEAR, BadSetting, Problem, Verdict
from hccl_bench.profiles.workflow import has_scenario

_DIAGNOSE = "hccl-bench diagnose --output diagnosis.html"
_MOST_LINKS_NAMED = 3


def ranks_text(ranks: Sequence[int]) -> str:
    return tr("rank {rank}", rank=ranks[0]) if len(ranks) == 1 else tr("ranks {ranks}", ranks=format_ranks(ranks))


def peer_text(link: Link) -> str:
    if link.peer is not None:
        return tr("rank {rank}", rank=link.peer)
    if link.peer_in_group is None:
        return tr("its peers in group {group}", group=link.group)
    return tr("member {number} of group {group}", number=link.peer_in_group, group=link.group)


def verdict_text(profile: Profile, verdict: Verdict) -> str:
    sentences = [problem_text(problem, profile, verdict) for problem in verdict.problems]
    if verdict.kind == "unknown":
        sentences.append(_unknown(verdict))
    elif verdict.kind == "none":
        share = verdict.share("transit", "overhead")
        sentences.append(tr("No fault found: {share:.0%} of the time is transit and the calls' own cost.", share=share))
    if "network" not in verdict.problems:
        sentences.append(_even_links(profile.links))
    return prose(sentences)


def problem_text(problem: Problem, profile: Profile, verdict: Verdict) -> str:
    if problem == "settings":
        return prose([tr("A setting spoils these times."), *map(_setting, verdict.settings)])
    share = verdict.share(problem)
    if problem == "network":
        lead = tr("The network is slow, which explains {share:.0%} of the communication time.", share=share)
        return prose([lead, *_slow_links(verdict)])
    if problem == "idle":
        lead = tr("The calls are idle for {share:.0%} of the communication time.", share=share)
        some = 0 < len(verdict.idle_ranks) < len(profile.ranks)
        where = tr("Most of that is on {ranks}.", ranks=ranks_text(verdict.idle_ranks)) if some else ""
        return prose([lead, where, _why_idle(profile, verdict)])
    lead = tr("Waiting for a straggler takes {share:.0%} of the communication time.", share=share)
    if not verdict.late_ranks:
        return prose([lead, tr("The last rank changes from call to call, so look for work that is spread unevenly.")])
    return prose([lead, tr("The others wait for {ranks}.", ranks=ranks_text(verdict.late_ranks))])


def _setting(setting: BadSetting) -> str:
    named = {"setting": f"{setting.name}={setting.value}", "ranks": ranks_text(setting.ranks)}
    if setting.differs:
        return tr("{setting} on {ranks} differs from the other ranks, which must all agree.", **named)
    if setting.name == LOG_LEVEL:
        return tr("{setting} on {ranks} writes detailed logs, which slows every call.", **named)
    if KNOWN_SETTINGS[setting.name].harm == BLOCKS_HOST:
        return tr("{setting} on {ranks} makes the host wait for every call.", **named)
    return tr("{setting} on {ranks} makes calls take a slower path.", **named)


def _slow_links(verdict: Verdict) -> Iterator[str]:
    for link in verdict.slow_links[:_MOST_LINKS_NAMED]:
        yield tr(
            "The {transport} link from rank {rank} to {peer} moves {own} GB/s, and links like it move {like} GB/s.",
            transport=link.transport,
            rank=link.rank,
            peer=peer_text(link),
            own=format_number(link.gb_s),
            like=format_number(link.like_gb_s),
        )
    if len(verdict.slow_links) > _MOST_LINKS_NAMED:
        yield tr("In all, {count:,} links are slow.", count=len(verdict.slow_links))
    for entry in verdict.below_database[:1]:
        yield tr(
            "One {operator} has {transit} us of transit, and the whole call takes {database} us in --db.",
            operator=entry.operator,
            transit=format_number(entry.transit_us),
            database=format_number(entry.database_us),
        )


def _why_idle(profile: Profile, verdict: Verdict) -> str:
    if not verdict.partly_profiled:
        return tr("Every rank was there, so look for a host that is slow to launch the calls' tasks.")
    sentences = [tr("Either a host is slow to launch its tasks, or a rank that was not profiled is late.")]
    if (wait := profile.longest_wait) and wait.us > verdict.causes["idle"] / 4:
        sentences.append(
            tr(
                "In one call, a stream of rank {rank} waited {ms} ms for member {peer} of its group.",
                rank=wait.rank,
                ms=format_number(wait.us / 1e3),
                peer=wait.peer,
            )
        )
    return prose(sentences)


def _unknown(verdict: Verdict) -> str:
    share = verdict.share(*UNCLEAR)
    lead = tr("The cause is unknown: this profile cannot explain {share:.0%} of the communication time.", share=share)
    largest = max(UNCLEAR, key=verdict.share)
    if largest == "fused":
        return prose([lead, tr("The profiler does not split a fused kernel into computing, transit and waiting.")])
    if largest == "pipeline":
        return prose([lead, tr("Sends and receives wait for their other end, as in the bubble of a pipeline.")])
    if verdict.partly_profiled:
        return prose([lead, tr("It may be waiting for ranks that were not profiled.")])
    return prose([lead, tr("No rank is late, but the profiler did not record what the calls did in that time.")])


def _even_links(links: Sequence[Link]) -> str:
    """Speaks only of the links that could be compared with others."""
    if any(link.slow for link in links):
        return tr("Some links are slower than others, but that costs little time.")
    speeds: dict[str, list[float]] = {}
    for link in links:
        if link.like_gb_s:
            speeds.setdefault(link.transport, []).append(link.gb_s)
    if not speeds:
        return tr("The profile has no links that can be compared with each other.")
    ranges = [
        tr("{low} to {high} GB/s on {name}", low=format_number(min(each)), high=format_number(max(each)), name=name)
        for name, each in speeds.items()
    ]
    return tr("The recorded links are even, at {speeds}.", speeds=comma_list(ranges))


def next_step(profile: Profile, verdict: Verdict) -> tuple[str, list[str]]:
    """Returns what to do next, and the commands for it."""
    folder = shlex.quote(str(profile.folder))
    again = f"hccl-bench profile {folder}"
    if verdict.kind == "settings":
        names = " ".join(dict.fromkeys(setting.name for setting in verdict.settings))
        return tr("Next, unset this on every rank, and record the job again."), [f"unset {names}", again]
    if verdict.kind == "network":
        return tr("Next, stop the job, and test the links on the same hosts."), [_DIAGNOSE]
    if verdict.kind == "straggler" or (verdict.kind == "idle" and not verdict.partly_profiled):
        text = tr(
            "Next, let the vendor's advisor look at the computing and the hosts. "
            "Then stop the job, and test the same devices without it."
        )
        return text, [f"msprof-analyze advisor all -d {folder}", _DIAGNOSE]
    if verdict.kind != "none" and verdict.partly_profiled:
        return _what_to_record(profile, verdict), [again]
    if profile.database_device is None and (commands := _measuring_commands(profile, again)):
        return tr("Next, measure the same calls on the idle machine, and compare them with the profile."), commands
    if verdict.kind == "none" and has_scenario(profile):
        commands = [f"{again} --scenario profile.yaml", "hccl-bench tune profile.yaml"]
        return tr("Next, see whether other settings of HCCL make these calls faster."), commands
    return tr("Next, let the vendor's advisor look at the computing."), [f"msprof-analyze advisor all -d {folder}"]


def _what_to_record(profile: Profile, verdict: Verdict) -> str:
    missing = sorted({rank for entry in verdict.partly_profiled for rank in entry.ranks} - {*profile.ranks})
    sentences = [tr("Next, record every rank at Level1 or higher, and put all their folders into one.")]
    if missing:
        sentences.append(tr("This profile lacks {ranks}.", ranks=ranks_text(missing)))
    elif len(profile.ranks) > 1 and any(entry.num_devices is None for entry in verdict.partly_profiled):
        sentences.append(tr("If it has every rank already, give the size of the groups with --devices."))
    return prose(sentences)


def _measuring_commands(profile: Profile, again: str) -> list[str]:
    compare = f"{again} --db results/alone"
    if has_scenario(profile):
        return [f"{again} --scenario profile.yaml", "hccl-bench run profile.yaml --no-db --out results/alone", compare]
    known = [e for e in profile.entries if e.operator in COLLECTIVES and (e.num_devices or 0) > 1 and e.link_mb]
    operators = ",".join(sorted({entry.operator for entry in known}))
    devices = ",".join(map(str, sorted({entry.num_devices or 0 for entry in known})))
    run = f"hccl-bench run {operators} --devices {devices} --maxbytes 1G --no-db --out results/alone"
    return [run, compare] if known else []
