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
    Outcome,
    Paragraph,
    Table,
    Tone,
)
from hccl_bench.documents.language import prose, tr
from hccl_bench.documents.run_blocks import cpu_notice, hosts_and_versions, provenance, repeating_command
from hccl_bench.documents.wording import count_cases, count_runs
from hccl_bench.faults.hardware_page import hardware_blocks, hardware_data
from hccl_bench.health.acceptance.judge import Acceptance, RequirementResult
from hccl_bench.health.acceptance.readings import Reading, severity, worst
from hccl_bench.health.acceptance.requirements import RequirementsFile
from hccl_bench.health.pages import acceptance_hosts as hosts
from hccl_bench.health.pages.acceptance_readings import explanation, figures, limit_text, pass_or_fail, reading_title
from hccl_bench.health.pages.diagnosis import diagnosis_data
from hccl_bench.health.pages.handover import handover_blocks, handover_data
from hccl_bench.health.pages.hosts import Reasons, and_list, hardware_checks, host_gauges, hosts_data
from hccl_bench.health.pages.links import link_blocks
from hccl_bench.health.pages.reasons import diagnosis_sentences, first_few, problem_lines, problem_text
from hccl_bench.health.verdict import Examined, ProblemKind, Verdict, judge_examined
from hccl_bench.soak.page import format_duration, has_soak_log, soak_blocks, soak_document
from hccl_bench.timing.modes import host_bound

MAX_EXPLAINED, MAX_LISTED_READINGS = 20, 2000
_EXPECTED: tuple[ProblemKind, ...] = (
    "absent", "untested", "few_hosts", "few_devices", "version", "ports_down", "ports_unread",
)  # fmt: skip
_LINKS: tuple[ProblemKind, ...] = ("slow_links", "no_links", "no_load_test")
_SOAK: tuple[ProblemKind, ...] = ("soak_wrong", "soak_fault", "soak_short")
_DIAGNOSED: tuple[ProblemKind, ...] = ("finding", "unfinished", "no_partner", "untraced", "undiagnosed")


def acceptance_document(acceptance: Acceptance) -> Document:
    description, verdict = acceptance.file.options.description, acceptance.verdict
    failures = _failures(acceptance)
    diagnoses = [judge_examined([each]) for each in verdict.examined if _has_diagnosis(each)]
    unsaid = [first_few([line for line in diagnosis_sentences(each) if line not in failures]) for each in diagnoses]
    blocks: list[Block] = [
        *([Paragraph(description)] if description else []),
        *cpu_notice(acceptance.runs),
        *hosts.host_blocks(acceptance, said={*failures, *(line for lines in unsaid for line in lines)}),
        *_requirements(acceptance),
        *_what_failed(failures),
        *handover_blocks(verdict),
        *set_aside_blocks(acceptance.set_aside),
        *hardware_blocks(acceptance.runs, with_cards=True),
        *hosts_and_versions(acceptance.runs),
        *_diagnoses(acceptance, diagnoses, unsaid),
        *(block for run in acceptance.runs for block in soak_blocks(run)),
        *_repeating(acceptance),
    ]
    doubts = verdict.problems or any(hosts.remarks(acceptance))
    tone: Tone = "bad" if not acceptance.passed else "unsure" if doubts else "good"
    checks, gauges, data = list(_checks(acceptance)), list(_gauges(acceptance)), _data(acceptance, diagnoses)
    return Document(tr("Acceptance"), blocks, _verdict(acceptance), tone, checks, data, gauges)


def _has_diagnosis(examined: Examined) -> bool:
    return bool(examined.run.record.diagnosis or examined.findings)


def _gauges(acceptance: Acceptance) -> Iterator[Gauge]:
    yield from host_gauges(acceptance.verdict)
    meaning = "The share of its limit by which a requirement's worst measurement is better than the limit."
    for result in acceptance.results:
        if margins := [each.margin for each in result.readings if each.margin is not None]:
            labels = {"requirement": str(result.number), "name": result.requirement.name}
            yield Gauge("requirement_margin_ratio", meaning, round(min(margins), 4), labels)


