"""hccl-bench profile"""

from collections.abc import Sequence
from pathlib import Path

import click

from hccl_bench.base.parsers import parsed
from hccl_bench.cli.common import PATH, emit_document, emit_records, format_option, tell
from hccl_bench.cli.documents import document_files, output_options, require_known_formats


@click.command(short_help="Say from an Ascend profile why communication is slow.")
@click.argument("folder", metavar="DIR", type=PATH)
@click.option("--devices", metavar="N", help="The group size, if the profile lacks it.")
@click.option("--scenario", metavar="FILE", type=PATH, help="Write a sweep of exactly these cases.")
@click.option(
    "--steps", metavar="N", default="1", help="How many steps the profile holds, for --scenario. The default is 1."
)
@click.option("--db", metavar="FOLDER", type=PATH, help="Compare each call with its time in this database or run.")
@format_option("csv", "json")
@output_options
def profile(
    folder: Path,
    devices: str | None,
    scenario: Path | None,
    steps: str,
    db: Path | None,
    output_format: str,
    outputs: Sequence[Path],
    lang: str,
) -> int:
    """Say whether the network, a late rank, idle time or a setting slows the collectives of the profile in DIR.

    DIR is one rank's folder, or a folder of them. The exit code is 0 whatever the verdict is.

    \b
    Examples:
      hccl-bench profile prof/ --output profile.html
      hccl-bench profile prof/ --db results/db
      hccl-bench profile prof/ --devices 8 --scenario model.yaml
    """
    from dataclasses import asdict

    from hccl_bench.base.parsers import whole
    from hccl_bench.base.units import plural
    from hccl_bench.job.outputs import File, Outputs
    from hccl_bench.plan.options import MAX_CALLS, MAX_RANKS
    from hccl_bench.profiles.page import profile_document, verdict_first
    from hccl_bench.profiles.workflow import examine_profile, profile_scenario

    step_count = parsed("--steps", steps, whole(1, MAX_CALLS))
    named = [path for path in (scenario, *require_known_formats(outputs)) if path]
    files = Outputs(named, [folder, db, *(_profilers_files(folder) if any(map(Path.exists, named)) else ())])
    found = examine_profile(folder, parsed("--devices", devices, whole(1, MAX_RANKS)), db)
    sweeps = []
    if scenario:
        written = profile_scenario(found, folder, step_count)
        counts = {"of unknown size": written.unsized_calls, "of fused kernels": written.fused_calls}
        left_out = "".join(f"; {plural(count, 'call')} {what} left out" for what, count in counts.items() if count)
        sweeps.append(File(scenario, written.text, f"wrote {scenario}: {plural(written.cases, 'case')}{left_out}"))

    def show() -> None:
        document = profile_document(found)
        if output_format == "table":
            emit_document(verdict_first(document))
            return
        emit_records([asdict(entry) for entry in found.entries], output_format)
        for note in document.data["notes"]:
            tell(f"note: {note}")
        for warning in document.data["warnings"]:
            tell(f"warning: {warning}")
        tell(document.verdict)

    files.write([*sweeps, *document_files(lambda: profile_document(found), outputs, lang)], tell, show)
    if scenario:
        tell(f"the scenario assumes that the profile holds {plural(step_count, 'step')}; --steps gives another number")
    return 0


def _profilers_files(folder: Path) -> list[Path]:
    """Lists what no output may replace. Pages and scenarios that lie beside the ranks' folders may be written again."""
    own = ("communication", "trace_view", "profiler_")
    return [
        path
        for path in folder.rglob("*")
        if path.suffix.lower() not in (".yaml", ".yml")
        and (path.parent != folder or path.name.startswith(own) or path.suffix.lower() in (".csv", ".db"))
    ]
