"""Changing a database folder on disk: locked, atomic, and with a backup of whatever is replaced."""

import contextlib
import os
import shlex
import shutil
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from pathlib import Path

from hccl_bench.base.errors import UserError
from hccl_bench.base.files import write_atomically
from hccl_bench.database.config_text import ConfigText
from hccl_bench.database.merge import Contribution, Merge, require_same_kind
from hccl_bench.hardware.topology import Tier
from hccl_bench.plan.comm_config import CONFIG_NAME
from hccl_bench.ranks.signals import interruptible
from hccl_bench.store.database.folder import PROVENANCE_FILE, open_database

LOCK_SECONDS = 120


@contextlib.contextmanager
def locked(folder: Path, later: str = "try again later") -> Iterator[None]:
    """Ctrl-C ends the wait for the lock, and `later` then says what to do."""
    from filelock import FileLock, Timeout  # only the lead writes

    waiting = f" while waiting for the lock of {folder}, which is unchanged; {later}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as held:
            with interruptible(waiting):
                held.enter_context(FileLock(folder / ".lock", timeout=LOCK_SECONDS))
            yield
    except Timeout:
        raise UserError(f"{folder} has been locked by another hccl-bench for {LOCK_SECONDS} s; try again") from None
    except OSError as error:
        raise UserError(f"cannot write the database {folder}: {error.strerror}") from None


def require_writable(folder: Path) -> None:
    existing = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not (existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)):
        raise UserError(f"cannot write the database in {existing}; choose another with --db, or pass --no-db")


def commit(files: Mapping[Path, str], to_back_up: Iterable[Path] = ()) -> list[Path]:
    """Writes the files, and returns the backups made first."""
    stamp = f"{datetime.now():%Y%m%d-%H%M%S-%f}"
    backups = [Path(shutil.copy2(path, f"{path}.{stamp}.bak")) for path in sorted(to_back_up) if path.exists()]
    write_atomically(files)
    return backups


def merge_into(
    folder: Path, offers: list[Contribution], replacing: bool = False, foreign: bool = False, dry_run: bool = False
) -> tuple[Merge, list[Path]]:
    """Returns the merge and its backups. A `foreign` folder that has no config is left without one."""
    with contextlib.nullcontext() if dry_run else locked(folder, _filing_later(folder, offers, foreign)):
        merge = Merge(open_database(folder), keep_config_absent=foreign and not (folder / CONFIG_NAME).exists())
        for offer in offers:
            require_same_kind(merge.database, offer.device)
            merge.add(offer, replacing)
        return merge, [] if dry_run else commit(merge.files(), merge.to_back_up)


def _filing_later(folder: Path, offers: list[Contribution], foreign: bool) -> str:
    root = folder.parent.parent.parent  # above DEVICE/hccl/VERSION
    destination = ["--into", str(folder)] if foreign else ["--db", str(root)]
    command = shlex.join(["hccl-bench", "db", "add", *(offer.origin.run for offer in offers), *destination])
    return f"the run folder is whole, so file it later with: {command}"


def set_fitted_tiers(folder: Path, figures: Mapping[int, tuple[float, float]]) -> Path:
    """Puts each tier's (bandwidth, latency) in the config, and returns its backup."""
    with locked(folder):
        database = open_database(folder)
        if not (database.config and database.config_text):
            raise UserError(f"{folder} has no {CONFIG_NAME} to update")
        inside = {tier: pair for tier, pair in figures.items() if tier < len(database.config.topology.grid_shape)}
        config = ConfigText(database.config_text)
        config.set_tiers({tier: Tier(f"tier_{tier}", *pair) for tier, pair in inside.items()})
        database.provenance.measured_tiers |= dict.fromkeys(map(str, inside), "fit")
        files = {folder / PROVENANCE_FILE: database.provenance.text(), folder / CONFIG_NAME: config.text()}
        return commit(files, [folder / CONFIG_NAME])[0]
