"""hccl-bench doctor"""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from hccl_bench.base.errors import ExitCode, UserError
from hccl_bench.cli.common import PATH, emit, emit_document, format_option, tell
from hccl_bench.cli.documents import language_option, require_known_formats
from hccl_bench.cli.flags import given, with_flags

_CROSS_CHECK_FILE = Path("cross-check.json")
_HOSTS_SECONDS, _SSH_HOSTS_SECONDS = 30, 120  # ssh names a dead host at once, but needs time for a large fleet
_ONLY_FOR_HARDWARE = ("hostfile", "ssh", "on_host", "lang", "output_format")


@click.command(short_help="Check this host's stack, or every host's hardware.")
@with_flags("backend", "per_host", "hostfile")
@click.option("--hardware", is_flag=True, help="Only ask npu-smi and hccn_tool, on this host or on all. Start no rank.")
@click.option("--devices", metavar="N", help="The number of ranks for the trial. The default is 2.")
@click.option(
    "--timeout",
    metavar="SECONDS",
    help="Give up when the ranks make no progress for this long. The default is 60 to 180. With --hardware, wait "
    f"this long for the hosts. The default is then {_HOSTS_SECONDS}, or {_SSH_HOSTS_SECONDS} with --ssh.",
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
    "outputs",
    metavar="FILE",
    type=PATH,
    multiple=True,
    help="With --hardware: also write the result as .html, .md, .json, JUnit .xml or Prometheus's .prom. You can give "
    f"several files. With --cross-check: the file that it writes. The default is {_CROSS_CHECK_FILE}.",
)
@language_option
@format_option("json")
def doctor(hardware: bool, cross_check: bool, vendor: Path | None, outputs: Sequence[Path], **flags: Any) -> int:
    """Check torch, torch-npu, CANN, the driver, devices and settings, then try every collective and timing.

    It ends with a summary to paste into a bug report, and exits 1 if anything failed.

    With --hardware, it shows one table of the hosts' ports, link flaps, counters, optics, health, versions and
    processes. It opens no device, so it works beside a job that hangs. It exits 1 if a host is absent, cannot be
    read, has a fault, or has a process on a device.

    With --cross-check, it tests the times instead, in a few minutes. It says which timing to trust here, writes
    a file that you can send us, and exits 1 unless the ways of measuring agree.

    \b
    Examples:
      hccl-bench doctor
      hccl-bench doctor --hardware --hostfile hosts --ssh
      hccl-bench doctor --cross-check --hccl-test ~/hccl_test
    """
    if hardware:
        lang, output_format, flags = flags.pop("lang"), flags.pop("output_format"), given(flags)
        if cross_check or vendor or flags.keys() & {"backend", "devices"}:
            raise UserError("--hardware starts no rank; leave out --backend, --devices, --cross-check and --hccl-test")
        return _hardware(flags, outputs, lang, output_format)
    flags = given(flags)
    if name := next((name for name in _ONLY_FOR_HARDWARE if name in flags), None):
        raise UserError(f"--{name.removeprefix('output_').replace('_', '-')} is only for --hardware; add that flag")
    if cross_check or vendor:
        return _cross_check(flags, vendor, outputs[-1] if outputs else _CROSS_CHECK_FILE)
    if outputs:
        raise UserError("--output is only for --cross-check and --hardware; add one of them")
    return _check_host(flags)


def _hardware(flags: dict[str, Any], outputs: Sequence[Path], lang: str, output_format: str) -> int:
    from hccl_bench.cli.verdict_files import VerdictFiles
    from hccl_bench.doctor.fleet import ask_fleet, fleet_request
    from hccl_bench.doctor.fleet_page import fleet_document

    files = VerdictFiles(require_known_formats(outputs), lang)
    flags = {"timeout": _SSH_HOSTS_SECONDS if flags.get("ssh") else _HOSTS_SECONDS} | flags
    with files.leading(flags, fleet_request(flags), screening=True, survey=False) as job:
        fleet = ask_fleet(job.ranks)
        files.write(lambda document: emit_document(document, output_format), lambda: fleet_document(fleet))
        job.ranks.exit_code = ExitCode.OK if fleet.passed else ExitCode.FINDING
        return job.ranks.exit_code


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
