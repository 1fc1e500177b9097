"""The cross-check's report for the terminal, and the file that a user can send."""

import re
from collections.abc import Mapping
from itertools import groupby
from typing import Any

from hccl_bench.base.units import format_size
from hccl_bench.cases.result import significant
from hccl_bench.doctor.cross_check_verdict import TOLERANCE, WAYS, CrossCheck, Judged, Omission, Probe
from hccl_bench.documents.document import Block, Bullets, Document, Heading, Paragraph, Table, Tone
from hccl_bench.hardware.known_settings import on_ai_cpu

_CANN_CODE = re.compile(r"\bE[A-Z]\d{4}\b")


def cross_check_document(check: CrossCheck, facts: Mapping[str, Any]) -> Document:
    mode = f", in the mode {facts['expansion_mode']}" if facts["expansion_mode"] else ""
    blocks: list[Block] = [Paragraph(f"Cross-check on {facts['ranks']} x {facts['chip']}{mode}")]
    causes = list(dict.fromkeys(cause for each in check.judged for cause in each.causes))
    for probe, judged in groupby(check.judged, lambda each: each.reading.probe):
        rows = [_row(each, causes) for each in judged]
        blocks += [Heading(_title(probe)), Table(("way", "time (us)", "gap", "against", "verdict"), rows, "<>><<")]
    if causes:
        numbered = [f"[{number}] {cause}" for number, cause in enumerate(causes, 1)]
        blocks += [Heading("Why these gaps are expected"), Bullets(numbered)]
    if check.omissions:
        blocks += [Heading("Not measured"), Bullets(list(map(_omission, check.omissions)))]
    blocks += [Heading("Which timing to trust here"), Paragraph(_advice(check, on_ai_cpu(facts["expansion_mode"])))]
    tone: Tone = "good" if check.passed else "bad"
    return Document("Cross-check", blocks, _verdict(check), tone, data=_data(check, facts))


def _title(probe: Probe) -> str:
    return f"{probe.collective}, {format_size(probe.size_bytes)}"


def _row(judged: Judged, causes: list[str]) -> list[str]:
    marks = "".join(f"[{causes.index(cause) + 1}]" for cause in judged.causes)
    return [
        WAYS[judged.reading.way].title,
        f"{judged.reading.time_us:.2f}",
        "" if judged.gap is None else f"{judged.gap:+.1%}",
        WAYS[judged.reference.way].title.removesuffix(", long rounds") if judged.reference else "",
        f"{judged.verdict.upper() if judged.bad else judged.verdict} {marks}".strip(),
    ]


def _omission(omission: Omission) -> str:
    return f"{WAYS[omission.way].title}{'' if omission.impossible else ' FAILED'}: {omission.why}"


def _advice(check: CrossCheck, expanded: bool) -> str:
    measured = {each.reading.way for each in check.judged}
    if "host" not in measured:
        return "No timing is confirmed, because there is no time by the host's clock."
    if not check.trusted:
        return "No timing is confirmed by the host's clock. If the host was busy, try again when it is idle."
    best, *others = sorted(check.trusted, key=lambda name: expanded and name != "graph")
    sentences = [f"Use --timing {best}{', for large sizes only' * (best == 'pipelined')}."]
    confirmed = "it" + "".join(f", {name}" for name in others[:-1]) + "".join(f" and {name}" for name in others[-1:])
    sentences.append(f"At the large size, the host's clock confirms {confirmed}.")
    if doubted := [name for name in measured - set(check.trusted) if WAYS[name].timing == name]:
        sentences.append(f"Not confirmed: {', '.join(sorted(doubted))}.")
    if expanded and "device" in check.trusted:
        sentences.append("For small messages, device timing is only a lower bound here.")
    return " ".join(sentences)


def _verdict(check: CrossCheck) -> str:
    if check.passed:
        return f"PASS: the ways that were measured agree within {TOLERANCE:.0%}, or differ for a known reason."
    lists = {
        "These disagree": [each.reading.way for each in check.judged if each.verdict == "disagrees"],
        "These are too noisy to judge, or have no reference": [
            each.reading.way for each in check.judged if each.verdict == "unclear"
        ],
        "These failed": [each.way for each in check.omissions if not each.impossible],
    }
    found = [
        f"{what}: {'; '.join(WAYS[way].title for way in dict.fromkeys(ways))}." for what, ways in lists.items() if ways
    ]
    return f"FAIL. {' '.join(found) or 'No timing is confirmed.'}"


def _data(check: CrossCheck, facts: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the file's data. It keeps only CANN's codes of an error, whose text may name hosts and paths."""
    readings = [
        {
            **each.reading.probe._asdict(),
            "way": each.reading.way,
            "time_us": significant(each.reading.time_us),
            "uncertainty": round(each.reading.uncertainty, 4),
            "launch_us": each.reading.launch_us or None,
            "against": each.reference and each.reference.way,
            "gap": each.gap and round(each.gap, 4),
            "verdict": each.verdict,
            "causes": each.causes,
        }
        for each in check.judged
    ]
    omissions = [
        {"way": each.way, "failed": not each.impossible, "codes": _CANN_CODE.findall(each.why)}
        for each in check.omissions
    ]
    return {"passed": check.passed, "trusted": check.trusted, **facts, "readings": readings, "not_measured": omissions}
