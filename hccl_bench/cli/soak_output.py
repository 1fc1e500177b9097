"""The end of a soak, on the terminal."""

from hccl_bench.cli.common import emit, show_error, tell
from hccl_bench.cli.sweep_output import print_rows
from hccl_bench.documents.formats import as_text
from hccl_bench.soak.page import soak_document
from hccl_bench.store.run_folder import read_run
from hccl_bench.sweep.run import SweepOutcome


def print_soak(outcome: SweepOutcome, output_format: str) -> int:
    print_rows(outcome.results, output_format)
    summary = as_text(soak_document(read_run(outcome.folder)))
    if output_format == "table":
        emit(f"\n{summary}")
    else:
        for line in summary.splitlines():
            tell(line)
    if outcome.error:
        show_error(outcome.error)
    return outcome.exit_code
