"""A report as plain blocks, which every output format can lay out. All text in it is text, never markup."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 2


@dataclass(frozen=True)
class Paragraph:
    text: str
    quiet: bool = False  # a side note


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    align: str  # '<' or '>' for each column
    alarming: Sequence[int] = ()  # the rows to highlight


@dataclass(frozen=True)
class Facts:
    values: Mapping[str, str]


@dataclass(frozen=True)
class Code:
    """A command or a file to copy. It is never wrapped."""

    text: str
    indent: str = "  "  # in a terminal


@dataclass(frozen=True)
class Plot:
    """Only a page shows it, so it is drawn only then."""

    draw: Callable[[], str]  # gives SVG from matplotlib, which escapes any text in it
    caption: str = ""
    legend: Sequence[tuple[str, str]] = ()  # label and colour


@dataclass(frozen=True)
class Details:
    """Folded away on a page, and left out of the terminal."""

    summary: str
    blocks: Sequence["Block"]
    open: bool = False


@dataclass(frozen=True)
class Figures:
    """A section of plots with their headings. Only a page shows it."""

    heading: str
    blocks: Sequence["Block"]


Block = Heading | Paragraph | Bullets | Table | Facts | Code | Plot | Details | Figures
Outcome = Literal["passed", "failed", "skipped"]
Tone = Literal["good", "bad", "unsure"]


@dataclass(frozen=True)
class Check:
    """One test case of JUnit XML."""

    name: str
    outcome: Outcome
    message: str = ""


@dataclass(frozen=True)
class Gauge:
    """One value for Prometheus."""

    name: str  # without the product's prefix
    meaning: str
    value: float
    labels: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Document:
    title: str
    blocks: Sequence[Block]
    verdict: str = ""  # first on a page, and last in a terminal
    tone: Tone = "good"
    checks: Sequence[Check] = ()
    data: Mapping[str, Any] = field(default_factory=dict)  # the JSON form
    gauges: Sequence[Gauge] = ()  # beyond those that follow from the tone and the checks
    finished: bool = True  # false while the job runs, and if it could not start
    absent: Sequence[int] | None = None  # for the verdict of a job: the launcher's processes that never came
