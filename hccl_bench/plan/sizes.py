"""The sizes of a sweep."""

import math
from collections.abc import Iterable
from fractions import Fraction
from itertools import product

from hccl_bench.base.errors import UserError
from hccl_bench.base.units import exact_size
from hccl_bench.operations.collectives import COLLECTIVES, Collective
from hccl_bench.operations.dtypes import DTYPES
from hccl_bench.plan.options import Axes

DEFAULT_BEGIN, DEFAULT_END = 1 << 10, 16 << 20
MAX_CASES = 200_000


def too_many(what: str) -> UserError:
    return UserError(f"{what} more than the limit of {MAX_CASES:,} cases; take larger steps, or split the sweep")


def names_sizes(axes: Axes) -> bool:
    return bool(axes.sizes or axes.minbytes or axes.maxbytes)


def sweep_sizes(axes: Axes) -> list[int]:
    if axes.sizes:
        return sorted(axes.sizes)
    begin = axes.minbytes or min(DEFAULT_BEGIN, axes.maxbytes or DEFAULT_BEGIN)
    end = axes.maxbytes or max(DEFAULT_END, begin)
    if begin > end:
        raise UserError(
            f"-b {exact_size(begin)} is above -e {exact_size(end)}; the first size must not exceed the last"
        )
    if axes.stepbytes == 0:
        raise UserError("-i 0 would repeat one size for ever; for a soak test use 'hccl-bench hccl-test ... -i 0'")
    if axes.stepbytes:
        if (end - begin) // axes.stepbytes >= MAX_CASES:
            raise too_many(f"-i {axes.stepbytes} gives")
        return list(range(begin, end + 1, axes.stepbytes))
    factor = axes.stepfactor or 2.0
    if min(math.log(end / begin, factor), end - begin) >= MAX_CASES:
        raise too_many(f"-f {factor} gives")
    sizes, ratio = [begin], Fraction(str(factor))
    while (size := max(int(sizes[-1] * ratio), sizes[-1] + 1)) <= end:
        sizes.append(size)
    return sizes


def buffer_sizes(sizes: list[int], basis: str, collective: Collective, itemsize: int, n: int) -> list[int]:
    """Whole buffers as really used: rounded up to whole elements for every rank, without repeats."""
    granule = collective.granule(itemsize, n)
    wanted = (collective.buffer_bytes(size, n) if basis == "message" else size for size in sizes)
    return list(dict.fromkeys(-(-size // granule) * granule for size in wanted))


def check_case_count(sweeps: Iterable[tuple[Axes, Iterable[tuple[int, int]]]]) -> None:
    """Refuses before any case is made. A sweep comes with its groups, as (devices, how many run together)."""
    total = 0
    for axes, groups in sweeps:
        sizes = sweep_sizes(axes)
        variants = math.prod(map(len, (axes.algorithm, axes.cache, *axes.env.values())))
        for n, together in groups:
            for name, dtype in product(axes.collectives, axes.dtype):
                collective = COLLECTIVES[name]
                ops, skews = len(axes.op) if collective.reduces else 1, len(axes.skew) if collective.uneven else 1
                buffers = buffer_sizes(sizes, axes.size_basis, collective, DTYPES[dtype].itemsize, n)
                total += variants * together * ops * skews * len(buffers)
                if total > MAX_CASES:
                    raise too_many("counting repeats, the sweep has")
