"""What a soak's log adds up to."""

from dataclasses import dataclass, field
from statistics import median

from hccl_bench.store.soak_log import SoakLog

_PERIODS_FOR_A_TREND = 8


@dataclass
class CaseHistory:
    curve: str  # its title
    size_bytes: int
    calls: int = 0
    wrong: int = 0
    stalls: int = 0
    slowest_us: float | None = None
    seconds: list[float] = field(default_factory=list)  # when each period ended, since the soak began
    medians_us: list[float] = field(default_factory=list)

    @property
    def first_us(self) -> float:
        """The time in the first quarter of the soak."""
        return self._median_between(0, 0.25)

    @property
    def drift(self) -> float | None:
        """How much longer a call took in the last quarter than in the first, as a fraction."""
        if len(self.medians_us) < _PERIODS_FOR_A_TREND:
            return None
        return self._median_between(0.75, 1) / self.first_us - 1

    def _median_between(self, start: float, end: float) -> float:
        """Between two shares of the time. Periods grow longer, so their numbers would not do."""
        span = self.seconds[-1] - self.seconds[0] or 1
        shares = ((seconds - self.seconds[0]) / span for seconds in self.seconds)
        return median(us for share, us in zip(shares, self.medians_us, strict=True) if start <= share <= end)


def case_histories(log: SoakLog) -> list[CaseHistory]:
    histories: dict[tuple[str, int], CaseHistory] = {}
    for period in log.periods:
        for each in period.cases:
            key = each.curve, each.size_bytes
            history = histories.setdefault(key, CaseHistory(*key))
            history.calls += each.calls
            history.wrong += each.wrong
            history.stalls += each.stalls
            if each.median_us and each.slowest_us:
                history.slowest_us = max(history.slowest_us or 0, each.slowest_us)
                history.seconds.append(period.seconds)
                history.medians_us.append(each.median_us)
    return [histories[key] for key in sorted(histories)]
