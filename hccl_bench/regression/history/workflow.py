"""Reads the runs under a folder, and follows them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from hccl_bench.base.errors import UserError
from hccl_bench.regression.history.judge import History, follow
from hccl_bench.store.evidence import measured_coverage
from hccl_bench.store.past_runs import PastRun, read_past_runs
from hccl_bench.store.run_folder import read_run


def history_of(
    folder: Path, tags: Mapping[str, str], threshold: float, check: bool = False, baseline: str | None = None
) -> History:
    """`threshold` is a fraction. `baseline` is a run's name below `folder`, or its path."""
    runs, damaged = read_past_runs(folder, tags)
    history = follow(runs, damaged, threshold, check, None if baseline is None else _named(runs, baseline, folder))
    if not history.followed:
        return history
    return replace(history, coverage=measured_coverage([read_run(history.followed[-1].about.path)]))


def _named(runs: Sequence[PastRun], name: str, folder: Path) -> PastRun:
    for path in ((folder / name).resolve(), Path(name).resolve()):
        if found := [run for run in runs if run.about.path.resolve() == path]:
            return found[0]
    raise UserError(f"--baseline {name} is not one of the runs under {folder}; name one, such as {runs[-1].name}")
