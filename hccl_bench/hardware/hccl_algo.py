"""The form of HCCL_ALGO: `level0:NA;level1:ring`, or such a list for each operator: `allreduce=.../reduce=...`."""

import re

from hccl_bench.base.errors import unknown

_FORM = "write it like level0:NA;level1:ring"
_LEVELS = ("level0", "level1", "level2", "level3")
_ALGORITHMS = (
    "ring",
    "H-D_R",
    "NHR",
    "NHR_V1",
    "NB",
    "AHC",
    "AHC_BROKE",
    "pipeline",
    "pairwise",
    "fullmesh",
    "NA",
    "null",
)
_OPERATORS = (
    *("allreduce", "allgather", "reducescatter", "alltoall", "broadcast", "reduce", "scatter", "gather"),
    *("send", "receive", "sendrecv"),
)


def algo_mistake(value: str) -> str:
    """What HCCL would refuse in this value, and what to do; or ''. HCCL ignores spaces, but not letter case."""
    entries = value.replace(" ", "").split("/")
    for entry in entries:
        operator, named, levels = entry.rpartition("=")
        if not named and len(entries) > 1:
            return "with '/', start each part with its operator, as in allreduce=level0:NA;level1:ring"
        if named and operator not in _OPERATORS:
            return str(unknown("operator", operator, _OPERATORS))
        if mistake := _levels_mistake(levels):
            return mistake
    return ""


def _levels_mistake(text: str) -> str:
    seen = set()
    for part in text.split(";"):
        if not re.fullmatch(r"[^:]+:[^:]+", part):
            return _FORM
        level, algorithm = part.split(":")
        if level not in _LEVELS:
            return str(unknown("level", level, _LEVELS))
        if algorithm not in _ALGORITHMS:
            return str(unknown("algorithm", algorithm, _ALGORITHMS))
        if level in seen:
            return f"give {level} only once"
        seen.add(level)
    return ""
