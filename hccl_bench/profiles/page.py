"""An Ascend profile's collectives, as a document."""

from collections.abc import Iterator, Sequence

from hccl_bench.base.units import format_number, format_ranks, format_size, name_ranks
from hccl_bench.documents.document import Block, Document, Heading, Paragraph, Table
from hccl_bench.profiles.collectives import Entry, Profile

_NAMES = ["operator", "dtype", "message"]


def profile_document(profile: Profile, with_database: bool) -> Document:
    title = f"Collectives in the profile of {name_ranks(profile.ranks)}"
    plain = [entry for entry in profile.entries if not entry.fused]
    blocks = [
        Heading(title),
        *_totals(plain, with_database),
        *_spreads([entry for entry in plain if entry.calls > 1]),
        *_waits([entry for entry in plain if entry.wait_us is not None]),
        *_fused([entry for entry in profile.entries if entry.fused]),
        *(Paragraph(f"Note: {note}.", quiet=True) for note in profile.notes),
    ]
    return Document(title, blocks, unknown_warning(profile))


def _cells(entry: Entry, *figures: str) -> list[str]:
    message = format_size(entry.message_bytes) if entry.message_bytes else "?"
    group = f"{entry.group or '?'} {format_ranks(entry.ranks, most=2)}".strip()
    return [entry.operator, entry.dtype or "?", message, *figures, group]


def _totals(entries: Sequence[Entry], with_database: bool) -> Iterator[Block]:
    last = "database\n(us)" if with_database else "total\n(ms)"
    cells = [
        _cells(
            each,
            str(each.num_devices or "?"),
            str(each.calls),
            format_number(each.mean_us),
            format_number(each.database_us if with_database else each.total_us / 1e3),
        )
        for each in entries
    ]
    if cells:
        yield Table([*_NAMES, "devices", "calls", "mean\n(us)", last, "group"], cells, "<<>>>>><")


def _spreads(entries: Sequence[Entry]) -> Iterator[Block]:
    if cells := [_cells(each, format_number(each.median_us), format_number(each.longest_us)) for each in entries]:
        yield Heading("The typical call, and the longest one on any rank")
        yield Table([*_NAMES, "median\n(us)", "longest\n(us)", "group"], cells, "<<>>><")


def _waits(entries: Sequence[Entry]) -> Iterator[Block]:
    cells = [
        _cells(
            each,
            format_number(each.transfer_us),
            format_number(each.wait_us),
            _last_rank(each),
        )
        for each in entries
    ]
    if cells:
        yield Heading("The time of one call: the transfer, and the wait for the last rank")
        yield Table([*_NAMES, "transfer\n(us)", "waiting\n(us)", "last rank", "group"], cells, "<<>>>><")


def _fused(entries: Sequence[Entry]) -> Iterator[Block]:
    if paired := [each for each in entries if each.wait_us is not None]:
        cells = [
            [_kernel(e), str(e.calls), *map(format_number, (e.transfer_us, e.wait_us, e.longest_us)), _last_rank(e)]
            for e in paired
        ]
        yield Heading("Fused MC2 kernels: one call with its computing, and the wait for the last rank")
        yield Table(["kernel", "calls", "call\n(us)", "waiting\n(us)", "longest\n(us)", "last\nrank"], cells, "<>>>>>")
    if others := [each for each in entries if each.wait_us is None]:
        cells = [
            [_kernel(e), str(e.calls), *map(format_number, (e.mean_us, e.median_us, e.longest_us, e.total_us / 1e3))]
            for e in others
        ]
        yield Heading("Fused MC2 kernels, whose time includes computing and waiting")
        yield Table(["kernel", "calls", "mean\n(us)", "median\n(us)", "longest\n(us)", "total\n(ms)"], cells, "<>>>>>")


def _kernel(entry: Entry) -> str:
    """Names a fused kernel with its first two inputs, which hold the batch and the weights or the routing."""
    return " ".join(filter(None, [entry.operator, entry.dtype, *entry.shapes.split()[:2]]))


def _last_rank(entry: Entry) -> str:
    return "-" if entry.last_rank is None else str(entry.last_rank)


def unknown_warning(profile: Profile) -> str:
    """Names the kernels that may be communication, or returns ''."""
    if not profile.unknown_kernels:
        return ""
    return f"These kernels may be communication, but are not known and not counted: {profile.unknown_kernels}."
