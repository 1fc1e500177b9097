"""The verdict files of a command that measures: its documents, and its lists of hosts."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hccl_bench.base.errors import Fault, Stop, UserError
from hccl_bench.base.files import read_text, user_path
from hccl_bench.base.units import plural
from hccl_bench.cli.common import PATH, Function, tell
from hccl_bench.cli.documents import document_files, output_options

if TYPE_CHECKING:
    from hccl_bench.documents.document import Document
    from hccl_bench.health.pages.hosts import HostEntry
    from hccl_bench.job.outputs import File, Outputs
    from hccl_bench.job.start import Job
    from hccl_bench.plan.scenario import Request
    from hccl_bench.ranks.launchers.detection import Launcher
    from hccl_bench.ranks.launchers.hostfile import HostLine
    from hccl_bench.ranks.rendezvous.members import Members

# In the order of `host_lists`.
_LISTS = {
    "good_hosts": "Write the hosts that passed, as a hostfile.",
    "bad_hosts": "Write the hosts that have a fault of their own, each with its reason.",
    "untested_hosts": "Write the hosts that are neither good nor bad, each with its reason.",
}
_MAX_VERDICT_BYTES = 256 << 20


topology_option = click.option(
    "--topology",
    metavar="FILE",
    type=PATH,
    help="Which hosts share a switch: Slurm's topology.conf, or a table with the columns host and switch.",
)


def verdict_file_options(function: Function) -> Function:
    """Gives a command the arguments that `VerdictFiles.take_from` takes."""
    for name, text in reversed(_LISTS.items()):
        flag = f"--{name.replace('_', '-')}"
        function = click.option(flag, metavar="FILE", type=PATH, help=f"{text} This implies --keep-going.")(function)
    return output_options(function)


@dataclass
class VerdictFiles:
    """Keeps the files true at every moment: they hold an earlier job's verdict, 'not finished', or this job's."""

    documents: Sequence[Path]
    lang: str = "en"
    lists: dict[str, Path] = field(default_factory=dict)  # by their names in _LISTS
    inputs: list[Path] = field(default_factory=list)  # beyond those of the request
    others: Sequence[Path] = ()  # outputs that are no verdict, and so stay as they are until the end
    outputs: "Outputs | None" = None  # once they are checked
    _hostfile: Sequence["HostLine"] = ()
    _job: "Job | None" = None
    _written: bool = False

    @classmethod
    def take_from(cls, arguments: dict[str, Any]) -> "VerdictFiles":
        """Removes the arguments of `verdict_file_options` from a command's."""
        lists = {name: path for name in _LISTS if (path := arguments.pop(name))}
        inputs = [user_path(arguments[name]) for name in ("hostfile", "rank_table", "config") if arguments.get(name)]
        return cls(arguments.pop("outputs"), arguments.pop("lang"), lists, inputs)

    def implied_flags(self, flags: dict[str, Any]) -> dict[str, Any]:
        """Returns the flags that follow from the others. A list of hosts and --ssh each imply --keep-going."""
        return {"keep_going": True} if self.lists or flags.get("ssh") else {}

    def needs_devices(self, strict: bool = False) -> str | None:
        """Returns why the job must not fall back to the CPU, if a scheduler may act on its verdict."""
        if self.lists:
            return "a list of hosts is asked for"
        return "the acceptance is strict" if strict else None

    def check(self, request: "Request | None" = None) -> "Outputs":
        from hccl_bench.job.outputs import Outputs

        inputs, out = (request.input_files(), request.options.out) if request else ([], None)
        self.outputs = Outputs([*self.documents, *self.lists.values(), *self.others], [*self.inputs, *inputs], out)
        return self.outputs

    def write(
        self,
        show: Callable[["Document"], None],
        document: Callable[[], "Document"],
        hosts: Callable[[], Sequence["HostEntry"]] = tuple,
        others: Sequence["File"] = (),
    ) -> None:
        """Prints the verdict with `show`, and writes it. If that fails, the run's record has the exit code too."""
        assert self.outputs
        absent = self._job.ranks.members.absent() if self._job else None

        def stamped() -> "Document":
            return replace(document(), absent=absent)

        files = self._files(stamped, hosts)
        self._written = True
        try:
            self.outputs.write([*others, *files], tell, lambda: show(stamped()))
        except Fault as fault:
            if self._job and self._job.writer:
                self._job.writer.end(self._job.writer.run_record.status or "failed", fault.exit_code)
            raise

    @contextlib.contextmanager
    def leading(self, flags: dict[str, Any], request: "Request | UserError", **options: Any) -> Iterator["Job"]:
        """Joins the job as `measuring.leading` does. If the job gives no verdict, the files say why."""
        from hccl_bench.cli.measuring import leading

        try:
            with leading(flags, request, verdicts=self, **options) as self._job:
                try:
                    yield self._job
                except Stop as error:  # now, since a launcher kills the lead as soon as a follower exits
                    if isinstance(error, UserError) and not self._job.writer:
                        self._restore()
                    self.failed(error, self._job.ranks.members)
                    raise
        except UserError:
            self._restore()
            raise

    def begin(self, request: "Request", launcher: "Launcher | None") -> None:
        """Runs before any wait, so that a job that is killed leaves no old PASS. Only the lead writes."""
        from hccl_bench.store.run_writer import require_unused

        self._hostfile = launcher.hostfile_lines if launcher else ()
        if not (launcher and launcher.rank):
            require_unused(request.options.out)
            self.check(request).write_for_now(self._no_verdict(None), lambda text: tell(f"warning: {text}"))

    def failed(self, error: Stop, members: "Members | None" = None) -> None:
        if self.outputs and not self._written:
            self._written = True
            with contextlib.suppress(Stop):  # the first error is the one to report
                self.outputs.write(self._no_verdict(error, members), tell)

    def missed_lead(self, error: Stop, launcher: "Launcher", request: "Request | None") -> None:
        """Runs on a follower that never met its lead, which may be dead, or may have finished without it."""
        from hccl_bench.documents.formats import absent_in
        from hccl_bench.job.outputs import is_stream

        absent = {path: absent_in(_text_of(path)) for path in self.documents}
        if any(launcher.rank in (each or ()) for each in absent.values()):
            return
        earlier = [path for path, each in absent.items() if each is not None]
        if earlier or _lists_this_host(_text_of(self.lists.get("good_hosts")), launcher):
            earlier += self.lists.values()
        with contextlib.suppress(Stop):
            files = [file for file in self._no_verdict(error) if file.path in earlier or not os.path.lexists(file.path)]
            self.check(request).write([file for file in files if not is_stream(file.path)], tell)

    def _restore(self) -> None:
        if self.outputs and not self._written:
            self._written = True
            self.outputs.restore()

    def _no_verdict(self, error: Stop | None, members: "Members | None" = None) -> list["File"]:
        if not (self.documents or self.lists):
            return []
        from hccl_bench.health.diagnose import verdict_of_failed_start
        from hccl_bench.health.pages.diagnosis import no_verdict_document, no_verdict_text
        from hccl_bench.health.pages.hosts import host_entries

        hosts, left_out = (members.hosts, list(members.left_out.values())) if members else ([], [])
        verdict = verdict_of_failed_start(hosts, left_out)
        return self._files(
            lambda: no_verdict_document(error, verdict), lambda: host_entries(verdict), no_verdict_text(error)
        )

    def _files(
        self, document: Callable[[], "Document"], hosts: Callable[[], Sequence["HostEntry"]], why: str = ""
    ) -> list["File"]:
        """Returns the files to write. `why` is the reason for the hostfile's hosts that are not among `hosts`."""
        from hccl_bench.health.pages.hosts import host_lists
        from hccl_bench.job.outputs import File

        texts = dict(zip(_LISTS, host_lists(hosts(), self._hostfile, why), strict=True)) if self.lists else {}
        return document_files(document, self.documents, self.lang) + [
            File(path, texts[name], f"wrote {plural(len(texts[name].splitlines()), 'host')} to {path}")
            for name, path in self.lists.items()
        ]


def _text_of(path: Path | None) -> str:
    from hccl_bench.job.outputs import is_stream

    with contextlib.suppress(UserError):
        return read_text(path, _MAX_VERDICT_BYTES) if path and not is_stream(path) else ""
    return ""


def _lists_this_host(text: str, launcher: "Launcher") -> bool:
    from hccl_bench.hardware.host import own_name
    from hccl_bench.ranks.launchers.hostfile import same_name

    own = [own_name(), *(launcher.hosts[launcher.rank : launcher.rank + 1] if launcher.per_host else ())]
    listed = re.findall(r"^(?:\S*@)?([^\s#]+?)(?::\d+)?(?:\s|$)", text, re.MULTILINE)
    return any(same_name(name, each) for name in listed for each in own)
