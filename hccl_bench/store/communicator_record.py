"""`communicators` in run.json: what it cost to set up each kind of group."""

from collections.abc import Iterable
from typing import Annotated, NamedTuple

from pydantic import Field

from hccl_bench.store.stored import Stored

MOST_SAMPLES = 16  # of one kind; a soak or a diagnosis builds thousands

Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class CommunicatorKind(NamedTuple):
    num_devices: int
    topology_tier: int | None
    env: str
    accelerator: str
    groups: int
    first_in_process: bool


class CommunicatorRecord(Stored):
    """The costs of communicators that are alike. Each list has a figure for each time that one was built."""

    num_devices: int
    topology_tier: int | None = None
    env: str = ""
    accelerator: str = "default"
    groups: int = 1  # that were built at the same time
    first_in_process: bool = False  # such a one also starts the library
    build_seconds: Annotated[list[Seconds], Field(min_length=1)]
    first_call_seconds: Annotated[list[Seconds], Field(min_length=1)]
    memory_bytes: list[Annotated[int, Field(ge=0, lt=2**63)]] = []  # on each device; empty on the CPU

    @property
    def kind(self) -> CommunicatorKind:
        return CommunicatorKind(*(getattr(self, name) for name in CommunicatorKind._fields))


def by_kind(records: Iterable[CommunicatorRecord]) -> dict[CommunicatorKind, CommunicatorRecord]:
    """Joins the figures of the records that are of one kind."""
    joined: dict[CommunicatorKind, CommunicatorRecord] = {}
    for record in records:
        if earlier := joined.get(record.kind):
            figures = ("build_seconds", "first_call_seconds", "memory_bytes")
            record = earlier.model_copy(
                update={name: getattr(earlier, name) + getattr(record, name) for name in figures}
            )
        joined[record.kind] = record
    return joined
