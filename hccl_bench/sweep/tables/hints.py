"""The section 'Is this normal?': what an Ascend curve can be compared with. These are hints, and never a verdict."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import inf

from hccl_bench.base.units import format_number, format_size
from hccl_bench.cases.result import Measurement, Result, by_curve, timed_and_right
from hccl_bench.documents.document import Block, Bullets, Heading, Paragraph, Table
from hccl_bench.documents.language import prose, tr
from hccl_bench.documents.text import columns, wrap
from hccl_bench.hardware.devices import is_ascend_name
from hccl_bench.hardware.expectations import (
    Published,
    ceiling_gb_s,
    family_of,
    has_usual_tiers,
    published_for,
    size_gap,
)
from hccl_bench.hardware.topology import Topology
from hccl_bench.operations.collectives import COLLECTIVES
from hccl_bench.timing.estimate import intervals_apart
from hccl_bench.timing.modes import host_bound

RISING_GAIN = 0.10  # over the last doubling of the size
LARGE_BYTES = 16 << 20  # below this, the time is mostly latency, and says little about the links
_PUBLISHED_SPAN = 4  # a curve must come within this factor of a published figure's size
_LIKE_SIZES = 2  # and within this factor to be compared with it
FAR_BELOW = 0.75  # of a published figure; healthy machines and methods differ by less


@dataclass(frozen=True)
class Hint:
    peak: Measurement
    ceiling_gb_s: float | None
    published: Published | None
    share_of_published: float | None  # of the row whose size is nearest to that figure's
    rising: bool | None  # None: the curve does not span a doubling, or is too noisy to tell
    tests_links: bool  # whether the curve has large messages, and the host did not hold its peak back


def hints(rows: Sequence[Result], topology: Topology | None) -> Iterator[Hint]:
    """Yields a hint for each curve, unless a case went wrong. `topology` is the run's own, where that is known."""
    if any(row.status in ("failed", "wrong") for row in rows):
        return
    ascend = [row for row in timed_and_right(rows) if is_ascend_name(row.device) and row.busbw_gb_s]
    for curve in by_curve([row for row in ascend if row.collective in COLLECTIVES]):
        peak = max(curve, key=lambda row: row.algbw_gb_s)
        ceiling = published = None
        if peak.skew == "even":  # uneven splits load some links more than others
            ceiling = ceiling_gb_s(peak, topology)
            published = published_for(curve[-1]) if has_usual_tiers(peak.device, topology) else None
        largest = curve[-1].size_bytes
        if published and largest * _PUBLISHED_SPAN < published.size_bytes:
            published = None
        share = _share_of(published, curve) if published else None
        tests_links = largest >= LARGE_BYTES and not host_bound(peak)
        yield Hint(peak, ceiling, published, share, _still_rising(curve), tests_links)


def _share_of(published: Published, curve: list[Measurement]) -> float | None:
    nearest = min(curve, key=lambda row: size_gap(row.size_bytes, published))
    if size_gap(nearest.size_bytes, published) > _LIKE_SIZES or not nearest.busbw_gb_s:
        return None
    return nearest.busbw_gb_s / published.busbw_gb_s[nearest.num_devices]


def _still_rising(curve: list[Measurement]) -> bool | None:
    last = curve[-1]
    before = next((row for row in reversed(curve) if 2 * row.size_bytes <= last.size_bytes), None)
    if before is None:
        return None
    gain = last.algbw_gb_s / before.algbw_gb_s - 1
    return None if gain > RISING_GAIN and not intervals_apart(gain, last, before) else gain > RISING_GAIN


def meaning_of_ok() -> str:
    return tr("'ok' means that no wrong data was found, not that the speed is good.")


def hint_lines(named: Sequence[tuple[str, Hint]]) -> list[str]:
    """Returns the terminal's hints: a row for each curve, and only the notes on which a user can act."""
    named = [(name, hint) for name, hint in named if hint.tests_links and (hint.ceiling_gb_s or hint.published)]
    if not named:
        return []
    found = [hint for _, hint in named]
    table = {
        "Is this normal? (bus GB/s)": [name for name, _ in named],
        "peak": [format_number(hint.peak.busbw_gb_s) + ("+" if hint.rising else "") for hint in found],
        "ceiling": list(map(_ceiling, found)),
        "published": list(map(_figure, found)),
    }
    table = {title: cells for title, cells in table.items() if set(cells) != {"-"}}
    notes = ["+ is still rising: larger sizes (-e) give a higher peak."] if any(hint.rising for hint in found) else []
    if "published" in table:
        notes.append("The published figures are third parties'. A report's page gives their sources and methods.")
    lines = columns(list(table), zip(*table.values(), strict=True), "<".ljust(len(table), ">"))
    return lines + wrap(" ".join(notes + _above_ceiling(found) + _far_below(named)), hang="")


