"""hccl-bench profile"""

from pathlib import Path

import click

from hccl_bench.base.parsers import parsed
from hccl_bench.cli.common import PATH, emit_document, emit_records, format_option, tell


@click.command(short_help="List the collectives in an Ascend profile.")
@click.argument("folder", metavar="DIR", type=PATH)
@click.option("--devices", metavar="N", help="The group size, if the profile lacks it.")
@click.option("--scenario", metavar="FILE", type=PATH, help="Write a sweep of exactly these cases.")
@click.option(
    "--steps", metavar="N", default="1", help="How many steps the profile holds, for --scenario. The default is 1."
)
@click.option("--db", metavar="FOLDER", type=PATH, help="Show this database's time beside the profile's.")
@format_option("csv", "json")
def profile(
    folder: Path, devices: str | None, scenario: Path | None, steps: str, db: Path | None, output_format: str
) -> int:
    """List the collectives of the profile in DIR (one rank's folder, or a folder of them).

    \b
    Example:
      hccl-bench profile prof/ --devices 8 --scenario model.yaml
    """
    from dataclasses import asdict

    from hccl_bench.base.parsers import whole
    from hccl_bench.base.units import plural
    from hccl_bench.job.outputs import File, Outputs
    from hccl_bench.plan.options import MAX_CALLS, MAX_RANKS
    from hccl_bench.profiles.page import profile_document, unknown_warning
    from hccl_bench.profiles.workflow import examine_profile, profile_scenario

    step_count = parsed("--steps", steps, whole(1, MAX_CALLS))
    of_the_profile = (path for path in folder.rglob("*") if path.suffix.lower() not in (".yaml", ".yml"))
    files = Outputs([scenario], [folder, db, *(of_the_profile if scenario and scenario.exists() else ())])
    found = examine_profile(folder, parsed("--devices", devices, whole(1, MAX_RANKS)), db)
    sweeps = []
    if scenario:
        written = profile_scenario(found, folder, step_count)
        counts = {"of unknown size": written.unsized_calls, "of fused kernels": written.fused_calls}
        left_out = "".join(f"; {plural(count, 'call')} {what} left out" for what, count in counts.items() if count)
        sweeps.append(File(scenario, written.text, f"wrote {scenario}: {plural(written.cases, 'case')}{left_out}"))

    def show() -> None:
        if output_format == "table":
            emit_document(profile_document(found, with_database=bool(db)))
            return
        emit_records([asdict(entry) for entry in found.entries], output_format)
        for note in found.notes:
            tell(f"note: {note}")
        if warning := unknown_warning(found):
            tell(f"warning: {warning}")

    files.write(sweeps, tell, show)
    if scenario:
        tell(f"its calls_per_step take the profile as {plural(step_count, 'step')}; --steps gives another number")
    return 0
