"""Writes the good and the bad hosts as hostfiles, in the form of the one that was given."""

from collections.abc import Sequence

from hccl_bench.base.errors import printable
from hccl_bench.health.pages.host_states import STATES, HostEntry
from hccl_bench.ranks.launchers.hostfile import HostLine, same_name

_LONGEST_REASON = 500
_NOT_TESTED = "It was not tested."


def host_lists(hosts: Sequence[HostEntry], hostfile: Sequence[HostLine], why_untested: str = "") -> tuple[str, str]:
    """Returns the good and the bad hosts. A host of the hostfile that has no entry was not tested, so is not good."""
    lines = {host.name: host.text for host in hostfile}
    by_label: dict[str, list[str]] = {}
    for name in lines:
        by_label.setdefault(_first_label(name), []).append(name)
    entries: dict[str, list[HostEntry]] = {name: [] for name in lines}
    for host in hosts:
        name = host.name.partition("#")[0]  # n1#2 is a second host named n1, and a hostfile cannot tell the two apart
        if name not in lines:
            name = next((each for each in by_label.get(_first_label(name), ()) if same_name(each, name)), name)
        entries.setdefault(name, []).append(host)
    good, bad = [], []
    for name, found in entries.items():
        worst = min(found, key=lambda host: STATES.index(host.state), default=HostEntry(name, "untested", why_untested))
        line = lines.get(name) or printable(name)
        if worst.state == "good":
            good.append(f"{line}\n")
        else:
            if name not in lines and " " in name:  # 'number 4' stands for a host that never told its name
                line = f"# {line}"
            bad.append(f"{line}  # {printable(worst.reason or _NOT_TESTED)[:_LONGEST_REASON]}\n")
    return "".join(good), "".join(bad)


def _first_label(name: str) -> str:
    return name.lower().partition(".")[0]
