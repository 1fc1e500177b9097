"""A plan on one screen: what a user needs to know before booking the machines."""

import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from hccl_bench.base.errors import printable
from hccl_bench.base.units import format_size, plural
from hccl_bench.cases.case import tier_title
from hccl_bench.cases.result import Result
from hccl_bench.documents.document import Block, Bullets, Code, Document, Facts, Paragraph, Table
from hccl_bench.documents.text import WIDTH
from hccl_bench.documents.wording import size_span, skip_counts
from hccl_bench.hardware.topology import format_grid
from hccl_bench.plan.limits import memory_needed
from hccl_bench.plan.plan import Plan
from hccl_bench.sweep.tables.curve import tier_notes
from hccl_bench.sweep.tables.terminal import tally

_MOST_LISTED = 8


@dataclass(frozen=True)
class Booking:
    """What a plan asks of the machines."""

    machine: str
    hosts: int
    ranks_per_host: int
    ranks: int
    super_pods: int
    free_bytes: int
    seconds: float
    database: Path | None
    database_rows: int

    @property
    def assumption(self) -> str:
        hosts = plural(self.hosts, "host")
        if self.ranks != self.hosts * self.ranks_per_host:
            ranks = f"{hosts} with {plural(self.ranks, 'rank')} in all"
        else:
            ranks = f"{hosts} with {plural(self.ranks_per_host, 'rank')}{' each' if self.hosts > 1 else ''}"
        pods = f", in {plural(self.super_pods, 'super-pod')}" if self.super_pods > 1 else ""
        return f"assuming {self.machine}, with {format_size(self.free_bytes)} of memory free; {ranks}{pods}"


def dry_run_document(plan: Plan, booking: Booking, arguments: Sequence[str]) -> Document:
    """Summarises a plan. `arguments` are those of the real run, after the program's name."""
    planned = [row for row in plan.rows if row.status == "planned"]
    skipped = [row for row in plan.rows if row.status == "skipped"]
    other_hosts = "" if plan.options.rank_table else "--hosts N or "
    blocks: list[Block] = [
        Paragraph(f"Dry run, {booking.assumption}. Use {other_hosts}--config DEVICE for another cluster.")
    ]
    if planned:
        blocks.append(_case_table(plan, planned))
    if skipped:
        blocks.append(Bullets([f"{count:,} skipped: {reason}" for count, reason in skip_counts(skipped)]))
    if planned:
        blocks += [_needs(plan, planned, booking), *_launch_lines(booking, arguments)]
    return Document("Dry run", blocks, verdict=tally(plan.rows))


def _case_table(plan: Plan, planned: list[Result]) -> Table:
    counts = Counter((row.collective, row.topology_tier) for row in planned)
    tiers = sorted({tier for _, tier in counts}, key=lambda tier: -1 if tier is None else tier)

    def title(tier: int | None) -> str:
        names = dict.fromkeys(row.tier_name for row in planned if row.topology_tier == tier)
        return "one device" if tier is None else tier_title(tier, ", ".join(names))

    def groups(tier: int | None) -> str:
        sizes = sorted({row.num_devices for row in planned if row.topology_tier == tier})
        return ",".join(map(str, sizes)) if len(sizes) <= _MOST_LISTED else f"{sizes[0]} to {sizes[-1]}"

    names = dict.fromkeys(row.collective for row in planned)
    cells = [[name, *(f"{counts[name, tier]:,}" for tier in tiers)] for name in names]
    cells.append(["group sizes", *map(groups, tiers)])
    return Table(["planned cases", *map(title, tiers)], cells, "<".ljust(len(tiers) + 1, ">"))


def _listed(values: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(values))
    return ", ".join(distinct) if len(distinct) <= _MOST_LISTED else plural(len(distinct), "dtype")


