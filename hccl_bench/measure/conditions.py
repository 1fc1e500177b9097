"""What a workflow tells the sampler, besides the plan."""

import math
from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, field

from hccl_bench.cases.case import CaseKey, Curve
from hccl_bench.timing.rounds import Round


@dataclass(frozen=True, kw_only=True)
class Conditions:
    settings: Mapping[str, str] = field(default_factory=dict)  # of the workers, before any --env
    compare_with_lone: bool = True  # under --groups all, also time the first group while the others are idle
    earlier_rounds: Mapping[CaseKey, list[Round]] = field(default_factory=dict)  # of a run that is resumed
    working_curves: Set[Curve] = frozenset()  # those of which a call has already succeeded
    seconds_left: Callable[[], float] = lambda: math.inf  # until the job's deadline
