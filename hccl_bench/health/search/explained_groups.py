"""Adds the causes to the results of groups that were run at the same time."""

from collections.abc import Sequence
from dataclasses import replace

from hccl_bench.job.causes import Causes, Explained, Trouble
from hccl_bench.ranks.groups import GroupResult

_HANGS = ("hang", "stuck", "silent")


def explain_groups(causes: Causes, results: Sequence[GroupResult], began: float) -> list[GroupResult]:
    """Returns the results, with the cause of each failure. `began` is when they were started, on time.monotonic()."""
    failed = [result for result in results if result.fault and result.kind != "deadline"]
    troubles = [Trouble(each.ranks, each.fault, each.seconds if each.kind in _HANGS else 0) for each in failed]
    found = dict(zip(map(id, failed), causes.explain(troubles, began) if troubles else [], strict=True))
    return [_completed(result, found[id(result)]) if id(result) in found else result for result in results]


def _completed(result: GroupResult, why: Explained) -> GroupResult:
    """A worker that torch-npu's watchdog ended did not crash. It had an error, and may only have lost its peer."""
    kind = "error" if result.kind == "exit" and result.blamed[0] in why.errors else result.kind
    errors = result.errors | why.errors
    return replace(result, kind=kind, fault=why.text, errors=errors, cause=why.cause, suspects=why.suspects)