def hint_blocks(named: Sequence[tuple[str, Hint]]) -> list[Block]:
    """Returns a page's hints. Each comes with the name of its curve."""
    named = [(name, hint) for name, hint in named if hint.tests_links]
    if not named:
        return []
    sources = list(dict.fromkeys(_source(hint.published) for _, hint in named if hint.published))
    shown = {
        tr("curve"): [name for name, _ in named],
        tr("peak"): [format_number(hint.peak.busbw_gb_s) for _, hint in named],
        tr("ceiling"): [_ceiling(hint) for _, hint in named],
        tr("published"): [_published(hint, sources) for _, hint in named],
        tr("still rising"): [
            "-" if hint.rising is None else tr("yes") if hint.rising else tr("no") for _, hint in named
        ],
    }
    shown = {title: cells for title, cells in shown.items() if set(cells) != {"-"}}
    table = Table(list(shown), list(zip(*shown.values(), strict=True)), "<".ljust(len(shown), ">"))
    notes = [*_far_below(named), *_notes([hint for _, hint in named])]
    notes += [f"[{number}] {text}" for number, text in enumerate(sources, 1)]
    return [
        Heading(tr("Is this normal?")),
        Paragraph(
            tr("The figures are bus bandwidth in GB/s. They are only hints, and do not decide pass or fail."),
            quiet=True,
        ),
        table,
        Bullets(notes),
    ]


def _ceiling(hint: Hint) -> str:
    if not hint.ceiling_gb_s or not hint.peak.busbw_gb_s:
        return "-"
    return f"{hint.ceiling_gb_s:.3g} ({hint.peak.busbw_gb_s / hint.ceiling_gb_s:.0%})"


def _figure(hint: Hint) -> str:
    if not hint.published:
        return "-"
    share = f" ({hint.share_of_published:.0%})" if hint.share_of_published else ""
    return f"{hint.published.busbw_gb_s[hint.peak.num_devices]:g}{share}"


def _published(hint: Hint, sources: list[str]) -> str:
    if not hint.published:
        return "-"
    return f"{_figure(hint)} [{sources.index(_source(hint.published)) + 1}]"


def _source(published: Published) -> str:
    conditions = " ".join(filter(None, [format_size(published.size_bytes), published.dtype]))
    text = tr(
        "A third party measured this on an {family} at {conditions} ({origin}).",
        family=published.family,
        conditions=conditions,
        origin=published.origin,
    )
    method = {
        "hccl_test": tr("They used hccl_test."),
        "events_around_run": tr("They timed a run of calls between two device events."),
        "events_around_call": tr("They timed each call between two device events. They give no size, so we assume it."),
        "events_in_turns": tr("They timed each call between two device events, in turns with another collective."),
        "host_clock": tr("They timed each call by the host's clock, which reads a little longer than our timing."),
    }[published.method]
    small = tr("Small messages took about {us} us.", us=published.small_us) if published.small_us else ""
    return prose([text, method, small])


def _notes(found: list[Hint]) -> list[str]:
    families = {family_of(hint.peak.device) for hint in found if hint.ceiling_gb_s}
    notes = []
    if families:
        notes.append(
            tr("The ceiling comes from msmodeling's nominal link speeds. The percentage is the peak's share of it.")
        )
    if "A2" in families:
        notes.append(tr("On an A2's HCCS mesh, N ranks use only N - 1 links, so a small group has a low ceiling."))
    if "A3" in families:
        notes.append(tr("On an A3, traffic between the two dies of a module does not count against HCCS's ceiling."))
    if any(hint.share_of_published for hint in found):
        notes.append(tr("The percentage beside a published figure is this run's share of it, at about the same size."))
    notes += _above_ceiling(found)
    if any(hint.rising for hint in found):
        notes.append(tr("Where bandwidth was still rising at the last size, larger sizes (-e) give a higher peak."))
    return notes


def _above_ceiling(found: list[Hint]) -> list[str]:
    def possible(hint: Hint) -> float:
        """On an A3, a collective can also pass data on through the other die, and so use two links at once."""
        return (hint.ceiling_gb_s or inf) * (2 if family_of(hint.peak.device) == "A3" else 1)

    if any((hint.peak.busbw_gb_s or 0) > possible(hint) for hint in found):
        return [tr("A share above 100% can mean that these hosts are not wired like the named device.")]
    return []


def _far_below(named: Sequence[tuple[str, Hint]]) -> list[str]:
    names = [name for name, hint in named if hint.share_of_published and hint.share_of_published < FAR_BELOW]
    advice = tr(
        "Far below the published figure: {curves}. Look for a slow device or link with 'hccl-bench diagnose'.",
        curves=tr("; ").join(names),
    )
    return [advice] if names else []
