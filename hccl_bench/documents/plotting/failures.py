"""Keeps a missing or broken plotting library from costing more than the plot."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from html import escape

from hccl_bench.base.errors import Stop, printable
from hccl_bench.documents.language import tr

_LONGEST_CAUSE = 200


class CannotDraw(Stop):
    def __init__(self, cause: str) -> None:
        super().__init__(f"cannot draw a plot ({cause}); install a matplotlib that suits this numpy, or use the bundle")
        self.cause = cause


@contextlib.contextmanager
def drawing() -> Iterator[None]:
    """Guards importing matplotlib and drawing. A library that was built for another numpy can raise anything."""
    try:
        yield
    except Stop:
        raise
    except Exception as error:
        if isinstance(error.__cause__ or error.__context__, KeyboardInterrupt):
            raise KeyboardInterrupt from None
        first_line = str(error).strip().partition("\n")[0]
        raise CannotDraw(printable(f"{type(error).__name__}: {first_line}")[:_LONGEST_CAUSE]) from error


def svg_or_note(draw: Callable[[], str]) -> str:
    """Returns the markup of a page's plot, or of a note that says why it is missing."""
    try:
        with drawing():
            return draw()
    except CannotDraw as failure:
        warnings.warn(str(failure), stacklevel=1)
        return f'<p class="quiet">{escape(tr("This plot could not be drawn: {cause}", cause=failure.cause))}</p>'
