"""A workflow's messages, on stderr."""

from hccl_bench.base.errors import Stop
from hccl_bench.cli.common import show_error, tell
from hccl_bench.job.observer import Observer


class Messages(Observer):
    def say(self, text: str) -> None:
        tell(text)

    def warn(self, text: str) -> None:
        tell(f"warning: {text}")

    def error(self, error: Stop) -> None:
        show_error(error)
