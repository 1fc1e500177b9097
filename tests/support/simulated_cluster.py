"""A made-up cluster with planted faults, against which the real search for bad hosts runs."""

import random
from collections import Counter
from functools import cache

from hccl_bench.hardware.inventory import RankLocation
from hccl_bench.hardware.topology import NamedTier
from hccl_bench.health.search.duration import FIRST_STEP_SECONDS, batch_seconds, brief_patience
from hccl_bench.health.search.probes import Cluster, Lateness, Outcome
from hccl_bench.health.search.screening import Screening, roll_call_findings
from hccl_bench.measure.duration import ACCELERATOR
from hccl_bench.ranks.rendezvous.absence import LeftOut

KINDS = ("absent", "dead card", "dead port", "dead link", "slow", "corrupting")
SIZE, TIMEOUT = 64 << 20, 300
INSIDE, BETWEEN = NamedTier(1, "intra_node"), NamedTier(0, "inter_node")
INSIDE_US, BETWEEN_US, LATENCY_US = 3400, 3000, 50


def name(host):
    return f"h{host}"


@cache
def locations(hosts, devices):
    return [
        RankLocation(rank, name(rank // devices), name(rank // devices), rank % devices, rank % devices, rank)
        for rank in range(hosts * devices)
    ]


class SimulatedCluster:
    """Faults are entries in the tables below. Each figure has its own noise.

    With `telling`, the two ends of a dead link are seen to be behind in a large group, as when HCCL raises EI0006 on
    them. Otherwise all its ranks hang alike.
    """

    def __init__(self, hosts, devices, seed=0, noise=0.03, telling=True):
        self.hosts, self.devices, self.noise, self.telling = hosts, devices, noise, telling
        self.rng = random.Random(seed)
        self.absent = set()  # hosts
        self.dead_cards, self.dead_ports = {}, {}  # by rank: hung, error or lost
        self.slow_chips, self.slow_ports, self.slow_inside = {}, {}, {}  # by rank: a factor of time
        self.corrupting = {}  # by rank: 'receives' in any group, or 'sends' over its port
        self.late, self.stalling = {}, {}  # by rank: microseconds; a share of time
        self.dead_routes = set()  # pairs of hosts
        self.links = {}  # by pair of ranks: a factor of time, or a failure
        self.group_us = lambda group: 0  # added to an allreduce
        self.crowding = 1  # a factor of time for links that run beside others of their host
        self.bad = {}  # by host: the kind of its fault
        self.seconds, self.waits, self.batches = 0.0, Counter(), 0
        self.deadline = float("inf")

    def ranks(self, host):
        return range(host * self.devices, (host + 1) * self.devices)

    def plant_mixed(self):
        """Makes up to a third of the hosts bad. A dead link joins any two hosts, and both count."""
        rng, order = self.rng, self.rng.sample(range(self.hosts), self.hosts)
        count = rng.randint(1, max(self.hosts // 3, 1))
        while len(self.bad) < count:
            kind, host = rng.choice(KINDS), order.pop()
            rank = rng.choice(self.ranks(host))
            self.bad[host] = kind
            if kind == "absent":
                self.absent.add(host)
            elif kind == "dead card" and rank % self.devices and rng.random() < 0.25:
                self.links[rank - 1, rank] = "hung"  # only towards one card of its own host
            elif kind == "dead card":
                self.dead_cards[rank] = rng.choice(("hung", "error", "lost"))
            elif kind == "dead port":
                self.dead_ports[rank] = rng.choice(("hung", "hung", "error"))
            elif kind == "dead link":
                self.bad[other := order.pop()] = kind
                self.dead_routes.add((min(host, other), max(host, other)))
            elif kind == "corrupting":
                self.corrupting[rank] = rng.choice(("receives", "sends"))
            else:
                factor = 1 / (1 - rng.choice((0.15, 0.15, 0.3, 0.5, 0.75)))
                tables = [self.slow_chips, self.slow_ports, *([self.slow_inside] if self.devices > 1 else [])]
                rng.choice(tables).update(dict.fromkeys(rng.choice(([rank], self.ranks(host))), factor))
        return self

    def screen(self, threshold=None, known=()):
        devices = self.devices
        present = [at for at in locations(self.hosts, devices) if at.rank // devices not in self.absent]
        cluster = Cluster(present, False, lambda g: INSIDE if g[0] // devices == g[-1] // devices else BETWEEN)
        self._faulty = {
            *self.dead_cards, *self.dead_ports, *self.slow_ports, *self.slow_inside, *self.corrupting, *self.late,
            *(rank for link in self.links for rank in link),
            *(rank for route in self.dead_routes for host in route for rank in self.ranks(host)),
        }  # fmt: skip
        if self.absent:
            self.waits["whole"] += 1
            self.seconds += TIMEOUT
        absent = roll_call_findings(LeftOut(name(host), "absent") for host in sorted(self.absent))
        screening = Screening(cluster, self.measure, SIZE, threshold, [*absent, *known])
        return screening.run([name(host) for host in range(self.hosts)])

    def measure(self, probe, groups, patient):
        assert len({rank for group in groups for rank in group}) == sum(map(len, groups))
        if self.seconds >= self.deadline:
            return [Outcome(failure="untried")] * len(groups)
        outcomes = getattr(self, f"_{probe}")(groups)
        largest, failures = max(groups, key=len), {outcome.failure for outcome in outcomes}
        hosts = len({rank // self.devices for rank in largest})
        healthy = batch_seconds(probe, len(groups), len(largest), hosts, SIZE, False)
        if "hung" in failures:
            self.waits["whole" if patient else "brief"] += 1
            step = ACCELERATOR.group_seconds if self.batches else FIRST_STEP_SECONDS[False]
            self.seconds += TIMEOUT if patient else brief_patience(step, hosts, False)
        self.seconds += healthy + (ACCELERATOR.start_seconds if failures & {"hung", "error"} else 0)
        self.batches += 1
        return outcomes

    def _timed(self, value):
        return Outcome(value * self.rng.gauss(1, self.noise), self.noise, LATENCY_US)

    def _stalls(self, groups):
        quiet = Outcome(0.01)
        return [Outcome(self.stalling[rank]) if rank in self.stalling else quiet for (rank,) in groups]

    def _matmul(self, groups):
        return [
            _failed(self.dead_cards[rank], rank, (rank,))
            if rank in self.dead_cards
            else self._timed(500 * self.slow_chips.get(rank, 1))
            for (rank,) in groups
        ]

    _copy = _matmul

    def _exchange(self, groups):
        devices, faulty = self.devices, self._faulty
        running = Counter(a // devices for a, _ in groups) if self.crowding != 1 else None
        outcomes = []
        for a, b in groups:
            inside = a // devices == b // devices
            time = INSIDE_US if inside else BETWEEN_US
            if running and running[a // devices] > 1:
                time *= self.crowding
            outcomes.append(self._faulty_pair(a, b, inside, time) if a in faulty or b in faulty else self._timed(time))
        return outcomes

    def _faulty_pair(self, a, b, inside, time):
        if failure := self._failure((a, b)):
            return failure
        slow = self.slow_inside if inside else self.slow_ports
        outcome = self._timed(time * max(slow.get(a, 1), slow.get(b, 1), self.links.get((a, b), 1)))
        if len(late := [rank for rank in (a, b) if rank in self.late]) == 1:
            delay = self.late[late[0]]
            lateness = Lateness(late[0], 1 + delay / LATENCY_US, delay)
            return outcome._replace(value=outcome.value + delay, late=lateness, delay_us=2 * delay)
        return outcome

    def _failure(self, group):
        members, hosts = self._faulty.intersection(group), {rank // self.devices for rank in group}
        for rank in members:
            if failure := self.dead_cards.get(rank) or (len(hosts) > 1 and self.dead_ports.get(rank)):
                return _failed(failure, rank, group)
        if len(group) == 2:
            routes = self.dead_routes & {(min(hosts), max(hosts))}
            links = {group: self.links.get(group)}
        else:
            routes, links = [route for route in self.dead_routes if hosts.issuperset(route)], self.links
        if ends := {host for route in routes for host in route}:
            behind = tuple(rank for rank in group if rank // self.devices in ends or not self.telling)
            return Outcome(failure="hung", cause="no progress", behind=behind)
        for link, failure in links.items():
            if isinstance(failure, str) and members.issuperset(link):
                return _failed(failure, link[0], group)
        for rank in members & self.corrupting.keys():
            if self.corrupting[rank] == "receives":
                return Outcome(failure="wrong", cause="bad data", culprits=(rank,))
            if len(hosts) > 1:
                return Outcome(failure="wrong", cause="bad data", culprits=tuple(set(group) - {rank}))
        return None

    def _allreduce(self, groups):
        outcomes = []
        for group in groups:
            factor = max(self.slow_inside.get(rank, 1) for rank in group)
            outcomes.append(self._failure(group) or self._timed(1500 * factor + self.group_us(group)))
        return outcomes

    def _reach(self, groups):
        return [self._failure(group) or Outcome() for group in groups]


def _failed(failure, rank, group):
    if failure == "hung":
        return Outcome(failure=failure, cause="no progress", behind=group)
    return Outcome(failure=failure, cause=f"the error of rank {rank}", culprits=(rank,))
