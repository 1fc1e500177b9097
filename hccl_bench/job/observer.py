"""How a workflow tells its caller what is happening."""

from collections.abc import Sequence

from hccl_bench.base.errors import Stop
from hccl_bench.cases.case import Case
from hccl_bench.cases.result import Result
from hccl_bench.plan.plan import Plan
from hccl_bench.timing.estimate import Round


class Observer:
    """This one ignores everything. The command line's prints, and the Python interface's logs."""

    def say(self, text: str) -> None: ...

    def warn(self, text: str) -> None: ...

    def error(self, error: Stop) -> None:
        """Called as soon as the error is known, and perhaps again."""

    def started(self, plan: Plan, cases: Sequence[Case]) -> None:
        """Is called when measuring begins."""

    def stage(self, name: str, stages: Sequence[str]) -> None:
        """A search is in this one of its stages. It adds cases as it goes, so their number is not known."""

    def added(self, cases: Sequence[Case]) -> None: ...

    def replaced(self, old: Sequence[Case], new: Sequence[Case]) -> None: ...

    def sampled(self, case: Case, taken: Round) -> None: ...

    def finished(self, results: Sequence[Result]) -> None: ...

    def ended(self) -> None:
        """Measuring is over, for whatever reason."""


class WarningsOnly(Observer):
    def __init__(self, observer: Observer) -> None:
        self._observer = observer

    def warn(self, text: str) -> None:
        self._observer.warn(text)

    def error(self, error: Stop) -> None:
        self._observer.error(error)
