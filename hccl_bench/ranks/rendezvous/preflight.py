"""Before any timing: names the ranks or hosts that differ from the others."""

import json
from collections import Counter
from collections.abc import Mapping
from typing import Any

from hccl_bench.base.errors import UserError, printable
from hccl_bench.base.units import name_ranks
from hccl_bench.ranks.watch import list_hosts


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
