"""hccl_test's own rules for sizes and accelerator modes, and the mark of the programs that stand in for it."""

import os
import struct
from pathlib import Path

from hccl_bench.base.errors import UserError
from hccl_bench.base.units import exact_size
from hccl_bench.hardware.known_settings import EXPANSION_MODE, expansion_modes
from hccl_bench.operations.collective import Collective
from hccl_bench.plan.sizes import MAX_CASES, too_many

SHIM_MARK = "# Stands in for hccl_test's program of this name; written by hccl-bench."
DEFAULT_SIZE = 64 << 20
_COARSE_ABOVE = 16 << 20
_COARSE_BYTES = 512
_ALLTOALL_ELEMENTS = 128

# -a's values, as that variable spells them on the 950 and on earlier chips.
ACCELERATORS: dict[str, tuple[str | None, str | None]] = {
    "default": ("", ""),
    "host_ts": (None, "HOST_TS"),
    "aicpu": ("AI_CPU", "AI_CPU"),
    "aicpu_ts": ("AICPU_TS", "AI_CPU"),
    "aiv": ("AIV", "AIV"),
    "aiv_only": ("", ""),  # it has no such value, so this one is the communicator's own mode
    "ccu_ms": ("CCU_MS", None),
    "ccu_sched": ("CCU_SCHED", None),
}


def is_shim(path: Path) -> bool:
    """Says whether --install-shims wrote this file."""
    if not path.is_file() or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        return SHIM_MARK.encode() in file.read(200)


def expansion_mode(accelerator: str | None, family: str, already_set: bool, cann: str = "") -> str:
    """Returns the value of HCCL_OP_EXPANSION_MODE that -a stands for, or '' to leave it alone."""
    if accelerator is None:
        return "CCU_SCHED" if family == "950" and not already_set else ""
    mode = ACCELERATORS[accelerator][family != "950"]
    if mode is None:
        raise UserError(
            f"-a {accelerator} cannot be selected through {EXPANSION_MODE} on {family}; choose another mode"
        )
    return "AI_CPU" if mode == "AICPU_TS" and mode not in expansion_modes(family, cann) else mode


def sweep_values(
    collective: Collective, n: int, begin: int, end: int, step: int | None, factor: float | None
) -> tuple[int, int, list[int]]:
    """Returns the first and last size in hccl_test's banner, and the sizes in its table."""
    if begin > end:
        raise UserError(
            f"-b {exact_size(begin)} is above -e {exact_size(end)}; the first size must not exceed the last"
        )
    step = max((end - begin) // 10, 1) if step is None else step
    if collective.split != "none":
        begin, end = (
            max(size, n) // unit * unit
            for size in (begin, end)
            for unit in [n * (_COARSE_BYTES if size > _COARSE_ABOVE else 1)]
        )
        step = -(-step // n) * n
    if factor:
        factor = struct.unpack("f", struct.pack("f", factor))[0]  # it reads a C float
    elif not step:
        return begin, end, [begin]
    values = [begin]
    while (size := max(int(values[-1] * factor), values[-1] + 1) if factor else values[-1] + step) <= end:
        values.append(size)
        if len(values) > MAX_CASES:
            raise too_many("these steps give")
    return begin, end, values


def buffer_bytes(collective: Collective, itemsize: int, n: int, value: int) -> int:
    """Returns the bytes that hccl_test really uses for a data_size."""
    count = -(-value // itemsize)
    unit = 1 if collective.split == "none" else n
    if collective.split == "pairs" and count >= _ALLTOALL_ELEMENTS * n:
        unit *= _ALLTOALL_ELEMENTS
    return -(-count // unit) * unit * itemsize
