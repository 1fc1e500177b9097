"""hccl-bench import"""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hccl_bench.base.errors import UserError
from hccl_bench.base.parsers import parsed
from hccl_bench.base.units import plural
from hccl_bench.cli.common import PATH, emit, emit_records, tell
from hccl_bench.cli.flags import given, with_flags

if TYPE_CHECKING:
    from hccl_bench.logs.workflow import ImportedRun


@click.command("import", short_help="Turn hccl_test or nccl-tests output into a run folder.")
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=PATH)
@click.option("--collective", metavar="NAME", help="The collective, if the log does not name its program.")
@click.option("--dtype", metavar="NAME", help="The dtype, if the log does not give it.")
@click.option("--devices", metavar="N", help="The number of ranks, if the log does not give it.")
@click.option("--op", metavar="NAME", help="The reduce operator, if the log does not give it. The default is sum.")
@click.option(
    "--timing",
    metavar="NAME,...",
    help="pipelined (the default) or device (-t 1), if the log does not say. Give one name, or one for each file.",
)
@click.option("--merge-repeats", is_flag=True, help="Merge runs of one curve even when their hosts or times differ.")
@click.option(
    "--tier",
    metavar="N",
    help="The tier that the ranks spanned. By default it follows from the log's hosts, or from consecutive ranks.",
)
@click.option("--device-name", metavar="NAME", help="The device's name in the database, for 'db add'.")
@click.option("--cann-version", metavar="VERSION", help="The version in the database, for 'db add'.")
@click.option("--per-host", is_flag=True, help="Each log is from one host and has its name. Make a run for each host.")
@click.option(
    "--host-pattern",
    metavar="PATTERN",
    help="Where a log's path has the host's name, as in '{host}/*.log', or a pair's, as in '{host}_{host}.log'.",
)
@with_flags("config", "grid", "tag", "out", "format")
def import_logs(
    files: tuple[Path, ...], merge_repeats: bool, per_host: bool, host_pattern: str | None, **flags: Any
) -> int:
    """Read the result tables in saved output of hccl_test or nccl-tests into one run folder.

    \b
    Examples:
      hccl-bench import allreduce.log --collective allreduce --dtype fp32 \\
          --devices 8 --out results/vendor
      hccl-bench import logs/*.log --per-host --out results/delivery
    """
    from hccl_bench.base.parsers import choice, whole
    from hccl_bench.cli.sweep_output import print_rows
    from hccl_bench.logs import rows as logs
    from hccl_bench.logs import workflow
    from hccl_bench.logs.workflow import hosts_by_pattern, names_pairs
    from hccl_bench.operations.collective import REDUCE_OPS
    from hccl_bench.operations.collectives import find_collective
    from hccl_bench.operations.dtypes import find_dtype
    from hccl_bench.plan.options import MAX_RANKS, Options
    from hccl_bench.plan.scenario import parse_flags

    timing = choice("timing", logs.TIMINGS)
    stated = logs.Given(
        collective=parsed("--collective", flags.pop("collective"), lambda name: find_collective(name).name),
        dtype=parsed("--dtype", flags.pop("dtype"), lambda name: find_dtype(name).name),
        devices=parsed("--devices", flags.pop("devices"), whole(1, MAX_RANKS)),
        op=parsed("--op", flags.pop("op"), choice("reduce operator", REDUCE_OPS)),
        timings=parsed("--timing", flags.pop("timing"), lambda names: tuple(map(timing, names.split(",")))) or (),
    )
    stated_tier = parsed("--tier", flags.pop("tier"), whole(0, 15))
    options = Options.model_construct(**parse_flags(given(flags)))
    if host_pattern and names_pairs(host_pattern):
        if per_host:
            raise UserError(
                "--host-pattern names a pair of hosts, so the logs are not of one host; leave out --per-host"
            )
        stated = replace(stated, pairs=dict(zip(files, hosts_by_pattern(files, host_pattern), strict=True)))
    request = workflow.ImportRequest(files, stated, options, stated_tier, merge_repeats)
    if per_host or (host_pattern is not None and not stated.pairs):
        runs = workflow.import_hosts(request, host_pattern)
        _print_hosts(runs, options.format)
        made = f"{plural(len(runs), 'run folder')} in {runs[0].folder.parent}"
    else:
        runs = [workflow.import_run(request)]
        if runs[0].rows:
            print_rows(runs[0].rows, options.format)
        made = f"run folder {runs[0].folder}"
    for note in dict.fromkeys(note for run in runs for note in run.notes):
        tell(f"note: {note}")
    for run in runs:
        for warning in run.warnings:
            tell(f"warning: {run.host + ': ' if len(runs) > 1 else ''}{warning}")
    if failed := [run.host for run in runs if run.exit_code]:
        tell(f"{plural(len(failed), 'host')} failed, with a log that holds no result: {', '.join(failed)}")
    tell(made)
    return max(run.exit_code for run in runs)


def _print_hosts(runs: list["ImportedRun"], output_format: str) -> None:
    from hccl_bench.documents.document import Document, Table
    from hccl_bench.documents.formats import as_text

    records = [
        {
            "host": run.host,
            "rows": len(run.rows),
            "wrong": sum(row.status == "wrong" for row in run.rows),
            "error": "; ".join(log.error for log in run.failures),
        }
        for run in runs
    ]
    if output_format == "table":
        cells = [list(map(str, record.values())) for record in records]
        emit(as_text(Document("", [Table(list(records[0]), cells, "<>><")])))
    else:
        emit_records(records, output_format)
