"""Compares the hosts of a job before any timing, and names those that differ from the others."""

import json
from collections import Counter
from collections.abc import Mapping
from typing import Any

from hccl_bench.base.errors import UserError, printable
from hccl_bench.base.units import name_ranks
from hccl_bench.ranks.watch import list_hosts

_LONGEST_VALUE = 80


def odd_ones_out(facts: Mapping[str, Mapping[str, object]]) -> dict[str, tuple[str, bool]]:
    """Returns how each host differs from the largest set of equal hosts. `facts` are by host, and then by name.

    Of two such sets, the one with more `devices` counts, since cards get lost. After that the earlier one counts,
    and the other's hosts come with True, since only their order has decided.
    """
    kinds = {host: frozenset((name, str(value)) for name, value in own.items()) for host, own in facts.items()}
    counts = Counter(kinds.values())
    if len(counts) < 2:
        return {}
    weights = {host: (counts[kinds[host]], _device_count(own)) for host, own in facts.items()}
    usual = max(facts, key=weights.__getitem__)
    odd = [host for host in facts if kinds[host] != kinds[usual]]
    return {
        host: (_differences(facts[host], facts[usual], counts[kinds[usual]]), weights[host] == weights[usual])
        for host in odd
    }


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


def require_agreement(
    what: str, values: Mapping[int, Mapping[str, Any]], hosts: Mapping[int, str], per_host: bool = False
) -> None:
    """Names the supervisors that are in the minority on any key."""
    first = next(iter(values.values()), {})
    if all(found == first for found in values.values()):
        return
    for key in sorted({key for found in values.values() for key in found}):
        exact = {index: json.dumps(found.get(key), sort_keys=True) for index, found in sorted(values.items())}
        usual = Counter(exact.values()).most_common(1)[0][0]
        unusual = next((value for value in exact.values() if value != usual), None)
        if odd := [index for index in exact if exact[index] == unusual]:
            others = [index for index in exact if exact[index] == usual]
            shown = [
                json.dumps(values[each[0]][key])[:80] if key in values[each[0]] else "unset" for each in (odd, others)
            ]
            if per_host:
                where = [list_hosts([hosts[index] for index in each]) for each in (odd, others)]
            else:
                where = [f"{name_ranks(odd)} ({hosts[odd[0]]})", name_ranks(others)]
            raise UserError(
                f"{'hosts' if per_host else 'ranks'} differ in {what}: {printable(key[:100])} is {shown[0]} on "
                f"{where[0]}, but {shown[1]} on {where[1]}; make them the same"
            )
