"""hccl-bench run --dry-run"""

import sys
from collections.abc import Iterator, Sequence

from hccl_bench.cli.common import emit, tell
from hccl_bench.cli.sweep_output import print_rows
from hccl_bench.documents.formats import as_text
from hccl_bench.hardware.secrets import hide_in_argument
from hccl_bench.plan.scenario import Request
from hccl_bench.sweep.dry_run import dry_run
from hccl_bench.sweep.dry_run_page import dry_run_document, rough_duration

_WITH_VALUES = ("--hosts", "--hostfile", "--on-host")


def print_dry_run(request: Request) -> int:
    if planned := dry_run(request):
        booking = planned.booking()
        for note in planned.plan.notes:
            tell(f"warning: {note}")
        if request.options.format == "table":
            emit(as_text(dry_run_document(planned.plan, booking, list(real_arguments(sys.argv[1:])))))
        else:
            tell(f"dry run, {booking.assumption}; roughly {rough_duration(booking.seconds)}")
            print_rows(planned.plan.rows, request.options.format)
    return 0


def real_arguments(arguments: Sequence[str]) -> Iterator[str]:
    """The command line without what belongs to the dry run or to one launcher, and without secrets."""
    words = iter(arguments)
    for word in words:
        if word in _WITH_VALUES:
            next(words, None)
        elif word.partition("=")[0] not in ("--dry-run", "--per-host", "--ssh", *_WITH_VALUES):
            yield hide_in_argument(word)
