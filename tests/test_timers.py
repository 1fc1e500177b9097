"""What a rank's timers and its gate do, on a device whose clock the test moves."""

from types import SimpleNamespace

import pytest
import torch

from hccl_bench.ranks.worker.backends.base import Backend
from hccl_bench.ranks.worker.gate import MOST_STEPS, Gate
from hccl_bench.ranks.worker.timers import TIMERS, RoundOrder
from tests.support.made_up import plan_for

CALL_SECONDS, BARRIER_SECONDS, CYCLE_SECONDS = 1e-5, 1e-3, 1e-9


class Logged(Backend):
    """A GPU's traits: no task queue, and a kernel that only waits."""

    device = torch.device("cpu")

    def __init__(self, gate_is_over=False):
        self.log, self.clock, self.gate_is_over = [], 0.0, gate_is_over

    def do(self, what, seconds):
        self.log.append(what)
        self.clock += seconds

    def spin(self, cycles):
        self.do("spin", cycles * CYCLE_SECONDS)

    def mark(self):
        self.do("mark", 0)
        return self.clock

    def reached(self, mark):
        return self.gate_is_over


def round_of(timing, backend, **order):
    def barrier(alone):
        backend.do("barrier", BARRIER_SECONDS)

    def call():
        backend.do("call", CALL_SECONDS)

    bound = SimpleNamespace(call=call, post=lambda: pytest.fail("an asynchronous call adds events on a GPU"))
    member = SimpleNamespace(backend=backend, gate=Gate(backend), phase=0, meet=barrier, align=barrier)
    plan = plan_for("allreduce", sizes="1K")
    timer = TIMERS[timing](member, plan.workload(plan.cases[0]))
    timer._rotation = lambda order, count: [bound] * count
    backend.log, backend.clock = [], 0.0
    return timer.round(RoundOrder(**order))


def test_every_isolated_call_follows_a_barrier():
    backend = Logged()
    assert len(round_of("isolated", backend, calls=3, warmup=0).samples) == 3
    assert backend.log[-6:] == ["barrier", "call"] * 3


@pytest.mark.parametrize("gate_is_over", [False, True])
def test_on_a_gpu_one_kernel_is_the_gate_and_the_start_mark_is_the_proof(gate_is_over):
    backend = Logged(gate_is_over)
    report = round_of("device", backend, calls=2, warmup=1, gate_seconds=0.02)
    assert backend.log == ["spin", "barrier", "call", "mark", "call", "call", "mark"]
    assert backend.clock == pytest.approx(0.02 + BARRIER_SECONDS + 3 * CALL_SECONDS)
    assert report.samples == [pytest.approx(CALL_SECONDS)] and report.in_time is not gate_is_over


@pytest.mark.parametrize("tflops", [1, 300, 800])
@pytest.mark.parametrize("launch", [3e-5, 1.1e-4])
def test_a_gate_of_matmuls_gives_the_lead_that_is_asked_for_within_its_limit(tflops, launch, monkeypatch):
    backend = Logged()
    backend.spin = None
    monkeypatch.setattr(torch, "mm", lambda left, right, out: backend.do("mm", 2 * len(left) ** 3 / tflops / 1e12))
    monkeypatch.setattr(backend, "device", torch.device("meta"))
    monkeypatch.setattr(backend, "mark_host", lambda: 0.0)
    gate = Gate(backend)
    for seconds in (0.01, 0.01, 100):
        backend.log, backend.clock = [], 0.0
        gate.close(seconds)
        gate.learn(len(backend.log) * launch)
        if len(backend.log) < MOST_STEPS:
            lead = backend.clock - len(backend.log) * launch
    assert 0.01 <= lead < 0.013 and len(backend.log) == MOST_STEPS
