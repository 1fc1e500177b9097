"""A rank as a member of its open group: its buffers, its barriers, and how far it has come."""

import gc
from functools import cached_property
from time import perf_counter
from typing import Any, NamedTuple

from hccl_bench.operations.workload import Workload
from hccl_bench.ranks.worker.backends.base import Backend, Graph
from hccl_bench.ranks.worker.buffers import Arena, Bound, Membership
from hccl_bench.ranks.worker.gate import Gate


class GroupCost(NamedTuple):
    """What a group's communicator cost one rank. Times are in seconds."""

    build: float
    first_call: float
    memory: int | None  # bytes of the device, if there is one
    first_in_process: bool


class Member:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.phase = 0  # counts the points that every member passes in the same order
        # In the AIV mode HCCL clears its flags only in a graph whose id is new to the communicator, and a graph that
        # is freed passes its id on. So there, used graphs stay alive until their group closes.
        self.keeps_graphs = False
        self.kept_graphs: list[Graph] = []
        self._work = 0
        self._has_joined = False
        self._arena = Arena(backend)
        self._membership: Membership | None = None
        self._everyone: Any = None  # all groups that run together
        self._direct = False  # the latest case makes direct calls, and so do its barriers

    @property
    def membership(self) -> Membership:
        assert self._membership
        return self._membership

    @cached_property
    def gate(self) -> Gate:
        return Gate(self.backend)

    def join(self, membership: Membership, everyone: Any, creating_seconds: float) -> GroupCost:
        """Makes the first call on a group that torch took `creating_seconds` to create."""
        self._membership, self._everyone, self._direct = membership, everyone, False
        free, started = self.backend.free_memory(), perf_counter()
        self.align(alone=True)
        # On an accelerator, the first collective builds the communicator before it returns, and then is only queued.
        built = started if free is None else perf_counter()
        self.backend.synchronize()
        called, left = perf_counter(), self.backend.free_memory()
        self.meet(alone=False)
        self.backend.groups_opened()
        first, self._has_joined = not self._has_joined, True
        memory = None if free is None or left is None else free - left
        return GroupCost(creating_seconds + built - started, called - built, memory, first)

    def leave(self) -> None:
        groups = self._groups()
        self._membership = self._everyone = None
        self.backend.synchronize()
        while self.kept_graphs:
            self.kept_graphs.pop().reset()
        self._arena.release()
        while groups:
            self.backend.close_group(groups.pop())
        gc.collect()  # before 26.0, torch-npu frees a communicator only with its last reference

    def retire(self, graph: Graph) -> None:
        """Takes a graph that will never be replayed again."""
        self.backend.synchronize()
        if self.keeps_graphs:
            self.kept_graphs.append(graph)
        else:
            graph.reset()

    def bind(self, workload: Workload, part: str = "") -> Bound:
        self._direct = workload.case.is_direct
        return self._arena.bind(workload, self.membership, part)

    def rotation(self, workload: Workload, count: int, part: str = "") -> list[Bound]:
        self._direct = workload.case.is_direct
        return self._arena.rotation(workload, self.membership, count, part)

    def meet(self, alone: bool) -> None:
        """Waits for the other ranks, and returns once this rank's device has also finished everything before it."""
        self.align(alone)
        self.backend.synchronize()

    def align(self, alone: bool) -> None:
        """Queues a barrier for the devices, which does not hold up an accelerator's host."""
        self.phase += 1
        group = self.membership.group if alone or self._everyone is None else self._everyone
        self.backend.barrier(group, self._direct)

    def pulse(self) -> None:
        """Shows the supervisor that a long step is moving."""
        self._work += 1

    def position(self) -> list[int]:
        """Returns how far this rank has come. The first two numbers can be compared within a group."""
        return [self.phase, sum(map(self.backend.calls_issued, self._groups())), self._work]

    def _groups(self) -> list[Any]:
        own = (self._membership.private_group, self._membership.group) if self._membership else ()
        return [group for group in (self._everyone, *own) if group is not None]
