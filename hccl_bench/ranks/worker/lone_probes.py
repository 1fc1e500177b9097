"""What a rank times by itself: a matmul or a copy on its device, and the gaps in which its process did not run."""

from collections.abc import Callable
from functools import partial
from time import perf_counter

import torch

from hccl_bench.operations.calls import Call
from hccl_bench.ranks.worker.member import Member
from hccl_bench.ranks.worker.timers import time_behind_gate

_GAP_SECONDS = 200e-6  # well above an interrupt, and well below a scheduler's time slice
_MATMUL_SIDE = {False: 4096, True: 256}  # on accelerators, and on the CPU
_CALLS = 4
_GATES = (0.005, 0.02, 0.08, 0.25)  # seconds, until one is long enough for the host


def device_seconds(member: Member, work: str, copy_bytes: int, rounds: int, gated: bool) -> list[float]:
    """Returns the seconds of one call of `work`, which is matmul, copy or host_copy, in each round."""
    backend = member.backend
    if work == "matmul":
        on_cpu = backend.device.type == "cpu"
        shape, dtype = (_MATMUL_SIDE[on_cpu],) * 2, torch.float32 if on_cpu else torch.float16
        operand, product = (torch.zeros(shape, dtype=dtype, device=backend.device) for _ in range(2))
        call = partial(torch.mm, operand, operand, out=product)
    elif work == "host_copy":
        source = backend.host_block(copy_bytes, pinned=True).tensor[:copy_bytes]
        target = torch.zeros(copy_bytes, dtype=torch.uint8, device=backend.device)
        call = partial(target.copy_, source, non_blocking=True)
    else:
        source, target = (torch.zeros(copy_bytes, dtype=torch.uint8, device=backend.device) for _ in range(2))
        call = partial(target.copy_, source)
    call()
    backend.synchronize()
    backend.groups_opened()  # there are none, but the marks need the stream that this takes
    return [_gated_round(member, call) if gated else backend.time([call]).seconds for _ in range(rounds)]


def _gated_round(member: Member, call: Call) -> float:
    def issue() -> None:
        for _ in range(_CALLS):
            call()

    for seconds in _GATES:
        if (report := time_behind_gate(member, seconds, call, issue, _CALLS)).in_time:
            break
    return report.samples[0]


def stalled_share(seconds: float, clock: Callable[[], float] = perf_counter) -> float:
    """Returns the share of about `seconds` that was lost in gaps.

    It spins, because a CPU quota never throttles a process that sleeps.
    """
    started = last = clock()
    lost = 0.0
    while last - started < seconds:
        now = clock()
        if now - last >= _GAP_SECONDS:
            lost += now - last
        last = now
    return lost / (last - started)
