"""Gives diagnose and accept their output files: documents, and the lists of good and bad hosts."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hccl_bench.base.errors import Stop, UserError
from hccl_bench.base.units import plural
from hccl_bench.cli.common import Function, tell
from hccl_bench.cli.documents import unchecked_output_options, write_documents

if TYPE_CHECKING:
    from hccl_bench.documents.document import Document
    from hccl_bench.health.pages.host_states import HostEntry
    from hccl_bench.job.start import Job
    from hccl_bench.plan.scenario import Request
    from hccl_bench.ranks.rendezvous.attendance import Attendance


def verdict_file_options(function: Function) -> Function:
    """Gives a command the arguments `outputs`, `lang`, `good_hosts` and `bad_hosts`."""
    for flag, text in (
        ("--bad-hosts", "Write the other hosts, each with its reason. This implies --keep-going."),
        ("--good-hosts", "Write the hosts that passed as a hostfile. This implies --keep-going."),
    ):
        function = click.option(flag, metavar="FILE", type=click.Path(path_type=Path), help=text)(function)
    return unchecked_output_options(function)


@dataclass
class VerdictFiles:
    outputs: Sequence[Path]
    lang: str
    good_hosts: Path | None
    bad_hosts: Path | None
    hostfile: Path | None = None
    inputs: list[Path] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.inputs += [self.hostfile] if self.hostfile else []

    @classmethod
    def take_from(cls, arguments: dict[str, Any]) -> "VerdictFiles":
        """Removes the arguments of `verdict_file_options` from a command's."""
        hostfile = Path(arguments["hostfile"]).expanduser() if arguments.get("hostfile") else None
        outputs, lang, good, bad = (arguments.pop(name) for name in ("outputs", "lang", "good_hosts", "bad_hosts"))
        return cls(outputs, lang, good, bad, hostfile)

    @property
    def lists(self) -> list[Path]:
        return [path for path in (self.good_hosts, self.bad_hosts) if path]

    def check(self, out: str | None = None) -> None:
        from hccl_bench.job.destinations import check_destinations, real_path

        check_destinations([*self.outputs, *self.lists], out, self.inputs)
        places = list(map(real_path, [*self.outputs, *self.lists]))
        if twice := [path for path in self.lists if places.count(real_path(path)) > 1]:
            raise UserError(f"{twice[0]} is named for two outputs; give each its own file")

    def write(
        self, document: Callable[[], "Document"], hosts: Callable[[], Sequence["HostEntry"]], why: str = ""
    ) -> None:
        """`why` is the reason for the hostfile's hosts that are not among `hosts`."""
        from hccl_bench.health.host_lists import host_lists
        from hccl_bench.job.destinations import write_verdict

        write_documents(document, self.outputs, self.lang)
        if self.lists:
            texts = host_lists(hosts(), self.hostfile, why)
            for path, text in zip((self.good_hosts, self.bad_hosts), texts, strict=True):
                if path:
                    write_verdict(path, text)
                    tell(f"wrote {plural(len(text.splitlines()), 'host')} to {path}")

    @contextlib.contextmanager
    def leading(self, flags: dict[str, Any], request: "Request | UserError") -> Iterator["Job"]:
        """Joins the job as `measuring.leading` does. If the job cannot start, the files say so."""
        from hccl_bench.cli.measuring import leading

        def failed(error: Stop, attendance: "Attendance | None" = None) -> None:
            self._write_failure(error, attendance, flags.get("out"))

        try:
            with leading(flags, request, screening=True, failed=failed) as job:
                try:
                    self.check(job.request.options.out)
                    yield job
                except Stop as error:  # now, since a launcher kills the lead as soon as a follower exits
                    failed(error, job.ranks.attendance)
                    raise
        except Stop as error:  # on any rank, as the lead may be the one that never came
            failed(error)
            raise

    def _write_failure(self, error: Stop, attendance: "Attendance | None", out: str | None) -> None:
        """Writes the files that are lacking. The old ones are gone, so a file that exists is from this job."""
        from hccl_bench.health.diagnose import failed_start_diagnosis
        from hccl_bench.health.pages.no_verdict import hosts_at_roll_call, no_verdict_document, no_verdict_text

        roll_call = failed_start_diagnosis(attendance.hosts, attendance.left_out.values()) if attendance else None
        good, bad = (None if not path or os.path.exists(path) else path for path in (self.good_hosts, self.bad_hosts))
        outputs = [path for path in self.outputs if not os.path.exists(path)]
        with contextlib.suppress(Stop):  # the first error is the one to report
            self.check(out)
            VerdictFiles(outputs, self.lang, good, bad, self.hostfile).write(
                lambda: no_verdict_document(error, roll_call),
                lambda: hosts_at_roll_call(roll_call),
                no_verdict_text(error),
            )
