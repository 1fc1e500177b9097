"""The shape of an expert layer, and the size of HCCL's buffer."""

from collections.abc import Mapping
from dataclasses import dataclass

from hccl_bench.cases.case import Case
from hccl_bench.operations.operation import dimensions

DEFAULT_BUFFSIZE_MB = 200
SCALE_BYTES = 4  # of the fp32 scale that travels with each quantised token


@dataclass(frozen=True)
class ExpertShape:
    tokens: int  # on each rank
    hidden: int
    experts: int
    per_token: int
    ranks: int

    @classmethod
    def of(cls, case: Case) -> "ExpertShape":
        tokens, hidden, experts, per_token = dimensions(case.shape)
        return cls(tokens, hidden, experts, per_token, case.num_devices)

    @property
    def local_experts(self) -> int:
        return self.experts // self.ranks

    @property
    def most_received(self) -> int:
        """Returns how many rows a rank gets if every token wants its experts."""
        return self.tokens * self.ranks * min(self.local_experts, self.per_token)


def buffsize_mb(settings: Mapping[str, str]) -> int:
    value = settings.get("HCCL_BUFFSIZE", "")[:30]
    return int(value) if value.isdecimal() else DEFAULT_BUFFSIZE_MB
