"""What each backend and Ascend chip can do with each dtype and reduce operator: one table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from hccl_bench.cases.case import Case
from hccl_bench.hardware.devices import ASCEND_FAMILIES
from hccl_bench.hardware.inventory import RankLocation
from hccl_bench.hardware.releases import RELEASES, is_before, release_of
from hccl_bench.operations.collective import REDUCE_OPS
from hccl_bench.operations.collectives import COLLECTIVES
from hccl_bench.operations.dtypes import DTYPES, Dtype
from hccl_bench.operations.operation import A2_MESH, Operation

MEMORY_POOL_CALL = "register_mem_pool"  # the method of torch-npu's process group that symmetric memory needs


def _set(names: str) -> frozenset[str]:
    return frozenset(names.split())


@dataclass(frozen=True)
class Support:
    title: str
    moves: frozenset[str]  # other dtypes travel as bytes
    reduces: frozenset[str]
    # Refusals and doubts are (collective, dtype, operator), with '*' for any.
    refuses: tuple[tuple[str, str, str], ...] = ()
    doubts: tuple[tuple[str, str, str], ...] = ()  # the vendor's documents disagree, so the case is tried
    moves_directly: frozenset[str] = frozenset()  # further dtypes, which only direct calls can pass to HCCL


_HCCL_REDUCES = _set("int8 int16 int32 int64 fp16 fp32 bf16")
_HCCL_MOVES = _HCCL_REDUCES | _set("uint8 uint16 uint32 uint64 fp64")
_NO_PROD = (("*", "int16", "prod"), ("*", "bf16", "prod"))
_COMMON = _set("int8 uint8 int32 int64 fp16 fp32 fp64 bf16")
_A3 = Support(
    "HCCL on A3",
    _HCCL_MOVES,
    _HCCL_REDUCES,
    refuses=(*_NO_PROD, ("reducescatterv", "*", "prod")),
    doubts=(("*", "*", "prod"), ("*", "int64", "*")),
)

SUPPORT = {
    "gloo": Support("gloo", _COMMON, _COMMON),
    "nccl": Support("NCCL", _COMMON, _COMMON),
    "A2": Support("HCCL on A2", _HCCL_MOVES, _HCCL_REDUCES, refuses=(*_A3.refuses, ("reducescatterv", "int64", "*"))),
    "A3": _A3,
    "950": Support(
        "HCCL on 950",
        _HCCL_MOVES | _set("fp8e4m3 fp8e5m2"),
        _HCCL_REDUCES | _set("uint64 fp64"),
        refuses=(*_NO_PROD, ("reducescatterv", "uint64", "*"), ("reducescatterv", "fp64", "*")),
        moves_directly=_set("hif8 fp8e8m0"),
    ),
    "Ascend": replace(_A3, title="HCCL on other chips", refuses=_NO_PROD, doubts=(("*", "*", "*"),)),
}


@dataclass(frozen=True)
class Defect:
    """What a package gets wrong before certain versions."""

    families: tuple[str, ...]
    package: str
    mended_in: tuple[str, ...]  # ascending; the last, and any that mends an older line of releases
    lacks: frozenset[str] = frozenset()  # dtypes
    only_sums: str = ""  # a collective whose own call ignores the operator


DEFECTS = (
    Defect(("gloo",), "torch", ("2.9",), only_sums="reducescatter"),
    Defect(ASCEND_FAMILIES, "torch_npu", RELEASES[26, 0].wheels, lacks=_set("uint16 uint32 uint64")),
)


def _defects(family: str, versions: Mapping[str, str]) -> list[Defect]:
    known = (defect for defect in DEFECTS if family in defect.families and defect.package in versions)
    return [defect for defect in known if is_before(versions[defect.package], defect.mended_in)]


def version_refusal(family: str, versions: Mapping[str, str], case: Case) -> str:
    """Says why these versions cannot run a case that the backend itself supports, or returns ''."""
    for defect in _defects(family, versions):
        if case.reduce_op and case.dtype in defect.lacks:
            return f"{defect.package} {versions[defect.package]} cannot reduce {case.dtype}"
        if (case.collective, case.algorithm) == (defect.only_sums, "native") and case.reduce_op != "sum":
            return (
                f"before {defect.package} {defect.mended_in[-1]}, "
                f"{SUPPORT[family].title}'s {case.collective} sums when asked for {case.reduce_op}"
            )
    return ""


COPIES_INCLUDED = "the time includes torch-npu's copy of each share, which scatter_test and --calls direct do not make"


def copies_shares(family: str, case: Case) -> bool:
    """Says whether each call first copies its input into a new buffer."""
    return family in ASCEND_FAMILIES and case.collective == "scatter" and not case.is_direct


def _listed(rules: tuple[tuple[str, str, str], ...], *case: str) -> bool:
    return any(all(want in ("*", got) for want, got in zip(rule, case, strict=True)) for rule in rules)


def refusal(family: str, collective: Operation, dtype: Dtype, op: str, direct: bool = False) -> str:
    """Says why the case cannot run, or returns ''."""
    support = SUPPORT[family]
    if dtype.torch_name is None and not direct:
        return f"torch has no {dtype.name} type"
    if not collective.reduces:
        return ""
    widened = dtype.name == "uint8" and collective.name in ("allreduce", "reduce") and not direct
    if widened and "uint8" not in support.reduces:
        return "torch-npu reduces uint8 as int32, which sends four times the bytes"
    if dtype.name not in support.reduces:
        return f"{support.title} cannot reduce {dtype.name}"
    if _listed(support.refuses, collective.name, dtype.name, op):
        return f"{support.title} has no {op} for {dtype.name} {collective.name}"
    return ""


def in_doubt(family: str, collective: str, dtype: str, op: str) -> bool:
    """Says whether a refusal of this dtype and operator is the backend's answer, and not a fault."""
    return _listed(SUPPORT[family].doubts, collective, dtype, op) and (bool(op) or family == "Ascend")


