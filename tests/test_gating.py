"""The lead's rule for gated rounds, against a host of known speed."""

import random

import pytest

from hccl_bench.measure.gating import LONGEST_GATE_SECONDS, MOST_BURST, Gating, NotGated
from hccl_bench.measure.loop import Loop, case_sets
from hccl_bench.measure.ranks import run_alone
from hccl_bench.measure.trial import SHORT_BURSTS
from tests.support.made_up import A3, Deaf, plan_for


class Host:
    """A round that is queued too late reads 90 us, where the truth is 10."""

    def __init__(self, launch=1e-4, depth=10**6, stalls=()):
        self.launch, self.depth, self.stalls, self.bursts = launch, depth, list(stalls), []

    def __call__(self, calls, warmup, gate):
        self.bursts.append((calls, gate))
        waited = (self.stalls.pop(0) if self.stalls else 0) + (gate if calls > self.depth else 0)
        queueing = (calls + 3) * self.launch + waited
        in_time = queueing <= gate
        report = {"samples": [1e-5 if in_time else 9e-5], "elapsed": gate, "launch": self.launch, "queueing": queueing}
        return {0: report | {"in_time": True}, 1: report | {"in_time": in_time}}

    def seconds(self):
        return sum(gate for _, gate in self.bursts)


def take_round(gating, calls, warmup, host):
    def burst(*order):
        yield from ()
        return host(*order)

    return run_alone(gating.take_round(calls, warmup, burst), None, ())


class RanksOf(Deaf):
    def __init__(self, host):
        self.host = host

    def ask(self, groups, doing, command, /, calls=0, warmup=0, gate_seconds=0, **others):
        return self.host(calls, warmup, gate_seconds) if command == "time" else {}


def after_rounds(host, rounds, calls):
    gating = Gating()
    for _ in range(rounds):
        take_round(gating, calls, 1, host)
    return host


@pytest.mark.parametrize("seed", range(40))
def test_only_rounds_that_were_queued_in_time_count_and_no_gate_passes_the_limit(seed):
    rng = random.Random(seed)
    stalls = [rng.choice([0, 0, 0, 0.05, 0.3]) * (index % 3 == 0) for index in range(30)]
    host = Host(10 ** rng.uniform(-5.5, -2), rng.choice([1, 5, 10**6]), stalls)
    gating = Gating()
    for calls in rng.choices([1, 2, 20, 128, 300], k=6):
        taken = take_round(gating, calls, 1, host)
        assert taken.calls == calls and taken.samples[1] == [pytest.approx(1e-5)]
    assert all(calls <= MOST_BURST and gate <= LONGEST_GATE_SECONDS for calls, gate in host.bursts)


@pytest.mark.parametrize("late", [0, 1, 5])
def test_a_late_burst_costs_one_more_short_gate_and_is_forgotten(late):
    calm, disturbed = (after_rounds(Host(stalls=stalls), 30, 20) for stalls in ([], [0] * late + [0.3]))
    assert disturbed.bursts[-1] == calm.bursts[-1] and disturbed.seconds() < 1.2 * calm.seconds()
    assert calm.bursts[-1][1] < 2 * 23 * calm.launch


def test_a_slow_host_gets_fewer_calls_and_then_misses_no_gate():
    host = after_rounds(Host(launch=5e-3), 3, 128)
    assert sum(calls for calls, _ in host.bursts[-8:]) >= 128
    assert all((calls + 3) * host.launch <= gate for calls, gate in host.bursts[-8:])


def test_bursts_grow_again_after_a_run_of_stalls():
    gating, host = Gating(), Host(stalls=[0.3] * 3)
    take_round(gating, 2, 0, host)
    assert gating.burst == 1
    for _ in range(10):
        take_round(gating, 20, 1, host)
    assert host.bursts[-1][0] == 20


def test_a_queue_that_stays_short_is_tried_ever_more_rarely():
    host = after_rounds(Host(depth=5), 100, 20)
    assert sum(calls > host.depth for calls, _ in host.bursts) < 0.1 * len(host.bursts)


def test_a_host_that_waits_for_the_device_is_given_up_on_quickly_and_once():
    gating, host = Gating(), Host(depth=0)
    for _ in range(2):
        with pytest.raises(NotGated, match="waits for the device"):
            take_round(gating, 40, 1, host)
    assert host.seconds() < 2.5


@pytest.mark.parametrize(("depth", "remarked"), [(1, True), (100, False)])
def test_a_row_says_when_its_calls_were_timed_almost_one_by_one(depth, remarked):
    plan = plan_for("allreduce", A3, sizes="1K", devices="2", timing="device", iters="20")
    (row,) = Loop(plan, RanksOf(Host(depth=depth)), Deaf()).measure(case_sets(plan.rows))
    assert (SHORT_BURSTS in row.reason) == remarked
