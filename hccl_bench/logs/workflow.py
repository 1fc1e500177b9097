"""Imports logs of hccl_test and nccl-tests into one run folder, or into one for each host."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hccl_bench.base.errors import ExitCode, UserError
from hccl_bench.cases.result import Result
from hccl_bench.database.placing import imported_plan
from hccl_bench.logs.hosts import host_names
from hccl_bench.logs.rows import Given, Imported, import_logs, read_logs, timings_by_file
from hccl_bench.plan.options import Options
from hccl_bench.plan.plan import Plan
from hccl_bench.store.run_folder import JOURNAL_FILE
from hccl_bench.store.run_record import FailedLog
from hccl_bench.store.run_writer import RunWriter, claim_folder


@dataclass(frozen=True)
class ImportRequest:
    files: Sequence[Path]
    given: Given
    options: Options
    tier: int | None = None
    merge_repeats: bool = False


@dataclass(frozen=True)
class ImportedRun:
    folder: Path
    host: str  # where the user named it
    rows: list[Result]
    failures: list[FailedLog]
    notes: list[str]
    warnings: list[str]

    @property
    def exit_code(self) -> ExitCode:
        return ExitCode.FINDING if self.host and self.failures else ExitCode.OK


def import_run(request: ImportRequest) -> ImportedRun:
    """Imports all the logs as one run. With the tag `host`, logs without any result are that host's failure."""
    read = read_logs if request.options.tag.get("host") else import_logs
    imported = read(list(request.files), request.given, request.merge_repeats)
    return _write(request, imported, *imported_plan(imported.rows, request.options, request.tier))


def import_hosts(request: ImportRequest, pattern: str | None) -> list[ImportedRun]:
    """Makes a folder with a run for each host. Nothing is written until every log has been read."""
    if "host" in request.options.tag:
        raise UserError("--per-host takes each host's name from its log's path; leave out --tag host")
    timings = timings_by_file(request.given, len(request.files))
    by_host: dict[str, list[int]] = {}
    for index, host in enumerate(host_names(request.files, pattern)):
        by_host.setdefault(host, []).append(index)
    prepared = []
    for host, indices in sorted(by_host.items()):
        files = [request.files[index] for index in indices]
        given = replace(request.given, timings=tuple(timings[index] for index in indices if timings))
        imported = read_logs(files, given, request.merge_repeats)
        if len(imported.hosts) > 1:
            raise UserError(f"{files[0]}: the logs of {host} name several hosts; import them without --per-host")
        if imported.hosts and imported.hosts[0].partition(".")[0] != host.partition(".")[0]:
            imported.notes.append(f"{files[0]} is filed under {host}, though it names the host {imported.hosts[0]}")
        imported.hosts = [host]
        options = request.options.model_copy(update={"tag": request.options.tag | {"host": host}})
        own = replace(request, files=files, options=options)
        prepared.append((own, imported, *imported_plan(imported.rows, options, request.tier)))
    parent = claim_folder(request.options.out, "import")
    runs = []
    for own, imported, plan, rows in prepared:
        plan.options = plan.options.model_copy(update={"out": str(parent / imported.hosts[0])})
        runs.append(_write(own, imported, plan, rows))
    # That file claimed the folder, which is no run itself. Where it remains, the import did not finish.
    (parent / JOURNAL_FILE).unlink()
    return runs


def _write(request: ImportRequest, imported: Imported, plan: Plan, rows: list[Result]) -> ImportedRun:
    host = request.options.tag.get("host", "")
    failures = [
        FailedLog(host=host, source=str(path), error=error, hosts=[] if host else list(imported.log_hosts[path]))
        for path, error in imported.failures.items()
    ]
    plan.locations = imported.locations
    facts = {
        "sources": list(map(str, request.files)),
        "hosts": imported.hosts,
        "chip": ", ".join(imported.chips),
        "device": plan.device,
        "tier": request.tier,
    }
    writer = RunWriter.create(plan, "import", facts | ({"failures": failures} if failures else {}))
    writer.record(rows)
    run = ImportedRun(writer.folder, host, writer.results(), failures, imported.notes + plan.notes, imported.warnings)
    if not rows:
        writer.note(error=failures[0].error)
    writer.end("complete" if rows else "failed", run.exit_code)
    return run
