"""Sorts curves into panels that are few enough, and each sparse enough, to read."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from hccl_bench.base.units import format_size
from hccl_bench.cases.result import Result, by_curve
from hccl_bench.documents.language import comma_list, tr
from hccl_bench.documents.plotting.style import COLOURS
from hccl_bench.documents.titles import curve_labels
from hccl_bench.store.run_folder import Dataset


@dataclass(frozen=True)
class Series:
    label: str
    colour: str
    rows: list[Result]


@dataclass(frozen=True)
class Panel:
    title: str
    series: list[Series]

    @property
    def has_bands(self) -> bool:
        """A band needs an interval, and a second point to stretch to."""
        return any(len(each.rows) > 1 and any(r.ci_low_us != r.ci_high_us for r in each.rows) for each in self.series)

    @property
    def second_column(self) -> str:
        """Names the column that is drawn beside the times. A time that includes compute gives no bandwidth."""
        rows = [row for each in self.series for row in each.rows]
        if any(row.busbw_gb_s for row in rows):
            return "busbw_gb_s"
        return "hidden" if any(row.hidden is not None for row in rows) else "algbw_gb_s"


_SPLITS = (["collective"], ["dtype", "reduce_op"], ["topology_tier"], ["num_devices"])


def _named(curves: pd.DataFrame) -> Panel:
    """Makes a panel. What all its curves share goes in the title, and the rest in their labels."""
    shared = [part for part in curves["parts"].iloc[0] if all(part in parts for parts in curves["parts"])]
    series = [
        Series(comma_list(part for part in parts if part not in shared) or tr("measured"), colour, rows)
        for parts, rows, colour in zip(curves["parts"], curves["rows"], COLOURS, strict=False)
    ]
    return Panel(comma_list(shared), series)


def _split(curves: pd.DataFrame, depth: int = 0) -> Iterator[Panel]:
    """Splits curves by collective, then by dtype and operator, then by tier, until the colours suffice."""
    if len(curves) <= len(COLOURS) or depth == len(_SPLITS):
        yield from (_named(curves.iloc[start : start + len(COLOURS)]) for start in range(0, len(curves), len(COLOURS)))
        return
    for _, alike in curves.groupby(_SPLITS[depth], sort=False, dropna=False):
        yield from _split(alike, depth + 1)


def _panels(curves: list[tuple[list[str], list[Result]]]) -> list[Panel]:
    return list(
        _split(pd.DataFrame([rows[0].case_fields() | {"parts": parts, "rows": rows} for parts, rows in curves]))
    )


def _parts(dataset: Dataset, row: Result, several: bool, **changed: str) -> list[str]:
    labels = curve_labels(row.curve) | changed
    labels["dtype"] = row.dtype if row.reduce_op == "sum" else labels["dtype"]
    return [*labels.values(), *([dataset.name] if several else [])]


def size_panels(datasets: list[Dataset]) -> list[Panel]:
    curves = [(d, rows) for d in datasets for rows in by_curve([row for row in d.rows if row.status == "ok"])]
    first = {curve: index for index, curve in enumerate(dict.fromkeys(rows[0].curve for _, rows in curves))}
    curves.sort(key=lambda each: first[each[1][0].curve])  # one curve's runs side by side
    return _panels([(_parts(dataset, rows[0], len(datasets) > 1), rows) for dataset, rows in curves])


def scaling_panels(datasets: list[Dataset]) -> list[Panel]:
    """Returns panels over device counts, at the largest size that all the counts share."""
    members = []
    for dataset in datasets:
        families: dict[Any, dict[int, dict[int, Result]]] = {}
        for row in dataset.rows:
            if row.status == "ok" and row.groups == "one" and row.num_devices > 1:
                family = families.setdefault(replace(row.curve, num_devices=0), {})
                family.setdefault(row.num_devices, {})[row.size_bytes] = row
        for counts in (counts for counts in families.values() if len(counts) > 1):
            size = min(max(sizes) for sizes in counts.values())
            rows = [sizes[min(sizes, key=lambda each: abs(each - size))] for _, sizes in sorted(counts.items())]
            at = tr("at {size}", size=format_size(size))
            members.append((_parts(dataset, rows[0], len(datasets) > 1, num_devices=at), rows))
    return _panels(members)
