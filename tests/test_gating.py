"""The lead's rule for gated rounds, against a host of known speed."""

import pytest

from hccl_bench.measure.gating import MOST_BURST, Gating, NotGated


class Host:
    """A round that is queued too late reads 90 us, where the truth is 10."""

    def __init__(self, launch=1e-4, depth=10**6, stalls=()):
        self.launch, self.depth, self.stalls, self.bursts = launch, depth, list(stalls), []

    def __call__(self, calls, warmup, gate):
        self.bursts.append((calls, gate))
        queueing = (
            calls * self.launch + (self.stalls.pop(0) if self.stalls else 0) + (gate if calls > self.depth else 0)
        )
        in_time = queueing <= gate
        report = {"samples": [1e-5 if in_time else 9e-5], "elapsed": gate, "launch": self.launch, "queueing": queueing}
        return {0: report | {"in_time": True}, 1: report | {"in_time": in_time}}


@pytest.mark.parametrize("host", [Host(), Host(launch=5e-3), Host(stalls=[0.05, 0.2]), Host(depth=5), Host(depth=1)])
@pytest.mark.parametrize("calls", [1, 40, 1000])
def test_only_rounds_that_were_queued_in_time_count(host, calls):
    taken = Gating().take_round(calls, 1, host)
    assert taken.calls == calls and taken.samples[1] == [pytest.approx(1e-5)]
    assert max(count for count, _ in host.bursts) <= MOST_BURST


def test_the_gate_follows_the_hosts_speed_and_forgets_a_stall():
    gating, host = Gating(), Host(launch=2e-5, stalls=[0, 0, 0.1])
    for _ in range(12):
        gating.take_round(40, 1, host)
    assert host.bursts[-1][0] == 40 and 40 * 2e-5 < host.bursts[-1][1] < 2 * 40 * 2e-5


def test_a_host_that_waits_for_the_device_is_given_up_on_quickly_and_once():
    gating, host = Gating(), Host(depth=0)
    for _ in range(2):
        with pytest.raises(NotGated, match="waits for the device"):
            gating.take_round(40, 1, host)
    assert sum(gate for _, gate in host.bursts) < 2.5
