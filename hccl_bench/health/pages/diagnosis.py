"""Lays out the verdict of a diagnosis: for a terminal, as a document, and as the summary in run.json."""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

from hccl_bench.base.errors import Stop
from hccl_bench.documents.document import Block, Bullets, Check, Document, Gauge, Heading, Paragraph, Tone
from hccl_bench.documents.language import comma_list, prose, tr
from hccl_bench.documents.run_blocks import cpu_notice, hosts_and_versions, repeating_command
from hccl_bench.documents.text import paragraphs, wrap
from hccl_bench.faults.hardware_page import hardware_blocks
from hccl_bench.faults.hardware_text import cause_text
from hccl_bench.health.finding_kinds import KINDS, symptom_words
from hccl_bench.health.pages import hosts
from hccl_bench.health.pages.handover import handover_blocks, handover_data
from hccl_bench.health.pages.links import link_blocks
from hccl_bench.health.pages.reasons import (
    blind_spots,
    diagnosis_sentences,
    first_few,
    not_checked,
    problem_lines,
    remark_sentences,
)
from hccl_bench.health.verdict import STATES, Examined, Problem, Verdict
from hccl_bench.store.diagnosis_record import DiagnosisRecord, Finding

_SUMMED_FROM = 5  # bad hosts
_BROKEN, _WRONG, _FINISHED = "nothing hangs or fails", "the data is right", "the diagnosis finishes"
_SUMMARY_KEYS = ("kind", "ranks", "ratio", "hosts", "devices", "symptom", "stage", "dropped")


def diagnosis_text(verdict: Verdict) -> str:
    """Returns the findings and the notes for a terminal, and last the count of good hosts."""
    (examined,) = verdict.examined
    sentences = [wrap(text, hang="") for text in first_few(diagnosis_sentences(verdict))]
    notes = [tr("Note: {sentence}", sentence=text) for text in first_few(remark_sentences(examined))]
    notes += [tr("Note: {note}.", note=note) for note in blind_spots(examined)]
    last = wrap(hosts.hosts_sentence(verdict), hang="")
    return paragraphs([*sentences, *map(wrap, notes + not_checked(verdict)), last])


def _summary(finding: Finding) -> Finding:
    """Returns a finding with the keys that the JSON output promises, and with those of its others that are set."""
    cause = "; ".join(filter(None, [finding.cause, cause_text(finding.events)])) or finding.symptom
    others = finding.model_dump(exclude_defaults=True, exclude={"links", "events"})
    return Finding.model_validate(others | {name: getattr(finding, name) for name in _SUMMARY_KEYS} | {"cause": cause})


def diagnosis_record(verdict: Verdict) -> DiagnosisRecord:
    """Returns what run.json keeps: the evidence, with a summary of it in English."""
    (examined,) = verdict.examined
    locations = examined.locations
    return DiagnosisRecord(
        findings=list(map(_summary, examined.findings)),
        verdict=diagnosis_sentences(verdict),
        notes=_notes(examined),
        ranks=sorted(locations, key=lambda rank: locations[rank].place),
        links=[(*link.ranks, round(link.ratio, 3)) for link in examined.diagnosis.links],
        evidence=examined.diagnosis,
    )


def _notes(examined: Examined) -> list[str]:
    return [text.removesuffix(".") for text in remark_sentences(examined)] + blind_spots(examined)


def diagnosis_data(verdict: Verdict) -> dict[str, Any]:
    (examined,) = verdict.examined
    run, diagnosis = examined.run, examined.diagnosis
    links = [
        {
            "ranks": link.ranks,
            "hosts": [examined.locations[rank].host for rank in link.ranks],
            "tier": link.tier,
            "tier_name": examined.tier_of(link).name,
            "gb_s": link.gb_s,
            "ratio": round(link.ratio, 3),
        }
        for link in diagnosis.links
    ]
    return {
        "findings": [_summary(finding).as_data() for finding in examined.findings],
        "verdict": diagnosis_sentences(verdict),
        "notes": _notes(examined),
        "not_checked": not_checked(verdict),
        "passed": verdict.passed,
        "thresholds": diagnosis.thresholds,
        "unfinished": diagnosis.unfinished,
        "run": str(run.path),
        "host_states": hosts.hosts_data(verdict),
        "fabric": [each.model_dump(mode="json") for each in diagnosis.fabric],
        "under_load": diagnosis.under_load,
        "links": links,
    } | ({"error": run.record.error} if run.record.error else {})


