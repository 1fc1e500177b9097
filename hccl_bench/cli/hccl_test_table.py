"""hccl_test's banner and table, printed as the results arrive."""

from collections.abc import Sequence

from hccl_bench.cases.case import Case
from hccl_bench.cases.result import Measurement, Result
from hccl_bench.cli.common import emit
from hccl_bench.cli.messages import Messages
from hccl_bench.plan.plan import Plan
from hccl_bench.sweep.hccl_test import StandInPlan

_HEADER = "data_size(Bytes): | aveg_time(us): | alg_bandwidth(GB/s): | check_result:\n"


class HcclTestTable(Messages):
    def __init__(self, planned: StandInPlan) -> None:
        self._planned = planned

    def started(self, plan: Plan, cases: Sequence[Case]) -> None:
        planned, options = self._planned, self._planned.plan.options
        emit(
            f"the minbytes is {planned.first_value}, maxbytes is {planned.last_value}, "
            f"iters is {options.iters}, warmup_iters is {options.warmup_iters}\n{_HEADER}"
        )

    def finished(self, results: Sequence[Result]) -> None:
        for result in results:
            if isinstance(result, Measurement):
                emit("".join(self._line(value, result) for value in self._planned.values[result.size_bytes]))
            else:
                self.say(f"{result.title()} {result.status}: {result.reason}")

    def _line(self, value: int, result: Measurement) -> str:
        """The root's own mean, as hccl_test prints it. The run folder has the slowest rank's."""
        time_us = result.rank_times_us[self._planned.root]
        verdict = "failed" if result.status == "wrong" else "success" if result.checked else "NULL"
        return f"{value:<17} | {time_us:<14.2f} | {result.size_bytes / time_us / 1e3:<20.5f} | {verdict}\n"
