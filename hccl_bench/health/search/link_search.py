"""Measures links until it is clear which ports are to blame, and which sets of hosts are divided."""

import random
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import chain
from math import inf
from statistics import median

from hccl_bench.health.search.bridges import Bridges
from hccl_bench.health.search.fabric import Round, loss_under_load
from hccl_bench.health.search.link_table import LinkRecord, LinkTable, Network, Port, components, connected, leaving
from hccl_bench.health.search.pairings import batches
from hccl_bench.health.search.probes import Link, ProbeOutcome
from hccl_bench.health.search.standard import PARTNERS, TRIES

SAMPLE_STEPS = 3  # in which some links of the busiest round are measured alone
_HOSTS_PER_QUIET_LINK = 8  # where the switches are unknown, links that are so few rarely meet
_MOST_PASSES = 60
_WIDE = 16  # links in a quiet step
# Components that are divided only under load are joined on every rail for so many steps, then on any for as many.
_SPARE_STEPS = 6
_MOST_SLOW_LINKS = 16  # that are tried alone
_COLLIDED_LINKS = 2  # of those turn out to be fast, before the rest are taken to have collided too
_JOINED_SHARE = 0.4  # of the links that run at once must be fast, or else only half as many run at once
_CAUTION = 1.5  # the power of the loss under load by which fewer links run at once at first


