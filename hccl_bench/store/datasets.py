"""Opens whatever holds rows: a run, a database, or a folder of runs. Also names the hosts of those rows."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from hccl_bench.base.errors import UserError
from hccl_bench.hardware.inventory import RankLocation
from hccl_bench.plan.plan import locations_from_data
from hccl_bench.store.database.folder import find_folder, holds_database, open_database
from hccl_bench.store.results_csv import read_results
from hccl_bench.store.run_folder import JOURNAL_FILE, RESULTS_FILE, Dataset, read_run
from hccl_bench.store.run_record import RUN_FILE, damaged

MAX_RUNS, MAX_DEPTH = 20_000, 8


def runs_under(folder: Path) -> list[Path]:
    """Returns the run folders below this one, by name. Links to folders are not followed."""
    found = []
    for parent, folders, files in os.walk(folder):
        if RUN_FILE in files:
            found.append(Path(parent))
        if RUN_FILE in files or len(Path(parent).relative_to(folder).parts) >= MAX_DEPTH:
            folders.clear()
        if len(found) > MAX_RUNS:
            raise UserError(f"{folder} holds more than the limit of {MAX_RUNS:,} runs; name a folder inside it")
    return sorted(found)


def _expanded(path: Path) -> list[Path]:
    is_one = not path.is_dir() or (path / RUN_FILE).exists() or (path / RESULTS_FILE).exists() or holds_database(path)
    return [path] if is_one else runs_under(path) or [path]


def open_dataset(path: Path) -> Dataset:
    if path.is_file():
        return Dataset(path, read_results(path))
    if (path / RUN_FILE).exists():
        return read_run(path)
    if (path / RESULTS_FILE).exists():
        return Dataset(path, read_results(path / RESULTS_FILE))
    if not path.exists():
        raise UserError(f"{path}: no such folder")
    if (
        not holds_database(path)
        and not any(path.glob("*/hccl"))
        and not any(path.glob("hccl"))
        and not any(path.glob("v*"))
    ):
        raise UserError(f"{path}: neither a run folder (no run.json) nor a database folder (no hcom_*.csv)")
    return open_database(find_folder(path)).as_dataset()


def open_datasets(paths: Iterable[Path]) -> list[Dataset]:
    """Opens each path, or the runs under it. Folders of the same name are labelled by their whole path."""
    datasets = [open_dataset(each) for path in paths for each in _expanded(path)]
    names = Counter(dataset.name for dataset in datasets)
    for dataset in datasets:
        dataset.label = str(dataset.path) if names[dataset.name] > 1 else dataset.name
    return datasets


def rank_locations(run: Dataset) -> dict[int, RankLocation]:
    """Returns where each rank ran. Databases and imported logs do not say, so theirs is empty."""
    try:
        return {each.rank: each for each in locations_from_data((run.record.plan or {}).get("seats", []))}
    except ValueError:
        raise damaged(run.path, "the plan") from None


def runs_without_record(folder: Path, runs: Sequence[Path]) -> list[Path]:
    """Returns the folders that have lost their run.json, and the empty ones that a run left beside the `runs`."""
    found, whole, beside = [], set(runs), {run.parent for run in runs}
    for parent, folders, files in os.walk(folder):
        path = Path(parent)
        if path in whole or len(path.relative_to(folder).parts) >= MAX_DEPTH:
            folders.clear()
        elif path != folder and (
            {RESULTS_FILE, JOURNAL_FILE} & set(files) or (path.parent in beside and not folders and not files)
        ):
            found.append(path)
        folders[:] = [name for name in folders if not name.startswith(".")]
    return sorted(found)


class RowHosts:
    def __init__(self, run: Dataset) -> None:
        record = run.record
        self._host_of = {rank: location.host for rank, location in rank_locations(run).items()}
        # hccl_test's logs name no host, so the tag `host` can.
        self._of_run = " ".join(record.hosts) or record.tags.get("host") or None
        # A run can be resumed on other hosts with the same layout, and its rows do not say when they were measured.
        sittings = [record.hosts, *(resumption.hosts for resumption in record.resumed)]
        self._stand_ins = {names[0]: names for names in zip(*sittings, strict=False)}
        self._known: dict[tuple[int, ...], tuple[str, ...]] = {}

    def names(self, ranks: tuple[int, ...]) -> tuple[str, ...]:
        """Returns the hosts of those ranks whose place is known."""
        if ranks not in self._known:
            hosts = dict.fromkeys(self._host_of[rank] for rank in ranks if rank in self._host_of)
            self._known[ranks] = tuple({name: None for host in hosts for name in self._stand_ins.get(host, (host,))})
        return self._known[ranks]

    def of(self, ranks: tuple[int, ...]) -> str | None:
        """Returns the names, separated by spaces. Where the ranks have no known place, these are the run's hosts."""
        return " ".join(self.names(ranks)) or (None if self._host_of else self._of_run)
