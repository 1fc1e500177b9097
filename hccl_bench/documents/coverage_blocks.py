"""What a verdict covers, and what it set aside, in words and as JSON."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from hccl_bench.documents.document import Block, Bullets, Heading
from hccl_bench.documents.language import comma_list, labelled, tr
from hccl_bench.store.evidence import Coverage, SetAside

_MOST_NAMES = 4


def some_names(names: Sequence[str]) -> str:
    """Lists the first few names, and counts the rest."""
    shown = comma_list(names[:_MOST_NAMES])
    return tr("{names} and {count} more", names=shown, count=more) if (more := len(names) - _MOST_NAMES) > 0 else shown


def coverage_text(covered: Coverage) -> str:
    """Returns a phrase such as '16 devices on 2 hosts (n1, n2)'."""
    devices = tr("1 device") if covered.devices == 1 else tr("{count} devices", count=covered.devices)
    if not covered.hosts:
        return tr("{devices} on hosts that are not recorded", devices=devices)
    hosts = tr("1 host") if len(covered.hosts) == 1 else tr("{count} hosts", count=len(covered.hosts))
    return tr("{devices} on {hosts} ({names})", devices=devices, hosts=hosts, names=some_names(covered.hosts))


def reason_text(aside: SetAside) -> str:
    words = {
        "probes": tr("a diagnosis holds quick probes, not measurements"),
        "trials": tr("it holds trials, as a tuning does, not measurements"),
        "unreadable": tr("it cannot be read"),
        "differs": tr("another case, which differs in these columns"),
        "other_hosts": tr("measured on other hosts"),
        "other_hardware": tr("measured on other hardware"),
    }.get(aside.reason)
    return labelled(words, aside.detail) if words and aside.detail else words or aside.detail


def set_aside_blocks(set_aside: Sequence[SetAside]) -> list[Block]:
    """Lists what was set aside. Runs with the same reason share a line."""
    names: dict[str, list[str]] = {}
    for each in set_aside:
        part = each.run if each.rows is None else tr("{run} (rows: {count})", run=each.run, count=each.rows)
        names.setdefault(reason_text(each), []).append(part)
    lines = [labelled(some_names(runs), reason) for reason, runs in names.items()]
    return [Heading(tr("Set aside")), Bullets(lines)] if lines else []


def coverage_data(covered: Coverage) -> dict[str, Any]:
    return {"hosts": list(covered.hosts), "devices": covered.devices}


def set_aside_data(set_aside: Sequence[SetAside]) -> list[dict[str, Any]]:
    return [asdict(each) for each in set_aside]
