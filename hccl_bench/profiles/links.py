"""Works out the bandwidth of each link in a profile, and finds those that are slower than links like them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from statistics import median, median_high
from typing import NamedTuple

from hccl_bench.vendor_output.kernel_names import recognise
from hccl_bench.vendor_output.profiler_files import CallTimes, MatrixRow, Traffic

SLOW_RATIO = 1.5
_SLOW_RATIO_WITH_FEW_OTHERS = 1.8
_LEAST_MB = 1.0
_LEAST_GB_S = 2.0  # below this, the time of a transfer is its latency
_LARGE_CALL_MB = 8.0  # from here on, bandwidth hardly depends on the size
_MOST_WEIGHT = 16  # of the mean over a rank's links, beside single links
_SMALLEST_MESH = 4  # a rank in a ring has up to two neighbours, which looks like a mesh of three


class Group(NamedTuple):
    label: str
    members: tuple[int, ...]


@dataclass
class Link:
    """All the traffic from one rank to another."""

    rank: int
    peer: int | None  # its global rank, where the profile tells it
    peer_in_group: int | None  # its number in `group` otherwise; with neither, this is the mean of the rank's links
    group: str
    transport: str
    megabytes: float = 0.0
    gb_s: float = 0.0
    like_gb_s: float | None = None  # what links like it reach with the same traffic
    slow: bool = False
    lost_us: float = 0.0  # the time by which a slow link exceeds links like it


@dataclass(slots=True)
class _Flow:
    """The traffic of one operator of one group on one link."""

    rank: int
    group: str
    operator: str
    target: int | None  # numbered within the group
    transport: str
    megabytes: float = 0.0
    us: float = 0.0
    smallest_call_mb: float = math.inf
    links: int = 1  # for how many links it is the mean
    like_gb_s: float = 0.0  # 0 where there is nothing to compare it with
    slow_ratio: float = SLOW_RATIO

    @property
    def gb_s(self) -> float:
        return self.megabytes * 1e3 / self.us

    @property
    def expected_us(self) -> float:
        return self.megabytes * 1e3 / self.like_gb_s


class Delay(NamedTuple):
    """How much longer the calls of one operator in one group took, because of its slowest link."""

    us: float
    usual_us: float  # what that link would have taken if it were healthy
    group: str


@dataclass
class LinkTraffic:
    """Collects the traffic of each rank. A rank without a matrix gives only the sum over its links."""

    _flows: dict[tuple[int, str, str, int | None, str], _Flow] = field(default_factory=dict)
    _positions: dict[str, dict[int, int]] = field(default_factory=dict)  # by group, each rank's number within it
    _targets: dict[tuple[int, str], dict[str, set[int]]] = field(default_factory=dict)  # by rank, group and operator
    _between_servers: set[str] = field(default_factory=set)  # groups

    def add_rank(self, rank: int, matrix: Iterable[MatrixRow], calls: Sequence[CallTimes]) -> None:
        has_matrix = False
        for row in matrix:
            has_matrix = True
            self._positions.setdefault(row.group_id, {})[rank] = row.source
            if row.source == row.target or row.transport == "LOCAL":
                continue
            name, _, sample = row.name.partition("-")
            flow = self._flow(rank, row.group_id, _operator(name), row.target, row.transport)
            self._targets.setdefault((rank, row.group_id), {}).setdefault(flow.operator, set()).add(row.target)
            _add(flow, row.traffic, to_total=sample in ("", "total"), is_one_call=sample != "total")
        for call in () if has_matrix else calls:
            for transport, traffic in call.traffic.items():
                _add(self._flow(rank, call.group_id, _operator(call.name), None, transport), traffic)

    def _flow(self, rank: int, group: str, operator: str, target: int | None, transport: str) -> _Flow:
        if (key := (rank, group, operator, target, transport)) not in self._flows:
            self._flows[key] = _Flow(*key)
            if transport == "RDMA":
                self._between_servers.add(group)
        return self._flows[key]

    def peers(self, rank: int, group: str, operator: str) -> int:
        """Counts the links that a rank used for an operator. It returns 0 where the rank has no matrix."""
        return len(self._targets.get((rank, group), {}).get(_operator(operator), ()))

    def mesh_sizes(self) -> dict[str, int]:
        """Returns the size of each group inside a server in which every rank has a link to every other."""
        seen: dict[str, set[frozenset[int]]] = defaultdict(set)
        for (rank, group), targets in self._targets.items():
            seen[group].add(frozenset({self._positions[group][rank]}.union(*targets.values())))
        sizes = {}
        for group, (ends, *others) in seen.items():
            all_profiled = len(self._positions[group]) == len(ends)
            is_mesh = not others and max(ends) == len(ends) - 1 and (len(ends) >= _SMALLEST_MESH or all_profiled)
            if is_mesh and group not in self._between_servers:
                sizes[group] = len(ends)
        return sizes

    def judge(self, groups: Mapping[str, Group], sizes: Mapping[str, int]) -> tuple[list[Link], list[Delay]]:
        """Returns the links, with the slow ones first, and what those cost each group."""
        flows = [_of_one_link(flow, sizes) for flow in self._flows.values() if flow.megabytes and flow.us]
        _compare_with_like_flows([flow for flow in flows if flow.megabytes >= _LEAST_MB])
        by_link: dict[tuple[int, int | None, int | None, str, str], list[_Flow]] = defaultdict(list)
        ranks = {group: {at: rank for rank, at in known.items()} for group, known in self._positions.items()}
        for flow in flows:
            group = groups.get(flow.group, Group(flow.group[-3:], ()))
            if (peer := self._peer(flow, group.members, ranks.get(flow.group, {}))) is None:
                by_link[flow.rank, None, flow.target, group.label, flow.transport].append(flow)
            else:
                by_link[flow.rank, peer, None, "", flow.transport].append(flow)
        links, delays = [], dict[tuple[str, str], Delay]()
        for ends, own in by_link.items():
            links.append(link := _summed(Link(*ends), own))
            for flow in (each for each in own if link.slow and each.like_gb_s):
                key, delay = (
                    (flow.group, flow.operator),
                    Delay(flow.us - flow.expected_us, flow.expected_us, flow.group),
                )
                delays[key] = max(delay, delays.get(key, delay))  # a call's links work at the same time
        links.sort(key=lambda link: (-link.lost_us, link.rank, link.group, link.peer or link.peer_in_group or 0))
        return links, [delay for delay in delays.values() if delay.us > 0]

    def _peer(self, flow: _Flow, members: Sequence[int], ranks: Mapping[int, int]) -> int | None:
        """Returns the global rank at the far end. `ranks` has the profiled ranks, by their number in the group."""
        if flow.target is None:
            return next(each for each in members if each != flow.rank) if len({*members}) == 2 else None
        if 0 <= flow.target < len(members):
            return members[flow.target]
        is_the_world = len(self._positions) == 1 and ranks.get(flow.rank) == flow.rank
        return ranks.get(flow.target, flow.target if is_the_world else None)


def _operator(name: str) -> str:
    """Returns an operator's name as the matrix has it, from that name or from the name of one call."""
    found = recognise(name, "") if name[:4] in ("hcom", "Hcom") else None
    return _in_matrix(found.operator if found else name)


