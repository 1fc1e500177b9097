"""What a soak's log adds up to."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from statistics import median

from hccl_bench.cases.case import Curve
from hccl_bench.store.soak_log import SoakLog, curve_of

_PERIODS_FOR_A_TREND = 8


@dataclass
class CaseHistory:
    curve: Curve | str  # a title, if an older log has no key and none of the run's curves has that title
    size_bytes: int
    calls: int = 0
    wrong: int = 0
    stalls: int = 0
    slowest_us: float | None = None
    seconds: list[float] = field(default_factory=list)  # when each period ended, since the soak began
    medians_us: list[float] = field(default_factory=list)

    @property
    def first_us(self) -> float:
        """Returns the time in the first quarter of the soak."""
        return self._median_between(0, 0.25)

    @property
    def drift(self) -> float | None:
        """Returns how much longer a call took in the last quarter than in the first, as a fraction."""
        if len(self.medians_us) < _PERIODS_FOR_A_TREND:
            return None
        return self._median_between(0.75, 1) / self.first_us - 1

    def _median_between(self, start: float, end: float) -> float:
        """Returns the median over a part of the soak's time. It goes by time, since later periods are longer."""
        span = self.seconds[-1] - self.seconds[0] or 1
        shares = ((seconds - self.seconds[0]) / span for seconds in self.seconds)
        return median(us for share, us in zip(shares, self.medians_us, strict=True) if start <= share <= end)


def case_histories(log: SoakLog, curves: Iterable[Curve] = ()) -> list[CaseHistory]:
    """Adds up each case's periods. The run's `curves` identify those of an older log, which has only titles."""
    by_title = {curve.title(): curve for curve in curves}
    histories: dict[tuple[Curve | str, int], CaseHistory] = {}
    for period in log.periods:
        for each in period.cases:
            curve = curve_of(each.key) if each.key else by_title.get(each.curve, each.curve)
            # A case that falls back to another timing is still the same case.
            key = curve if isinstance(curve, str) else replace(curve, timing=""), each.size_bytes
            history = histories.setdefault(key, CaseHistory(*key))
            history.calls += each.calls
            history.wrong += each.wrong
            history.stalls += each.stalls
            if each.median_us and each.slowest_us:
                history.slowest_us = max(history.slowest_us or 0, each.slowest_us)
                history.seconds.append(period.seconds)
                history.medians_us.append(each.median_us)
    curve_order = {curve: place for place, curve in enumerate(dict.fromkeys(curve for curve, _ in histories))}
    return sorted(histories.values(), key=lambda history: (curve_order[history.curve], history.size_bytes))
