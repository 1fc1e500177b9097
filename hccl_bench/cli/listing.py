"""hccl-bench list"""

from collections.abc import Callable
from typing import Any

import click

from hccl_bench.cli.common import emit, emit_records, format_option

Records = list[dict[str, Any]]


def _collectives() -> Records:
    from hccl_bench.operations.collective import Collective
    from hccl_bench.operations.registry import OPERATIONS

    return [
        {
            "collective": c.name,
            "hccl_test": (isinstance(c, Collective) and c.hccl_test) or "",
            "in_database": "yes" if c.in_database else "",
            "summary": c.summary,
        }
        for c in OPERATIONS.values()
    ]


def _scenarios() -> Records:
    from hccl_bench.plan.scenario import bundled_scenarios, load_scenario

    return [
        {"scenario": name, "summary": load_scenario(path).description} for name, path in bundled_scenarios().items()
    ]


def _devices() -> Records:
    from hccl_bench.hardware.devices import DEVICES

    return [
        {
            "device": d.name,
            "grid": ",".join(map(str, d.grid)),
            "tier_gb_s": ", ".join(f"{t.bandwidth_gbps:g}" for t in d.tiers),
            "figures": "May 2026" if d.provisional else "26.1.0",
        }
        for d in DEVICES.values()
    ]


def _algorithms() -> Records:
    from hccl_bench.operations.trees.tree import BUILT_IN

    trees = [{"algorithm": name, "summary": shape.summary} for name, shape in BUILT_IN.items()]
    return [{"algorithm": "native", "summary": "the backend's own call"}, *trees]


def _support() -> Records:
    from hccl_bench.hardware.support import support_table

    return support_table()


_LISTS: dict[str, Callable[[], Records]] = {
    "collectives": _collectives,
    "scenarios": _scenarios,
    "devices": _devices,
    "algorithms": _algorithms,
    "dtypes": _support,
}


@click.command("list", short_help="Show what is built in.")
@click.argument("what", required=False, type=click.Choice(list(_LISTS), case_sensitive=False))
@format_option("csv", "json")
def listing(what: str | None, output_format: str) -> int:
    """Show the built-in collectives and fused operations, scenarios, devices, algorithms, or dtypes by backend.

    \b
    Example:
      hccl-bench list scenarios
    """
    from hccl_bench.documents.text import columns, paragraphs

    if output_format != "table":
        if not what:
            raise click.UsageError(f"--format {output_format} needs one list, such as 'collectives'")
        emit_records(_LISTS[what](), output_format)
        return 0
    tables = [_LISTS[name]() for name in ([what] if what else _LISTS)]
    emit(
        paragraphs(columns(list(rows[0]), [list(row.values()) for row in rows], "<" * len(rows[0])) for rows in tables)
    )
    return 0
