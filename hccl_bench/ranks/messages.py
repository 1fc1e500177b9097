"""The messages between the lead, the supervisors and the workers. Each travels as one line of JSON.

A message is checked once, as it arrives, by a function from `reader`. They are plain dataclasses, so that a worker
can use them without pydantic. An order's `number` is repeated by the reports that answer it.
"""

import json
import math
import signal
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Annotated, Any, Literal

from hccl_bench.base.errors import ExitCode, Fault, printable
from hccl_bench.hardware.traits import BACKENDS

OWN_BUG = "own bug"  # a kind of error, beside those of measure/ranks.py
_ROUND_COMMAND = "time"
_RANGES = "~ranges"
_SHORTEST_RANGED_LIST = 32
_MOST_NUMBERS = 1 << 24


class BadMessage(Fault):
    """Another process has sent what this one cannot read. That is no fault of a host's hardware."""


@dataclass
class Unreadable:
    """Stands for a line of JSON that is none of the messages that were expected."""

    problem: str

    def fault(self, sender: str) -> BadMessage:
        return BadMessage(
            f"{sender} sent a message that cannot be read ({self.problem}); "
            "check that all hosts have the same version of hccl-bench"
        )


@cache
def reader(messages: Any) -> Callable[[bytearray], Any]:
    """Returns a channel's decoder for a union of messages. It raises ValueError for a line that is no JSON."""
    from pydantic import Field, TypeAdapter, ValidationError

    adapter: TypeAdapter[Any] = TypeAdapter(Annotated[messages, Field(discriminator="type")])

    def read(line: bytearray) -> Any:
        try:
            return adapter.validate_json(line)
        except ValidationError:  # its parser is stricter than Python's, as with half a surrogate pair in an error
            data = json.loads(line)
        try:
            return adapter.validate_python(data)
        except ValidationError as error:
            first = error.errors()[0]
            return Unreadable(printable(": ".join([*map(str, first["loc"]), first["msg"]])[:120]))

    return read


# From the lead to a supervisor.


@dataclass
class _ForBackend:
    number: int
    backend: str

    def __post_init__(self) -> None:
        if self.backend not in BACKENDS:
            raise ValueError("unknown backend")


@dataclass
class StandBy(_ForBackend):
    """Lets workers import torch before they have a rank. `workers` is a guess, or 0 for all devices."""

    workers: int
    type: Literal["stand_by"] = "stand_by"


@dataclass
class Survey(_ForBackend):
    """Asks for the host's facts."""

    device: int
    seconds: float
    type: Literal["survey"] = "survey"


@dataclass
class NewWorker:
    rank: int
    device: int | None
    variables: dict[str, str]


@dataclass
class Start(_ForBackend):
    workers: list[NewWorker]
    env: dict[str, str]
    machine_mates: Any  # the ranks on the same machine, `shortened`
    tune_scheduling: bool
    lead_address: str
    beat_seconds: float
    hang_seconds: float  # after which the lead ends a hang, so that HCCL should report it sooner
    type: Literal["start"] = "start"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (0 < self.beat_seconds < math.inf and 0 <= self.hang_seconds < math.inf):
            raise ValueError("a wait must be a number of seconds")

    @property
    def ranks(self) -> list[int]:
        return [worker.rank for worker in self.workers]


@dataclass
class Ask:
    """Gives ranks a command, which is a method of the worker's `Commands`."""

    ranks: list[int]
    number: int
    doing: str
    command: str
    arguments: dict[str, Any]  # `shortened`
    type: Literal["ask"] = "ask"


@dataclass
class StopWorkers:
    number: int
    ranks: list[int]
    gently: bool
    type: Literal["stop"] = "stop"


@dataclass
class Dismiss:
    """Ends the workers that stand by."""

    number: int
    type: Literal["dismiss"] = "dismiss"


@dataclass
class HostJob:
    """Has the supervisor do one of HOST_JOBS."""

    number: int
    name: str
    seconds: float
    devices: dict[int, int | None]  # the physical device of each of the host's ranks
    pids: dict[int, list[int]]  # of every worker that each of those ranks has had
    arguments: dict[str, Any]
    type: Literal["job"] = "job"


@dataclass
class Ping:
    type: Literal["ping"] = "ping"


@dataclass
class Writing:
    """The lead may now be silent for long, since its output can wait for a lock or a pager."""

    type: Literal["writing"] = "writing"


@dataclass
class Finish:
    code: ExitCode
    type: Literal["finish"] = "finish"


Task = StandBy | Survey | StopWorkers | Dismiss | HostJob  # each is answered with `Done`
Order = Task | Start | Ask


# From a supervisor to the lead.


@dataclass
class Started:
    number: int
    pids: dict[int, int]  # by rank
    address: str  # at which other ranks reach them
    type: Literal["started"] = "started"


