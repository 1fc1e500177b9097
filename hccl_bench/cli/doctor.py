"""hccl-bench doctor"""

import time
from pathlib import Path
from typing import Any

import click

from hccl_bench.base.errors import ExitCode, UserError
from hccl_bench.cli.common import PATH, emit, tell
from hccl_bench.cli.flags import given, with_flags

_CROSS_CHECK_FILE = Path("cross-check.json")


@click.command(short_help="Check this host's stack, end to end.")
@with_flags("backend", "per_host")
@click.option("--devices", metavar="N", help="The number of ranks for the trial. The default is 2.")
@click.option(
    "--timeout",
    metavar="SECONDS",
    help="Give up when the ranks make no progress for this long. The default is 60 to 180.",
)
@click.option("--cross-check", is_flag=True, help="Measure a few cases in independent ways, and compare the times.")
@click.option(
    "--hccl-test",
    "vendor",
    metavar="DIR",
    type=PATH,
    help="Also compare with the vendor's programs in DIR. This implies --cross-check.",
)
@click.option(
    "--output",
    "out",
    metavar="FILE",
    type=PATH,
    help=f"The file that --cross-check writes. The default is {_CROSS_CHECK_FILE}.",
)
def doctor(cross_check: bool, vendor: Path | None, out: Path | None, **flags: Any) -> int:
    """Check torch, torch-npu, CANN, the driver, devices and settings, then try every collective and timing.

    It ends with a summary to paste into a bug report, and exits 1 if anything failed.

    With --cross-check, it tests the times instead, in a few minutes. It says which timing to trust here, writes
    a file that you can send us, and exits 1 unless the ways of measuring agree.

    \b
    Examples:
      hccl-bench doctor
      hccl-bench doctor --cross-check --hccl-test ~/hccl_test
    """
    if cross_check or vendor:
        return _cross_check(given(flags), vendor, out or _CROSS_CHECK_FILE)
    if out:
        raise UserError("--output is only for --cross-check; add that flag")
    return _check_host(given(flags))


def _cross_check(flags: dict[str, Any], vendor: Path | None, out: Path) -> int:
    from hccl_bench.cli.verdict_files import VerdictFiles
    from hccl_bench.doctor.checks import checks_alone
    from hccl_bench.doctor.cross_check import cross_check_request, run_cross_check, vendor_program
    from hccl_bench.doctor.cross_check_page import cross_check_document
    from hccl_bench.documents.formats import as_text

    began = time.monotonic()
    if out.suffix.lower() != ".json":
        raise UserError(f"--output {out}: the file is JSON, so end its name with .json")
    program = vendor_program(vendor, flags) if vendor else None
    asked, request = {"cross_check": True, **flags}, cross_check_request(flags)
    files = VerdictFiles([out])
    with files.leading(asked, request, alone=checks_alone(flags)) as job:
        outcome = run_cross_check(job, program, began)
        document = cross_check_document(outcome.check, outcome.facts)
        files.write(lambda shown: emit(as_text(shown)), lambda: document)
        tell(f"you can send us {out}; it holds no host names, addresses, paths or secrets")
        return outcome.exit_code


def _check_host(flags: dict[str, Any]) -> int:
    from hccl_bench.cli.messages import Messages
    from hccl_bench.doctor.checks import Check, check_host
    from hccl_bench.documents.text import wrap

    def print_check(check: Check) -> None:
        emit("\n".join(wrap(f"{check.mark:<5} {check.what}: {check.detail}", hang=" " * 6)) + "\n")

    checklist = check_host(flags, print_check, Messages())
    lines = [line for item in checklist.summary.items() for line in wrap(": ".join(item), "  ")]
    emit("\n".join(["", "Summary for a bug report", *lines, ""]))
    return ExitCode.FINDING if checklist.failures else ExitCode.OK
