"""A made-up cluster, against which the real search for bad hosts runs. It is a model, and no measurement.

Hosts hang on leaves, and leaves stand in racks. A flow between two leaves is hashed onto one spine, and shares each
uplink on its way with the flows that are there too. A group that fails gives what the ranks would: error texts, or
silence. The product's own code turns those into outcomes.

The spreads are those of the public pair times of two H100 clusters (xxrjun/nccl-tests-cluster). There, equal pairs
differ by 0.3 to 1%, pairs on different switches take 1.05 to 1.4 times as long, and with one device a host, 6% of one
cluster's pairs took 1.1 to 2.1 times as long as the others. We take those for passing traffic of other jobs. With four
devices a host it was up to 21%, which `disturbed` can model, but which is not drawn.
"""

import random
from collections import Counter
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
from math import log2

from hccl_bench.hardware.inventory import RankLocation
from hccl_bench.hardware.topology import NamedTier
from hccl_bench.health.search.duration import FIRST_STEP_SECONDS, batch_seconds, brief_timeout
from hccl_bench.health.search.examination import outcome_of_failure
from hccl_bench.health.search.probe_scripts import late_rank
from hccl_bench.health.search.probes import Cluster, ProbeOutcome
from hccl_bench.health.search.screening import Screening
from hccl_bench.health.verdict import judge_diagnosis
from hccl_bench.measure.duration import ACCELERATOR
from hccl_bench.ranks.watch import Failure
from hccl_bench.store.diagnosis_record import Finding

SLOW_FAULTS = ("slow chip", "slow port", "slow inside")
HOST_FAULTS = ("absent", "dead card", "dead port", "corrupting", *SLOW_FAULTS)
FABRIC_FAULTS = ("slow leaf", "slow rack", "cut leaf", "cut rack", "dead leaf", "congested leaf")
SIZE, TIMEOUT = 64 << 20, 300
INSIDE, BETWEEN = NamedTier(1, "intra_node"), NamedTier(0, "inter_node")
CHIP_US, HOST_COPY_US, INSIDE_US, BETWEEN_US, HOST_ALLREDUCE_US, LATENCY_US = 500, 2900, 3400, 3000, 850, 50
PORT_DOWN, NO_CONNECTION = "EJ0002: the port is down", "EI0006: getting a socket timed out"
_OF_FIVE_ROUNDS = 0.56  # the deviation of the median of five rounds, as a share of one round's


def name(host):
    return f"h{host}"


