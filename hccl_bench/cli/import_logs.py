"""hccl-bench import"""

from pathlib import Path
from typing import Any

import click

from hccl_bench.base.parsers import parsed
from hccl_bench.cli.common import tell
from hccl_bench.cli.flags import given, with_flags


@click.command("import", short_help="Turn hccl_test or nccl-tests output into a run folder.")
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--collective", metavar="NAME", help="The collective, if the log does not name its program.")
@click.option("--dtype", metavar="NAME", help="The dtype, if the log does not give it.")
@click.option("--devices", metavar="N", help="The number of ranks, if the log does not give it.")
@click.option("--op", metavar="NAME", help="The reduce operator, if the log does not give it. The default is sum.")
@click.option(
    "--timing",
    metavar="NAME,...",
    help="pipelined (the default) or device (-t 1), if the log does not say. Give one name, or one for each file.",
)
@click.option("--merge-repeats", is_flag=True, help="Merge runs of one curve even when their times are far apart.")
@click.option(
    "--tier",
    metavar="N",
    help="The tier that the ranks spanned. By default it follows from the log's hosts, or from consecutive ranks.",
)
@click.option("--device-name", metavar="NAME", help="The device's name in the database, for 'db add'.")
@click.option("--cann-version", metavar="VERSION", help="The version in the database, for 'db add'.")
@with_flags("config", "grid", "tag", "out", "format")
def import_logs(files: tuple[Path, ...], merge_repeats: bool, **flags: Any) -> int:
    """Read the result tables in saved output of hccl_test or nccl-tests into one run folder.

    \b
    Example:
      hccl-bench import allreduce.log --collective allreduce --dtype fp32 \\
          --devices 8 --out results/vendor
    """
    from hccl_bench.base.parsers import choice, whole
    from hccl_bench.cli.printing import print_rows
    from hccl_bench.importers import logs
    from hccl_bench.importers.placing import imported_plan
    from hccl_bench.operations.collective import REDUCE_OPS
    from hccl_bench.operations.collectives import find_collective
    from hccl_bench.operations.dtypes import find_dtype
    from hccl_bench.plan.options import MAX_RANKS, Options
    from hccl_bench.plan.scenario import parse_flags
    from hccl_bench.store.run_writer import RunWriter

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
    imported = logs.import_logs(list(files), stated, merge_repeats)
    plan, rows = imported_plan(imported.rows, options, stated_tier)
    facts = {
        "sources": list(map(str, files)),
        "hosts": imported.hosts,
        "chip": ", ".join(imported.chips),
        "device": plan.device,
        "tier": stated_tier,
    }
    writer = RunWriter.create(plan, "import", facts)
    writer.record(rows)
    writer.end("complete", 0)
    print_rows(writer.results(), options.format)
    for note in imported.notes + plan.notes:
        tell(f"note: {note}")
    for warning in imported.warnings:
        tell(f"warning: {warning}")
    tell(f"run folder {writer.folder}")
    return 0