@lru_cache(maxsize=256)
def _in_matrix(operator: str) -> str:
    """The matrix files an operator under the start of its name, so reducescatter is under reduce."""
    return next((start for start in ("reduce", "alltoall", "allgather") if operator.startswith(start)), operator)


def _add(flow: _Flow, traffic: Traffic, to_total: bool = True, is_one_call: bool = True) -> None:
    if to_total:
        flow.megabytes += traffic.megabytes
        flow.us += traffic.us
    if is_one_call:
        flow.smallest_call_mb = min(flow.smallest_call_mb, traffic.megabytes)


def _of_one_link(flow: _Flow, sizes: Mapping[str, int]) -> _Flow:
    """Divides the sum over a rank's links by their number, so that it can stand beside single links."""
    if flow.target is not None:
        return flow
    count = max(sizes.get(flow.group, 0) - 1, 1)
    smallest = flow.smallest_call_mb / count
    return replace(flow, megabytes=flow.megabytes / count, us=flow.us / count, smallest_call_mb=smallest, links=count)


def _compare_with_like_flows(flows: Sequence[_Flow]) -> None:
    """Sets `like_gb_s`. Bandwidth depends on the transport, the operator and the size, so those must agree."""
    large: dict[str, list[_Flow]] = defaultdict(list)
    for flow in flows:
        if _LARGE_CALL_MB <= flow.smallest_call_mb < math.inf:
            large[flow.transport].append(flow)
    typical = {kind: median_high(flow.gb_s for flow in each) for kind, each in large.items() if len(each) > 1}
    for alike in _like_sets(flows):
        gb_s = median_high(flow.gb_s for flow in alike for _ in range(min(flow.links, _MOST_WEIGHT)))
        for flow in alike:
            if len(alike) == 1:
                gb_s = typical.get(flow.transport, 0) if _LARGE_CALL_MB <= flow.smallest_call_mb < math.inf else 0
            flow.like_gb_s = gb_s if gb_s >= _LEAST_GB_S else 0
            flow.slow_ratio = SLOW_RATIO if len(alike) > 2 else _SLOW_RATIO_WITH_FEW_OTHERS


def _like_sets(flows: Sequence[_Flow]) -> Iterator[list[_Flow]]:
    kinds: dict[tuple[str, str], list[_Flow]] = defaultdict(list)
    for flow in flows:
        kinds[flow.transport, flow.operator].append(flow)
    for of_a_kind in kinds.values():
        middle = median(flow.megabytes for flow in of_a_kind)
        octaves: dict[int, list[_Flow]] = defaultdict(list)
        for flow in of_a_kind:
            octaves[round(math.log2(flow.megabytes / middle))].append(flow)
        yield from octaves.values()


def _summed(link: Link, flows: Sequence[_Flow]) -> Link:
    """Fills in the link's figures. Its bandwidth leaves out the traffic that is not compared, if some is."""
    compared = [flow for flow in flows if flow.like_gb_s]
    megabytes, us = sum(flow.megabytes for flow in compared or flows), sum(flow.us for flow in compared or flows)
    link.megabytes, link.gb_s = round(sum(flow.megabytes for flow in flows), 6), round(megabytes * 1e3 / us, 4)
    if compared:
        expected_us = sum(flow.expected_us for flow in compared)
        link.like_gb_s = round(megabytes * 1e3 / expected_us, 4)
        link.slow = us >= sum(flow.expected_us * flow.slow_ratio for flow in compared)
        link.lost_us = round(us - expected_us, 3) if link.slow else 0.0
    return link
