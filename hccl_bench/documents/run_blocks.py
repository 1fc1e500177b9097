"""What several documents say about the runs behind them."""

import shlex
from collections.abc import Mapping, Sequence

from hccl_bench.base.errors import printable
from hccl_bench.documents.document import Block, Code, Details, Facts, Paragraph
from hccl_bench.documents.language import tr
from hccl_bench.documents.wording import status_word
from hccl_bench.hardware.topology import format_grid
from hccl_bench.store.run_folder import Dataset

_MOST_UNFOLDED = 2


def on_cpu_paragraph() -> Paragraph:
    return Paragraph(tr("These figures were measured on the CPU. They say nothing about an NPU or a GPU."))


def cpu_notice(runs: Sequence[Dataset]) -> list[Block]:
    return [on_cpu_paragraph()] if any(run.on_cpu for run in runs) else []


def run_facts(run: Dataset) -> Facts:
    facts = provenance(run)
    if run.record.settings == {} and run.traits.is_run:
        facts["settings"] = tr("All settings are at their defaults.")
    return provenance_facts(facts)


def provenance_facts(facts: Mapping[str, str]) -> Facts:
    names = {
        "command": tr("command"), "started": tr("started"), "tags": tr("tags"), "status": tr("status"),
        "backend": tr("backend"), "device": tr("device"), "chip": tr("chip"), "timing": tr("timing"),
        "grid": tr("grid"), "hosts": tr("hosts"), "launcher": tr("launcher"), "scheduling": tr("scheduling"),
        "versions": tr("versions"), "settings": tr("settings"), "error": tr("error"),
    }  # fmt: skip
    return Facts(
        {names.get(name, name): status_word(text) if name == "status" else text for name, text in facts.items()}
    )


def hosts_and_versions(runs: Sequence[Dataset]) -> list[Block]:
    return [
        Details(tr("Hosts, versions and settings ({run})", run=run.name), [run_facts(run)], len(runs) <= _MOST_UNFOLDED)
        for run in runs
    ]


def repeating_command(run: Dataset) -> list[Block]:
    """Shows the run's own command without --out, since that folder is now in use."""
    if not (typed := run.record.command):
        return []
    words = [
        word
        for before, word in zip(["", *typed], typed, strict=False)
        if "--out" not in (before, word.partition("=")[0])
    ]
    if run.record.launcher in ("", "local"):
        how = tr("Run this command with the settings that are listed above.")
    else:
        how = tr(
            "Start this command as {ranks} ranks on the same hosts, with the settings that are listed above.",
            ranks=run.record.world,
        )
    return [Paragraph(how), Code(shlex.join(words))]


def provenance(dataset: Dataset) -> dict[str, str]:
    """Returns the facts that say how the rows were measured, leaving out those that are not known."""
    record, rows = dataset.record, dataset.rows
    facts = {
        "command": " ".join(record.command),
        "started": record.started.isoformat() if record.started else "",
        "tags": ", ".join(f"{name}={value}" for name, value in record.tags.items()),
        "status": record.status or "",
        "error": record.error or "",
        "backend": " ".join(sorted({row.backend for row in rows})) + (" (CPU)" if dataset.on_cpu else ""),
        "device": " ".join(sorted({row.device for row in rows})),
        "chip": record.chip,
        "timing": tr(" and ").join(sorted({row.timing or tr("unknown") for row in rows})),
        "grid": format_grid(dataset.topology.grid) if dataset.topology and record.traits.first_hand else "",
        "hosts": " ".join(record.hosts),
        "launcher": record.launcher,
        "scheduling": record.scheduling,
        "versions": ", ".join(f"{name} {version}" for name, version in record.versions.items()),
        "settings": " ".join(f"{name}={value}" for name, value in record.comparable_settings.items()),
    }
    return {name: printable(value) for name, value in facts.items() if value.strip()}
