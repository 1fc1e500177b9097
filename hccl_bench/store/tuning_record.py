"""`tuning` in run.json, which is also what `tune` writes as JSON."""

from hccl_bench.store.stored import Stored


class StoredConfirmation(Stored):
    holds: bool
    pairs: int
    worst_case: str
    gain: float
    low: float
    high: float
    defaults_us: float
    tuned_us: float
    worst_change: float


class StoredCandidate(Stored):
    settings: dict[str, str]
    first_gain: float | None
    ruled_out: str | None  # why
    confirmation: StoredConfirmation | None
    memory_bytes: int | None = None  # that one communicator took on each device


class TuningRecord(Stored):
    keep_defaults: bool
    settings: dict[str, str]  # the recommended ones
    confirmation: StoredConfirmation | None
    candidates: list[StoredCandidate]
    defaults_memory_bytes: int | None = None
