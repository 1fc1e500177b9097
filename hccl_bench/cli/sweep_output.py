"""The end of a sweep, on the terminal."""

import shlex

from hccl_bench.cli.common import show_error, tell
from hccl_bench.cli.printing import print_rows
from hccl_bench.workflows.sweep import SweepOutcome


def print_sweep(outcome: SweepOutcome, output_format: str) -> int:
    print_rows(outcome.results, output_format, outcome.plan.topology)
    if outcome.error:
        show_error(outcome.error)
    if any(result.status == "failed" for result in outcome.results):
        tell(f"to measure the rest: hccl-bench resume {shlex.quote(str(outcome.folder))}")
    return outcome.exit_code
