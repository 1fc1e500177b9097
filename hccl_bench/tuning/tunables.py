"""The values of HCCL's settings that are worth a try on each family of chips, going by the vendor's user guide.

Each costs a restart of the workers, so those that cannot matter for the traffic at hand are left out.
"""

from dataclasses import dataclass

from hccl_bench.hardware.known_settings import BUFFER_SIZE, EXPANSION_MODE, expansion_modes
from hccl_bench.operations.experts.shape import DEFAULT_BUFFSIZE_MB
from hccl_bench.timing.expansion import on_ai_cpu

_EXPANSION_MODES = {"A2": ("AIV", "HOST_TS"), "A3": ("AIV",), "950": ("AIV", "CCU_SCHED", "AI_CPU")}
_ALGORITHMS_BETWEEN_HOSTS = {"A2": ("ring", "H-D_R", "NHR", "pipeline"), "A3": ("ring", "NHR", "NB")}
_ALGORITHMS_BETWEEN_PODS = ("ring", "H-D_R", "NHR", "NB")
_A2_ALL_TO_ALL_ALGORITHMS = ("pairwise", "pipeline")
_QUEUE_PAIRS = "4"  # the middle of the range that the vendor advises

BUFFER_CAUTION = (
    f"each communicator takes twice {BUFFER_SIZE} of memory. vllm-ascend gives every group but the experts' a size "
    "of its own, so there a recommended value does not reach tensor parallelism"
)


@dataclass(frozen=True)
class Traffic:
    largest_bytes: int
    across_hosts: bool
    collectives: frozenset[str] = frozenset()
    across_pods: bool = False  # an A3's group crosses RoCE; inside a super-pod, HCCS joins the hosts

    @property
    def has_all_to_all(self) -> bool:
        return any(name.startswith("alltoall") for name in self.collectives)


def documented_values(family: str, chip: str, traffic: Traffic, cann: str = "") -> dict[str, tuple[str, ...]]:
    """Returns the values to try for each setting. There are none for a family that the guide does not describe."""
    if family not in _EXPANSION_MODES:
        return {}
    values = {EXPANSION_MODE: _modes_to_try(family, chip, traffic, cann)}
    if traffic.largest_bytes > DEFAULT_BUFFSIZE_MB << 20:
        values[BUFFER_SIZE] = (str((traffic.largest_bytes >> 20) + 1),)
    if traffic.across_hosts and (algorithms := _algorithms(family, traffic)):
        values["HCCL_ALGO"] = algorithms
    if traffic.across_pods if family == "A3" else traffic.across_hosts:
        values["HCCL_RDMA_QPS_PER_CONNECTION"] = (_QUEUE_PAIRS,)
    return values


def _modes_to_try(family: str, chip: str, traffic: Traffic, cann: str) -> tuple[str, ...]:
    default = expansion_modes(family, cann)[0]
    modes = tuple(mode for mode in _EXPANSION_MODES[family] if mode != ("AI_CPU" if on_ai_cpu(default) else default))
    if family == "A2" and (traffic.has_all_to_all or "allgather" in traffic.collectives):
        modes += ("AI_CPU",)
    if chip.startswith("Ascend950DT") and not traffic.across_hosts:
        modes += ("CCU_MS",)
    return modes


def _algorithms(family: str, traffic: Traffic) -> tuple[str, ...]:
    values = [f"level0:NA;level1:{name}" for name in _ALGORITHMS_BETWEEN_HOSTS.get(family, ())]
    if family == "A2" and traffic.has_all_to_all:
        values += [f"alltoall=level0:NA;level1:{name}" for name in _A2_ALL_TO_ALL_ALGORITHMS]
    if traffic.across_pods:
        values += [f"level0:NA;level2:{name}" for name in _ALGORITHMS_BETWEEN_PODS]
    return tuple(values)
