"""A case as a rank needs it: the data that is sent to workers, and the buffers that it takes."""

from dataclasses import dataclass
from functools import cached_property

from hccl_bench.operations.collectives import COLLECTIVES, Collective
from hccl_bench.operations.dtypes import DTYPES, Dtype
from hccl_bench.operations.layout import Counts, Matrix
from hccl_bench.operations.skew import loads, scaled, skewed_counts
from hccl_bench.operations.trees.steps import Slots
from hccl_bench.plan.row import NOT_TREES

ALIGNMENT = 512


@dataclass(frozen=True)
class Workload:
    collective_name: str
    dtype_name: str
    op: str
    root: int
    n: int
    size_bytes: int
    algorithm: str
    as_bytes: bool
    skew: str
    matrix: Matrix | None
    seed: int
    tree: str | None  # the YAML of a user's tree
    ccl_bytes: int
    evict_bytes: int  # to pass through between two uses of a buffer; 0 for a warm cache

    @property
    def collective(self) -> Collective:
        return COLLECTIVES[self.collective_name]

    @property
    def dtype(self) -> Dtype:
        return DTYPES[self.dtype_name]

    @property
    def is_tree(self) -> bool:
        return self.algorithm not in NOT_TREES

    @cached_property
    def counts(self) -> Counts:
        """In elements of the dtype that the backend sees."""
        whole, scale = self.size_bytes // self.dtype.itemsize, self.dtype.itemsize // self.itemsize
        matrix = skewed_counts(self.skew, self.matrix, self.n, whole, self.collective.split == "pairs", self.seed)
        return Counts(self.n, whole * scale, self.root, matrix and scaled(matrix, scale))

    @property
    def itemsize(self) -> int:
        return 1 if self.as_bytes else self.dtype.itemsize

    @property
    def slots(self) -> Slots:
        return Slots(self.n, self.counts.whole, self.ccl_bytes // self.itemsize)

    def buffer_bytes(self, rank: int) -> tuple[int, int, int]:
        """The sizes of a rank's input, output and scratch."""
        layout = self.collective.layout(self.counts, rank)
        scratch = self.slots.scratch(self.collective_name) if self.is_tree else 0
        return layout.input * self.itemsize, (layout.output or 0) * self.itemsize, scratch * self.itemsize

    def footprint(self) -> int:
        """The bytes that the busiest rank holds."""
        busiest = self.root
        if self.counts.matrix:
            load = loads(self.counts.matrix, self.collective.split == "pairs")
            busiest = load.index(max(load))
        return sum(self.buffer_bytes(busiest)) + self.evict_bytes
