import random
import tracemalloc
from pathlib import Path

import pytest

from hccl_bench.base.errors import UserError
from hccl_bench.operations.layout import Counts
from hccl_bench.operations.skew import imbalance, loads, read_matrix, scaled, skewed_counts
from tests.support.made_up import plan_for


def test_skews_keep_the_total_and_follow_the_seed():
    rng = random.Random(4)
    for _ in range(200):
        n, whole, spec = (
            rng.randint(1, 9),
            rng.choice([1, 7, 1000, 1 << 40]),
            rng.choice(["zipf:0", "zipf:1.5", "hot:0.5", "hot:1"]),
        )
        (shares,) = skewed_counts(spec, None, n, whole, True, rng.randrange(9))
        assert sum(shares) == whole and min(shares) >= 0 and len(shares) == n
    hot = [skewed_counts("hot:0.5", None, 8, 1400, True, seed) for seed in (0, 0, 1, 2, 3)]
    assert hot[0] == hot[1] and len({str(each) for each in hot}) > 1 and imbalance(hot[0], True) == 4


@pytest.mark.parametrize(
    "text",
    [
        "1,2\n3,0\n",
        "\ufeffCounts\r\n;to0;to1\r\nfrom0;1;2\r\n\r\nfrom1;3;0\r\n",
        ",0,1\n0,1,2\n1,3,0\n",
        "1\t2.0\t\n3\t0\t\n",
    ],
)
def test_a_matrix_as_people_save_it(text):
    Path("m.csv").write_text(text, newline="")
    assert read_matrix(Path("m.csv")) == [[1, 2], [3, 0]]


@pytest.mark.parametrize(
    ("text", "message"),
    [("1,2\n3,-4", "m.csv:2: column 2"), ("-1,-2\n3,4", "m.csv:1: column 1"), ("#REF!,2\n3,4", "m.csv:1: column 1"),
     ("1,x\n3,4", "m.csv:1: column 2"), ("1,2\n3", "m.csv:2: 1 counts"),
     ("1,2,3\n4,5,6", "give a square"), ("0,0\n0,0", "every count is 0"), ("", "no counts"), ("1,2.5\n3,4", "whole")],
)  # fmt: skip
def test_a_bad_matrix_names_its_cell(text, message):
    Path("m.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        read_matrix(Path("m.csv"))


@pytest.mark.parametrize(
    "text",
    [
        "1.000;2.500\n0;40\n",
        "1 000;2 500\n0;40\n",
        '"1,000","2,500"\n0,40\n',
        "1.000000000000000000e+03,2.500000000000000000e+03\n0.000000000000000000e+00,4.000000000000000000e+01\n",
        "1.000000000000000000e+03 2.500000000000000000e+03\n0.000000000000000000e+00 4.000000000000000000e+01\n",
        "1000.000,2500.000\n0.000,40.000\n",
    ],
)
def test_a_matrix_has_one_number_format(text):
    Path("m.csv").write_text(text)
    assert read_matrix(Path("m.csv")) == [[1000, 2500], [0, 40]]


def test_a_reverse_skew_equals_its_full_matrix():
    matrix = scaled(skewed_counts("zipf:1:reverse", None, 5, 1000, True, 3), 2)
    (shares,) = skewed_counts("zipf:1", None, 5, 1000, True, 3)
    full = [[2 * share] * 5 for share in shares]
    assert [list(row) for row in matrix] == full
    assert (loads(matrix, True), imbalance(matrix, True)) == (loads(full, True), imbalance(full, True))
    assert Counts(5, 2000, matrix=matrix).receives(4) == Counts(5, 2000, matrix=full).receives(4)


def test_a_reverse_skew_is_planned_without_its_full_matrix():
    tracemalloc.start()
    try:
        (row,) = plan_for("alltoallv", devices="3000", skew="zipf:1:reverse", sizes="1M", dry_run=True).rows
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert row.imbalance > 100 and peak < 3000**2 * 2
