"""Imports logs of hccl_test and nccl-tests into one run folder, or into one for each host."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hccl_bench.base.errors import ExitCode, UserError
from hccl_bench.cases.result import Result
from hccl_bench.database.placing import imported_plan
from hccl_bench.logs.rows import Given, Imported, import_logs, read_logs, timings_by_file
from hccl_bench.plan.options import Options
from hccl_bench.plan.plan import Plan
from hccl_bench.store.run_folder import JOURNAL_FILE
from hccl_bench.store.run_record import FailedLog
from hccl_bench.store.run_writer import RunWriter, claim_folder

_HOST = "{host}"
_ENDINGS = re.compile(r"(?:\.(?:log|txt|out|err|md))?(?:\.gz)?$", re.IGNORECASE)  # n1.cluster has no ending
_MOST_WILDCARDS = 4


def host_names(paths: Sequence[Path], pattern: str | None = None) -> list[str]:
    """Returns each log's host: from the pattern, or else the file's name or, if all have one name, its folder's."""
    whole = [Path(os.path.abspath(path)) for path in paths]
    if pattern is not None:
        names = [found[0] for found in hosts_by_pattern(paths, pattern)]
    else:
        names = [_ENDINGS.sub("", path.name, count=1) for path in whole]
        folders = {path.parent for path in whole}
        if len(folders) > 1 and len(set(names)) == 1:
            names = [path.parent.name for path in whole]
        elif len({(path.parent, name) for path, name in zip(whole, names, strict=True)}) > len(set(names)):
            raise UserError(
                "the host may be the name of a log or of its folder; say which with "
                "--host-pattern '{host}.log' or --host-pattern '{host}/*.log'"
            )
    for path, name in zip(paths, names, strict=True):
        if not name.strip("."):
            raise UserError(f"{path}: its name gives no host; rename it, or use --host-pattern")
    return names


def names_pairs(pattern: str | None) -> bool:
    return bool(pattern and pattern.count(_HOST) == 2)


def hosts_by_pattern(paths: Sequence[Path], pattern: str) -> list[tuple[str, ...]]:
    """Returns the host, or the pair of hosts, in each path."""
    if pattern.count(_HOST) not in (1, 2) or _HOST * 2 in pattern or pattern.count("*") > _MOST_WILDCARDS:
        raise UserError(
            f"--host-pattern needs {_HOST} once, or twice for a pair, and at most {_MOST_WILDCARDS} of *, "
            f"as in '{_HOST}_*.log'"
        )
    parts = ["[^/]*".join(map(re.escape, part.split("*"))) for part in pattern.removeprefix("./").split(_HOST)]
    # Where the two readings differ, a host's name has the separator in it.
    shortest, longest = (re.compile(f"(?:^|/){name.join(parts)}$") for name in ("([^/]+?)", "([^/]+)"))
    found = []
    for path in paths:
        whole = os.path.abspath(path)
        if not (match := shortest.search(whole)):
            raise UserError(f"{path} does not fit --host-pattern {pattern}")
        if names_pairs(pattern) and "*" not in pattern and (other := longest.search(whole)) and other[1] != match[1]:
            raise UserError(
                f"{path}: the first host may be {match[1]} or {other[1]}; name the logs with another separator"
            )
        found.append(match.groups())
    return found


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
