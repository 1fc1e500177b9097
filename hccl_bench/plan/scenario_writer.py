"""Writes a scenario that holds exactly some cases."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from hccl_bench.base.errors import printable
from hccl_bench.base.units import exact_size

SweepKeys = Mapping[str, object]


class Wanted(NamedTuple):
    collective: str
    dtype: str
    devices: int
    tier: int | None
    message_bytes: int
    name: str = ""
    calls_per_step: float | None = None
    keys: tuple[tuple[str, object], ...] = ()  # further keys of its sweep; None removes one


def scenario_text(
    description: str, options: Mapping[str, object], cases: Iterable[Wanted], further: Iterable[SweepKeys] = ()
) -> str:
    """Writes a scenario with these cases. `further` are sweeps that message sizes do not describe."""
    settings = {"description": printable(description), **options, "size_basis": "message"}
    lines = [f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in settings.items() if value]
    lines.append("sweeps:")
    for sweep in (*_sweeps(cases), *further):
        pairs = (f"{key}: {_flow(value)}" for key, value in sweep.items() if value not in (None, ""))
        lines.append(f"  - {{{', '.join(pairs)}}}")
    return "\n".join(lines) + "\n"


def _sweeps(cases: Iterable[Wanted]) -> list[SweepKeys]:
    """Groups cases into sweeps. The calls of equal cases add up, and cases that differ only in size share one."""
    calls: dict[Wanted, float] = {}
    for case in cases:
        uncounted = case._replace(calls_per_step=None)
        calls[uncounted] = calls.get(uncounted, 0) + (case.calls_per_step or 0)
    curves: dict[Wanted, list[int]] = {}
    for case, count in calls.items():
        curves.setdefault(case._replace(message_bytes=0, calls_per_step=count or None), []).append(case.message_bytes)
    return [
        {
            "name": curve.name,
            "collectives": curve.collective,
            "dtype": curve.dtype,
            "devices": curve.devices,
            "tiers": curve.tier,
            "sizes": [exact_size(size) for size in sorted(sizes)],
        }
        | dict(curve.keys)
        | {"calls_per_step": curve.calls_per_step}
        for curve, sizes in curves.items()
    ]


def _flow(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_flow, value))}]"
    if isinstance(value, float):
        return f"{value:.10g}"
    text = printable(str(value))
    plain = re.fullmatch(r"\w([\w -]*\w)?", text, re.ASCII) and text.lower() != "null"
    return text if plain else json.dumps(text, ensure_ascii=False)
