"""What a measured row must say about its own time."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from hccl_bench.cases.result import Result
from hccl_bench.hardware.support import COPIES_INCLUDED, copies_shares
from hccl_bench.plan.plan import Plan
from hccl_bench.plan.timing_choice import expansion_of
from hccl_bench.timing.expansion import on_ai_cpu
from hccl_bench.timing.modes import is_lower_bound
from hccl_bench.timing.rounds import Round

LOWER_BOUND = "a lower bound, which leaves out the AI CPU's work on each call"
SHORT_BURSTS = "the host could queue only a few calls in advance, so the time may be about 1 us too high"
_FEW_CALLS = 4  # a burst's own hand-overs between streams are shared by its calls


def with_remarks(row: Result, plan: Plan, settings: Mapping[str, str], rounds: Sequence[Round] = ()) -> Result:
    """Adds HCCL's expansion mode, and says what the time includes or leaves out by design."""
    if row.time_us is None:
        return row
    row = replace(row, expansion=expansion_of(row, plan.family, settings, plan.versions))
    if row.timing == "graph" and on_ai_cpu(row.expansion):
        # A graph cannot hold the marks around a call beside a matmul, so that time alone would lack the expansion.
        row = replace(row, comm_slowdown=None)
    cut_up = sum(each.bursts > max(each.calls / _FEW_CALLS, 1) for each in rounds)
    remarks = {
        COPIES_INCLUDED: copies_shares(plan.family, row),
        LOWER_BOUND: is_lower_bound(row),
        SHORT_BURSTS: cut_up > 0 and 2 * cut_up >= len(rounds),
    }
    return replace(row, reason=row.reason or "; ".join(remark for remark, applies in remarks.items() if applies))
