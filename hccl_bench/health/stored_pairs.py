"""Judges results between pairs of hosts that exist already, by the same rules as live ranks."""

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from math import inf
from pathlib import Path

from hccl_bench.base.errors import UserError
from hccl_bench.base.units import format_size, plural
from hccl_bench.cases.case import Curve
from hccl_bench.health.finding_kinds import DOUBTS, blames_its_hosts
from hccl_bench.health.search.screening import judge_pairs
from hccl_bench.health.stored_diagnosis import read_diagnosis, unstored_run
from hccl_bench.health.switches import Switches, switches_of
from hccl_bench.health.verdict import Problem, Verdict, findings_in, judge, judge_examined
from hccl_bench.plan.env_axis import env_labels, env_values
from hccl_bench.store.datasets import open_datasets
from hccl_bench.store.diagnosis_record import Diagnosis, Finding, HostTests
from hccl_bench.store.evidence import hosts_of, sources
from hccl_bench.store.kinds import IMPORT
from hccl_bench.store.run_folder import NOT_REACHED, Dataset
from hccl_bench.store.run_record import RunRecord

Pair = tuple[str, str]
Times = dict[Pair, list[float]]  # microseconds; a try that failed is infinite


def diagnose_stored(
    paths: Sequence[Path],
    size: int | None,
    threshold: float | None,
    given: Switches | None,
    tell: Callable[[str], None],
) -> Verdict:
    """A single stored diagnosis gives its own verdict again, unless an option asks for a new judgement."""
    runs = open_datasets(paths)
    if len(runs) == 1 and runs[0].record.diagnosis and (size, threshold, given) == (None, None, None):
        return judge(runs)
    found = _pair_times(runs)
    if size and found and size not in (known := {each for sizes in found.values() for each in sizes}):
        listed = ", ".join(map(format_size, sorted(known)))
        raise UserError(f"{paths[0]}: no result between exactly two hosts at {format_size(size)}; it has {listed}")
    tables = [(curve, *_chosen_size(sizes, size)) for curve, sizes in found.items()]
    if not (tables := sorted((each for each in tables if each[2]), key=lambda each: (-len(each[2]), -each[1]))):
        raise UserError(
            f"{paths[0]}: no result between exactly two hosts; if the logs do not name their hosts, "
            "import them with --host-pattern '{host}_{host}.log'"
        )
    if len(backends := {row.backend for run in runs for row in run.rows}) > 1:
        raise UserError(f"the runs are of {' and '.join(sorted(backends))}, which cannot be compared; judge them apart")
    failures = [log for run in runs for log in run.record.failures]
    failed = {(min(log.hosts), max(log.hosts)): [inf] for log in failures if len(log.hosts) == 2}
    hosts = list(dict.fromkeys(host for run in runs for host in hosts_of(run)))
    stored = {name: host.switch for run in runs for name, host in read_diagnosis(run).hosts.items() if host.switch}
    switches = switches_of(hosts, given, [stored], lambda text: tell(f"warning: {text}"))
    judged = []
    for curve, size_bytes, times in tables:
        tell(f"judging {plural(len(times), 'pair')} of hosts by {curve.title()}, {format_size(size_bytes)}")
        # A pair that failed once and then worked was tried again. Wrong data is never made good.
        judged.append(judge_pairs(failed | times, size_bytes, threshold, switches))
    command = ["hccl-bench", *sys.argv[1:]]
    others = [log for log in failures if len(log.hosts) != 2]
    record = RunRecord(kind=IMPORT.name, command=command, failures=others)
    joined = unstored_run(_joined(judged, _own_faults(runs), hosts), record, paths[0])
    return judge_examined([findings_in(joined)], known=_open_doubts(runs))


def _open_doubts(runs: Iterable[Dataset]) -> list[Problem]:
    """Returns what kept a diagnosis from calling hosts good, and what the times of pairs cannot settle."""
    problems = (problem for run in runs if run.record.diagnosis for problem in judge([run]).problems)
    return [
        each
        for each in problems
        if each.kind in ("unchecked", "unfinished")
        or (each.kind == "untraced" and each.subject != "pairs")
        or (each.finding and each.state != "bad" and each.finding.stage in ("device", "host", "together"))
    ]


def _pair_times(runs: Sequence[Dataset]) -> dict[Curve, dict[int, Times]]:
    """Returns the times of each experiment, by size. A pair that gave wrong data at any size has only failed."""
    found: dict[Curve, dict[int, Times]] = {}
    wrong: set[Pair] = set()
    for row, _, hosts in (
        source for run in runs if run.traits.measurements or run.traits.probes for source in sources(run)
    ):
        if len(hosts) == 2 and row.status in ("ok", "wrong", "failed") and row.reason != NOT_REACHED:
            # An import labels repeats that are far apart with their logs.
            env = env_labels({name: (value,) for name, value in env_values(row.env).items() if name != "log"})[0]
            pair, curve = (min(hosts), max(hosts)), replace(row.curve, ranks=(), groups="one", env=env)
            found.setdefault(curve, {}).setdefault(row.size_bytes, {}).setdefault(pair, []).append(row.time_us or inf)
            wrong.update([pair] if row.status == "wrong" else ())
    for sizes in found.values():
        for times in sizes.values():
            times.update({pair: [inf] for pair in wrong})
    return found


def _chosen_size(sizes: dict[int, Times], wanted: int | None) -> tuple[int, Times]:
    """Returns the wanted size, or else the largest of those that the most pairs have."""
    size = wanted or max(sizes, key=lambda each: (len(sizes[each]), each))
    return size, sizes.get(size, {})


def _own_faults(runs: Iterable[Dataset]) -> list[Finding]:
    """Returns the faults of single hosts that the runs found, except those that the times of pairs show again."""
    findings = (
        finding
        for run in runs
        for finding in read_diagnosis(run).findings
        if blames_its_hosts(finding) or finding.hint in DOUBTS
    )
    return [
        each for each in findings if (each.kind, each.symptom, each.stage) != ("host", "slow", "pairs") or each.events
    ]


def _joined(judged: Sequence[Diagnosis], known: Sequence[Finding], hosts: Iterable[str]) -> Diagnosis:
    """Joins the judgements of several experiments. The links are those of the first, which has the most pairs."""
    tests = dict(judged[0].hosts)
    for name, own in (item for each in judged[1:] for item in each.hosts.items()):
        tests.setdefault(name, own)
    tests |= {host: HostTests(omitted={"pairs": "no_partner"}) for host in hosts if host not in tests}

    def distinct(findings: Iterable[Finding]) -> list[Finding]:
        """The ranks only stood for hosts, so they are left out."""
        first: dict[object, Finding] = {}
        for each in findings:
            first.setdefault((each.kind, each.symptom, each.hosts), each.model_copy(update={"ranks": ()}))
        return list(first.values())

    # The others number their ranks in another way, so the heat map would mark the wrong links as failed.
    def unmarked(findings: Iterable[Finding]) -> list[Finding]:
        return [each if each.ratio else each.model_copy(update={"links": ()}) for each in findings]

    later = (finding for each in judged[1:] for finding in each.findings)
    fabric = {(seen.symptom, seen.sets): seen for each in reversed(judged) for seen in each.fabric}
    changes = {
        "findings": distinct([*unmarked(known), *judged[0].findings, *unmarked(later)]),
        "remarks": distinct(remark for each in judged for remark in each.remarks),
        "fabric": list(fabric.values()),
    }
    return judged[0].model_copy(update=changes | {"hosts": tests})
