"""The answer of `tune`: as a document, as JSON, and as a file for a shell, which alone may hold a swept secret."""

import os
import shlex
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hccl_bench.base.errors import UserError
from hccl_bench.base.units import format_number, format_size
from hccl_bench.cases.case import CaseKey
from hccl_bench.cases.result import significant
from hccl_bench.documents.communicators import format_memory
from hccl_bench.documents.document import (
    Block,
    Bullets,
    Check,
    Code,
    Details,
    Document,
    Heading,
    Paragraph,
    Table,
)
from hccl_bench.documents.language import comma_list, prose, tr
from hccl_bench.documents.run_blocks import provenance_facts
from hccl_bench.documents.titles import curve_title
from hccl_bench.documents.wording import count_cases
from hccl_bench.hardware.known_settings import BUFFER_SIZE, EXPANSION_MODE
from hccl_bench.job.outputs import File, Outputs
from hccl_bench.plan.env_axis import Secrets, is_placeholder
from hccl_bench.plan.options import Options
from hccl_bench.tuning.candidates import Candidate, TuningPlan
from hccl_bench.tuning.choice import DEFAULTS, FEWEST_PAIRS, LEAST_GAIN, MOST_PAIRS, Confirmation, Entry, Tuner

_NOTABLE_BYTES = 16 << 20
_HEADER = "# The settings that 'hccl-bench tune' recommends.\n"


def describe(candidate: Candidate) -> str:
    return " ".join(f"{name}={shlex.quote(candidate[name])}" for name in sorted(candidate)) or tr("the defaults")


def shell_lines(settings: Mapping[str, str]) -> str:
    """Returns lines that any POSIX shell can source. The names are already checked, and the values are quoted."""
    return "".join(f"export {name}={shlex.quote(v)}\n" if v else f"unset {name}\n" for name, v in settings.items())


def _title(key: CaseKey) -> str:
    return comma_list([curve_title(key.curve), format_size(key.size_bytes)])


def plan_document(plan: TuningPlan) -> Document:
    cost = tr(
        "Each of these is tried with fresh workers, which measure {cases}. "
        "To confirm the best one, the workers start {fewest} to {most} more times.",
        cases=count_cases(len(plan.step.cases)),
        fewest=2 * FEWEST_PAIRS,
        most=2 * MOST_PAIRS,
    )
    tried = [describe(candidate) for candidate in ({}, *plan.candidates)]
    return Document(tr("Tuning"), [Bullets(tried), Paragraph(cost)], data={"candidates": plan.candidates})


def unfinished_document(tuner: Tuner) -> Document:
    return Document(tr("Tuning"), _candidates(tuner), tr("The tuning did not finish, so it recommends nothing."), "bad")


def tuning_document(plan: TuningPlan, tuner: Tuner, provenance: Mapping[str, str]) -> Document:
    blocks = _candidates(tuner)
    weighing = (
        tr("A gain is the share of a step's communication time that is saved. Each case is weighted by calls_per_step.")
        if plan.weighted
        else tr(
            "A gain is the share of the time that is saved when each case is sent once, so large sizes count most. "
            "To tune for your model, give calls_per_step in a scenario."
        )
    )
    blocks.append(Paragraph(weighing, quiet=True))
    if tuner.winner and tuner.winner.confirmation:
        blocks += _recommendation(recommended(plan, tuner), tuner.winner.confirmation)
    blocks += _memory_costs(tuner)
    blocks.append(Details(tr("How it was measured"), [provenance_facts(provenance)]))
    checks = [
        Check(describe(entry.candidate), "failed" if entry.ruled_out else "passed", entry.ruled_out or _fate(entry))
        for entry in tuner.entries
    ]

    return Document(tr("Tuning"), blocks, _verdict(tuner), "good", checks, tuning_data(plan, tuner))


def _candidates(tuner: Tuner) -> list[Block]:
    entries = sorted(tuner.entries, key=lambda entry: (entry.first_gain is None, -(entry.first_gain or 0)))
    if not any(entry.first_gain is not None or entry.ruled_out for entry in entries):
        return []
    rows = [
        [describe(entry.candidate), "-" if entry.first_gain is None else f"{entry.first_gain:+.1%}", _fate(entry)]
        for entry in entries
    ]
    alarming = [index for index, entry in enumerate(entries) if entry.ruled_out]
    blocks: list[Block] = [Table([tr("candidate"), tr("gain in the first run"), tr("outcome")], rows, "<><", alarming)]
    if alarming:
        reasons = [f"{describe(entry.candidate)}: {entry.ruled_out}" for entry in entries if entry.ruled_out]
        blocks += [Heading(tr("Ruled out")), Bullets(reasons)]
    return blocks


def _memory_costs(tuner: Tuner) -> list[Block]:
    """Says what each candidate that takes more device memory than the defaults costs."""
    if (usual := tuner.memory_bytes(DEFAULTS)) is None:
        return []
    costs = [
        tr(
            "With {settings}, each communicator takes {memory} of every device, which is {more} more than with the "
            "defaults.",
            settings=describe(entry.candidate),
            memory=format_memory(taken),
            more=format_memory(taken - usual),
        )
        for entry in tuner.entries
        if not entry.ruled_out and (taken := tuner.memory_bytes(entry.candidate) or 0) >= usual + _NOTABLE_BYTES
    ]
    return [Heading(tr("The cost in memory")), Bullets(costs)] if costs else []


