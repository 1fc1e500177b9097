"""All operations, by name."""

from typing import Any

from hccl_bench.base.errors import unknown
from hccl_bench.base.units import fold
from hccl_bench.cases.case import Case
from hccl_bench.cases.result import Measurement, as_columns, bandwidth_gb_s, significant
from hccl_bench.operations.collectives import COLLECTIVES, match_collective
from hccl_bench.operations.direct import direct_form
from hccl_bench.operations.experts.operation import DISPATCH_COMBINE
from hccl_bench.operations.fused_matmul import FUSED_MATMULS
from hccl_bench.operations.host_copy import HOST_COPIES
from hccl_bench.operations.operation import Operation
from hccl_bench.operations.overlap import Overlapped
from hccl_bench.operations.transfer import TRANSFER

OPERATIONS: dict[str, Operation] = {
    each.name: each for each in (*COLLECTIVES.values(), *FUSED_MATMULS, DISPATCH_COMBINE, TRANSFER, *HOST_COPIES)
}
_SPELLINGS = {fold(name): operation for name, operation in OPERATIONS.items()}


def match_operation(spelling: str) -> Operation | None:
    return OPERATIONS.get(spelling) or _SPELLINGS.get(fold(spelling)) or match_collective(spelling)


def find_operation(spelling: str) -> Operation:
    if (operation := match_operation(spelling)) is None:
        raise unknown("collective", spelling, OPERATIONS)
    return operation


def called_operation(case: Case) -> Operation:
    """Returns the case's operation in the form in which it is called, without any matmul beside it."""
    if case.is_direct and case.collective in COLLECTIVES:
        return direct_form(COLLECTIVES[case.collective])
    return OPERATIONS[case.collective].for_case(case)


def operation_of(case: Case) -> Operation:
    operation = called_operation(case)
    return Overlapped(operation.name, operation.summary, operation) if case.overlap else operation


def measured(case: Case, time_us: float, status: str = "ok", **columns: Any) -> Measurement:
    """Returns the case with this time, and the bandwidths that follow from it."""
    time_us = significant(time_us, 9)
    return Measurement(
        **case.case_fields(),
        status=status,
        time_us=time_us,
        algbw_gb_s=bandwidth_gb_s(case.size_bytes, time_us),
        busbw_gb_s=bandwidth_gb_s(operation_of(case).bus_bytes(case), time_us) or None,
        **as_columns(columns),
    )
