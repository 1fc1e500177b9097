"""An observer for workflows that tell their own progress, because a count of finished cases would mislead."""

from hccl_bench.base.errors import Stop
from hccl_bench.job.observer import Observer


class WarningsOnly(Observer):
    def __init__(self, observer: Observer) -> None:
        self._observer = observer

    def warn(self, text: str) -> None:
        self._observer.warn(text)

    def error(self, error: Stop) -> None:
        self._observer.error(error)
