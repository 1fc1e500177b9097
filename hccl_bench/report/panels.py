"""Sorts curves into panels that are few enough, and each sparse enough, to read."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from hccl_bench.base.units import format_size
from hccl_bench.model.result import Result, by_curve
from hccl_bench.store.run_folder import Dataset

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#555555")


@dataclass(frozen=True)
class Series:
    label: str
    colour: str
    rows: list[Result]


@dataclass(frozen=True)
class Panel:
    title: str
    series: list[Series]


def _named(members: list[tuple[list[str], list[Result]]]) -> Panel:
    """What all its curves share goes in the title, and the rest in their labels."""
    shared = [part for part in members[0][0] if all(part in parts for parts, _ in members)]
    labels = [", ".join(part for part in parts if part not in shared) for parts, _ in members]
    series = [
        Series(label or "measured", colour, rows)
        for label, colour, (_, rows) in zip(labels, COLOURS, members, strict=False)
    ]
    return Panel(", ".join(shared), series)


def _panels(members: list[tuple[list[str], list[Result]]], depth: int = 0) -> Iterator[Panel]:
    """Splits by collective, then by dtype and operator, then by tier, until the colours suffice."""
    splits = (
        lambda r: r.collective,
        lambda r: (r.dtype, r.reduce_op),
        lambda r: r.topology_tier,
        lambda r: r.num_devices,
    )
    if len(members) <= len(COLOURS) or depth == len(splits):
        yield from (_named(members[start : start + len(COLOURS)]) for start in range(0, len(members), len(COLOURS)))
        return
    groups: dict[Any, list[tuple[list[str], list[Result]]]] = {}
    for member in members:
        groups.setdefault(splits[depth](member[1][0]), []).append(member)
    for group in groups.values():
        yield from _panels(group, depth + 1)


def _parts(dataset: Dataset, row: Result, several: bool, **changed: str) -> list[str]:
    labels = row.curve.labels() | changed
    labels["dtype"] = row.dtype if row.reduce_op == "sum" else labels["dtype"]
    return [*labels.values(), *([dataset.name] if several else [])]


def size_panels(datasets: list[Dataset]) -> list[Panel]:
    curves = [(d, rows) for d in datasets for rows in by_curve([row for row in d.rows if row.status == "ok"])]
    first = {curve: index for index, curve in enumerate(dict.fromkeys(rows[0].curve for _, rows in curves))}
    curves.sort(key=lambda each: first[each[1][0].curve])  # one curve's runs side by side
    return list(_panels([(_parts(dataset, rows[0], len(datasets) > 1), rows) for dataset, rows in curves]))


def scaling_panels(datasets: list[Dataset]) -> list[Panel]:
    """Over device counts, at the largest size that all the counts share."""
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
            members.append((_parts(dataset, rows[0], len(datasets) > 1, num_devices=f"at {format_size(size)}"), rows))
    return list(_panels(members))
