"""What all backends share: the world, its groups, and a stopwatch."""

import socket
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import cached_property, partial
from ipaddress import ip_address
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple, Protocol

import torch
import torch.distributed as dist

from hccl_bench.operations.calls import Call

# The supervisors end a stalled run and name the rank. torch must not give up first.
_TORCH_TIMEOUT = timedelta(days=7)
LAUNCH_CALLS = 32  # later calls may find the device's queue full, and waiting for room is not launching


class Profiler(Protocol):
    def start(self) -> None: ...
    def stop(self) -> None: ...


class Graph(Protocol):
    def replay(self) -> None: ...
    def reset(self) -> None: ...
    def pool(self) -> Any: ...


class Timed(NamedTuple):
    seconds: float  # for all the calls
    launch: float | None = None  # the host's seconds for one call, where the host and the device differ


class Aside(NamedTuple):
    """Work that runs beside what follows it."""

    wait: Callable[[], Any]  # holds up what follows until the work is done, and gives the mark of its end, if asked for


class HostBlock(NamedTuple):
    tensor: torch.Tensor
    numa_node: int  # of the core that made it, where Linux puts new pages unless it is told otherwise


class Backend:
    name: str
    device: torch.device
    vendor: Any = None
    # A thread of torch-npu passes work on to the device, so a call that has returned may not have reached it yet.
    has_task_queue = False
    spin: Callable[[int], None] | None = None  # keeps the current stream busy for so many of the device's cycles
    group_options: dict[str, Any] = {"timeout": _TORCH_TIMEOUT}
    _server: Any = None

    def listen(self, address: str) -> int:
        """Serves the rendezvous on this one address; left to itself, torch would take all of them."""
        serve = partial(dist.TCPStore, address, is_master=True, timeout=_TORCH_TIMEOUT, wait_for_workers=False)
        # Before 2.8 only torch's older server can take over a socket, and it aborts on a peer with no DNS name.
        modern = torch.__version__ >= "2.8"
        if modern or ip_address(address).is_loopback:
            listener = socket.create_server((address, 0), family=socket.getaddrinfo(address, 0)[0][0], backlog=4096)
            port = listener.getsockname()[1]
            self._server = serve(port, master_listen_fd=listener.detach(), use_libuv=modern)
        else:
            self._server = serve(0)
        return int(self._server.port)

    def connect(self, address: str, port: int, rank: int, world: int) -> None:
        tcp = self._server or dist.TCPStore(address, port, world, False, _TORCH_TIMEOUT, wait_for_workers=False)
        store = dist.PrefixStore("world", tcp)  # torch 2.5 logs its arguments, and a TCPStore's repr needs DNS
        dist.init_process_group(self.name, store=store, rank=rank, world_size=world, **self.group_options)

    def disconnect(self) -> None:
        if dist.is_initialized():
            dist.destroy_process_group()
        self._server = None

    def open_group(self, members: Sequence[int], accelerator: str = "default") -> Any:
        """Opens a group. Every rank of the world must call this, member or not."""
        return dist.new_group(list(members), **self.group_options)

    def expect_graphs(self, expected: bool) -> None:
        """Notes whether the calls on the groups that are opened next will be captured."""

    def open_barrier_group(self, members: Sequence[int]) -> Any:
        """Opens a group that will carry nothing but barriers."""
        return self.open_group(members)

    def close_group(self, group: Any) -> None:
        dist.destroy_process_group(group)

    def calls_issued(self, group: Any) -> int:
        """Shows which of a group's ranks has not entered a call that the others wait in. 0 where it is not told."""
        try:
            return int(group._get_backend(self.device)._get_sequence_number_for_group())
        except (AttributeError, RuntimeError, TypeError):
            return 0

    def take_cores(self, index: int, sharing: int) -> None:
        """Takes the share of the cores for this rank, which is number `index` of the `sharing` ranks on its machine."""

    def scheduling(self) -> str:
        return "default"

    def groups_opened(self) -> None:
        """Notes that this rank's communicators have just been built."""

    def barrier(self, group: Any, direct: bool = False) -> None:
        """Waits for the group, or on an accelerator queues that wait. With `direct` it is a direct call."""
        dist.barrier(group)

    def direct_call(self, function: str, arguments: Sequence[Any], group: Any) -> Call:
        """Binds one of libhccl's functions to these arguments, the group's communicator and the current stream."""
        raise NotImplementedError(f"{self.name} has no direct calls")

    def synchronize(self) -> None:
        """Waits for the device to finish what is queued."""

    def check_task_queue(self) -> None:
        """Raises an error if calls no longer reach the device."""

    def free_memory(self) -> int | None:
        """Returns the device's free bytes, or None on the CPU."""
        return None

    def allocate(self, size: int, memory: str, group: Any) -> torch.Tensor:
        """Returns zeroed bytes in the case's memory mode. Only one such block is alive at a time."""
        return torch.zeros(size, dtype=torch.uint8, device=self.device)

    def host_block(self, size: int, pinned: bool) -> HostBlock:
        """Returns at least this many zeroed bytes of the host's memory. All cases share one block of each kind."""
        raise NotImplementedError(f"{self.name} has no link to its host")

    def release_memory(self) -> None:
        """Hands freed buffers back to the device."""

    def time(self, calls: Sequence[Call]) -> Timed:
        """Times these calls, issued back to back."""
        start = perf_counter()
        for call in calls:
            call()
        return Timed(perf_counter() - start)

    def mark(self) -> Any:
        """Marks the moment at which the device will have done all that is queued so far."""
        return perf_counter()

    def aside(self, call: Call, marked: bool = False) -> Aside:
        def run() -> Any:
            call()
            return self.mark()

        return Aside(self._second_thread.submit(run).result)

    @cached_property
    def _second_thread(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(1)

    def mark_host(self) -> Any:
        """Marks the moment, on the same clock, at which all that the host has issued so far has reached the device."""
        return perf_counter()

    def reached(self, mark: Any) -> bool:
        """Says whether the device has passed this mark. Behind a task queue, False may also mean not yet launched."""
        return True

    def between(self, first: Any, second: Any) -> float:
        """Returns the seconds from one mark to another, once the device has been synchronised."""
        return float(second - first)

    def capture(self, calls: Sequence[Call], pool: Any = None) -> Graph:
        """Captures the calls. What they allocate comes from `pool`, which is another graph's, or from a new pool."""
        raise NotImplementedError(f"{self.name} has no graphs")

    def profiler(self, folder: Path) -> Profiler:
        raise NotImplementedError(f"{self.name} has no kernel profiler")
