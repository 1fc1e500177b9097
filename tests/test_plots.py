"""What the plots' axes say, and whether their text can be read."""

import warnings
from pathlib import Path

import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

from hccl_bench.cli.documents import telling_warnings
from hccl_bench.documents.plotting import drawing
from hccl_bench.documents.plotting.panels import size_panels
from hccl_bench.operations.registry import measured
from hccl_bench.report import plots
from hccl_bench.store.datasets import open_dataset
from hccl_bench.store.run_folder import Dataset
from tests.support.made_up import plan_for, write_run


@pytest.mark.parametrize("time_us", [0.004, 100_000, 3e9])
def test_no_label_is_clipped(time_us, monkeypatch):
    def check(figure):
        box = figure.axes[0].get_tightbbox(FigureCanvasAgg(figure).get_renderer())
        assert box.x0 >= 0 and box.y0 >= 0 and box.x1 <= figure.bbox.x1 and box.y1 <= figure.bbox.y1
        return "checked "

    monkeypatch.setattr(plots, "inline_svg", check)
    run = write_run("a", clock=lambda row: time_us * (1 + row.size_bytes / 1e6), sizes="1K,1M")
    assert plots.panel_svg(*size_panels([open_dataset(run)])) == "checked checked "


def test_a_time_that_includes_compute_claims_no_bandwidth():
    cases = plan_for("matmul_allreduce", shapes="8x256x8,64x256x8", no_db=True).cases
    rows = [measured(case, 80, compute_us=60, comm_us=40, hidden=0.5) for case in cases]
    svg = plots.panel_svg(*size_panels([Dataset(Path("fused"), rows)]))
    assert "hidden share" in svg and "GB/s" not in svg


def chinese_runs():
    return [open_dataset(write_run(name, sizes="1K,1M")) for name in ("升级前", "升级后")]


@pytest.mark.skipif(not drawing.chinese_font(), reason="needs a Chinese font")
def test_chinese_names_are_drawn_even_if_matplotlib_listed_its_fonts_earlier(monkeypatch):
    manager = drawing.font_manager.fontManager
    monkeypatch.setattr(manager, "ttflist", [font for font in manager.ttflist if font.name.startswith("DejaVu")])
    drawing.chinese_font.cache_clear()
    runs = chinese_runs()
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert plots.export_image(runs, "png").startswith(b"\x89PNG")
        assert drawing.chinese_font() in plots.export_image(runs, "svg").decode()


def test_without_the_font_one_warning_names_it(monkeypatch, capsys):
    monkeypatch.setattr(drawing, "chinese_font", lambda: None)
    with telling_warnings():
        plots.export_image(chinese_runs(), "png")
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("warning: ") and "fonts-noto-cjk" in line


def test_a_panel_does_not_depend_on_the_one_before_it():
    (small,) = size_panels([open_dataset(write_run("small", noise=0.1, sizes="1K,4K"))])
    (large,) = size_panels([open_dataset(write_run("large", noise=0.1, minbytes="1M", maxbytes="4G"))])
    plots._canvas.cache_clear()
    first, other, again = (plots.panel_svg(panel) for panel in (small, large, small))
    assert first == again != other
