"""--overlap: any collective, with an unrelated matmul beside each call."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

from hccl_bench.cases.case import Case
from hccl_bench.operations.operation import BoundCall, Operation, RankContext, Site, dimensions, hiding
from hccl_bench.operations.workload import Workload

_TORCH_DTYPE, _ITEMSIZE = "bfloat16", 2


@dataclass(frozen=True)
class Overlapped(Operation):
    collective: Operation
    _: KW_ONLY
    parts: tuple[str, ...] = ("compute", "comm", "compute beside", "comm beside")

    def obstacle(self, workload: Workload, site: Site) -> str:
        return self.collective.obstacle(workload, site)

    def imbalance(self, workload: Workload) -> float | None:
        return self.collective.imbalance(workload)

    def buffer_bytes(self, workload: Workload, rank: int) -> dict[str, int]:
        return self.collective.buffer_bytes(workload, rank) | _matmul_bytes(workload.case)

    def footprint(self, workload: Workload) -> int:
        return self.collective.footprint(workload) + sum(_matmul_bytes(workload.case).values())

    def bind(self, context: RankContext) -> BoundCall:
        comm, compute = self.collective.bind(context), self.bind_part(context, "compute").call
        start = comm.post or partial(context.backend.aside, comm.call)

        def call() -> None:
            work = start()  # first, because HCCL's stream waits for all that the current stream already holds
            compute()
            work.wait()

        return BoundCall(call)

    def bind_part(self, context: RankContext, part: str) -> BoundCall:
        if part == "comm":
            return self.collective.bind(context)
        left, right, product = _matrices(context)
        compute = partial(context.torch.mm, left, right, out=product)
        if part == "compute":
            return BoundCall(compute)
        backend, comm = context.backend, self.collective.bind(context)
        spans: list[tuple[Any, Any]] = []

        def call() -> None:
            comm_start = backend.mark()
            work = backend.aside(comm.post().wait if comm.post else comm.call, marked=True)
            compute_start = backend.mark()
            compute()
            compute_end = backend.mark()
            comm_end = work.wait()
            spans.append((compute_start, compute_end) if part == "compute beside" else (comm_start, comm_end))

        return BoundCall(call, spans=spans)

    def fill(self, context: RankContext) -> bool:
        from hccl_bench.operations.matmul_data import fill_dense  # planning needs no numpy

        for operand in _matrices(context)[:2]:
            fill_dense(context.torch, operand)
        return True

    def check(self, context: RankContext, run: Callable[[], None], pulse: Callable[[], None]) -> str | None:
        from hccl_bench.operations.matmul_data import first_wrong, lone_product

        (left, right, product), me = _matrices(context), context.rank
        exact = lone_product(right, context.variant)
        exact.write(context.torch, left, right, me, pulse)
        product.zero_()
        if mismatch := self.collective.check(context, run, pulse):
            return mismatch
        mismatch = first_wrong(product, partial(exact.product, me), pulse)
        return mismatch and f"in the matmul, {mismatch}"

    def bus_bytes(self, case: Case) -> float:
        return 0  # the time includes compute, so it says nothing about the links

    def metrics(self, workload: Workload, time_us: float, parts_us: Mapping[str, float]) -> dict[str, Any]:
        slowdowns = {
            f"{side}_slowdown": round(parts_us[f"{side} beside"] / parts_us[side], 3) for side in ("compute", "comm")
        }
        return hiding(time_us, parts_us) | slowdowns


def _shapes(case: Case) -> dict[str, tuple[int, int]]:
    rows, inner, columns = dimensions(case.overlap)
    return {"left": (rows, inner), "right": (inner, columns), "product": (rows, columns)}


def _matmul_bytes(case: Case) -> dict[str, int]:
    return {name: rows * columns * _ITEMSIZE for name, (rows, columns) in _shapes(case).items()}


def _matrices(context: RankContext) -> list[Any]:
    return [context.typed(name, _TORCH_DTYPE).view(shape) for name, shape in _shapes(context.workload.case).items()]
