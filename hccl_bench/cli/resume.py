"""hccl-bench resume"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hccl_bench.base.errors import UserError
from hccl_bench.cli.flags import given, with_flags

if TYPE_CHECKING:
    from hccl_bench.plan.scenario import Request


@click.command(short_help="Measure what an unfinished run still lacks.")
@click.argument("folder", metavar="RUN", type=click.Path(path_type=Path))
@click.option("--env", metavar="NAME=a,b", multiple=True, help="The secret values of the run's --env, once more.")
@with_flags("backend", "timeout", "keep_going", "db", "no_db", "format")
def resume(folder: Path, **flags: Any) -> int:
    """Measure the cases of RUN that are missing or failed.

    Start it as the run was started. It refuses another backend, device, world or tuning.

    \b
    Example:
      hccl-bench resume results/run-20260304-101500
    """
    from dataclasses import replace

    from hccl_bench.launch.continuity import relocate
    from hccl_bench.report.progress import tell
    from hccl_bench.store.run_writer import RunWriter, now
    from hccl_bench.workflows import filing, job, sweep

    flags = given(flags)
    request: Request | UserError
    try:
        request = _request(folder, flags)
    except UserError as error:
        request = error  # only rank 0 needs the folder
    with job.lead(flags, request) as joined:
        writer = RunWriter.reopen(folder)
        locations = relocate(writer.plan, writer.info, joined.inventory)
        writer.plan = replace(writer.plan, options=joined.request.options, locations=locations, notes=[])
        writer.info["resumed"] = [
            *writer.info.get("resumed", ()),
            {"at": now(), "hosts": job.machine_facts(joined, writer.plan)["hosts"]},
        ]
        filing.preview(writer.plan, joined.inventory.settings, tell)
        return sweep.complete(joined, writer)


def _request(folder: Path, flags: dict[str, Any]) -> "Request":
    from hccl_bench.plan.scenario import Request, parse_flags
    from hccl_bench.plan.swept_secrets import restore_secrets
    from hccl_bench.store.run_folder import read_info, read_plan

    info = read_info(folder)
    if info.get("kind") not in ("run", "hccl-test"):
        raise UserError(f"{folder} was made by '{info.get('kind')}', which cannot be resumed; run that again")
    plan, changes = read_plan(folder, info), parse_flags(flags)
    if changes.get("backend", "auto") not in ("auto", plan.backend):
        raise UserError(
            f"{folder} was measured with the backend {plan.backend}, not {changes['backend']}; start a new run"
        )
    options = restore_secrets(plan.options, changes.pop("env", {}))
    # The plan has the topology, so the config file is no longer needed.
    settled = {
        "backend": plan.backend,
        "config": None,
        "no_db": changes.get("no_db", plan.options.no_db and "db" not in changes),
    }
    return Request(
        options.model_copy(
            update={"format": "table", "db": info.get("database_root", plan.options.db)} | changes | settled
        )
    )