@dataclass
class Answers:
    number: int
    values: list[Any]
    ranks: list[int] | None = None  # unless they are all that were asked, in that order
    worst: dict[str, Any] | None = None  # of a round; `values` then has only the samples
    type: Literal["answers"] = "answers"

    @classmethod
    def of(cls, number: int, command: str, asked: Sequence[int], answers: Mapping[int, Any]) -> "Answers":
        """Packs a host's answers. A round keeps each rank's samples, but only the worst of the other figures."""
        whole = len(answers) == len(asked)
        ranks, values = (None, [answers[rank] for rank in asked]) if whole else (list(answers), [*answers.values()])
        if command != _ROUND_COMMAND or len(values) == 1:
            return cls(number, values, ranks)
        worst = {key: _worst([value[key] for value in values]) for key in values[0] if key != "samples"}
        return cls(number, [value["samples"] for value in values], ranks, worst)

    def of_each_rank(self) -> list[Any]:
        return [dict(self.worst, samples=samples) for samples in self.values] if self.worst else self.values


def _worst(figures: list[Any]) -> Any:
    known = [figure for figure in figures if figure is not None]
    return all(known) if known and isinstance(known[0], bool) else max(known, default=None)


@dataclass
class Error:
    number: int
    rank: int
    text: str  # the part that fits a message
    whole: str = ""
    kind: str = ""
    type: Literal["error"] = "error"


@dataclass
class Beat:
    positions: list[tuple[int, int, list[float]]]  # an order's number, a rank, and how far that has come
    silent: dict[int, float]  # seconds, by rank
    type: Literal["beat"] = "beat"


@dataclass
class Exit:
    number: int  # of the order that started the worker
    rank: int
    code: int
    type: Literal["exit"] = "exit"


@dataclass
class Printed:
    rank: int
    lines: list[str]
    type: Literal["printed"] = "printed"


@dataclass
class Done:
    number: int
    value: Any = None
    problem: str = ""  # why there is no value
    bug: bool = False  # the problem is a slip in our own code
    type: Literal["done"] = "done"


@dataclass
class Signalled:
    """The follower is ending after a signal or its deadline, and asks the lead to end the job."""

    signal: signal.Signals
    type: Literal["signalled"] = "signalled"


@dataclass
class Crashed:
    """The follower is ending after a bug of ours."""

    text: str
    type: Literal["crashed"] = "crashed"


Report = Started | Answers | Error | Beat | Exit | Printed | Done | Signalled | Crashed


# From a supervisor to a worker.


@dataclass
class Probe:
    device: int
    type: Literal["probe"] = "probe"


@dataclass
class Attach:
    """Gives the worker its rank."""

    rank: int
    device: int | None
    variables: dict[str, str]
    machine_mates: list[int]
    tune_scheduling: bool
    beat_seconds: float
    type: Literal["attach"] = "attach"


@dataclass
class Execute:
    command: str
    arguments: dict[str, Any] = field(default_factory=dict)
    type: Literal["execute"] = "execute"


def read_worker_order(line: bytes) -> Probe | Attach | Execute:
    """A worker needs no check of the types, since its own supervisor has made the order."""
    data = json.loads(line)
    order: Probe | Attach | Execute = {kind.type: kind for kind in (Probe, Attach, Execute)}[data["type"]](**data)
    return order


# From a worker to its supervisor.


@dataclass
class Returned:
    value: Any
    type: Literal["returned"] = "returned"


@dataclass
class Raised:
    exception: str  # the name of its class
    text: str
    kind: str
    type: Literal["raised"] = "raised"


@dataclass
class Position:
    position: list[float]
    type: Literal["position"] = "position"


@dataclass
class Ended:
    """The parent of forked ranks says this for one of them."""

    code: int
    type: Literal["ended"] = "ended"


WorkerReport = Returned | Raised | Position | Ended


def shortened(data: Any) -> Any:
    """Turns each long list of evenly spaced ranks into ranges, or a command to all would cost hosts x ranks."""
    if isinstance(data, dict):
        return {key: shortened(value) for key, value in data.items()}
    if not isinstance(data, list | tuple):
        return data
    if set(map(type, data)) != {int}:
        return [shortened(item) for item in data]
    if len(data) >= _SHORTEST_RANGED_LIST and 4 * len(ranges := _ranges(data)) < len(data):
        return {_RANGES: ranges}
    return data


def _ranges(numbers: Sequence[int]) -> list[list[int]]:
    """Returns a first number, a step and a count for each range."""
    ranges = [[numbers[0], 0, 1]]
    for number in numbers[1:]:
        first, step, count = last = ranges[-1]
        if count == 1:
            last[1:] = number - first, 2
        elif number == first + step * count:
            last[2] += 1
        else:
            ranges.append([number, 0, 1])
    return ranges


def restored(data: Any) -> Any:
    """Undoes `shortened`. It raises BadMessage for more numbers than any job has."""
    left = _MOST_NUMBERS

    def restore(item: Any) -> Any:
        nonlocal left
        if isinstance(item, list):
            return [restore(each) for each in item]
        if not isinstance(item, dict):
            return item
        if _RANGES not in item:
            return {key: restore(value) for key, value in item.items()}
        if (left := left - sum(abs(count) for _, _, count in item[_RANGES])) < 0:
            raise Unreadable("it names too many ranks").fault("the lead")
        return [first + step * index for first, step, count in item[_RANGES] for index in range(count)]

    return restore(data)
