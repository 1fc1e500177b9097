"""Where a rank's buffers lie, and their rotation behind --cache cold."""

import mmap
import random

import pytest

from hccl_bench.cases.case import Case
from hccl_bench.operations.workload import Workload
from hccl_bench.ranks.worker.backends.cpu import Gloo
from hccl_bench.ranks.worker.buffers import Arena, Membership

EVICT = 1 << 20


@pytest.mark.parametrize("size", [4096, 3 * 4096, EVICT, 3 * EVICT])
def test_a_cold_buffer_comes_round_only_after_a_cacheful_of_others(size):
    arena = Arena(Gloo(tune_scheduling=False))
    case = Case(
        collective="allreduce", dtype="int8", reduce_op="sum", num_devices=2, size_bytes=size, message_bytes=size
    )
    workload = Workload(case, evict_bytes=EVICT)
    membership, rng = Membership(None, [0, 1], [0, 1], (2,), 0), random.Random(size)
    rounds = [arena.rotation(workload, membership, rng.randint(1, 700)) for _ in range(8)]
    addresses, last_use = [bound.call.args[0].data_ptr() for calls in rounds for bound in calls], {}
    for index, address in enumerate(addresses):
        assert address not in last_use or (index - last_use[address]) * size >= EVICT
        last_use[address] = index
    assert len(last_use) < len(addresses)
    assert len(set(map(id, arena.rotation(workload, membership, 100_000)))) <= EVICT // size + 1


@pytest.mark.parametrize("size", [1, 5000, 64 << 20])
def test_the_memory_of_a_cpu_rank_starts_on_a_page_and_holds_zeros(size):
    block = Gloo(tune_scheduling=False).allocate(size, "plain", None)
    assert (block.data_ptr() % mmap.PAGESIZE, block.numel(), block.count_nonzero()) == (0, size, 0)
