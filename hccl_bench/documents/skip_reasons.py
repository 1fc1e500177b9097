"""How many cases were skipped, and why."""

import re
from collections.abc import Sequence

from hccl_bench.cases.result import Result

_MOST_REASONS = 5


def skip_counts(skipped: Sequence[Result]) -> list[tuple[int, str]]:
    """The commonest reasons with their counts. Reasons that differ only in their numbers count as one."""
    kinds: dict[str, list[str]] = {}
    for row in skipped:
        kinds.setdefault(re.sub(r"\d[\d.]*[KMGT]?", "", row.reason), []).append(row.reason)
    commonest = sorted(kinds.values(), key=len, reverse=True)
    counted = [
        (len(reasons), reasons[0] + (" (and similar reasons)" if len(set(reasons)) > 1 else ""))
        for reasons in commonest[:_MOST_REASONS]
    ]
    if others := sum(map(len, commonest[_MOST_REASONS:])):
        counted.append((others, "other reasons, which --format csv lists"))
    return counted
