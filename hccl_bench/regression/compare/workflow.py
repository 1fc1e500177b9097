"""Opens the two sides of a comparison, and compares them."""

from collections.abc import Sequence
from pathlib import Path

from hccl_bench.regression.compare.matching import Comparison, compare
from hccl_bench.store.datasets import open_datasets
from hccl_bench.store.evidence import SetAside
from hccl_bench.store.lost_runs import runs_without_record
from hccl_bench.store.run_folder import Dataset


def compare_folders(base: Sequence[Path], new: Sequence[Path], threshold: float) -> Comparison:
    """Each path is a run, a database, or a folder of runs. `threshold` is a fraction."""
    before, after = open_datasets(base), open_datasets(new)
    comparison = compare(before, after, threshold)
    unread = _unread(new, after)
    comparison.set_aside += _unread(base, before) + unread
    comparison.unread = len(unread)
    return comparison


def _unread(paths: Sequence[Path], opened: Sequence[Dataset]) -> list[SetAside]:
    """Names the runs that a folder of runs holds, but that were passed over because they have no run.json."""
    runs = [run.path for run in opened]
    return [
        SetAside(str(lost), "unreadable", "no run.json")
        for path in paths
        if path not in runs
        for lost in runs_without_record(path, runs)
    ]