class LinkSearch:
    """`measure` takes links that share no rank. What it returns goes into `table`."""

    def __init__(self, table: LinkTable, measure: Callable[[list[Link]], Sequence[ProbeOutcome]]) -> None:
        self.table, self._cluster, self._measure = table, table.cluster, measure
        self.rounds: list[Round] = []  # the first ones, in which all ports were busy
        self.samples: dict[Link, tuple[float, float]] = {}  # microseconds under load, and alone
        self.cut_short = False
        self._quiet_width = max(len(self._cluster.ranks_of) // _HOSTS_PER_QUIET_LINK, 1) if table.between else inf
        self._side_of: dict[int, int] = {}  # by rank, for those that are cut off from most others
        self._unconnected = False  # whether a link has failed since the components were last joined
        self._steps = 0
        self._random = random.Random(0)

    def run_round(self, links: Iterable[Link], near: bool = True) -> None:
        """Measures links at the same time, but not those that are known to fail, since they would cost a wait."""
        if not (links := self.untried(links)):
            return
        self.add_round(links, self._measure(links), near)

    def untried(self, links: Iterable[Link]) -> list[Link]:
        side_of, records = self._side_of, self.table.records
        return [link for link in links if side_of.get(link[0]) == side_of.get(link[1]) and link not in records]

    def add_round(self, links: list[Link], outcomes: Sequence[ProbeOutcome], near: bool = True) -> None:
        self._record(links, outcomes, alone=len(links) == 1, near=near)
        self.rounds.append({link: each.value for link, each in zip(links, outcomes, strict=True) if not each.failure})
        self._unconnected = self._unconnected or any(each.failure for each in outcomes)
        if self._unconnected and len(self.rounds) > 1:  # after one round, no port has a second partner
            self.connect()

    def connect(self) -> None:
        """Joins the components that only failed links divide so far."""
        self._unconnected, only_alike = False, True
        for turn in range(_MOST_PASSES):
            links = self._bridges().across_failures(only_alike, suspects_first=turn % 2 == 0)
            if self.cut_short or not (links or only_alike):
                break
            outcomes = self._run(links, alone=False)
            only_alike = only_alike and any(not each.failure for each in outcomes)
        parts = (part for mesh in connected(self.table) if sum(map(len, mesh)) > 2 for part in mesh[1:])
        self._side_of = {port.rank: side for side, part in enumerate(parts) for port in part}

    def finish(self) -> None:
        """Tries again whatever looks slow or late, with no other traffic on its path."""
        if self._unconnected:
            self.connect()
        self._sample()
        self._confirm_lateness()
        self._join_fast()
        while self._quiet_batches_collide():
            self._quiet_width = max(self._quiet_width // _HOSTS_PER_QUIET_LINK, 1)
            for record in self.table.records.values():
                record.tries_alone *= self._cluster.share_switch(record.link)
            self._sample()
            self._join_fast()
        self._confirm_slow_links()

    def _bridges(self) -> Bridges:
        return Bridges(self.table, self._random)

    def _run(self, links: list[Link], alone: bool) -> Sequence[ProbeOutcome]:
        if not links or self.cut_short:
            return []
        self._steps += 1
        self._record(links, outcomes := self._measure(links), alone, near=False)
        return outcomes

    def _record(self, links: list[Link], outcomes: Sequence[ProbeOutcome], alone: bool, near: bool) -> None:
        for link, outcome in zip(links, outcomes, strict=True):
            if outcome.failure == "untried":
                self.cut_short = True
            elif self.table.between and self._cluster.share_switch(link):  # nothing else is on its path
                self.table.add(link, outcome, alone or not self._cluster.on_cpu, near=True)
            else:
                self.table.add(link, outcome, alone, near)

    def _quiet_batches(self, links: Iterable[Link]) -> list[list[Link]]:
        """Packs links so that those of a batch cannot slow each other, as far as that is known."""
        cluster = self._cluster

        def needs(link: Link) -> Iterable[Hashable]:
            if cluster.on_cpu:
                return [cluster.machine_of[rank] for rank in link]
            if not self.table.between:
                return [cluster.host_of[link[0]]]
            if cluster.share_switch(link):
                return ()
            return [cluster.switch_of.get(rank) or cluster.host_of[rank] for rank in link]

        known = len(cluster.switch_of) == len(cluster.host_of) and not cluster.on_cpu and self._quiet_width > 1
        return batches(links, needs, inf if known else self._quiet_width)

    def _run_alone(self, links: Iterable[Link]) -> None:
        for batch in self._quiet_batches(links):
            self._run(batch, alone=True)

    def _sample(self) -> None:
        """Measures some usual links alone, since all may have been slowed by each other."""
        table, times, self.samples = self.table, defaultdict(list), {}
        under_load = self._busiest_round() if table.between else self._usual_links()
        for batch in self._quiet_batches(under_load)[:SAMPLE_STEPS]:
            for link, outcome in zip(batch, self._run(batch, alone=True), strict=False):
                if not outcome.failure and not outcome.delay_us:
                    self.samples[link] = under_load[link], outcome.value
                    times[table.records[link].kind.family].append(outcome.value)
        harmless = all(loaded < table.read().doubtful * us for loaded, us in self.samples.values())
        table.set_times_alone({family: median(own) for family, own in times.items()}, bool(times) and harmless)

    def busiest_rounds(self) -> list[Round]:
        """Returns the rounds between equal devices, without links inside a switch. The slowest comes first."""
        standards, records = self.table.read().standards, self.table.records
        rail_of, rounds = self._cluster.rail_of, []
        for times in self.rounds:
            own = [link for link in times if rail_of[link[0]] == rail_of[link[1]] and not records[link].failure]
            rounds += [{link: times[link] for link in own}] if len(own) > 1 else []
        uplinks = [{link: us for link, us in own.items() if not self._cluster.share_switch(link)} for own in rounds]
        rounds = list(filter(None, uplinks)) or rounds

        def weight(times: Round) -> tuple[bool, float]:
            ratio = median(time / standards[records[link].kind] for link, time in times.items())
            return 2 * len(times) > max(map(len, rounds)), ratio

        return sorted(rounds, key=weight, reverse=True)

    def _busiest_round(self) -> Round:
        """Returns links of that round, spread evenly from the fast to the slow ones."""
        times = next(iter(self.busiest_rounds()), {})
        ordered = sorted(times, key=times.__getitem__)
        count = min(int(SAMPLE_STEPS * self._quiet_width), len(ordered))
        chosen = [ordered[(2 * k + 1) * len(ordered) // (2 * count)] for k in range(count)]
        return {link: times[link] for link in self._random.sample(chosen, count)}

    def _usual_links(self) -> Round:
        """Returns a few usual links of each kind that has a slow one."""
        reading = self.table.read()
        of_kind: dict[Hashable, list[LinkRecord]] = {r.kind: [] for r in reading.working if r not in reading.fast_links}
        for record in reading.working:
            if record.kind in of_kind and record.ratio < reading.doubtful:
                of_kind[record.kind].append(record)
        usual = (sorted(own, key=lambda each: abs(each.ratio - 1))[:TRIES] for own in of_kind.values())
        return {record.link: record.best_us for record in chain.from_iterable(usual)}

    def _confirm_lateness(self) -> None:
        for _ in range(TRIES - 1):
            late = [record for record in self.table.read().working if record.late and record.tries < TRIES]
            if self._cluster.on_cpu:
                self._run_alone(record.link for record in late)
                continue
            for batch in batches((record.link for record in late), lambda link: ()):
                self._run(batch, alone=False)

    def _join_fast(self) -> None:
        """Joins the components that only slow links divide so far.

        A fast link counts whatever else ran, so many links run at once while that joins enough. A slow link counts
        only if it ran alone.
        """
        width = len(self._cluster.host_of) / 2 / loss_under_load(self.samples) ** _CAUTION
        began = self._steps
        for turn in range(_MOST_PASSES):
            settled = self._settled(self._steps - began)
            if self.cut_short or not (links := self._bridges().across_slowness(settled, suspects_first=True)):
                return
            quiet = self._quiet_batches(links)
            if len(quiet) <= 2 or width <= 2 * len(quiet[0]) or not self.table.between or self._cluster.on_cpu:
                if turn % 2 == 0:  # every other pass tries the suspects with healthy ports first
                    quiet = self._quiet_batches(self._bridges().across_slowness(settled, suspects_first=False))
                # Where each step has few links, what the first steps show may settle the rest.
                for batch in quiet[: max(len(quiet) // 2, 2)] if self._quiet_width < _WIDE else quiet:
                    self._run(batch, alone=True)
                continue
            self._random.shuffle(links)
            steps = round(len(links) / width) or 1
            for step in range(steps):
                self._run(links[step::steps], alone=False)
            reading, records = self.table.read(), self.table.records
            joined = sum(records.get(link) in reading.fast_links for link in links)
            if joined < _JOINED_SHARE * len(links):
                width = min(width, len(links)) / 2

    def _settled(self, steps: int) -> Callable[[list[Port]], bool]:
        """Returns a test for the components that need no further link, after so many steps of trying."""
        reading, host_of = self.table.read(), self._cluster.host_of
        joined: set[str] = set()
        if steps >= 2 * _SPARE_STEPS:
            joined = set(self._cluster.ranks_of)
        elif steps >= _SPARE_STEPS:
            fast = ((host_of[r.link[0]], host_of[r.link[1]]) for r in reading.fast_links)
            joined = set(components(self._cluster.ranks_of, fast)[0])

        def settled(part: list[Port]) -> bool:
            links = [record for record, _ in leaving(part) if not record.failure]
            if len(part) == 1:
                return len(links) > PARTNERS and all(r.ratio < reading.threshold * reading.distant for r in links)
            return not self.table.between or (host_of[part[0].rank] in joined and not any(r.tries_alone for r in links))

        return settled

    def _quiet_batches_collide(self) -> bool:
        """Checks on a few slow links that they are as slow when nothing else runs at all."""
        reading = self.table.read()
        if not self.table.between or self._quiet_width == 1 or self._cluster.on_cpu or self.cut_short:
            return False
        evidence = ([r for r, _ in leaving(part) if r.tries_alone] for mesh in reading.fast for part in mesh[1:])
        slow = [record for own in evidence if len(own) >= PARTNERS for record in own]
        samples = [self.table.records[link] for link in self.samples]
        slow += samples if samples and median(each.ratio for each in samples) >= reading.fabric_threshold else []
        slow = [record for record in slow if not record.failure and not self._cluster.share_switch(record.link)]
        faster = 0
        for record in self._random.sample(slow, min(len(slow), TRIES)):
            before = record.net_us
            self._run([record.link], alone=True)
            faster += before > reading.fabric_threshold**0.5 * record.net_us
        return faster > 1

    def _confirm_slow_links(self) -> None:
        """Tries the slowest links alone. Once a few of those are fast, the others are taken to have collided too."""
        fast = 0
        for _ in range(_MOST_SLOW_LINKS):
            doubted = self._unexplained_slow_links()
            if not doubted or fast == _COLLIDED_LINKS or self.cut_short:
                return
            limit = self.table.read().slow_link_ratio
            doubted.sort(key=lambda record: record.ratio, reverse=True)
            links = [doubted[0].link] if self.table.between else self._quiet_batches(r.link for r in doubted)[0]
            records = [self.table.records[link] for link in links]
            limits = {record: record.net_us * limit / record.ratio for record in records}
            for _ in range(TRIES):
                self._run([record.link for record in limits if record.tries_alone < TRIES], alone=True)
                limits = {record: us for record, us in limits.items() if record.net_us >= us and not record.failure}
            fast += not limits

    def _unexplained_slow_links(self) -> list[LinkRecord]:
        """Returns the slow links that still lack tries, and that neither of their ends nor an uplink explains."""
        reading, part_of = self.table.read(), dict[Port, int]()
        slow = [r for r in reading.working if r.ratio >= reading.slow_link_ratio and r.tries_alone < TRIES]
        for mesh in reading.fast if slow else ():
            if sum(map(len, mesh)) > 2:
                parts = (part for part in mesh if self.table.between or len(part) == 1)
                part_of |= {port: id(part) for part in parts for port in part}

        def unexplained(record: LinkRecord) -> bool:
            if record.network.crossed:  # its ports are judged on their own rails
                network = Network(record.network.tier, crossed=False)
                return all(self.table.ports.get((rank, network)) in reading.trusted for rank in record.link)
            return part_of.get(record.ports[0]) == part_of.get(record.ports[1])

        return list(filter(unexplained, slow))
