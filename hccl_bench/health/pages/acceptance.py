"""Lays out an acceptance as a document that can be sent to a vendor."""

import shlex
from collections.abc import Iterator
from typing import Any

from hccl_bench.cases.case import CURVE_FIELDS
from hccl_bench.documents.coverage_blocks import coverage_data, set_aside_blocks, set_aside_data, some_names
from hccl_bench.documents.document import (
    Block,
    Bullets,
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
from hccl_bench.documents.language import prose, tr
from hccl_bench.documents.run_blocks import cpu_notice, hosts_and_versions, provenance, repeating_command
from hccl_bench.documents.wording import count_cases, count_runs
from hccl_bench.faults.hardware_page import hardware_blocks, hardware_data
from hccl_bench.health.acceptance.judge import Acceptance, Verdict
from hccl_bench.health.acceptance.readings import Reading, severity, worst
from hccl_bench.health.pages import acceptance_hosts as hosts
from hccl_bench.health.pages import findings
from hccl_bench.health.pages.acceptance_readings import explanation, figures, limit_text, pass_or_fail, reading_title
from hccl_bench.health.pages.diagnosis import diagnosis_data, first_few, link_blocks
from hccl_bench.health.pages.host_states import and_list, host_gauges
from hccl_bench.store.datasets import rank_locations
from hccl_bench.timing.modes import host_bound

MAX_EXPLAINED, MAX_LISTED_READINGS = 20, 2000
_EXPECTED = ("absent", "untested", "few_hosts", "few_devices", "version")  # the problems that `expect` finds


def acceptance_document(acceptance: Acceptance) -> Document:
    description = acceptance.file.options.description
    failures = _failures(acceptance)
    blocks: list[Block] = [
        *([Paragraph(description)] if description else []),
        *cpu_notice(acceptance.runs),
        *hosts.host_blocks(acceptance),
        *_requirements(acceptance),
        *_what_failed(failures),
        *set_aside_blocks(acceptance.set_aside),
        *hardware_blocks(acceptance.runs, with_cards=True),
        *hosts_and_versions(acceptance.runs),
        *_diagnoses(acceptance, said=failures),
        *_repeating(acceptance),
    ]
    untested = any(host.outcome == "untested" for host in acceptance.hosts)
    doubts = untested or acceptance.findings or any(hosts.remarks(acceptance))
    tone: Tone = "bad" if not acceptance.passed else "unsure" if doubts else "good"
    checks, gauges = list(_checks(acceptance)), list(_gauges(acceptance))
    return Document(tr("Acceptance"), blocks, _verdict(acceptance), tone, checks, _data(acceptance), gauges)


def _gauges(acceptance: Acceptance) -> Iterator[Gauge]:
    yield from host_gauges(hosts.accepted_hosts(acceptance))
    meaning = "The share of its limit by which a requirement's worst measurement is better than the limit."
    for verdict in acceptance.verdicts:
        if margins := [each.margin for each in verdict.readings if each.margin is not None]:
            labels = {"requirement": str(verdict.number), "name": verdict.requirement.name}
            yield Gauge("requirement_margin_ratio", meaning, round(min(margins), 4), labels)


def _verdict(acceptance: Acceptance) -> str:
    sentences = [
        tr("{sentence}.", sentence=pass_or_fail(acceptance.passed)),
        _requirements_sentence(acceptance),
        hosts.hosts_sentence(acceptance),
    ]
    if wrong := acceptance.of_kind("wrong"):
        sentences.append(tr("{cases} gave wrong data.", cases=count_cases(len(wrong))))
    if logs := acceptance.of_kind("failed_log"):
        sentences.append(tr("No result was found in {logs}.", logs=some_names([log.subject for log in logs])))
    if acceptance.unreadable:
        sentences.append(tr("{runs} could not be read.", runs=count_runs(len(acceptance.unreadable))))
    if acceptance.of_kind(*_EXPECTED):
        sentences.append(tr("The cluster is not the one that the file expects."))
    if acceptance.of_kind("unfinished"):
        sentences.append(tr("The diagnosis did not finish."))
    if acceptance.of_kind("undiagnosed"):
        sentences.append(tr("--strict needs a diagnosis of every host."))
    if acceptance.findings:
        several = tr("The diagnosis found {count} problems.", count=acceptance.findings)
        sentences.append(several if acceptance.findings > 1 else tr("The diagnosis found a problem."))
    sentences += [hosts.coverage_sentence(acceptance), *hosts.remarks(acceptance)]
    if rows := sum(each.rows or 0 for each in acceptance.set_aside):
        sentences.append(tr("{cases} of a similar kind had to be set aside.", cases=count_cases(rows)))
    return prose(sentences)


def _requirements_sentence(acceptance: Acceptance) -> str:
    """Names the requirements that are not met."""
    total, missed = len(acceptance.verdicts), [verdict for verdict in acceptance.verdicts if not verdict.met]
    if total == 1:
        return tr("The requirement is not met.") if missed else tr("The requirement is met.")
    if not missed:
        return tr("All {total} requirements are met.", total=total)
    names = and_list(
        [f"{each.number} ({name})" if (name := each.requirement.name) else str(each.number) for each in missed]
    )
    if len(missed) == 1:
        return tr("Of {total} requirements, number {names} is not met.", total=total, names=names)
    return tr("Of {total} requirements, numbers {names} are not met.", total=total, names=names)


def _worst_by_limit(verdict: Verdict) -> list[Reading]:
    return [worst([each for each in verdict.readings if each.key == key]) for key in verdict.requirement.limits]


def _requirement_text(verdict: Verdict, reading: Reading) -> str:
    text = tr("{case}: {limit}", case=reading_title(reading), limit=limit_text(reading))
    if (count := len(verdict.readings) // len(verdict.requirement.limits)) > 1:
        text = tr("{requirement} (the worst of {count})", requirement=text, count=count)
    name = verdict.requirement.name
    return f"{verdict.number}. {name}: {text}" if name else f"{verdict.number}. {text}"


def _reading_table(rows: list[tuple[Reading, str]], last: str) -> Table:
    return Table(
        [tr("verdict"), tr("measured"), tr("95% interval"), tr("margin"), last],
        [[pass_or_fail(reading.outcome == "met"), *figures(reading), text] for reading, text in rows],
        "<>>><",
        [place for place, (reading, _) in enumerate(rows) if reading.outcome != "met"],
    )


def _requirements(acceptance: Acceptance) -> Iterator[Block]:
    failed_first = sorted(acceptance.verdicts, key=lambda verdict: verdict.met)
    rows = [(each, _requirement_text(verdict, each)) for verdict in failed_first for each in _worst_by_limit(verdict)]
    yield Heading(tr("Requirements"))
    yield _reading_table(rows, tr("requirement"))
    yield Paragraph(prose(_caveats(acceptance)), quiet=True)
    every = [(verdict, reading) for verdict in failed_first for reading in verdict.readings]
    if len(every) > len(rows):
        listed = sorted(every, key=lambda each: each[1].outcome == "met")[:MAX_LISTED_READINGS]
        rows = [(each, _reading_text(verdict, each, len(acceptance.runs) > 1)) for verdict, each in listed]
        summary = tr("Each measurement ({shown:,} of {total:,})", shown=len(listed), total=len(every))
        yield Details(summary, [_reading_table(rows, tr("requirement"))])


def _reading_text(verdict: Verdict, reading: Reading, name_run: bool) -> str:
    text = f"{verdict.number}. " + tr("{case}: {limit}", case=reading_title(reading), limit=limit_text(reading))
    return f"{text} ({reading.source.run.name})" if name_run and reading.source else text


def _caveats(acceptance: Acceptance) -> Iterator[str]:
    readings = [each for verdict in acceptance.verdicts for each in verdict.readings if each.value is not None]
    rows = [each.source.row for each in readings if each.source]
    yield tr("A requirement passes only if the whole interval meets its limit.")
    yield tr("A positive margin means that the result is better than its limit.")
    if any(reading.interval is None for reading in readings):
        yield tr("A row that has no interval is judged by its measured value.")
    if not all(row.checked for row in rows):
        yield tr("The data of some rows was not checked.")
    if any(map(host_bound, rows)):
        yield tr("Some times are the host's time to launch the calls, so the links may be faster.")


def _failures(acceptance: Acceptance) -> list[str]:
    said = [
        tr("Requirement {number}: {explanation}", number=verdict.number, explanation=text)
        for verdict in acceptance.verdicts
        for text in _explained(verdict)
    ]
    judged = {id(each.source.row) for verdict in acceptance.verdicts for each in verdict.readings if each.source}
    said += hosts.problem_lines([each for each in acceptance.problems if each.fatal and id(each.row) not in judged])
    return first_few(said)


def _what_failed(failures: list[str]) -> list[Block]:
    return [Heading(tr("What failed")), Bullets(failures)] if failures else []


def _explained(verdict: Verdict) -> list[str]:
    """Explains the worst reading of each kind of failure."""
    kinds: dict[tuple[str, str, str], Reading] = {}
    for reading in sorted(verdict.readings, key=severity):
        if reading.outcome != "met":
            kinds.setdefault((reading.outcome, reading.key, reading.gap.kind if reading.gap else ""), reading)
    return list(dict.fromkeys(map(explanation, kinds.values())))


def _diagnoses(acceptance: Acceptance, said: list[str]) -> Iterator[Block]:
    if not acceptance.diagnoses and not acceptance.of_kind("unfinished", "finding"):
        yield Paragraph(tr("No diagnosis was run, so single links were not examined."), quiet=True)
    for run, diagnosis in acceptance.diagnoses:
        locations = rank_locations(run)
        yield Heading(tr("Diagnosis of {run}", run=run.name) if len(acceptance.runs) > 1 else tr("Diagnosis"))
        if unsaid := [line for line in findings.verdict(diagnosis, locations) if line not in said]:
            yield Bullets(first_few(unsaid))
        yield from link_blocks(diagnosis, locations)


def _repeating(acceptance: Acceptance) -> Iterator[Block]:
    file, (first, *others) = acceptance.file, acceptance.runs
    if not others and first.record.requirements == file.text:
        command = repeating_command(first)
    else:
        command = [
            Paragraph(tr("These are stored results. This command measures the requirements again.")),
            Code(shlex.join(["hccl-bench", "accept", str(file.path)])),
        ]
    text: list[Block] = [Paragraph(tr("Save the requirements as {file}.", file=file.path)), Code(file.text.strip())]
    yield Details(tr("How to repeat this"), [*text, *command], open=True)


def _checks(acceptance: Acceptance) -> Iterator[Check]:
    """Yields the test cases for JUnit. At least one fails exactly when the verdict is FAIL."""
    for verdict in acceptance.verdicts:
        requirement = verdict.requirement
        name = f"requirement {verdict.number}: {requirement.name or ', '.join(requirement.collectives)}"
        said = _explained(verdict) or map(explanation, _worst_by_limit(verdict))
        yield Check(name, "passed" if verdict.met else "failed", " ".join(said))
    for host in acceptance.hosts:
        reasons = hosts.host_reasons(host) or map(explanation, filter(None, [host.weakest]))
        yield Check(f"host {host.name}", "skipped" if host.outcome == "untested" else host.outcome, " ".join(reasons))

    def lines(*kinds: str) -> list[str]:
        return hosts.problem_lines(acceptance.of_kind(*kinds))[:MAX_EXPLAINED]

    yield _check("no data is wrong", lines("wrong"))
    yield _check("the evidence is whole", lines("failed_log") + [each.detail for each in acceptance.unreadable])
    if acceptance.file.expect.model_fields_set:
        yield _check("the cluster is as expected", lines(*_EXPECTED))
    problems = acceptance.of_kind("finding", "unfinished", "undiagnosed")
    texts = [text for run, each in acceptance.diagnoses for text in findings.verdict(each, rank_locations(run))]
    texts = list(dict.fromkeys(texts + hosts.problem_lines(problems)))
    if any(problem.fatal for problem in problems):
        yield Check("diagnosis", "failed", " ".join(first_few(texts)))
    else:
        yield Check("diagnosis", "passed" if texts and not problems else "skipped", " ".join(first_few(texts)))


def _check(name: str, objections: list[str]) -> Check:
    return Check(name, "failed" if objections else "passed", " ".join(objections))


def _reading_data(reading: Reading) -> dict[str, Any]:
    low, high = reading.interval or (None, None)
    return {name: getattr(reading.case, name) for name in (*CURVE_FIELDS, "size_bytes")} | {
        "host": reading.host or None,
        "run": reading.source and reading.source.run.name,
        "key": reading.key,
        "limit": reading.limit,
        "value": reading.value,
        "low": low,
        "high": high,
        "margin": None if reading.margin is None else round(reading.margin, 4),
        "outcome": reading.outcome,
        "reason": "" if reading.outcome == "met" else explanation(reading),
    }


def _data(acceptance: Acceptance) -> dict[str, Any]:
    return {
        "passed": acceptance.passed,
        "verdict": _verdict(acceptance),
        "requirements": [
            {
                "number": verdict.number,
                "name": verdict.requirement.name,
                "passed": verdict.met,
                "outcome": worst(verdict.readings).outcome,
                "readings": list(map(_reading_data, verdict.readings)),
            }
            for verdict in acceptance.verdicts
        ],
        "hosts": {host.name: host.outcome == "passed" for host in acceptance.hosts if host.outcome != "untested"},
        "host_verdicts": list(map(hosts.host_data, acceptance.hosts)),
        "coverage": coverage_data(acceptance.coverage),
        "set_aside": set_aside_data(acceptance.set_aside),
        "differences": {each.name: each.hosts for each in acceptance.differences},
        "problems": [
            {"kind": each.kind, "hosts": list(each.hosts), "fails": each.fatal, "reason": hosts.problem_text(each)}
            for each in acceptance.problems
        ],
        "wrong": [{"case": each.row.title(), "reason": each.row.reason} for each in acceptance.problems if each.row],
        "hardware": hardware_data(acceptance.runs),
        "diagnoses": [diagnosis_data(run) for run, _ in acceptance.diagnoses],
        "runs": [{"folder": str(run.path), **provenance(run)} for run in acceptance.runs],
    }