def _fate(entry: Entry) -> str:
    if entry.ruled_out:
        return tr("ruled out")
    if found := entry.confirmation:
        gain = f"{found.gain:+.1%}"
        return tr("confirmed: {gain}", gain=gain) if found.holds else tr("not confirmed: {gain}", gain=gain)
    if entry.first_gain is None:
        return tr("not measured")
    return tr("measured once") if entry.first_gain >= LEAST_GAIN else tr("no useful gain")


def _recommendation(settings: Mapping[str, str], found: Confirmation) -> list[Block]:
    gain = tr(
        "In {pairs} fresh pairs of runs, the time fell from {before} us to {after} us. "
        "The gain's 95% interval is {low} to {high}.",
        pairs=found.pairs,
        before=format_number(found.defaults_us),
        after=format_number(found.tuned_us),
        low=f"{found.low:.1%}",
        high=f"{found.high:.1%}",
    )
    notes = [gain, *(text for name, value in settings.items() if (text := caveat(name, value)))]
    if any(map(is_placeholder, settings.values())):
        notes.append(tr("Secret values are hidden here. The shell file of --output holds the real ones."))
    return [Heading(tr("Recommended settings")), Code(shell_lines(settings)), *map(Paragraph, notes)]


def caveat(name: str, value: str) -> str:
    """Returns what a user must know before exporting this setting, or ''."""
    if (name, value) == (EXPANSION_MODE, "AIV"):
        return tr(
            "The vendor supports AIV mode only for inference, "
            "and not when several communicators work at the same time. "
            "It also takes vector cores from compute, which this measurement does not see."
        )
    if name == BUFFER_SIZE and value:
        return tr(
            "Every communicator holds twice HCCL_BUFFSIZE megabytes of device memory. "
            "vllm-ascend gives every group but the experts' a size of its own, "
            "so there this value does not reach tensor parallelism."
        )
    return ""


def _verdict(tuner: Tuner) -> str:
    if not (tuner.winner and (found := tuner.winner.confirmation)):
        if all(entry.ruled_out for entry in tuner.entries):
            return tr("Keep the defaults. Every candidate is ruled out.")
        if any(entry.confirmation for entry in tuner.entries):
            return tr("Keep the defaults. What looked like a gain did not hold in fresh runs.")
        return tr("Keep the defaults. No working candidate gains {least} or more.", least=f"{LEAST_GAIN:.0%}")
    use = tr(
        "Use {settings}. It gains {gain} over the defaults.",
        settings=describe(tuner.winner.candidate),
        gain=f"{found.gain:.1%}",
    )
    if round(found.worst_change, 3) <= 0:
        return prose([use, tr("No case is slower.")])
    loss = tr("Its worst loss is {loss}, in {case}.", loss=f"{found.worst_change:.1%}", case=_title(found.worst_case))
    return prose([use, loss])


def recommended(plan: TuningPlan, tuner: Tuner) -> dict[str, str]:
    """Returns the value to use for every setting that was tried. An empty value means unset."""
    return {name: tuner.winner.candidate.get(name, "") if tuner.winner else "" for name in plan.names}


def tuning_data(plan: TuningPlan, tuner: Tuner) -> dict[str, Any]:
    confirmation = tuner.winner and tuner.winner.confirmation
    return {
        "keep_defaults": tuner.winner is None,
        "settings": recommended(plan, tuner),
        "confirmation": confirmation and _confirmation_data(confirmation),
        "defaults_memory_bytes": tuner.memory_bytes(DEFAULTS),
        "candidates": [
            {
                "settings": dict(entry.candidate),
                "first_gain": entry.first_gain and significant(entry.first_gain, 4),
                "ruled_out": entry.ruled_out or None,
                "confirmation": entry.confirmation and _confirmation_data(entry.confirmation),
                "memory_bytes": tuner.memory_bytes(entry.candidate),
            }
            for entry in tuner.entries
        ],
    }


def _confirmation_data(found: Confirmation) -> dict[str, Any]:
    figures = ("gain", "low", "high", "defaults_us", "tuned_us", "worst_change")
    curve, size = found.worst_case
    named = {"holds": found.holds, "pairs": found.pairs, "worst_case": f"{curve.title()}, {format_size(size)}"}
    return named | {name: significant(getattr(found, name), 4) for name in figures}


def refuse_secrets_in_runs(outputs: Outputs, shell_files: Sequence[Path], options: Options) -> None:
    """Refuses to write a shell file that may hold a secret into a run folder."""
    if any(is_placeholder(value) for sweep in options.sweeps for each in sweep.env.values() for value in each):
        for path in shell_files:
            if runs := outputs.run_folders_above(path):
                raise UserError(
                    f"--output {path} may hold a secret, and run folders get shared; write it outside {runs[0]}"
                )


def settings_file(path: Path, settings: Mapping[str, str], secrets: Secrets) -> File:
    revealed = {name: secrets.reveal(name, value) for name, value in settings.items()}
    text = _HEADER + "".join(_entry(*setting) for setting in revealed.items())
    return File(path, os.fsencode(text), mode=0o600 if revealed != settings else None)  # the bytes that workers got


def _entry(name: str, value: str) -> str:
    """Returns a setting's line below its caveat, since the file gets passed on without the report."""
    comment = "".join(f"# {line}\n" for line in textwrap.wrap(caveat(name, value), 78, break_on_hyphens=False))
    return comment + shell_lines({name: value})
