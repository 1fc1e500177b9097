"""The values of HCCL's settings that are worth a try on each family of chips, going by the vendor's user guide.

Each costs a restart of the workers, so those that cannot matter for the traffic at hand are left out.
"""

from dataclasses import dataclass

from hccl_bench.hardware.known_settings import BUFFER_SIZE, EXPANSION_MODE
from hccl_bench.operations.experts.shape import DEFAULT_BUFFSIZE_MB

_EXPANSION_MODES = {"A2": ("AIV", "HOST_TS"), "A3": ("AIV",), "950": ("AIV", "CCU_SCHED")}  # besides the default
_ALGORITHMS_BETWEEN_HOSTS = {"A2": ("ring", "H-D_R", "NHR", "pipeline"), "A3": ("ring", "NHR", "NB")}
_QUEUE_PAIRS = "4"  # the middle of the range that the vendor advises


@dataclass(frozen=True)
class Traffic:
    largest_bytes: int
    across_hosts: bool


def documented_values(family: str, chip: str, traffic: Traffic) -> dict[str, tuple[str, ...]]:
    """By setting. There are none for a family that the guide does not describe."""
    if family not in _EXPANSION_MODES:
        return {}
    values: dict[str, tuple[str, ...]] = {EXPANSION_MODE: _EXPANSION_MODES[family]}
    if chip.startswith("Ascend950DT") and not traffic.across_hosts:
        values[EXPANSION_MODE] += ("CCU_MS",)
    if traffic.largest_bytes > DEFAULT_BUFFSIZE_MB << 20:
        values[BUFFER_SIZE] = (str((traffic.largest_bytes >> 20) + 1),)
    if traffic.across_hosts:
        if algorithms := _ALGORITHMS_BETWEEN_HOSTS.get(family):
            values["HCCL_ALGO"] = tuple(f"level0:NA;level1:{name}" for name in algorithms)
        values["HCCL_RDMA_QPS_PER_CONNECTION"] = (_QUEUE_PAIRS,)
    return values
