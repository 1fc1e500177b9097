"""Benchmark collective communication and record it for the msmodeling simulator."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hccl_bench.base import bundle as _bundle

if TYPE_CHECKING:
    from hccl_bench.api import compare, load, model, profile, query, run
    from hccl_bench.base.errors import Fault, UserError

__version__ = "0.3.0"
__all__ = ["Fault", "UserError", "compare", "load", "model", "profile", "query", "run"]

_bundle.offer_libraries()


def __getattr__(name: str) -> Any:
    """The interface loads on first use, so that the command line and the ranks start without pandas."""
    if name not in __all__:
        raise AttributeError(f"module 'hccl_bench' has no attribute {name!r}")
    return getattr(import_module("hccl_bench.api"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
