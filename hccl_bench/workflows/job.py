"""The path that every measuring command takes: join the job, plan, measure, record."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hccl_bench.base.errors import ExitCode, Fault, Stop, UserError
from hccl_bench.base.units import plural
from hccl_bench.hardware.inventory import Inventory
from hccl_bench.hardware.secrets import hide_in_argument
from hccl_bench.hardware.topology import Topology
from hccl_bench.launch.joining import JoinedRanks, join
from hccl_bench.launch.secret_keeper import SecretKeeper
from hccl_bench.launch.signals import Interrupted, ignore_signals
from hccl_bench.measure.loop import Loop
from hccl_bench.measure.trial import CaseSet
from hccl_bench.plan.device_naming import named_ascend_device, requested_topology
from hccl_bench.plan.env_axis import Secrets
from hccl_bench.plan.options import Options
from hccl_bench.plan.plan import Plan
from hccl_bench.plan.row import Row
from hccl_bench.plan.scenario import Request
from hccl_bench.plan.swept_secrets import hide_secrets
from hccl_bench.report.progress import Progress, tell
from hccl_bench.store.run_writer import RunWriter
from hccl_bench.timing.rounds import Round

# These concern only the rank that writes, so the ranks need not agree on them.
_LEAD_ONLY = ("out", "db", "no_db", "format", "description", "timeout", "device_ids")


@dataclass
class Job:
    cluster: JoinedRanks
    request: Request
    topology: Topology | None
    inventory: Inventory
    secrets: Secrets


@contextlib.contextmanager
def lead(flags: dict[str, Any], request: Request | UserError, needs_npu: str | None = None) -> Iterator[Job]:
    """Enters the block on rank 0 alone, once all ranks have arrived and agree.

    Files may exist only on rank 0's host, so another rank that cannot resolve the request joins anyway.
    """
    asked: dict[str, Any] = {"flags": {name: value for name, value in flags.items() if name not in _LEAD_ONLY}}
    if "env" in flags:
        asked["flags"]["env"] = [hide_in_argument(argument) for argument in flags["env"]]
    problem = None
    try:
        if isinstance(request, UserError):
            raise request
        options, secrets = hide_secrets(request.options)
        request = replace(request, options=options)
        asked["options"] = {name: value for name, value in request.options.as_data().items() if name not in _LEAD_ONLY}
        timeout, topology = request.options.timeout, requested_topology(request)
    except UserError as error:
        problem, timeout = error, _timeout_flag(flags)
    with join(asked, timeout, problem) as cluster:
        assert isinstance(request, Request)
        cluster.check_agreement()
        if named := named_ascend_device(request.options, topology):
            needs_npu = f"the Ascend device {named} is named"
        inventory, why = cluster.survey(request.options, needs_npu)
        tell(f"backend {inventory.backend}{' on the CPU' * inventory.on_cpu}: {why}")
        yield Job(cluster, request, topology, inventory, secrets)


def _timeout_flag(flags: dict[str, Any]) -> float:
    try:
        return Options.model_validate({"timeout": flags.get("timeout")}).timeout
    except ValueError:
        return Options().timeout


def machine_facts(job: Job, plan: Plan) -> dict[str, Any]:
    """What run.json says of the machines."""
    inventory, launcher = job.inventory, job.cluster.launcher
    return {
        "backend": inventory.backend, "device": plan.device, "chip": inventory.chip,
        "launcher": launcher.name if launcher else "local", "world": len(plan.locations),
        "hosts": list(dict.fromkeys(location.host for location in plan.locations)),
        "devices": {"count": inventory.device_count, "memory_bytes": inventory.total_memory} if not inventory.on_cpu else {},
        "versions": inventory.versions, "settings": inventory.settings,
        "database_root": str(Path(plan.options.db).expanduser().absolute()),
    }  # fmt: skip


class Recording:
    """The loop's listener: everything goes to the run folder first, then to the screen."""

    def __init__(self, job: Job, writer: RunWriter, on_rows: Callable[[list[Row]], None] | None = None) -> None:
        self.writer, self._cluster, self._on_rows = writer, job.cluster, on_rows
        self.exit_code = ExitCode.OK  # a command raises it for a finding of its own
        self.facts: dict[str, Any] = {}
        self.stopped: Stop | None = None
        profiles = writer.folder.resolve() / "profiles" if writer.plan.options.keep_profile else None
        self.loop = Loop(writer.plan, SecretKeeper(job.cluster.pool, job.secrets), self, profiles)

    def __enter__(self) -> "Recording":
        self.writer.begin()
        self._cluster.pool.assign(self.writer.plan)
        waiting = sum(row.status in ("planned", "failed") for row in self.writer.rows.values())
        self._progress = Progress(waiting, silent=self._on_rows is not None)
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        """A fault or an interruption ends the measuring, but not the command, which goes on to report."""
        ignore_signals()
        self._progress.close()
        pool = self._cluster.pool
        if isinstance(error, Stop):
            self.stopped = error
            error.show()
        statuses = {row.status for row in self.writer.results()}
        if error:
            self.exit_code = self.stopped.exit_code if self.stopped else ExitCode.FAULT
        elif "failed" in statuses:
            self.exit_code = ExitCode.FAULT
        elif not statuses - {"skipped"}:
            self.exit_code = ExitCode.USAGE
        if "wrong" in statuses and not error:
            self.exit_code = ExitCode.FINDING
        status = "failed" if error or "failed" in statuses else "complete"
        if isinstance(error, Interrupted):
            status = "interrupted"
        self.facts |= {"error": error and str(error)} | ({"scheduling": pool.scheduling} if pool.scheduling else {})
        try:
            self.writer.end(status, self.exit_code, **self.facts)
        except Fault as fault:
            fault.show()
            self.exit_code = ExitCode.FAULT
        pool.stop(gently=error is None)
        pool.release()
        self._cluster.exit_code = self.exit_code
        return self.stopped is not None

    def sampled(self, case_set: CaseSet, taken: Round) -> None:
        self.writer.sampled(case_set, taken)
        self._progress.at(case_set[0])

    def finished(self, rows: list[Row]) -> None:
        self.writer.record(rows)
        for row in rows:
            if row.status == "wrong":
                tell(f"wrong result in {row.title()}: {row.reason}")
        self._progress.at(rows[0], len(rows))
        if self._on_rows:
            self._on_rows(rows)

    def added(self, rows: list[Row]) -> None:
        self.writer.record(rows)
        self._progress.grow(len(rows))

    def replaced(self, old: list[Row], new: list[Row]) -> None:
        self.writer.record(new)
        self.writer.withdraw(old)

    def note(self, text: str) -> None:
        tell(f"warning: {text}")


def announce(plan: Plan, writer: RunWriter, cases: int) -> None:
    for note in plan.notes:
        tell(f"warning: {note}")
    tell(f"measuring {plural(cases, 'case')} on {plural(len(plan.locations), 'rank')}; run folder {writer.folder}")
