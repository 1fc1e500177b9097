"""The end of a sweep, on the terminal."""

import shlex

from hccl_bench.cli.common import emit, show_error, tell
from hccl_bench.cli.printing import print_rows
from hccl_bench.documents.formats import as_text
from hccl_bench.models.pages.measured_cost import measured_document, measured_steps
from hccl_bench.sweep.run import SweepOutcome


def print_sweep(outcome: SweepOutcome, output_format: str) -> int:
    print_rows(outcome.results, output_format, outcome.plan.topology)
    _print_step_cost(outcome, output_format)
    if outcome.error:
        show_error(outcome.error)
    if any(result.status == "failed" for result in outcome.results):
        tell(f"to measure the rest: hccl-bench resume {shlex.quote(str(outcome.folder))}")
    return outcome.exit_code


def _print_step_cost(outcome: SweepOutcome, output_format: str) -> None:
    if not (steps := measured_steps(outcome.plan, outcome.results)):
        return
    text = as_text(measured_document(outcome.plan.options.description, steps))
    if output_format == "table":
        emit(f"\n{text}")
    else:
        for line in text.splitlines():
            tell(line)
