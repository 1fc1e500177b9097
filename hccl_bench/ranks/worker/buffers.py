"""A rank's memory: one block that every case borrows from, and the calls bound to it."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import torch

from hccl_bench.operations.calls import Call
from hccl_bench.operations.operation import RankContext
from hccl_bench.operations.registry import operation_of
from hccl_bench.operations.workload import Workload
from hccl_bench.ranks.worker.backends.base import Backend

ALIGNMENT = 512


@dataclass(frozen=True)
class Membership:
    """This rank's group. Members are world ranks."""

    group: Any
    members: list[int]
    in_grid_order: list[int]  # the order in which a tree's levels count them
    level_sizes: tuple[int, ...]
    world_rank: int
    private_group: Any = None

    def order(self, workload: Workload) -> list[int]:
        return self.in_grid_order if workload.is_tree else self.members

    def rank(self, workload: Workload) -> int:
        return self.order(workload).index(self.world_rank)


@dataclass(frozen=True, eq=False)
class Bound:
    """An operation's call on one stretch of the block."""

    call: Call
    post: Callable[[], Any] | None
    spans: list[tuple[Any, Any]] | None
    context: RankContext
    whole: torch.Tensor


class Arena:
    """Holds zeros between checks and rounds: every reduction maps them to zeros, so timed calls cannot drift."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._block: torch.Tensor | None = None
        self._cursor = 0

    def release(self) -> None:
        self._block, self._cursor = None, 0
        self._backend.release_memory()

    def _take(self, size: int, workload: Workload, group: Any) -> torch.Tensor:
        """Returns the start of the block or, to keep the cache cold, the stretch after the last one taken."""
        evict = workload.evict_bytes
        if self._block is None or self._block.numel() < size + evict:
            self.release()
            self._block = self._backend.allocate(size + evict, workload.case.memory, group)
        start = self._cursor if evict and self._cursor + size <= self._block.numel() else 0
        self._cursor = start + size
        return self._block.narrow(0, start, size)

    def bind(self, workload: Workload, membership: Membership, part: str = "") -> Bound:
        operation, rank = operation_of(workload.case), membership.rank(workload)
        sizes = operation.buffer_bytes(workload, rank)
        *starts, end = accumulate((-(-size // ALIGNMENT) * ALIGNMENT for size in sizes.values()), initial=0)
        whole = self._take(max(end, ALIGNMENT), workload, membership.group)
        context = RankContext(
            workload=workload,
            torch=torch,
            backend=self._backend,
            group=membership.group,
            private_group=membership.private_group,
            members=membership.order(workload),
            rank=rank,
            level_sizes=membership.level_sizes,
            buffers={name: whole.narrow(0, start, sizes[name]) for name, start in zip(sizes, starts, strict=True)},
        )
        return Bound(*(operation.bind_part(context, part) if part else operation.bind(context)), context, whole)

    def rotation(self, workload: Workload, membership: Membership, count: int, part: str = "") -> list[Bound]:
        """Binds a round's calls. Those of a cold case go round the block, from where its last round stopped."""
        if not count:
            return []
        ring = [self.bind(workload, membership, part)]
        size = ring[0].whole.numel()
        lap = min(count, 1 + workload.evict_bytes // size)
        ring += [self.bind(workload, membership, part) for _ in range(lap - 1)]
        assert self._block is not None
        last = ring[(count - 1) % len(ring)].whole
        self._cursor = int(last.storage_offset() - self._block.storage_offset()) + size
        return [ring[index % len(ring)] for index in range(count)]