@cache
def locations(hosts, devices):
    return [
        RankLocation(rank, name(rank // devices), name(rank // devices), rank % devices, rank % devices, rank)
        for rank in range(hosts * devices)
    ]


@dataclass
class SimulatedCluster:
    """By default it is healthy and even, with one switch. `drawn` gives one like those that exist."""

    hosts: int
    devices: int = 1
    seed: int = 0
    on_cpu: bool = False  # only what the search is told

    per_leaf: int = 1 << 30  # hosts
    leaves_per_rack: int = 1
    leaf_per_rail: bool = False  # each device of a host is on another leaf
    oversubscription: float = 0  # ports to uplink capacity; 0 is a fabric in which no flows collide
    stable_hash: bool = True  # a pair keeps its spine
    between_racks: float = 1  # a factor of time
    shuffled: bool = False  # the hostfile is not in the order of the racks
    known_switches: bool = False
    island: int = 1 << 30  # devices of a host that are near each other
    between_islands: float = 1
    noise: float = 0  # between rounds
    chip_spread: float = 0  # steady, like the next
    link_spread: float = 0
    far_memory: float = 1  # a factor of time for the host copies of the ranks that started on a far NUMA node
    disturbed: float = 0  # the share of measurements between leaves that other jobs slow down
    telling: bool = False  # a failed connection gives errors, which spread to other ranks; else all hang alike

    absent: set = field(default_factory=set)  # hosts
    dead_cards: dict = field(default_factory=dict)  # by rank: hung, error or lost
    dead_ports: dict = field(default_factory=dict)  # by rank: hung, error, or large if only large messages hang
    slow_chips: dict = field(default_factory=dict)  # by rank: a factor of time, like the next four
    slow_copies: dict = field(default_factory=dict)
    slow_host_links: dict = field(default_factory=dict)
    slow_ports: dict = field(default_factory=dict)
    slow_inside: dict = field(default_factory=dict)
    corrupting: dict = field(default_factory=dict)  # by rank: 'receives' in any group, or 'sends' over its port
    late: dict = field(default_factory=dict)  # by rank: microseconds
    stalling: dict = field(default_factory=dict)  # by rank: a share of time
    dead_routes: set = field(default_factory=set)  # pairs of hosts
    links: dict = field(default_factory=dict)  # by pair of ranks: a factor of time, hung or error
    slow_leaves: dict = field(default_factory=dict)  # by leaf: a factor of time, for flows to the leaves without it
    cut_leaves: set = field(default_factory=set)  # these reach only each other
    dead_leaves: set = field(default_factory=set)
    uplinks: dict = field(default_factory=dict)  # by leaf: how many it has left
    uplink_flows: float = 2  # that one uplink carries at full speed, as 400G does for ports of 200G
    rails_only: bool = False
    faulty_rail: int | None = None  # the faults of leaves are only on this one
    crowding: float = 1  # a factor of time for links that run beside others inside their host
    group_factor: object = lambda group: 1  # of an allreduce's time
    deadline: float = float("inf")

    def __post_init__(self):
        self.rng = rng = random.Random(self.seed)
        order = rng.sample(range(self.hosts), self.hosts) if self.shuffled else range(self.hosts)
        self.leaf = [place // self.per_leaf for place in order]
        self.bad, self.behind_fault = {}, set()  # by host: the kind of its fault; the hosts behind the fabric's
        self.seconds, self.waits, self.steps = 0.0, Counter(), 0
        ranks = range(self.hosts * self.devices)
        self._chips, self._copies = ([rng.gauss(1, self.chip_spread) for _ in ranks] for _ in range(2))
        self._ports = [rng.gauss(1, self.link_spread) for _ in ranks]
        self._memory = [rng.choice((1, self.far_memory)) for _ in ranks]

    @classmethod
    def drawn(cls, hosts, devices, seed, **fixed):
        rng = random.Random(f"fabric {seed}")
        leaf_per_rail = rng.random() < 0.3
        traits = {
            "leaf_per_rail": leaf_per_rail,
            "per_leaf": rng.choice((8, 16, 32) if leaf_per_rail else (2, 4, 4, 8)),
            "leaves_per_rack": rng.choice((1, 2, 4)),
            "oversubscription": rng.choice((0, 1, 1, 2, 4)),
            "stable_hash": rng.random() < 0.5,
            "between_racks": rng.choice((1, 1, 1.05, 1.11, 1.15, 1.25, 1.4)),
            "shuffled": rng.random() < 0.3,
            "known_switches": rng.random() < 0.5,
            "island": rng.choice((2, 4, 16, 16)),
            "between_islands": rng.choice((1.15, 1.5)),
            "noise": rng.choice((0.002, 0.01, 0.03)),
            "chip_spread": rng.choice((0.005, 0.015, 0.03)),
            "link_spread": rng.choice((0.003, 0.01, 0.02)),
            "disturbed": rng.choice((0, 0.06)),
            "telling": rng.random() < 0.5,
            "far_memory": rng.choice((1, 1.15, 1.4)),  # a guess
        }
        return cls(hosts, devices, seed, **traits | fixed)

    def ranks(self, host):
        return range(host * self.devices, (host + 1) * self.devices)

    def plant_hosts(self, factor, kinds=HOST_FAULTS):
        """Makes one host bad, or up to a tenth of them. Whatever is slow takes `factor` times as long."""
        rng = self.rng
        for host in rng.sample(range(self.hosts), rng.randint(1, max(self.hosts // 10, 1))):
            self.bad[host] = kind = rng.choice([each for each in kinds if self.devices > 1 or each != "slow inside"])
            rank = rng.choice(self.ranks(host))
            if kind == "absent":
                self.absent.add(host)
            elif kind == "dead card":
                self.dead_cards[rank] = rng.choice(("hung", "error", "lost"))
            elif kind == "dead port":
                self.dead_ports[rank] = rng.choice(("hung", "hung", "error", "large"))
            elif kind == "corrupting":
                self.corrupting[rank] = rng.choice(("receives", "sends"))
            else:
                slow = {"slow chip": self.slow_chips, "slow port": self.slow_ports, "slow inside": self.slow_inside}
                slow[kind].update(dict.fromkeys(rng.choice(([rank], self.ranks(host))), factor))
        return self

    def plant_fabric(self):
        """Breaks a leaf or a rack, and returns the kind of fault. Returns None if the job has no room for one.

        Two hosts must be behind it and two elsewhere, or else it is the same as a fault of a host. For that reason too,
        a leaf dies altogether only where the switches are known.
        """
        rng = self.rng
        for kind in rng.sample(FABRIC_FAULTS, len(FABRIC_FAULTS)):
            leaf, span = rng.choice(self.leaf), self.leaves_per_rack if "rack" in kind else 1
            leaves = {each for each in self.leaf if each // span == leaf // span}
            behind = {host for host in range(self.hosts) if self.leaf[host] in leaves}
            if not 2 <= len(behind) <= self.hosts - 2 or (kind == "dead leaf" and not self.known_switches):
                continue
            ports = len(behind) * (1 if self.leaf_per_rail else self.devices)
            if kind == "congested leaf" and (ports < 8 or not self.oversubscription or self._uplinks(leaf) < 4):
                continue
            if "slow" in kind:
                self.slow_leaves = dict.fromkeys(leaves, rng.choice((1.6, 2, 4)))
            elif kind == "congested leaf":
                self.uplinks[leaf] = self._uplinks(leaf) // 4
            else:
                (self.cut_leaves if "cut" in kind else self.dead_leaves).update(leaves)
            if self.leaf_per_rail and "leaf" in kind and kind != "congested leaf":
                self.faulty_rail = rng.randrange(self.devices)
            self.behind_fault = behind
            return kind
        return None

    def screening(self, threshold=None, known=(), tier=None):
        devices = self.devices
        present = [at for at in locations(self.hosts, devices) if at.rank // devices not in self.absent]
        switches = {name(host): f"leaf{leaf}" for host, leaf in enumerate(self.leaf)} if self.known_switches else {}
        tier = tier or (lambda group: INSIDE if group[0] // devices == group[-1] // devices else BETWEEN)
        self._suspect = {*self.dead_cards, *self.dead_ports, *self.corrupting}
        self._suspect.update(rank for link in self.links for rank in link)
        self._broken_fabric = self.dead_routes or self.cut_leaves or self.dead_leaves or self.rails_only
        if self.absent:
            self.waits["whole"] += 1
            self.seconds += TIMEOUT
        absent = [
            Finding(kind="roll_call", stage="roll_call", symptom="absent", hosts=(host,), dropped=(host,))
            for host in map(name, sorted(self.absent))
        ]
        cluster, hosts = Cluster(present, self.on_cpu, tier, switches=switches), list(map(name, range(self.hosts)))
        return Screening(cluster, lambda *order: self.measure(*order), SIZE, threshold, [*absent, *known], hosts)

    def screen(self, threshold=None, known=(), tier=None):
        return self.screening(threshold, known, tier).run()

    def verdict(self, diagnosis):
        return judge_diagnosis(diagnosis, locations(self.hosts, self.devices))

    def states(self, diagnosis):
        return {host.name: host.state for host in self.verdict(diagnosis).hosts}

    def measure(self, probe, groups, full_wait):
        assert len({rank for group in groups for rank in group}) == sum(map(len, groups))
        if self.seconds >= self.deadline:
            return [outcome_of_failure(Failure("deadline", "", group)) for group in groups]
        failed = {group: failure for group in groups if (failure := self._failure(probe, group))}
        timed = iter(getattr(self, f"_{probe}")([group for group in groups if group not in failed]))
        largest, failures = max(groups, key=len), {outcome.failure for outcome in failed.values()}
        hosts = len({rank // self.devices for rank in largest})
        if "hung" in failures:
            self.waits["whole" if full_wait else "brief"] += 1
            step = ACCELERATOR.group_seconds if self.steps else FIRST_STEP_SECONDS[False]
            self.seconds += TIMEOUT if full_wait else brief_timeout(step, hosts, False)
        self.seconds += batch_seconds(probe, len(groups), len(largest), hosts, SIZE, False)
        self.seconds += ACCELERATOR.start_seconds if failures & {"hung", "error"} else 0
        self.steps += 1
        return [failed.get(group) or next(timed) for group in groups]

    def _timed(self, value):
        return ProbeOutcome(value * self.rng.gauss(1, _OF_FIVE_ROUNDS * self.noise), self.noise, LATENCY_US)

    def _stalls(self, groups):
        return [ProbeOutcome(self.stalling.get(rank, 0.01)) for (rank,) in groups]

    def _matmul(self, groups):
        return [self._timed(CHIP_US * self._chips[rank] * self.slow_chips.get(rank, 1)) for (rank,) in groups]

    def _copy(self, groups):
        return [self._timed(CHIP_US * self._copies[rank] * self.slow_copies.get(rank, 1)) for (rank,) in groups]

    def _host_copy(self, groups):
        return [self._timed(HOST_COPY_US * self._memory[r] * self.slow_host_links.get(r, 1)) for (r,) in groups]

    def _reach(self, groups):
        return [ProbeOutcome()] * len(groups)

    def _exchange(self, links):
        devices, outcomes = self.devices, []
        between = [(a, b) for a, b in links if a // devices != b // devices]
        factors = self._flows([*between, *((b, a) for a, b in between)])
        running = Counter(a // devices for a, _ in links) if self.crowding != 1 else Counter()
        for a, b in links:
            if (a, b) in factors:
                time = BETWEEN_US * max(factors[a, b], factors[b, a])
                if self.rng.random() < self.disturbed and self._leaf(a) != self._leaf(b):
                    time *= self.rng.uniform(1.1, 2.1)
            else:
                time = INSIDE_US * self._inside(a, b) * (self.crowding if running[a // devices] > 1 else 1)
            outcome = self._timed(time * self.links.get((a, b), 1))
            if (a in self.late) != (b in self.late):
                delay = self.late.get(a) or self.late[b]
                lateness = late_rank({rank: LATENCY_US + delay * (rank not in self.late) for rank in (a, b)}, 500)
                outcome = outcome._replace(value=outcome.value + delay, late=lateness, delay_us=2 * delay)
            outcomes.append(outcome)
        return outcomes

    def _inside(self, a, b):
        far = a % self.devices // self.island != b % self.devices // self.island
        slow = max(self.slow_inside.get(a, 1), self.slow_inside.get(b, 1))
        return max(self._ports[a], self._ports[b]) * slow * (self.between_islands if far else 1)

    def _leaf(self, rank):
        return self.leaf[rank // self.devices], rank % self.devices if self.leaf_per_rail else 0

    def _uplinks(self, leaf):
        ports = self.per_leaf * (1 if self.leaf_per_rail else self.devices)
        return self.uplinks.get(leaf) or max(round(ports / self.uplink_flows / self.oversubscription), 1)

    def _flows(self, flows):
        """Returns the factor of time of each flow from one rank to another, when they all run at once."""
        load, hops, factors = Counter(), {}, {}
        for flow in flows:
            a, b = flow
            (here, _), (there, _) = start, end = self._leaf(a), self._leaf(b)
            factor = max(self._ports[a] * self.slow_ports.get(a, 1), self._ports[b] * self.slow_ports.get(b, 1))
            if here // self.leaves_per_rack != there // self.leaves_per_rack:
                factor *= self.between_racks
            if self.slow_leaves and self._behind(a, self.slow_leaves) != self._behind(b, self.slow_leaves):
                factor *= self.slow_leaves.get(here) or self.slow_leaves[there]
            factors[flow] = factor
            if start != end and self.oversubscription:
                spine = hash((a, b, self.seed if self.stable_hash else self.rng.random())) >> 8
                hops[flow] = (start, "up", spine % self._uplinks(here)), (end, "down", spine % self._uplinks(there))
                load.update(hops[flow])
        for flow, (up, down) in hops.items():
            factors[flow] *= max(load[up] / self.uplink_flows, load[down] / self.uplink_flows, 1)
        return factors

    def _behind(self, rank, leaves):
        return self.leaf[rank // self.devices] in leaves and self.faulty_rail in (None, rank % self.devices)

    def _allreduce(self, groups):
        """Each host reduces first. Then each rail makes a ring, which waits for its slowest flow."""
        rings = {group: [] for group in groups}
        for group in groups:
            for rail in range(self.devices):
                ranks = [rank for rank in group if rank % self.devices == rail]
                rings[group] += pairwise([*ranks, ranks[0]]) if len(ranks) > 1 else ()
        factors, outcomes = self._flows([flow for ring in rings.values() for flow in ring]), []
        for group, ring in rings.items():
            inside = max(self._ports[rank] * self.slow_inside.get(rank, 1) for rank in group)
            time = HOST_ALLREDUCE_US * inside * (self.devices > 1) + LATENCY_US * log2(len(group))
            time += 2 * BETWEEN_US / self.devices * max(map(factors.__getitem__, ring), default=0)
            outcomes.append(self._timed(time * self.group_factor(group)))
        return outcomes

    def _failure(self, probe, group):
        members = self._suspect.intersection(group)
        if not members and not self._broken_fabric:
            return None
        hosts = {rank // self.devices for rank in group}
        for rank in members:
            if how := self.dead_cards.get(rank):
                return self._failed(how, group, [rank], "UCE ERROR")
            if len(hosts) > 1 and (how := self.dead_ports.get(rank)) and (how, probe) != ("large", "reach"):
                return self._failed(how, group, [rank], PORT_DOWN)
        for link, how in self.links.items():
            if isinstance(how, str) and members.issuperset(link):
                return self._failed(how, group, link, f"the error of rank {link[0]}")
        if len(hosts) > 1 and (ends := self._cannot_connect(group, hosts)):
            return self._failed("hung", group, ends)
        for rank in members & self.corrupting.keys() if len(group) > 1 else ():
            receives = self.corrupting[rank] == "receives"
            if receives or len(hosts) > 1:  # the outcome names the ranks whose own check failed
                checked = tuple(each for each in group if (each == rank) == receives)
                return ProbeOutcome(failure="wrong", cause="bad data", culprits=checked)
        return None

    def _cannot_connect(self, group, hosts):
        """Returns some ranks whose connection fails."""
        if self.rails_only and len(group) == 2 and (group[0] - group[1]) % self.devices:
            return group
        if self.dead_leaves and any(self._behind(rank, self.dead_leaves) for rank in group):
            return group
        # A large group talks along its rails, so it needs an uplink only if one rail has ranks on both sides.
        on_rail = [rank for rank in group if len(group) == 2 or self.faulty_rail in (None, rank % self.devices)]
        if self.cut_leaves and len({self._behind(rank, self.cut_leaves) for rank in on_rail}) > 1:
            return group
        return [host * self.devices for route in self.dead_routes if hosts.issuperset(route) for host in route]

    def _failed(self, how, group, ends, text=""):
        if how == "lost":
            errors = {ends[0]: text}
            return outcome_of_failure(Failure("start", text, group, ends[:1], errors))
        if how != "error" and not self.telling:
            return outcome_of_failure(Failure("hang", "no progress", group, group))
        # A rank that cannot connect keeps its other peers waiting, so they give up with the same error.
        spread = self.rng.sample(group, self.rng.randint(1, len(group)))
        errors = dict.fromkeys([*spread, *ends], NO_CONNECTION) | ({ends[0]: text} if how == "error" else {})
        return outcome_of_failure(Failure("error", "failed", group, spread[:1], errors))


def overriding(made, change):
    """`change` takes a probe, a group and whether it gets the full wait. It gives another outcome, or None."""
    measure = made.measure

    def changed(probe, groups, full_wait):
        outcomes = zip(groups, measure(probe, groups, full_wait), strict=True)
        return [change(probe, group, full_wait) or each for group, each in outcomes]

    made.measure = changed
    return made
