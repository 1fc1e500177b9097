"""Prints result rows in the format that was asked for."""

from hccl_bench.cases.result import Result
from hccl_bench.cli.common import emit, emit_records, tell
from hccl_bench.documents.text import paragraphs
from hccl_bench.hardware.topology import Topology
from hccl_bench.sweep.tables import terminal


def print_rows(rows: list[Result], output_format: str, topology: Topology | None = None) -> None:
    if output_format == "table":
        emit(terminal.results_table(rows, topology))
        return
    emit_records([row.as_data() for row in rows], output_format)
    for line in paragraphs(
        [*terminal.winner_blocks(rows), terminal.tuning_advice(rows), [terminal.tally(rows)]]
    ).splitlines():
        tell(line)
