"""Tells from a kernel's name and type whether it communicates, and which operator it is.

The fused operators are those of CANN's ops-transformer (mc2), of vllm-ascend, and of sgl-kernel-npu's DeepEP.
"""

import re
from functools import lru_cache
from typing import Literal, NamedTuple

from hccl_bench.base.units import fold
from hccl_bench.operations.collectives import match_collective

# A part belongs to a call that has a record of its own. An unknown kernel may be communication.
Role = Literal["collective", "fused", "part", "unknown"]

_EAGER_NAME = re.compile(r"(hcom_[A-Za-z]+)(?:_AicpuKernel)?_+(\d+)_\d+")  # type, the group id's last digits, index
_VERSION = re.compile(r"(?<=[VA])\d|(?<=BF)16")
_LONGEST_TYPE = 200
_FUSED = re.compile(
    r"matmul\w*(allreduce|reducescatter|alltoall)|(allgather|alltoall)\w*matmul|dispatch\w+combine|fuseddeepmoe"
    r"|moedistribute|moelowlatency|(dispatch|combine)normal|notifydispatch|distributebarrier|elasticreceivable"
    r"|attentiontoffn|ffntoattention|megamoe|moeep(dispatch|combine)|engramfetch|bandwidthtest"
    r"|quant(allreduce|reducescatter)"
)
_ONE_SIDED = re.compile(r"setup|teardown|reset|elastic|toffn|toattention|moeep|engram|bandwidthtest")
_LOCAL = re.compile(r"dispatchlayout|mc2(batch)?matmulv")  # these work only on a rank's own data
_MAY_COMMUNICATE = re.compile(
    r"allreduce|allgather|reducescatter|all(to|2)all|dispatch|combine|distribute|barrier|send|recv|receive"
    r"|[hnl]ccl|lcal|lcoc|shmem|deepep|mc2|p2p"
)
# Expert kernels get new names in every release. One is in doubt unless it is known to stay on its own device.
_LOCAL_EXPERT = re.compile(r"routing|gating|topk|permute|computeexpert|updateexpert|moe(fused)?(sum|align|activation)")
_COMMUNICATION_CORES = ("HCCL", "COMMUNICATION")


class Recognised(NamedTuple):
    operator: str
    role: Role
    group: str = ""  # the last three digits of its communicator's id


def recognise(name: str, kind: str, core: str = "") -> Recognised | None:
    """Returns None for a kernel that only computes. Level0 gives no type, so there the name must do."""
    if part := _part(name):
        return part
    eager = _EAGER_NAME.match(name)
    if kind in ("", "N/A"):
        kind = eager[1] if eager else _without_number(name.rpartition("/")[2])
    found = _by_type(kind[:_LONGEST_TYPE], core in _COMMUNICATION_CORES)
    return found._replace(group=eager[2]) if found and eager else found


def waits_for_all_ranks(fused_operator: str) -> bool:
    """Says whether no rank can finish this fused kernel before the last one has started it."""
    return not _ONE_SIDED.search(fold(fused_operator))


def _without_number(name: str) -> str:
    """Removes the number that a graph gives to each node, and keeps a version such as V2."""
    stem = name.rstrip("0123456789_")
    version = _VERSION.match(name, len(stem))
    return stem + version[0] if version else stem


def _part(name: str) -> Recognised | None:
    """Recognises a part of a call. On the 950, hcom_allReduce_AicpuKernel is no part, but the call itself."""
    name = name.lower().rstrip("_")
    if name.endswith("aivkernel"):
        return Recognised("AivKernel", "part")
    return Recognised("AicpuKernel", "part") if name.endswith("aicpukernel") and not name.startswith("hcom_") else None


@lru_cache(maxsize=4096)
def _by_type(kind: str, on_communication_core: bool) -> Recognised | None:
    if part := _part(kind):
        return part
    folded = fold(kind).removesuffix("aicpukernel")
    if _FUSED.search(folded):
        first = kind.removeprefix("aclnn").partition("_")[0]  # a name is the API, the launcher and the type
        return Recognised(first if _FUSED.search(fold(first)) else kind, "fused")
    if folded.startswith("hcom"):
        collective = match_collective(kind)
        return Recognised(collective.name if collective else folded.removeprefix("hcom"), "collective")
    unknown_expert = "moe" in folded and not _LOCAL_EXPERT.search(folded)
    if on_communication_core or unknown_expert or (_MAY_COMMUNICATE.search(folded) and not _LOCAL.search(folded)):
        return Recognised(kind, "unknown")
    return None