def _needs(plan: Plan, planned: list[Result], booking: Booking) -> Facts:
    sizes = size_span(min(row.size_bytes for row in planned), max(row.size_bytes for row in planned))
    refining = ", and more for the sizes that --refine adds" if plan.options.refine else ""
    timings = _listed(row.timing for row in planned)
    facts = {
        "Tiers": " ".join(tier_notes(planned)),
        "Cases": f"{_listed(row.dtype for row in planned)}; buffers of {sizes}; {timings} timing",
        "Grid": format_grid(plan.topology.grid),
        "Memory": f"up to {format_size(_memory_needed(plan, planned))} of buffers on a rank",
        "Duration": f"roughly {rough_duration(booking.seconds)}{refining}",
        "Database": _database(booking),
    }
    if booking.hosts == 1 and not plan.options.grid:  # a device's grid describes the largest cluster of its kind
        del facts["Grid"]
    return Facts({name: text for name, text in facts.items() if text})


def _memory_needed(plan: Plan, planned: list[Result]) -> int:
    largest = {row.curve: row for row in sorted(planned, key=lambda row: row.size_bytes)}
    workloads = (plan.workload(row.case) for row in largest.values())
    return max(memory_needed(each, plan.family) for each in workloads)


def rough_duration(seconds: float) -> str:
    if seconds < 100:
        return plural(max(round(seconds), 1), "second")
    return plural(round(seconds / 60), "minute") if seconds < 100 * 60 else f"{seconds / 3600:,.1f} hours"


def _database(booking: Booking) -> str:
    if not booking.database or not booking.database_rows:
        return "no row will be added to the database"
    unknown = [word for word in ("DEVICE", "VERSION") if {word, f"v{word}"} & set(booking.database.parts)]
    detected = f" (the run detects {' and '.join(unknown)})" if unknown else ""
    return f"{plural(booking.database_rows, 'row')} go to {booking.database}{detected}"


def _launch_lines(booking: Booking, arguments: Sequence[str]) -> list[Block]:
    quoted = [printable(shlex.quote(word)) for word in arguments]
    hosts, per_host = booking.hosts, booking.ranks_per_host
    if hosts == 1:
        return [Paragraph("One host needs no launcher:"), Code("\n".join(_continued(["hccl-bench", *quoted])))]
    if booking.ranks != hosts * per_host:
        command = ["hccl-bench", *quoted, "--hostfile", "HOSTFILE", "--ssh"]
        lead_in = "The hosts have different numbers of ranks, so start this, with their slots in HOSTFILE:"
        return [Paragraph(lead_in), Code("\n".join(_continued(command)))]
    meeting = f"--nnodes {hosts} --node-rank HOST_NUMBER --master-addr FIRST_HOST"
    has_count = any(word.startswith(("-p", "--npus", "--device-ids")) for word in quoted)
    by_host = quoted if has_count else [*quoted, "-p", str(per_host)]
    remote = [shlex.quote(word).replace("%", "%%") for word in by_host]  # pdsh and a second shell read them
    commands = (
        ["hccl-bench", *by_host, "--hostfile", "HOSTFILE", "--ssh"],
        [*f"torchrun {meeting} --nproc-per-node {per_host} -m hccl_bench".split(), *quoted],
        [*f"mpirun -hostfile HOSTFILE -n {booking.ranks} hccl-bench".split(), *quoted],
        [*f"srun --nodes {hosts} --ntasks-per-node {per_host} hccl-bench".split(), *quoted],
        [*f"pdsh -S -f {hosts} -w ^HOSTFILE hccl-bench".split(), *remote, "--hostfile", "HOSTFILE"],
        ["hccl-bench", *by_host, "--per-host"],
    )
    lead_in = (
        "Start it with one of these (torchrun on every host, numbered from 0; "
        "the last in every pod of an AscendJob, a Volcano job or ModelArts):"
    )
    return [Paragraph(lead_in), Code("\n".join(line for words in commands for line in _continued(words)))]


def _continued(words: list[str]) -> list[str]:
    """Breaks a command into lines that can be pasted. An option stays beside its value."""
    pieces: list[str] = []
    for previous, word in zip(["", *words], words, strict=False):
        if previous.startswith("-") and not word.startswith("-"):
            pieces[-1] += f" {word}"
        else:
            pieces.append(word)
    lines = [pieces[0]]
    for piece in pieces[1:]:
        if len(f"  {lines[-1]} {piece} \\") > WIDTH:
            lines[-1] += " \\"
            lines.append(f"    {piece}")
        else:
            lines[-1] += f" {piece}"
    return lines
