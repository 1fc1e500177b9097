"""The roll call: which hosts came, and which of them differ from the others."""

from collections import Counter
from collections.abc import Mapping
from typing import Literal, NamedTuple

_LONGEST_VALUE = 80


class LeftOut(NamedTuple):
    """A host that takes no part in the job."""

    host: str
    why: Literal["absent", "gone", "unusable", "differs"]
    cause: str = ""


def odd_ones_out(facts: Mapping[str, Mapping[str, object]]) -> list[LeftOut]:
    """Returns the hosts that differ from the largest set of equal hosts. `facts` are by host, and then by name.

    Of two such sets, the one with more `devices` counts, since cards get lost. After that the earlier one counts.
    """
    kinds = {host: frozenset((name, str(value)) for name, value in own.items()) for host, own in facts.items()}
    counts = Counter(kinds.values())
    if len(counts) < 2:
        return []
    usual = max(facts, key=lambda host: (counts[kinds[host]], _device_count(facts[host])))
    return [
        LeftOut(host, "differs", _differences(facts[host], facts[usual], counts[kinds[usual]]))
        for host in facts
        if kinds[host] != kinds[usual]
    ]


def _device_count(facts: Mapping[str, object]) -> int:
    text = str(facts.get("devices", ""))
    return int(text) if text.isdecimal() else 0


def _differences(own: Mapping[str, object], usual: Mapping[str, object], usual_hosts: int) -> str:
    others = "another host" if usual_hosts == 1 else f"{usual_hosts:,} other hosts"
    values = {name: [str(each.get(name, "unset")) for each in (own, usual)] for name in sorted({*own, *usual})}
    return "; ".join(
        f"{name} is {here[:_LONGEST_VALUE]} here, but {there[:_LONGEST_VALUE]} on {others}"
        for name, (here, there) in values.items()
        if here != there
    )
