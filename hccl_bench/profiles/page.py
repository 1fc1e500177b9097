"""Lays out a profile's verdict, calls and links as a document."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import get_args

from hccl_bench.base.units import format_number, format_ranks, format_size
from hccl_bench.documents.document import (
    Block,
    Check,
    Code,
    Details,
    Document,
    Gauge,
    Heading,
    Paragraph,
    Table,
    Tone,
)
from hccl_bench.documents.language import comma_list, labelled, tr
from hccl_bench.profiles.advice import next_step, peer_text, problem_text, ranks_text, verdict_text
from hccl_bench.profiles.calls import name_kernels
from hccl_bench.profiles.causes import CAUSES, Cause
from hccl_bench.profiles.collectives import Entry, Profile, Remark, has_sizes
from hccl_bench.profiles.links import Link
from hccl_bench.profiles.verdict import Problem, Verdict, judge

_MOST_LINKS_SHOWN = 16
_LEAST_LINK_MB = 0.01  # the bandwidth of less is only a latency in another unit


def profile_document(profile: Profile) -> Document:
    verdict = judge(profile)
    text, (advice, commands) = verdict_text(profile, verdict), next_step(profile, verdict)
    notes, warnings = list(_notes(profile)), _warnings(profile)
    plain = [entry for entry in profile.entries if not entry.fused]
    blocks = [
        *_causes(profile, verdict),
        *_totals(plain),
        *_splits([entry for entry in plain if entry.wait_us is not None]),
        *_spreads([entry for entry in plain if entry.calls > 1]),
        *_beside_database([entry for entry in plain if entry.database_us]),
        *_fused([entry for entry in profile.entries if entry.fused]),
        *_links([link for link in profile.links if link.megabytes >= _LEAST_LINK_MB]),
        *(Paragraph(tr("Note: {note}.", note=note), quiet=True) for note in notes),
        *map(Paragraph, warnings),
        Paragraph(advice),
        Code("\n".join(commands)),
    ]
    shares = {cause: round(verdict.share(cause), 4) for cause in CAUSES}
    data = {
        "verdict": {
            "kind": verdict.kind,
            "text": text,
            "problems": verdict.problems,
            "communication_us": round(verdict.total_us, 3),
            "shares": shares,
            "slow_links": [asdict(link) for link in verdict.slow_links],
            "late_ranks": list(verdict.late_ranks),
            "idle_ranks": list(verdict.idle_ranks),
            "settings": [setting._asdict() for setting in verdict.settings],
            "advice": advice,
            "next_commands": commands,
        },
        "ranks": profile.ranks,
        "rows": [asdict(entry) for entry in profile.entries],
        "links": [dict(vars(link)) for link in profile.links],
        "notes": notes,
        "warnings": warnings,
    }
    meaning = "The share of a profile's communication time that each cause explains."
    gauges = [Gauge("profile_share", meaning, share, {"cause": cause}) for cause, share in shares.items()]
    tone: Tone = "bad" if verdict.problems else "unsure" if verdict.kind == "unknown" or warnings else "good"
    title = tr("Communication in the profile of {ranks}", ranks=ranks_text(profile.ranks))
    return Document(title, blocks, text, tone, list(_checks(profile, verdict)), data, gauges)


def verdict_first(document: Document) -> Document:
    """Returns the document for a terminal, where it starts with the verdict and ends with the next command."""
    return replace(document, blocks=[Paragraph(document.verdict), *document.blocks], verdict="")


def _checks(profile: Profile, verdict: Verdict) -> Iterator[Check]:
    """A cause is ruled out only by evidence, so one that the profile says nothing about is skipped."""
    has_evidence = {
        "settings": bool(profile.settings),
        "network": any(link.like_gb_s for link in profile.links) and verdict.kind != "unknown",
        "straggler": not verdict.partly_profiled and verdict.kind != "unknown",
        "idle": any(entry.idle_us is not None for entry in profile.entries) and verdict.kind != "unknown",
    }
    for problem in get_args(Problem):
        if problem in verdict.problems:
            yield Check(problem, "failed", problem_text(problem, profile, verdict))
        elif has_evidence[problem]:
            yield Check(problem, "passed")
        else:
            yield Check(problem, "skipped", "The profile does not record enough to tell.")


def _causes(profile: Profile, verdict: Verdict) -> Iterator[Block]:
    titles: dict[Cause, str] = {
        "transit": tr("data in transit"),
        "network": tr("lost on slow links"),
        "straggler": tr("waiting for the last rank"),
        "idle": tr("idle inside calls"),
        "overhead": tr("the calls' own cost"),
        "pipeline": tr("sends and receives that wait for their other end"),
        "fused": tr("fused kernels, with their computing"),
        "unexplained": tr("not explained by this profile"),
    }
    shares = {cause: round(verdict.share(cause), 3) for cause in CAUSES}
    shown = sorted((each for each in CAUSES if shares[each]), key=verdict.share, reverse=True)
    cells = [[titles[each], format_number(verdict.causes[each] / 1e3), f"{shares[each]:.1%}"] for each in shown]
    alarming = [place for place, cause in enumerate(shown) if cause in verdict.problems]
    total, ranks = format_number(verdict.total_us / 1e3), ranks_text(profile.ranks)
    yield Heading(tr("A rank's {ms} ms of communication, in the profile of {ranks}", ms=total, ranks=ranks))
    yield Table([tr("cause"), _titled(tr("total"), "ms"), tr("share")], cells, "<>>", alarming)


def _titled(title: str, unit: str = "us") -> str:
    return f"{title}\n({unit})"


def _table(titles: Sequence[str], rows: Sequence[tuple[Entry, Sequence[str]]], dtypes: bool = False) -> Table:
    """Puts the operator and size of each entry before its figures, and its group after them."""
    header = [tr("operator"), *[tr("dtype")] * dtypes, tr("message"), *titles, tr("group")]
    cells = [
        [entry.operator, *[entry.dtype or "?"] * dtypes, _size(entry), *figures, _group(entry)]
        for entry, figures in rows
    ]
    return Table(header, cells, "<" * (1 + dtypes) + ">" * (1 + len(titles)) + "<")


def _size(entry: Entry) -> str:
    if entry.message_bytes:
        return format_size(entry.message_bytes)
    if not entry.link_mb:
        return "?"
    return f"{format_number(entry.link_mb)} MB*" if entry.link_mb >= _LEAST_LINK_MB else f"{entry.link_mb * 1e6:.0f} B*"


def _group(entry: Entry) -> str:
    return f"{entry.group or '?'} {format_ranks(entry.ranks, most=2)}".strip()


def _totals(entries: Sequence[Entry]) -> Iterator[Block]:
    titles = [tr("devices"), tr("calls"), _titled(tr("mean")), _titled(tr("total"), "ms")]
    rows = [
        (e, [str(e.num_devices or "?"), str(e.calls), *map(format_number, (e.mean_us, e.total_us / 1e3))])
        for e in entries
    ]
    if rows:
        yield Heading(tr("The calls"))
        yield _table(titles, rows, dtypes=any(entry.dtype for entry in entries))


def _splits(entries: Sequence[Entry]) -> Iterator[Block]:
    titles = [*map(_titled, (tr("transit"), tr("waiting"), tr("idle"))), _titled(tr("one link"), "GB/s")]
    rows = []
    for entry in entries:
        gb_s = entry.link_gb_s if (entry.link_mb or 0) >= _LEAST_LINK_MB else None
        figures = map(format_number, (entry.transit_us, entry.wait_us, entry.idle_us, gb_s))
        rows.append((entry, [*figures, _last_rank(entry)]))
    if rows:
        yield Heading(tr("The parts of one call"))
        yield _table([*titles, tr("last\nrank")], rows)


def _spreads(entries: Sequence[Entry]) -> Iterator[Block]:
    if rows := [(each, [format_number(each.median_us), format_number(each.longest_us)]) for each in entries]:
        yield Heading(tr("The typical call, and the longest one on any rank"))
        yield _table([_titled(tr("median")), _titled(tr("longest"))], rows)


def _beside_database(entries: Sequence[Entry]) -> Iterator[Block]:
    if rows := [(e, [*map(format_number, (e.mean_us, e.database_us, e.database_ratio))]) for e in entries]:
        yield Heading(tr("One call in the profile, and what the machine can do"))
        yield _table([_titled(tr("mean")), _titled("--db"), tr("times\nas long")], rows)


def _fused(entries: Sequence[Entry]) -> Iterator[Block]:
    first = [tr("kernel"), tr("calls")]
    if paired := [each for each in entries if each.wait_us is not None]:
        cells = [
            [_kernel(e), str(e.calls), *map(format_number, (e.shortest_us, e.wait_us, e.longest_us)), _last_rank(e)]
            for e in paired
        ]
        titles = map(_titled, (tr("shortest"), tr("waiting"), tr("longest")))
        yield Heading(tr("Fused kernels: one call with its computing, and the wait for the last rank"))
        yield Table([*first, *titles, tr("last\nrank")], cells, "<>>>>>")
    if others := [each for each in entries if each.wait_us is None]:
        cells = [
            [_kernel(e), str(e.calls), *map(format_number, (e.mean_us, e.median_us, e.longest_us, e.total_us / 1e3))]
            for e in others
        ]
        titles = map(_titled, (tr("mean"), tr("median"), tr("longest")))
        yield Heading(tr("Fused kernels, whose time includes computing and waiting"))
        yield Table([*first, *titles, _titled(tr("total"), "ms")], cells, "<>>>>>")


def _kernel(entry: Entry) -> str:
    """Names a fused kernel with its first two inputs, which hold the batch and the weights or the routing."""
    return " ".join(filter(None, [entry.operator, entry.dtype, *entry.shapes.split()[:2]]))


def _last_rank(entry: Entry) -> str:
    return "-" if entry.last_rank is None else str(entry.last_rank)


def _links(links: Sequence[Link]) -> Iterator[Block]:
    if len(links) > _MOST_LINKS_SHOWN:
        slowest = sorted(links, key=lambda link: (-link.lost_us, link.gb_s / link.like_gb_s if link.like_gb_s else 1))
        yield Heading(tr("The slowest {shown} of {count:,} links", shown=_MOST_LINKS_SHOWN, count=len(links)))
        yield _link_table(slowest[:_MOST_LINKS_SHOWN])
        yield Details(tr("Every link"), [_link_table(links)])
    elif links:
        yield Heading(tr("The links, while data moves on them"))
        yield _link_table(links)


def _link_table(links: Sequence[Link]) -> Table:
    header = [tr("from rank"), tr("to"), tr("transport"), "MB", "GB/s", _titled(tr("links like it"), "GB/s"), ""]
    cells = [
        [
            str(link.rank),
            peer_text(link),
            link.transport,
            *map(format_number, (link.megabytes, link.gb_s, link.like_gb_s)),
            tr("slow link") if link.slow else "",
        ]
        for link in links
    ]
    return Table(header, cells, "><<>>><", [place for place, link in enumerate(links) if link.slow])


def _warnings(profile: Profile) -> list[str]:
    kernels = name_kernels(profile.unknown, len(profile.ranks))
    text = tr("These kernels may be communication, but are not known and not counted: {kernels}.", kernels=kernels)
    return [text] if kernels else []


def _notes(profile: Profile) -> Iterator[str]:
    remarks: dict[Remark, str] = {
        "pooled_sizes": tr("the sizes vary, so calls between two powers of two share a row with their median size"),
        "size_from_links": tr("the profile records no group size, so it is taken from the links that a rank used"),
        "one_group": tr("the profile gives no group, so the ranks that ran it are taken as one"),
        "uneven_calls": tr("the ranks made different numbers of calls, so the times include waiting"),
        "uneven_shapes": tr("the ranks differ in their shapes, and a call has those of its largest rank"),
        "no_shapes": tr("the profile gives no shapes, so calls of different sizes may share a row"),
        "pooled_shapes": tr("the shapes vary, so calls between two powers of two share a row with their median shapes"),
    }
    yield from (labelled(comma_list(operators), remarks[remark]) for remark, operators in profile.remarks.items())
    yield from _missing_sizes(profile)
    if len(profile.ranks) == 1:
        yield tr("with one rank's profile, times include waiting for the other ranks")
    elif not all(each.whole_group for each in profile.spending):
        yield tr("only {ranks} are profiled, so times may include waiting for others", ranks=ranks_text(profile.ranks))
    if parts := name_kernels(profile.parts, len(profile.ranks)):
        yield tr("these are parts of the calls, and are not counted again: {kernels}", kernels=parts)
    if profile.database_device is not None:
        found = sum(entry.database_us is not None for entry in profile.entries)
        yield tr(
            "--db is of {device}, and covers the operator, size and group of {found} of the {count} rows",
            device=profile.database_device or "?",
            found=found,
            count=len(profile.entries),
        )


def _missing_sizes(profile: Profile) -> Iterator[str]:
    plain = [entry for entry in profile.entries if not entry.fused]
    unsized = [entry for entry in plain if entry.message_bytes is None]
    if any(entry.link_mb for entry in unsized):
        yield tr("* marks the bytes that one rank moved over its links, where the message size is not recorded")
    if uncounted := dict.fromkeys(entry.operator for entry in unsized if not has_sizes(entry.operator)):
        yield tr("no sizes for {names}: the profiler's count is not their message size", names=comma_list(uncounted))
    if any(has_sizes(entry.operator) and not entry.dtype for entry in unsized):
        if profile.level == "Level0":
            yield tr("Level0 does not record sizes and dtypes, so profile again at Level1")
        elif profile.level:
            yield tr(
                "this {level} profile has sizes and dtypes only in trace_view.json or the .db, so add one of those",
                level=profile.level,
            )
        else:
            yield tr("sizes and dtypes are only in trace_view.json or the .db, of a profile at Level1 or higher")
    if any(entry.num_devices is None for entry in plain):
        yield tr("group sizes are missing from this profile; give them with --devices")
        if any(entry.operator == "alltoall" for entry in unsized):
            yield tr("alltoall's sizes follow from the size of its group")
