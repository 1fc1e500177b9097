"""A rank's memory: one block that every case borrows from, and the calls bound to it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import torch
import torch.distributed as dist

from hccl_bench.operations.calls import Call, Operands
from hccl_bench.operations.trees import executor
from hccl_bench.operations.trees.ownership import fit
from hccl_bench.operations.trees.schedule import compile_rank
from hccl_bench.operations.trees.steps import Slots, Step
from hccl_bench.operations.workload import ALIGNMENT, Workload
from hccl_bench.worker.backends.base import Backend

_OPS = {"sum": dist.ReduceOp.SUM, "prod": dist.ReduceOp.PRODUCT, "max": dist.ReduceOp.MAX, "min": dist.ReduceOp.MIN}


@dataclass(frozen=True)
class Membership:
    """This rank's group. Members are world ranks."""

    group: Any
    members: list[int]
    in_grid_order: list[int]  # the order in which a tree's levels count them
    level_sizes: tuple[int, ...]
    world_rank: int

    def order(self, workload: Workload) -> list[int]:
        return self.in_grid_order if workload.is_tree else self.members

    def rank(self, workload: Workload) -> int:
        return self.order(workload).index(self.world_rank)


@dataclass(frozen=True)
class Bound:
    """A call, with its buffers as bytes."""

    call: Call
    post: Callable[[], Any]  # makes the call, and returns its work if the caller must still wait for that
    input: torch.Tensor
    output: torch.Tensor
    whole: torch.Tensor


class Arena:
    """Holds zeros between checks: every operator maps them to zeros, so timed calls cannot drift."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._block: torch.Tensor | None = None
        self._cursor = 0

    def release(self) -> None:
        self._block, self._cursor = None, 0
        self._backend.release_memory()

    def _take(self, size: int, evict: int) -> torch.Tensor:
        """The start of the block or, to keep the cache cold, the stretch after the last one taken."""
        if self._block is None or self._block.numel() < size + evict:
            self.release()
            self._block = torch.zeros(size + evict, dtype=torch.uint8, device=self._backend.device)
        start = self._cursor if evict and self._cursor + size <= self._block.numel() else 0
        self._cursor = start + size
        return self._block.narrow(0, start, size)

    def bind(self, workload: Workload, membership: Membership) -> Bound:
        rank = membership.rank(workload)
        sizes = workload.buffer_bytes(rank)
        padded = [-(-size // ALIGNMENT) * ALIGNMENT for size in sizes]
        whole = self._take(max(sum(padded), ALIGNMENT), workload.evict_bytes)
        raw = [whole.narrow(0, sum(padded[:index]), size) for index, size in enumerate(sizes)]
        dtype = torch.uint8 if workload.as_bytes else getattr(torch, str(workload.dtype.torch_name))
        source, target, scratch = (part.view(dtype) for part in raw)
        operands = Operands(
            dist, self._backend.vendor, membership.group, membership.order(workload), rank,
            workload.counts, source, target, _OPS.get(workload.op),
        )  # fmt: skip
        collective = workload.collective
        deferrable = False
        if workload.is_tree:
            steps = _schedule(
                workload.algorithm, workload.tree, collective.name, membership.level_sizes, workload.slots, rank
            )
            call = executor.bind(steps, operands, scratch, workload.op)
        elif workload.algorithm == "composed" and collective.composed:
            call = collective.composed(operands)
        else:
            call, deferrable = collective.call(operands), collective.takes_async_op
        return Bound(call, partial(call, async_op=True) if deferrable else call, raw[0], raw[1], whole)

    def rotation(self, workload: Workload, membership: Membership, count: int) -> list[Bound]:
        """A cold case goes round the block, and its next round starts where this one stops."""
        if not count:
            return []
        ring = [self.bind(workload, membership)]
        size = ring[0].whole.numel()
        lap = min(count, 1 + workload.evict_bytes // size)
        ring += [self.bind(workload, membership) for _ in range(lap - 1)]
        self._cursor = int(ring[(count - 1) % len(ring)].whole.storage_offset()) + size
        return [ring[index % len(ring)] for index in range(count)]


@lru_cache(maxsize=32)
def _schedule(
    name: str, text: str | None, collective: str, sizes: tuple[int, ...], slots: Slots, rank: int
) -> list[Step]:
    from hccl_bench.operations.trees.tree_file import tree_for  # its schema library would slow every start

    return compile_rank(fit(tree_for(name, text, sizes), collective, sizes), slots, rank)
