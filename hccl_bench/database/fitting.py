"""db fit: a latency and a bandwidth for each tier of a database, beside those of its config."""

from dataclasses import dataclass
from pathlib import Path

from hccl_bench.base.errors import UserError
from hccl_bench.database.fit import TierFit, fit_tiers
from hccl_bench.database.update import set_fitted_tiers
from hccl_bench.hardware.topology import Tier
from hccl_bench.store.database.folder import find_folder, open_database


@dataclass(frozen=True)
class FitOutcome:
    tiers: list[tuple[TierFit, Tier]]  # each fit, with what the config said before
    backup: Path | None  # the old config, if the fitted figures were written


def fit_database(folder: Path, write: bool) -> FitOutcome:
    database = open_database(find_folder(folder))
    fits = fit_tiers(database)
    if not fits:
        raise UserError(f"{database.folder} has no rows to fit")
    listed = database.topology.tiers if database.topology else {}
    tiers = [(each, listed.get(each.tier, Tier("-"))) for each in fits]
    if not write:
        return FitOutcome(tiers, None)
    figures = {each.tier: (each.bandwidth_gbps, each.latency_us or 0) for each in fits if each.bandwidth_gbps}
    if not figures:
        raise UserError("no tier has sizes enough for a fit, so there is nothing to write; measure larger sizes")
    return FitOutcome(tiers, set_fitted_tiers(database.folder, figures))
