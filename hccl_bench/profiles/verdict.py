"""Decides from a profile what makes its communication slow: the network, a straggler, idle time or a setting."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from hccl_bench.hardware.known_settings import KNOWN_SETTINGS
from hccl_bench.hardware.secrets import redacted
from hccl_bench.profiles.causes import CAUSES, Cause
from hccl_bench.profiles.collectives import Entry, Profile, Spending
from hccl_bench.profiles.links import SLOW_RATIO, Link

Problem = Literal["settings", "network", "straggler", "idle"]
VerdictKind = Problem | Literal["none", "unknown"]
UNCLEAR: tuple[Cause, ...] = ("unexplained", "pipeline", "fused")
LOG_LEVEL = "ASCEND_GLOBAL_LOG_LEVEL"

# The least share of the communication time at which each counts. Whatever has a named culprit needs less.
_SLOW_LINK = 0.02
_BELOW_DATABASE = 0.10
_NAMED_STRAGGLER = 0.15
_CHANGING_STRAGGLER = 0.50
_IDLE = 0.25
_UNCLEAR = 0.30


class BadSetting(NamedTuple):
    name: str
    value: str
    ranks: list[int]
    differs: bool  # from the other ranks, which must agree; otherwise the value itself spoils times


@dataclass
class Verdict:
    problems: list[Problem]  # the one to look at first comes first
    total_us: float  # the communication of an average rank
    causes: dict[Cause, float]  # the parts of that time
    slow_links: list[Link]
    below_database: list[Entry]  # whose data moves far more slowly than the database says
    late_ranks: tuple[int, ...]  # empty also where the last rank changes from call to call
    idle_ranks: tuple[int, ...]
    settings: list[BadSetting]
    partly_profiled: list[Entry]  # those with unclear or idle time, of whose group some ranks may be missing

    @property
    def kind(self) -> VerdictKind:
        if self.problems:
            return self.problems[0]
        return "unknown" if not self.total_us or self.share(*UNCLEAR) >= _UNCLEAR else "none"

    def share(self, *causes: Cause) -> float:
        return sum(self.causes[cause] for cause in causes) / (self.total_us or 1)


def judge(profile: Profile) -> Verdict:
    compared = [_beside_database(each) for each in profile.spending]
    causes = {cause: sum(each[cause] for each in compared) for cause in CAUSES}
    total = sum(causes.values())
    below = sorted(zip(compared, profile.entries, strict=True), key=lambda pair: -pair[0]["network"])
    is_below = causes["network"] > _BELOW_DATABASE * total
    _move(causes, profile.lost_in_transit_us - causes["network"], ("transit",), "network")
    _move(causes, profile.lost_elsewhere_us, ("unexplained", "idle", "transit"), "network")
    slow_links = [link for link in profile.links if link.slow and link.lost_us >= _SLOW_LINK * total]
    late = profile.straggler if profile.straggler and profile.straggler.delay_us > _NAMED_STRAGGLER * total else None
    settings = list(_bad_settings(profile.settings))

    # A group that a slow link or an idle rank holds up comes late to its other calls, where more ranks wait for it.
    link_us = max((link.lost_us for link in slow_links), default=0.0)
    idle_us = max(profile.idle_us.values()) * causes["idle"] / (sum(e.causes["idle"] for e in profile.spending) or 1)
    if not late:
        _move(causes, link_us - causes["network"], ("straggler",), "network")
        _move(causes, idle_us - causes["idle"], ("straggler",), "idle")

    culprits: dict[Problem, float] = {}
    if slow_links or is_below:
        culprits["network"] = max(causes["network"], link_us)
    if late or causes["straggler"] > _CHANGING_STRAGGLER * total:
        culprits["straggler"] = late.delay_us if late else causes["straggler"]
    problems: list[Problem] = ["settings"] if settings else []
    problems += sorted(culprits, key=lambda problem: -culprits[problem])
    idle_ranks: tuple[int, ...] = ()
    if causes["idle"] > _IDLE * total:
        problems.append("idle")
        idle_ranks = tuple(rank for rank, us in sorted(profile.idle_us.items()) if us > idle_us / 2)
    partly_profiled = [
        each.entry
        for each, own in zip(profile.spending, compared, strict=True)
        if not each.whole_group and any(own[cause] for cause in (*UNCLEAR, "idle"))
    ]
    slow_entries = [entry for own, entry in below if is_below and own["network"]]
    return Verdict(
        problems,
        total,
        causes,
        slow_links,
        slow_entries,
        late.ranks if late else (),
        idle_ranks,
        settings,
        partly_profiled,
    )


def _beside_database(spending: Spending) -> dict[Cause, float]:
    """Time up to the database's is what the calls need. Transit far beyond it means that the links are slow."""
    causes = dict(spending.causes)
    if needed := (spending.entry.database_us or 0) * spending.calls:
        if causes["transit"] > SLOW_RATIO * needed:
            _move(causes, causes["transit"] - needed, ("transit",), "network")
        _move(causes, needed - causes["transit"] - causes["overhead"], ("unexplained", "idle"), "overhead")
    return causes


def _move(causes: dict[Cause, float], us: float, sources: tuple[Cause, ...], target: Cause) -> None:
    for source in sources:
        moved = max(min(us, causes[source]), 0)
        causes[source] -= moved
        causes[target] += moved
        us -= moved


def _bad_settings(recorded: Mapping[int, Mapping[str, str]]) -> Iterator[BadSetting]:
    for name, setting in KNOWN_SETTINGS.items():
        ranks: dict[str, list[int]] = defaultdict(list)
        for rank in sorted(rank for rank in recorded if name in recorded[rank]):
            ranks[recorded[rank][name]].append(rank)
        # The vendor's advisor counts the log level 1, which is info, as harmful too.
        harmful = ("0", "1") if name == LOG_LEVEL else (setting.harmful_value,) if setting.harm else ()
        yield from (BadSetting(name, value, ranks[value], False) for value in harmful if value in ranks)
        if setting.shared and not setting.harm:
            _, *rarer = sorted(ranks, key=lambda value: (-len(ranks[value]), value)) or [""]
            yield from (BadSetting(name, redacted(value), ranks[value], True) for value in rarer)
