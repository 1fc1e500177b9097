"""Prints result rows in the format that was asked for, and the end of a sweep."""

import shlex
from typing import TYPE_CHECKING

from hccl_bench.cases.result import Result
from hccl_bench.cli.common import emit, emit_records, show_error, tell
from hccl_bench.documents.text import paragraphs
from hccl_bench.hardware.topology import Topology
from hccl_bench.sweep.tables import terminal

if TYPE_CHECKING:
    from hccl_bench.sweep.run import SweepOutcome


def print_rows(rows: list[Result], output_format: str, topology: Topology | None = None) -> None:
    if output_format == "table":
        emit(terminal.results_table(rows, topology))
        return
    emit_records([row.as_data() for row in rows], output_format)
    for line in paragraphs(
        [*terminal.winner_blocks(rows), terminal.tuning_advice(rows), [terminal.tally(rows)]]
    ).splitlines():
        tell(line)


def print_sweep(outcome: "SweepOutcome", output_format: str) -> int:
    print_rows(outcome.results, output_format, outcome.plan.topology)
    if any(sweep.calls_per_step for sweep in outcome.plan.options.sweeps):
        _print_step_cost(outcome, output_format)
    if outcome.error:
        show_error(outcome.error)
    if any(result.status == "failed" for result in outcome.results):
        tell(f"to measure the rest: hccl-bench resume {shlex.quote(str(outcome.folder))}")
    return outcome.exit_code


def _print_step_cost(outcome: "SweepOutcome", output_format: str) -> None:
    # These load numpy and the models, which would be a third of the lead's start-up.
    from hccl_bench.documents.formats import as_text
    from hccl_bench.models.pages.measured_cost import measured_document, measured_steps

    if not (steps := measured_steps(outcome.plan, outcome.results)):
        return
    text = as_text(measured_document(outcome.plan.options.description, steps))
    if output_format == "table":
        emit(f"\n{text}")
    else:
        for line in text.splitlines():
            tell(line)
