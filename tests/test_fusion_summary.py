"""From which M fusing wins."""

import pytest

from hccl_bench.operations.registry import measured
from hccl_bench.sweep.tables.fusion import fusion_blocks, rows_of
from tests.support.made_up import plan_for
from tests.test_fused import ON_A2


@pytest.mark.parametrize(
    ("fused_us", "gain", "error"),
    [
        ({8: 125, 64: 80, 512: 50}, "faster from M = 64, by a factor of 1.25 to 2.00", "-20% to +100%"),
        ({8: 50, 64: 125, 512: 50}, "faster from M = 512, by a factor of 2.00.", "-20% to +100%"),
        ({8: 80, 64: 80, 512: 80}, "faster at every M", "off by +25%."),
        ({8: 50, 64: 50, 512: 99}, "not clearly faster at M = 512", "+1% to +100%"),
    ],
)
def test_the_summary_says_from_which_m_fusing_wins(fused_us, gain, error):
    rows = []
    for case in plan_for("matmul_allreduce", ON_A2, shapes="8x256x8,64x256x8,512x256x8", no_db=True).cases:
        time = fused_us[rows_of(case)] if case.algorithm == "native" else 100
        interval = {"ci_low_us": time * 0.98, "ci_high_us": time * 1.02}
        rows.append(measured(case, time, compute_us=60, comm_us=40, hidden=(100 - time) / 40, **interval))
    (sentence,) = fusion_blocks(rows)[1].items
    assert gain in sentence and error in sentence