def _verdict(acceptance: Acceptance) -> str:
    verdict = acceptance.verdict
    sentences = [
        tr("{sentence}.", sentence=pass_or_fail(acceptance.passed)),
        _requirements_sentence(acceptance),
        hosts.hosts_sentence(acceptance),
        *(_also_passed(acceptance.file) if acceptance.passed else ()),
    ]
    if wrong := verdict.of_kind("wrong"):
        sentences.append(tr("{cases} gave wrong data.", cases=count_cases(len(wrong))))
    if logs := verdict.of_kind("failed_log"):
        sentences.append(tr("No result was found in {logs}.", logs=some_names([log.subject for log in logs])))
    if unreadable := verdict.of_kind("unreadable"):
        sentences.append(tr("{runs} could not be read.", runs=count_runs(len(unreadable))))
    if verdict.of_kind(*_LINKS):
        sentences.append(tr("The limits for the links are not met."))
    if verdict.of_kind(*_SOAK):
        sentences.append(tr("The soak was not passed."))
    if verdict.of_kind(*_EXPECTED):
        sentences.append(tr("The cluster is not the one that the file expects."))
    if verdict.of_kind("unfinished"):
        sentences.append(tr("The diagnosis did not finish."))
    if verdict.of_kind("undiagnosed"):
        sentences.append(tr("--strict needs a diagnosis of every host."))
    if count := len(verdict.findings):
        several = tr("The diagnosis found {count} problems.", count=count)
        sentences.append(several if count > 1 else tr("The diagnosis found a problem."))
    sentences += [hosts.coverage_sentence(acceptance), *hosts.remarks(acceptance)]
    if rows := sum(each.rows or 0 for each in acceptance.set_aside):
        sentences.append(tr("{cases} of a similar kind had to be set aside.", cases=count_cases(rows)))
    return prose(sentences)


def _also_passed(file: RequirementsFile) -> Iterator[str]:
    """Says what a pass covers beyond the list of requirements, for whoever signs the page."""
    if file.links.min_gb_s:
        yield tr("Each link reaches at least {limit:g} GB/s.", limit=file.links.min_gb_s)
    if file.expect.roce:
        yield tr("Every RoCE port is up.")
    if file.expect.versions:
        yield tr("The versions are as the file expects: {names}.", names=and_list(list(file.expect.versions)))
    if file.soak:
        yield tr("The soak of {time} was passed.", time=format_duration(file.soak))


def _requirements_sentence(acceptance: Acceptance) -> str:
    """Names the requirements that are not met."""
    total, missed = len(acceptance.results), [result for result in acceptance.results if not result.met]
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


def _worst_by_limit(result: RequirementResult) -> list[Reading]:
    by_limit = ([each for each in result.readings if each.key == key] for key in result.requirement.limits)
    return [worst(readings) for readings in by_limit if readings]


def _requirement_text(result: RequirementResult, reading: Reading) -> str:
    text = tr("{case}: {limit}", case=reading_title(reading), limit=limit_text(reading))
    if (count := sum(each.key == reading.key for each in result.readings)) > 1:
        text = tr("{requirement} (the worst of {count})", requirement=text, count=count)
    name = result.requirement.name
    return f"{result.number}. {name}: {text}" if name else f"{result.number}. {text}"


def _reading_table(rows: list[tuple[Reading, str]], last: str) -> Table:
    return Table(
        [tr("verdict"), tr("measured"), tr("95% interval"), tr("margin"), last],
        [[pass_or_fail(reading.outcome == "met"), *figures(reading), text] for reading, text in rows],
        "<>>><",
        [place for place, (reading, _) in enumerate(rows) if reading.outcome != "met"],
    )


def _requirements(acceptance: Acceptance) -> Iterator[Block]:
    failed_first = sorted(acceptance.results, key=lambda result: result.met)
    rows = [(each, _requirement_text(result, each)) for result in failed_first for each in _worst_by_limit(result)]
    yield Heading(tr("Requirements"))
    yield _reading_table(rows, tr("requirement"))
    yield Paragraph(prose(_caveats(acceptance)), quiet=True)
    every = [(result, reading) for result in failed_first for reading in result.readings]
    if len(every) > len(rows):
        listed = sorted(every, key=lambda each: each[1].outcome == "met")[:MAX_LISTED_READINGS]
        rows = [(each, _reading_text(result, each, len(acceptance.runs) > 1)) for result, each in listed]
        summary = tr("Each measurement ({shown:,} of {total:,})", shown=len(listed), total=len(every))
        yield Details(summary, [_reading_table(rows, tr("requirement"))])


def _reading_text(result: RequirementResult, reading: Reading, name_run: bool) -> str:
    text = f"{result.number}. " + tr("{case}: {limit}", case=reading_title(reading), limit=limit_text(reading))
    return f"{text} ({reading.source.run.name})" if name_run and reading.source else text


def _caveats(acceptance: Acceptance) -> Iterator[str]:
    readings = [each for result in acceptance.results for each in result.readings if each.value is not None]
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
        tr("Requirement {number}: {explanation}", number=result.number, explanation=text)
        for result in acceptance.results
        for text in _explained(result)
    ]
    judged = {id(each.source.row) for result in acceptance.results for each in result.readings if each.source}
    fatal = [each for each in acceptance.verdict.problems if each.fatal and not each.reading]
    said += problem_lines(each for each in fatal if id(each.row) not in judged and each.kind != "unreadable")
    return first_few(said)


