"""What all plots share: their style, fonts and margins, and how they are saved."""

import contextlib
import io
import math
import warnings
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from rich.cells import chop_cells

from hccl_bench.base.errors import printable
from hccl_bench.documents import language

_STYLE: Any = {
    "font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "hccl-bench", "text.parse_math": False,
    "axes.spines.top": False, "axes.spines.right": False, "axes.grid": True, "grid.color": "#e4e4e4",
    "axes.axisbelow": True, "xtick.minor.visible": False, "ytick.minor.visible": False,
    "font.sans-serif": ["DejaVu Sans"], "axes.titley": 1.0,
}  # fmt: skip
# Older matplotlib sees only the first face of Noto's collection, which is JP. It has the Chinese characters too.
CHINESE_FONTS = (
    *("Noto Sans CJK SC", "Noto Sans SC", "Source Han Sans SC", "Source Han Sans CN", "Noto Sans CJK JP"),
    *("WenQuanYi Micro Hei", "WenQuanYi Zen Hei", "Microsoft YaHei", "PingFang SC", "SimHei", "Droid Sans Fallback"),
)
_LABEL_INCHES, _DIGIT_INCHES = 0.38, 0.085  # an axis's label with its gaps, and one character of a tick
_WIDE_INCHES = 7


def styled(users_text: str = "") -> contextlib.AbstractContextManager[None]:
    """Sets the style for drawing and saving. The large Chinese font is loaded only where it is needed."""
    fallback = chinese_font() if language.current() == "zh" or not users_text.isascii() else None
    style: Any = _STYLE | {"font.family": ["sans-serif", fallback] if fallback else ["sans-serif"]}
    return matplotlib.rc_context(style)


@cache
def chinese_font() -> str | None:
    manager = font_manager.fontManager

    def known() -> str | None:
        names = {font.name for font in manager.ttflist}
        return next((name for name in CHINESE_FONTS if name in names), None)

    if not known():  # matplotlib lists the fonts only once, so it would miss one that is installed after our warning
        for path in set(font_manager.findSystemFonts()) - {font.fname for font in manager.ttflist}:
            with contextlib.suppress(OSError, RuntimeError, ValueError):  # a font that it cannot read
                manager.addfont(path)
    return known()


def fitted(text: str, width: int, lines: int = 1) -> str:
    """Users' text within a box, where a Chinese character is two wide."""
    pieces = chop_cells(printable(text), width)
    return "\n".join(pieces[:lines]) + ("..." if pieces[lines:] else "")


def powers(low: float, high: float, base: int, most: int) -> list[float]:
    first, last = math.ceil(math.log(low, base) - 1e-9), math.floor(math.log(high, base) + 1e-9)
    step = max(math.ceil((last - first + 1) / most), 1)
    return [float(base) ** power for power in range(first, last + 1, step)]


def set_doubling_ticks(axes: Axes, values: Sequence[int], most: int, as_text: Callable[[float], str]) -> None:
    """Sets the ticks of an x axis that holds the base-2 logarithms of these sorted values."""
    spread = np.log2(np.array(values, float))
    crowded = len(values) > 7 or (np.diff(spread) < np.ptp(spread) / (1.25 * most)).any()
    ticks = (powers(values[0], values[-1], 2, most) or [values[0], values[-1]]) if crowded else values
    axes.set_xticks(np.log2(np.array(ticks, float)), list(map(as_text, ticks)))


def fit_margins(figure: Figure) -> None:
    """Leaves room for the longest tick of its one plot. matplotlib's own layout would draw everything twice."""
    (axes,) = figure.axes
    ticks = axes.yaxis.get_major_formatter().format_ticks(list(axes.get_yticks()))
    width, height = figure.get_size_inches()
    left = _LABEL_INCHES + _DIGIT_INCHES * max([4, *map(len, ticks)])
    figure.subplots_adjust(left=left / width, right=1 - 0.35 / width, bottom=0.48 / height, top=1 - 0.2 / height)
    # Placed by hand, since matplotlib would measure every tick again for each label.
    axes.xaxis.set_label_coords((left + width - 0.35) / 2 / width, 0.23 / height, figure.transFigure)
    axes.yaxis.set_label_coords(0.2 / width, (height + 0.28) / 2 / height, figure.transFigure)


def _saved(figure: Figure, kind: str) -> tuple[bytes, bool]:
    """Returns the file, and whether the fonts lacked a character."""
    out = io.BytesIO()
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "Glyph")
        figure.savefig(out, format=kind, dpi=130, metadata={"Date": None} if kind == "svg" else None)
    return out.getvalue(), any(str(each.message).startswith("Glyph") for each in caught)


def image(figure: Figure, kind: str) -> bytes:
    content, lacking = _saved(figure, kind)
    if lacking:
        advice = (
            f"neither DejaVu Sans nor {chinese_font()} has them"
            if chinese_font()
            else "for Chinese, install the font Noto Sans CJK (the package fonts-noto-cjk on Debian and Ubuntu, or "
            "google-noto-sans-cjk-ttc-fonts on openEuler), and write the image again"
        )
        warnings.warn(f"some characters in the image may show as boxes; {advice}", stacklevel=2)
    return content


def inline_svg(figure: Figure) -> str:
    """Returns the figure as SVG. The reader's browser draws the text, so a missing font does no harm."""
    text = _saved(figure, "svg")[0].decode()
    head, rest = text[text.index("<svg") + len("<svg") :].split("<metadata>", 1)
    tag = '<svg class="wide"' if figure.get_figwidth() > _WIDE_INCHES else "<svg"
    return tag + head + rest.split("</metadata>", 1)[1]
