"""Reads the collectives in the file that msmodeling's --chrome-trace writes.

The trace gives an operator's arguments only as Python printed them. They are matched as text, and never evaluated.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from typing import Any

import ijson

from hccl_bench.base.errors import UserError
from hccl_bench.base.files import open_text
from hccl_bench.base.json_stream import CHUNK_BYTES, BoundedJson
from hccl_bench.models.step import Message, Step
from hccl_bench.operations.collectives import COLLECTIVES
from hccl_bench.operations.dtypes import Dtype, find_dtype

_HEAD_CHARACTERS = 1 << 12
_TENSOR = re.compile(r"size=\(([\d, ]{0,200})\)(?:,\s*dtype=torch\.(\w+))?")
_GROUP = re.compile(r"\[(\d{1,7}(?:, \d{1,7})*)\]\) kwargs")
_SEND = re.compile(r", (\d{1,7}), (\d{1,7}), \d+, \d+\) kwargs")
_PLAIN = {each.simulator_op: each for each in COLLECTIVES.values() if each.simulator_op}
# The trace names no module, so a call is named after the last of these operators before it.
_LANDMARKS = {
    "embedding": re.compile(r"aten\.embedding"),
    "attention": re.compile("attention"),
    "routing": re.compile("init_routing"),
    "feed-forward": re.compile("silu|swiglu|gelu"),
    "experts": re.compile("unpermute_tokens|dispatch_ffn_combine"),
}
_MAY_COMMUNICATE = re.compile(
    r"c10d|^tensor_cast\..*(all_?(reduce|gather|to_?all)|reduce_?scatter|broadcast|send|recv|dispatch|combine|mc2)"
)
_RANK_LIST = re.compile(r"\d, \[\d{1,7}(?:, \d{1,7})+\]\) kwargs")  # every collective ends with a rank and its group
_EXCHANGES = {"routing": "dispatch", "feed-forward": "combine"}


@dataclass(frozen=True)
class _Tensor:
    shape: tuple[int, ...]
    dtype: Dtype

    @property
    def size_bytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize


def is_trace(path: Path) -> bool:
    with open_text(path) as file:
        return '"traceEvents"' in file.read(_HEAD_CHARACTERS)


def read_trace(path: Path) -> Step:
    messages: list[Message] = []
    unknown: dict[str, None] = {}
    landmark, simulated = "", False
    try:
        for operator, arguments in _operators(path):
            simulated = simulated or operator.startswith("tensor_cast.")
            messages += (sent := list(_messages(operator, arguments, landmark)))
            if not sent and _may_communicate(operator, arguments):
                unknown[operator[:80]] = None
            landmark = next((name for name, pattern in _LANDMARKS.items() if pattern.search(operator)), landmark)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    except ijson.JSONError:
        raise UserError(f"{path}: damaged or cut-off JSON; run the simulator again") from None
    if not simulated:
        raise UserError(f"{path}: this trace is not msmodeling's; for an Ascend profile, use 'hccl-bench profile'")
    if messages and messages[-1].collective == "allgather":  # a step ends with the output layer
        messages[-1] = replace(messages[-1], purpose="logits")
    calls = Counter(message for message in messages if len(message.ranks) > 1 and message.message_bytes)
    return Step([replace(message, calls_per_step=count) for message, count in calls.items()], unknown=tuple(unknown))


def _may_communicate(operator: str, arguments: Any) -> bool:
    inputs = str(arguments.get("Inputs")) if isinstance(arguments, dict) else ""
    return bool(
        _MAY_COMMUNICATE.search(operator) or (operator.startswith("tensor_cast.") and _RANK_LIST.search(inputs))
    )


def _operators(path: Path) -> Iterator[tuple[str, Any]]:
    """Yields each call once, although the trace repeats it for every performance model, as a process of its own."""
    first_process = None
    with open_text(path) as file:
        # No character takes more than four bytes. The caller puts the file's name before any error.
        as_bytes = BoundedJson("its JSON", lambda size: file.read(size // 4).encode())
        for event in ijson.items(as_bytes, "traceEvents.item", use_float=True, buf_size=CHUNK_BYTES):
            if isinstance(event, dict) and event.get("ph") == "X":
                first_process = first_process or str(event.get("pid"))
                if str(event.get("pid")) == first_process:
                    yield str(event.get("name")).rpartition(":")[2], event.get("args")  # after any pipeline stage


def _messages(operator: str, arguments: Any, landmark: str) -> Iterator[Message]:
    if not operator.startswith("tensor_cast."):
        return
    call = _Call(operator, arguments if isinstance(arguments, dict) else {})
    after = f"after {landmark}" if landmark else "input"
    if collective := _PLAIN.get(operator):
        purpose = _EXCHANGES.get(landmark, after) if collective.name == "alltoallv" else after
        message = call.message(purpose, collective.name, call.tensor("Inputs"), call.group())
        shares = len(message.ranks) if collective.name == "reducescatter" else 1  # the tables count its output
        yield replace(message, message_bytes=message.message_bytes // shares)
    elif "pipeline_send_recv" in operator:
        ranks = tuple(map(int, call.find(_SEND, "Inputs")[-1]))
        yield replace(call.message("pipeline", "sendrecv", call.tensor("Inputs"), ranks), group="pp")
    elif "_all_reduce" in operator:
        yield call.message(f"{after}, fused", "allreduce", call.tensor("Output"), call.group())
    elif "dispatch_ffn_combine" in operator:
        for purpose in ("dispatch, fused", "combine, fused"):  # the output has a row for each token and expert
            yield call.message(purpose, "alltoallv", call.tensor("Output"), call.group())


@dataclass(frozen=True)
class _Call:
    operator: str
    arguments: dict[str, Any]

    def find(self, pattern: re.Pattern[str], key: str) -> list[Any]:
        if found := pattern.findall(str(self.arguments.get(key))):
            return found
        raise UserError(f"cannot read the {key} of {self.operator[:60]}; give the trace as msmodeling wrote it")

    def tensor(self, key: str) -> _Tensor:
        """Returns the first tensor. torch prints no dtype for its default."""
        shape, dtype = self.find(_TENSOR, key)[0]
        return _Tensor(tuple(map(int, re.findall(r"\d{1,12}", shape)))[:16], find_dtype(dtype or "float32"))

    def group(self) -> tuple[int, ...]:
        return tuple(sorted(map(int, self.find(_GROUP, "Inputs")[-1].split(","))))

    @staticmethod
    def message(purpose: str, collective: str, tensor: _Tensor, ranks: tuple[int, ...]) -> Message:
        return Message(
            purpose=purpose,
            ranks=ranks,
            collective=collective,
            dtype=tensor.dtype.name,
            message_bytes=tensor.size_bytes,
            calls_per_step=1,
        )