def group_in_doubt(family: str, versions: Mapping[str, str], collective: str, group: Sequence[RankLocation]) -> bool:
    """Says whether the vendor's documents leave it open that this group has this collective."""
    if collective not in ("allgatherv", "reducescatterv") or family not in ("A2", "A3", "Ascend"):
        return False
    if release_of(versions) < (7, 3):  # before CANN 8.5
        return family != "A2" or len({(at.host, (at.physical or 0) // A2_MESH) for at in group}) > 1
    return family != "A2" and len({at.host for at in group}) > 1


def travels_as_bytes(family: str, dtype: str, versions: Mapping[str, str], direct: bool = False) -> bool:
    if direct:
        return dtype not in SUPPORT[family].moves | SUPPORT[family].moves_directly
    if any(dtype in defect.lacks for defect in _defects(family, versions)):
        return True
    return dtype not in SUPPORT[family].moves and DTYPES[dtype].torch_name is not None


def support_table() -> list[dict[str, str]]:
    """Returns what each backend does with each dtype. docs/scenarios.md explains the cells."""

    def cell(family: str, dtype: Dtype) -> str:
        allowed = [op for op in REDUCE_OPS if not refusal(family, COLLECTIVES["allreduce"], dtype, op)]
        if not allowed:
            return "-" if dtype.torch_name is None else "bytes" if travels_as_bytes(family, dtype.name, {}) else "moves"
        doubted = [op for op in allowed if in_doubt(family, "allreduce", dtype.name, op)]
        return "prod?" if doubted == ["prod"] else ("all" if "prod" in allowed else "no prod") + "?" * bool(doubted)

    return [
        {"dtype": dtype.name} | {family: cell(family, dtype) for family in SUPPORT if family != "Ascend"}
        for dtype in DTYPES.values()
    ]