def _what_failed(failures: list[str]) -> list[Block]:
    return [Heading(tr("What failed")), Bullets(failures)] if failures else []


def _explained(result: RequirementResult) -> list[str]:
    """Explains the worst reading of each kind of failure."""
    kinds: dict[tuple[str, str, str], Reading] = {}
    for reading in sorted(result.readings, key=severity):
        if reading.outcome != "met":
            kinds.setdefault((reading.outcome, reading.key, reading.gap.kind if reading.gap else ""), reading)
    return list(dict.fromkeys(map(explanation, kinds.values())))


def _diagnoses(acceptance: Acceptance, diagnoses: list[Verdict], sentences: list[list[str]]) -> Iterator[Block]:
    if not diagnoses and not acceptance.verdict.of_kind("unfinished"):
        yield Paragraph(tr("No diagnosis was run, so single links were not examined."), quiet=True)
    for diagnosis, lines in zip(diagnoses, sentences, strict=True):
        (examined,) = diagnosis.examined
        name = examined.run.name
        yield Heading(tr("Diagnosis of {run}", run=name) if len(acceptance.runs) > 1 else tr("Diagnosis"))
        yield from [Bullets(lines)] if lines else []
        yield from link_blocks(examined)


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
    for result in acceptance.results:
        requirement = result.requirement
        name = f"requirement {result.number}: {requirement.name or ', '.join(requirement.collectives)}"
        said = _explained(result) or map(explanation, _worst_by_limit(result))
        yield Check(name, "passed" if result.met else "failed", " ".join(said))
    verdict, reasons = acceptance.verdict, Reasons()
    for host in verdict.hosts:
        texts = reasons.of(host) or [explanation(worst(host.readings))]
        failed = any(problem.fatal for problem in host.problems)
        outcome: Outcome = "failed" if failed else "passed" if host.state == "good" else "skipped"
        yield Check(f"host {host.name}", outcome, " ".join(texts))

    def lines(*kinds: ProblemKind) -> list[str]:
        return problem_lines(verdict.of_kind(*kinds))[:MAX_EXPLAINED]

    yield _check("no data is wrong", lines("wrong"))
    yield _check("the evidence is whole", lines("failed_log", "unreadable"))
    if acceptance.file.expect.model_fields_set:
        yield _check("the cluster is as expected", lines(*_EXPECTED))
    if acceptance.file.links.model_fields_set:
        yield _check("the links meet their limits", lines(*_LINKS))
    if acceptance.file.soak or verdict.of_kind(*_SOAK):
        yield _check("the soak", lines(*_SOAK))
    yield from hardware_checks(verdict)
    problems = verdict.of_kind(*_DIAGNOSED)
    texts = problem_lines(problems) or diagnosis_sentences(verdict)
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


def _data(acceptance: Acceptance, diagnoses: list[Verdict]) -> dict[str, Any]:
    verdict = acceptance.verdict
    judged = [host for host in verdict.hosts if host.outcome != "untested" or any(p.fatal for p in host.problems)]
    return {
        "passed": acceptance.passed,
        "verdict": _verdict(acceptance),
        "requirements": [
            {
                "number": result.number,
                "name": result.requirement.name,
                "passed": result.met,
                "outcome": worst(result.readings).outcome,
                "readings": list(map(_reading_data, result.readings)),
            }
            for result in acceptance.results
        ],
        "hosts": {host.name: host.outcome == "passed" for host in judged},
        "host_verdicts": list(hosts.hosts_data(acceptance)),
        "host_states": hosts_data(verdict),
        "handover": handover_data(verdict),
        "coverage": coverage_data(acceptance.coverage),
        "set_aside": set_aside_data(acceptance.set_aside),
        "differences": {each.name: each.hosts for each in acceptance.differences},
        "problems": [
            {"kind": each.kind, "hosts": list(each.hosts), "fails": each.fatal, "reason": problem_text(each)}
            for each in verdict.problems
            if each.kind not in ("requirement", "no_requirement")
        ],
        "wrong": [{"case": each.row.title(), "reason": each.row.reason} for each in verdict.problems if each.row],
        "soaks": [soak_document(run, with_provenance=False).data for run in acceptance.runs if has_soak_log(run)],
        "hardware": hardware_data(acceptance.runs),
        "diagnoses": list(map(diagnosis_data, diagnoses)),
        "fabric": [seen.model_dump(mode="json") for each in verdict.examined for seen in each.diagnosis.fabric],
        "runs": [{"folder": str(run.path), **provenance(run)} for run in acceptance.runs],
    }
