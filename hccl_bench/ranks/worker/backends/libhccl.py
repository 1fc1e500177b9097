"""Calls libhccl's functions directly, on torch-npu's communicators and its current stream."""

import ctypes
from collections.abc import Iterable, Sequence
from functools import cache, cached_property, partial
from time import perf_counter
from typing import Any

import torch

from hccl_bench.operations.calls import Call
from hccl_bench.ranks.worker.backends.base import LAUNCH_CALLS, Timed


class DirectCall(partial[None]):
    """A call that does not pass through torch-npu's queue."""


class Libhccl:
    def __init__(self, torch_npu: Any, device: torch.device) -> None:
        self._torch_npu, self._device = torch_npu, device
        self._communicators: dict[Any, ctypes.c_void_p] = {}
        self._issued: dict[Any, int] = {}

    @cached_property
    def _library(self) -> ctypes.CDLL:
        return ctypes.CDLL("libhccl.so")

    def offered(self, functions: Iterable[str]) -> list[str]:
        """Returns those of these functions that can be called here. An older CANN lacks some."""
        compiled = self._torch_npu._C
        if not hasattr(compiled._distributed_c10d.ProcessGroupHCCL, "get_hccl_comm"):
            return []
        if not hasattr(compiled, "_npu_getCurrentRawStream"):
            return []
        try:
            return [name for name in functions if hasattr(self._library, name)]
        except OSError:
            return []

    def bind(self, name: str, arguments: Sequence[Any], group: Any) -> Call:
        """Binds a function of libhccl. The group must have made its first collective, which builds its communicator."""
        function, communicator = getattr(self._library, name), self._communicator(group)
        current_stream, index, issued = self._torch_npu._C._npu_getCurrentRawStream, self._device.index, self._issued

        def call() -> None:
            # torch-npu launches its work from a queue, which this call would overtake.
            # Asking for the stream waits until that queue is empty, so it must be done for every call.
            stream = ctypes.c_void_p(current_stream(index))
            issued[group] += 1
            if code := function(*arguments, communicator, stream):
                _require(name, code)

        return DirectCall(call)

    def time(self, calls: Sequence[Call]) -> Timed:
        """Times direct calls between CANN's own events, as hccl_test does.

        torch-npu's events would pass through its queue, and the waits for that thread would be part of the time.
        """
        (start, end), record = self._events, _runtime().aclrtRecordEvent
        first, rest, milliseconds = calls[:LAUNCH_CALLS], calls[LAUNCH_CALLS:], ctypes.c_float()
        stream = ctypes.c_void_p(self._torch_npu._C._npu_getCurrentRawStream(self._device.index))
        _require("aclrtRecordEvent", record(start, stream))
        began = perf_counter()
        for call in first:
            call()
        launching = perf_counter() - began
        for call in rest:
            call()
        _require("aclrtRecordEvent", record(end, stream))
        self._torch_npu.npu.synchronize()
        _require("aclrtEventElapsedTime", _runtime().aclrtEventElapsedTime(ctypes.byref(milliseconds), start, end))
        return Timed(milliseconds.value / 1e3, launching / len(first))

    @cached_property
    def _events(self) -> tuple[ctypes.c_void_p, ctypes.c_void_p]:
        events = ctypes.c_void_p(), ctypes.c_void_p()
        for event in events:
            _require("aclrtCreateEvent", _runtime().aclrtCreateEvent(ctypes.byref(event)))
        return events

    def calls_issued(self, group: Any) -> int:
        """Counts the group's direct calls, which torch's own count leaves out."""
        return self._issued.get(group, 0)

    def forget(self, group: Any) -> None:
        """Drops the group's communicator, which is about to be freed."""
        self._communicators.pop(group, None)
        self._issued.pop(group, None)

    def _communicator(self, group: Any) -> ctypes.c_void_p:
        if group not in self._communicators:
            # torch-npu calls this argument a rank, but uses it as the device's index.
            handle = group._get_backend(self._device).get_hccl_comm(self._device.index)
            self._communicators[group], self._issued[group] = ctypes.c_void_p(handle), 0
        return self._communicators[group]


@cache
def _runtime() -> ctypes.CDLL:
    return ctypes.CDLL("libascendcl.so")


def _require(function: str, code: int) -> None:
    """Raises an error with CANN's own account of it, unless the code means success."""
    if code:
        recent = _runtime().aclGetRecentErrMsg
        recent.restype = ctypes.c_char_p
        account = (recent() or b"").decode(errors="replace")
        raise RuntimeError(f"{function} failed, and its error code is {code}\n{account}")
