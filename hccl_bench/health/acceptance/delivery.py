"""Opens the runs of many hosts, where a broken host's damaged folder must neither stop the others nor vanish."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from hccl_bench.base.errors import UserError
from hccl_bench.store.database.folder import holds_database
from hccl_bench.store.datasets import open_dataset, runs_under
from hccl_bench.store.lost_runs import runs_without_record
from hccl_bench.store.run_folder import JOURNAL_FILE, RESULTS_FILE, Dataset
from hccl_bench.store.run_record import RUN_FILE


def open_delivery(paths: Sequence[Path]) -> tuple[list[Dataset], dict[Path, str]]:
    """Returns the runs, and why the others below these folders cannot be read.

    A path that was itself named and cannot be read is an error. So is a delivery of which nothing can be read.
    """
    runs, unreadable = [], {}
    for path in paths:
        if not (below := _runs_below(path)):
            runs.append(open_dataset(path))
            continue
        for folder in below:
            try:
                runs.append(open_dataset(folder))
            except UserError as error:
                unreadable[folder] = str(error)
        unreadable |= {folder: f"{folder}: no {RUN_FILE}" for folder in runs_without_record(path, below)}
        if (path / JOURNAL_FILE).exists():
            unreadable[path] = f"{path}: the import of its hosts did not finish"
    if not runs:
        raise UserError(next(iter(unreadable.values())))
    names = Counter(run.name for run in runs)
    for run in runs:
        run.label = str(run.path) if names[run.name] > 1 else run.name
    return runs, unreadable


def _runs_below(path: Path) -> list[Path]:
    is_one = not path.is_dir() or (path / RUN_FILE).exists() or (path / RESULTS_FILE).exists() or holds_database(path)
    return [] if is_one else runs_under(path)
