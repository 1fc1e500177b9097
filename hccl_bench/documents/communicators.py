"""What communicators cost, as a report shows it and as a comparison finds it changed."""

from collections.abc import Iterator, Sequence
from statistics import median
from typing import Any, NamedTuple

from hccl_bench.base.errors import printable
from hccl_bench.base.units import format_number
from hccl_bench.documents.document import Block, Heading, Paragraph, Table
from hccl_bench.documents.language import comma_list, labelled, tr
from hccl_bench.store.communicator_record import CommunicatorKind, by_kind
from hccl_bench.store.run_folder import Dataset

# A figure has changed if all its samples on one side exceed all on the other by this factor, and by this amount.
# A run has only one sample of most times, and a busy host moves them, so only a large change counts.
_LEAST_CHANGE = {"build_seconds": (2.0, 0.5), "first_call_seconds": (2.0, 0.5), "memory_bytes": (1.1, 32 << 20)}


class CostChange(NamedTuple):
    kind: CommunicatorKind
    figure: str  # a field of the record
    base: float
    new: float

    def as_data(self) -> dict[str, Any]:
        return self.kind._asdict() | {"figure": self.figure, "base": self.base, "new": self.new}


def format_memory(size_bytes: float) -> str:
    return f"{size_bytes / (1 << 20):,.0f} MiB"


def _figure_titles() -> dict[str, str]:
    return {"build_seconds": tr("building"), "first_call_seconds": tr("first call"), "memory_bytes": tr("memory")}


def _shown(figure: str, value: float) -> str:
    return format_memory(value) if figure == "memory_bytes" else f"{format_number(value * 1e3)} ms"


def _title(kind: CommunicatorKind) -> str:
    n = kind.num_devices
    parts = [
        tr("1 device") if n == 1 else tr("{count} devices", count=n),
        "" if kind.topology_tier is None else tr("tier {tier}", tier=kind.topology_tier),
        printable(kind.env),
        "" if kind.accelerator == "default" else printable(kind.accelerator),
        tr("{count:,} groups at once", count=kind.groups) if kind.groups > 1 else "",
        tr("first of its process") if kind.first_in_process else "",
    ]
    return comma_list(part for part in parts if part)


def cost_blocks(runs: Sequence[Dataset]) -> list[Block]:
    """Returns a table with the median costs of each kind of communicator, if any run has recorded them."""
    records = [(run, record) for run in runs for record in run.record.communicators]
    if not records:
        return []
    titles = {
        figure: title for figure, title in _figure_titles().items() if any(getattr(each, figure) for _, each in records)
    }
    rows = [
        [
            labelled(run.name, _title(record.kind)) if len(runs) > 1 else _title(record.kind),
            *(_shown(name, median(samples)) if (samples := getattr(record, name)) else "-" for name in titles),
        ]
        for run, record in records
    ]
    table = Table([tr("communicator"), *titles.values()], rows, "<" + ">" * len(titles))
    return [Heading(tr("What each communicator cost")), table]


def cost_changes(base: Sequence[Dataset], new: Sequence[Dataset]) -> list[CostChange]:
    """Returns the costs that have clearly risen or fallen, among the kinds of communicator that both sides built."""
    before, after = (by_kind(each for run in side for each in run.record.communicators) for side in (base, new))
    changes = []
    for kind in filter(after.__contains__, before):
        for figure, (factor, amount) in _LEAST_CHANGE.items():
            sides = [getattr(side[kind], figure) for side in (before, after)]
            if all(sides):
                low, high = sorted(sides, key=median)
                if min(high) >= max(max(low) * factor, max(low) + amount):
                    changes.append(CostChange(kind, figure, median(sides[0]), median(sides[1])))
    return changes


def change_blocks(changes: Sequence[CostChange]) -> Iterator[Block]:
    if not changes:
        return
    titles = _figure_titles()
    rows = [
        [_title(kind), titles[figure], _shown(figure, base), _shown(figure, new)] for kind, figure, base, new in changes
    ]
    yield Heading(tr("Communicators whose cost has changed"))
    yield Table([tr("communicator"), tr("cost"), tr("base"), tr("new")], rows, "<<>>")
    yield Paragraph(tr("A job pays these once for each communicator, so they do not change the verdict."), quiet=True)
