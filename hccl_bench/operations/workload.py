"""A case with all that a rank needs to run it. It travels to the workers as JSON."""

from dataclasses import dataclass
from typing import Any

from hccl_bench.cases.case import NOT_TREES, Case
from hccl_bench.operations.dtypes import DTYPES, Dtype
from hccl_bench.operations.layout import Matrix
from hccl_bench.operations.trees.tree import DEFAULT_CCL_BYTES


@dataclass(frozen=True, eq=False)
class Workload:
    case: Case
    as_bytes: bool = False  # the backend lacks the dtype, and moves its bytes
    matrix: Matrix | None = None  # the counts of a --skew file
    seed: int = 0
    tree: str | None = None  # a user's tree, as JSON
    ccl_bytes: int = DEFAULT_CCL_BYTES
    evict_bytes: int = 0  # to pass through between two uses of a buffer; 0 for a warm cache

    @property
    def dtype(self) -> Dtype:
        return DTYPES[self.case.dtype]

    @property
    def itemsize(self) -> int:
        """Returns the bytes of one element of the dtype that the backend sees."""
        return 1 if self.as_bytes else self.dtype.itemsize

    @property
    def is_tree(self) -> bool:
        return self.case.algorithm not in NOT_TREES

    def as_data(self) -> dict[str, Any]:
        # Each rank knows its own group, and a list of thousands of ranks for each of them would be slow to send.
        case = {name: value for name, value in self.case.case_fields().items() if name != "ranks"}
        return vars(self) | {"case": case}

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "Workload":
        others = {name: value for name, value in data.items() if name != "case"}
        return cls(Case(**data["case"]), **others)