def diagnosis_document(verdict: Verdict) -> Document:
    (examined,) = verdict.examined
    run, sentences = examined.run, diagnosis_sentences(verdict)
    listed = first_few(sentences) if len(sentences) > 1 else []
    findings: list[Block] = [Heading(tr("Findings")), Bullets(listed)] if listed else []
    blocks: list[Block] = [
        *cpu_notice([run]),
        *findings,
        *_host_blocks(verdict, said=listed or sentences),
        *handover_blocks(verdict),
        *hardware_blocks([run]),
        Heading(tr("Links")),
        *link_blocks(examined),
        *([Heading(tr("What was measured")), *hosts_and_versions([run])] if run.record.plan else []),
        Heading(tr("How to repeat this")),
        *repeating_command(run),
    ]
    count = len(examined.findings)
    found = tr("The diagnosis found {count} problems.", count=count) if count > 1 else ""
    found = found or (tr("The diagnosis found a problem.") if listed and count else sentences[0])
    tone: Tone = "bad" if not verdict.passed else "unsure" if verdict.problems else "good"
    return Document(
        tr("Diagnosis"),
        blocks,
        prose([hosts.hosts_sentence(verdict), found, *not_checked(verdict)]),
        tone,
        [*_checks(verdict), *hosts.hardware_checks(verdict)],
        diagnosis_data(verdict) | {"handover": handover_data(verdict)},
        [*hosts.host_gauges(verdict), Gauge("findings", "The number of findings.", count)],
    )


def _host_blocks(verdict: Verdict, said: Collection[str]) -> Iterator[Block]:
    """Yields the table of hosts, the worst first, unless there is only one."""
    if len(verdict.hosts) < 2:
        return
    ordered = sorted(verdict.hosts, key=lambda h: (STATES.index(h.state), h.state == "good" and -(h.ratio or 0)))
    counts, reasons = Counter(host.state for host in ordered), hosts.Reasons(said)
    words = {"bad": tr("bad"), "untested": tr("not tested"), "good": tr("good")}
    rows = [[h.name, words[h.state], f"{h.ratio:.2f}" if h.ratio else "-", prose(reasons.of(h))] for h in ordered]
    yield Heading(tr("Hosts"))
    if counts["bad"] >= _SUMMED_FROM:  # so that a common cause shows among hundreds of rows
        firsts = (host.problems[0].finding for host in ordered if host.state == "bad")
        symptoms = Counter(symptom_words(finding.symptom if finding else "wrong") for finding in firsts)
        counted = [tr("{count:,} {symptom}", count=count, symptom=text) for text, count in symptoms.most_common()]
        yield Paragraph(tr("Of the bad hosts, {counts}.", counts=comma_list(counted)))
    header = [tr("host"), tr("verdict"), tr("ratio to a healthy link's time"), tr("why")]
    if not (notable := len(ordered) - counts["good"]):
        header, rows = header[:-1], [row[:-1] for row in rows]
    yield from hosts.host_tables(header, "<<><"[: len(header)], rows, counts["bad"], notable)


def _check_of(problem: Problem) -> str:
    finding = problem.finding
    if not finding:
        return {"wrong": _WRONG, "failed_log": _BROKEN}.get(problem.kind, _FINISHED)
    return {"wrong": _WRONG, "hung": _BROKEN, "error": _BROKEN, "lost": _BROKEN}.get(
        finding.symptom, KINDS[finding.kind].check
    )


def _checks(verdict: Verdict) -> Iterator[Check]:
    """Yields the same test cases every time, so that a CI server can follow each of them."""
    names = [*(kind.check for kind in KINDS.values()), _BROKEN, _WRONG, _FINISHED]
    found: dict[str, list[Problem]] = {name: [] for name in names}
    for problem in verdict.problems:
        if problem.fatal and not problem.unchecked:
            found[_check_of(problem)].append(problem)
    for name, problems in found.items():
        yield Check(name, "failed" if problems else "passed", " ".join(first_few(problem_lines(problems))))


def no_verdict_text(error: Stop | None) -> str:
    if error is None:
        return tr("Not finished: the job is still running, or it was killed.")
    return tr("Nothing was tested: {error}.", error=str(error).rstrip("."))


def no_verdict_document(error: Stop | None, verdict: Verdict) -> Document:
    """Stands in for a verdict while the job runs, or if it could not start. `verdict` is that of the rendezvous."""
    text = no_verdict_text(error)
    return Document(
        tr("No verdict"),
        [*_host_blocks(verdict, said=()), *handover_blocks(verdict)],
        prose([text, hosts.hosts_sentence(verdict)]),
        "bad",
        [Check("the job starts" if error else "the job finishes", "failed", text)],
        {
            "passed": False,
            "error": str(error or "not finished"),
            "host_states": hosts.hosts_data(verdict),
            "handover": handover_data(verdict),
        },
        list(hosts.host_gauges(verdict)),
        finished=False,
    )
