"""The one table reader, through the files that use it."""

import csv
import io
import json
import random
from pathlib import Path

import pytest

from hccl_bench.base.csv_table import format_csv, split_cells
from hccl_bench.base.errors import UserError
from hccl_bench.store.database.table import format_table, read_points
from hccl_bench.store.datasets import open_dataset
from tests.support.made_up import write_run
from tests.support.product import bench, column, table

TITLES = ["message_bytes", "num_devices", "dtype", "topology_tier", "Duration(us)"]
FOLDER = Path("results/db/CPU_GLOO/hccl/v2.13.0")
TABLE = FOLDER / "hcom_allReduce_.csv"


def read(text):
    Path("t.csv").write_text(text, encoding="utf-8")
    return read_points(Path("t.csv"), "allreduce")


def pairs(separator, *cells):
    out = io.StringIO()
    csv.writer(out, delimiter=separator).writerows([TITLES, *([size, 2, "DT_BF16", 1, us] for size, us in cells)])
    return [(point.message_bytes, point.duration_us) for point in read(out.getvalue()).points]


@pytest.mark.parametrize(
    ("separator", "cells", "right"),
    [
        (";", [("128.000", "1.234"), ("16.384", "987,5")], [(128000, 1234), (16384, 987.5)]),
        (",", [("128,000", "1,234"), ("1,048,576", "7")], [(128000, 1234), (1048576, 7)]),
        (";", [("128", "1.234"), ("256", "20.5")], [(128, 1.234), (256, 20.5)]),
        (",", [("128", "1,234"), ("256", "0,125")], [(128, 1.234), (256, 0.125)]),
        (",", [("128,000", "1.234")], [(128000, 1.234)]),
        (";", [("128.000", "1,234")], [(128000, 1.234)]),
        ("\t", [("1'048'576", "1\u202f234,5")], [(1048576, 1234.5)]),
        (",", [("1.048576e+06", "2e-3")], [(1048576, 0.002)]),
    ],
)
def test_a_file_has_one_number_format(separator, cells, right):
    assert pairs(separator, *cells) == right


@pytest.mark.parametrize(
    ("separator", "cells", "message"),
    [
        (";", [("128", "1.234")], r":2: column Duration\(us\): '1.234' may have a decimal mark or a thousands"),
        (",", [("128", "1,234")], "may have a decimal mark"),
        (",", [("128.000", "7")], "column message_bytes: '128.000' may have"),
        (";", [("128", "20.5"), ("256", "30,5")], ":3: .* '30,5' does not fit the decimal point that '20.5' implies"),
        (",", [("1.07374E+09", "7")], "rounded by a spreadsheet"),
        (",", [("9" * 5000, "7")], "not a whole number"),
        (",", [("1e999", "7")], "not a whole number"),
        (",", [("128", "1e999")], "not a number"),
        (",", [("", "7")], "column message_bytes: must be 1 or more"),
    ],
)
def test_a_doubtful_number_is_refused_with_its_place(separator, cells, message):
    with pytest.raises(UserError, match=message):
        pairs(separator, *cells)


def test_records_keep_their_lines_and_lengths():
    rng = random.Random(5)
    for _ in range(60):
        text, right = "", []
        for _ in range(rng.randint(1, 8)):
            row = rng.choices(["", "NA", "007", "a,b", 'say "x"', "two\nlines,\n\nmore"], k=rng.randint(0, 5))
            if any(row):
                right.append((text.count("\n") + 1, row))
            text += format_csv([row])
        assert list(split_cells(Path("t.csv"), text.splitlines(keepends=True), ",")) == right


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ('1,2,DT_BF16,1,5\n\n2,2,"DT_BF16,1,5\n', "t.csv:4: a quotation mark is never closed"),
        ("1,2,DT_BF16,1,5,5\n", "t.csv:2: 6 cells under 5 columns"),
        ("," * 70_000, "limit of 65,536 columns"),
        ('1,2,"' + "x" * (1 << 24) + "x", "t.csv:2: a cell is longer than the limit"),
    ],
    ids=["quote", "wide row", "columns", "long cell"],
)
def test_a_broken_table_is_refused(rows, message):
    with pytest.raises(UserError, match=message):
        read(",".join(TITLES) + "\n" + rows)


def test_a_wide_header_above_many_short_rows_is_refused_before_they_are_padded():
    with pytest.raises(UserError, match="100,000,000 cells"):
        read(",".join(TITLES) + "," * 60_000 + "\n" + "1\n" * 2000)


def test_users_columns_outlive_db_add():
    bench(f"db add {write_run('a', sizes='1K,2K,4K')}")
    header, first, second, third = TABLE.read_text().splitlines()
    edited = [f'{header},备注,人员,"drift, %"', f"{first},复测,,-5", f'{second},"换, ""光""",=A1,', third]
    TABLE.write_text("\n".join(edited), encoding="utf-8")
    bench(f"db add {write_run('b', sizes='2K,8K', clock=lambda row: 25)}")
    rows = table(TABLE.read_text(encoding="utf-8"))
    assert [list(row.values())[6:] for row in rows] == [
        ["复测", "", "-5"],
        ['换, "光"', "'=A1", ""],
        [""] * 3,
        [""] * 3,
    ]
    assert list(rows[0])[6:] == ["备注", "人员", "drift, %"] and rows[1]["Duration(us)"] == "25.0"
    text = TABLE.read_text(encoding="utf-8")
    assert format_table(read(text)) == text


def test_what_a_rewrite_would_drop_is_backed_up():
    header, row = ",".join(TITLES), "1,2,DT_BF16,1,5"
    assert not read(f"{header},notes\n{row},x\n").foreign
    assert read(f"March\n{header}\n{row}\n").foreign and read(f"{header}\n# March\n{row}\n").foreign


def test_a_duration_that_the_simulator_prefers_is_never_kept_as_a_note():
    found = read(",".join(TITLES) + ",Profiling Average Duration(us)\n1,2,DT_BF16,1,5,7\n")
    assert (found.points[0].duration_us, found.user_columns, found.foreign) == (7, (), True)


def test_a_table_without_tiers_answers_at_every_tier_and_is_not_mixed():
    FOLDER.mkdir(parents=True)
    TABLE.write_text(text := "message_bytes,num_devices,dtype,Duration(us)\n4096,2,DT_BF16,20\n8192,2,DT_BF16,30\n")
    for tier in ("", "--tier 3"):
        found = bench(f"db query {FOLDER} --collective allreduce --sizes 4K,6K --devices 2 --format json {tier}").out
        assert [each["time_us"] for each in json.loads(found)] == pytest.approx([20, 25])
    assert [(row.topology_tier, row.time_us) for row in open_dataset(FOLDER).rows] == [(None, 20), (None, 30)]
    assert "no topology_tier column" in bench(f"db add {write_run('a', sizes='1K')}", code=1).err
    assert TABLE.read_text() == text
    bench("db add a --replace")
    assert column(table(TABLE.read_text()), "message_bytes") == ["1024"]
    assert [path.read_text() for path in FOLDER.glob(f"backups/*/{TABLE.name}")] == [text]
