"""What db check and --refine say about the quality of a curve."""

import json
from dataclasses import replace

import pytest

from hccl_bench.base.errors import UserError
from hccl_bench.database import audit as auditing
from hccl_bench.database.audit import rough_places
from hccl_bench.database.coverage import Gaps
from hccl_bench.database.pages import audit_document
from hccl_bench.documents.formats import as_text
from hccl_bench.measure.refine import Refiner, describe_refinement
from hccl_bench.store.database.folder import find_folder, open_database
from hccl_bench.store.database.provenance import PROVENANCE_FILE
from tests.support.made_up import plan_for, straight, timed_rows, write_run
from tests.support.product import bench

TABLE = "hcom_allReduce_.csv"
HEADER = "message_bytes,num_devices,dtype,topology_tier,Duration(us),bandwidth_gbps"


def filed(tmp_path, out="a", **how):
    bench(f"db add {write_run(out, **how)} --db {tmp_path}/db")
    return find_folder(tmp_path / "db")


def warnings(folder):
    return "".join(auditing.audit(folder).warnings)


def test_lost_rows_are_named(tmp_path):
    folder = filed(tmp_path)
    assert not warnings(folder)
    lines = (folder / TABLE).read_text().splitlines(keepends=True)
    (folder / TABLE).write_text("".join(lines[:-3]))
    assert "has lost 3 rows" in warnings(folder)
    (folder / TABLE).unlink()
    assert "has lost 15 rows" in warnings(folder)


def test_a_row_is_noisy_until_it_is_measured_again(tmp_path):
    folder = filed(tmp_path, edit=lambda rows: [replace(row, noisy=row.size_bytes in (2048, 4096)) for row in rows])
    assert "2 rows marked noisy when measured (lines 3, 4)" in warnings(folder)
    filed(tmp_path, "b", sizes="2K")
    assert "1 row marked noisy when measured (line 4)" in warnings(folder)
    filed(tmp_path, "c", sizes="4K")
    provenance = json.loads((folder / PROVENANCE_FILE).read_text())
    assert not warnings(folder) and not provenance["noisy"]
    (folder / PROVENANCE_FILE).write_text(json.dumps(provenance | {"noisy": {"hcom_allReduce_": 3}}))
    with pytest.raises(UserError, match="damaged"):
        open_database(folder)


def test_a_spike_is_a_noisy_row_and_a_large_error(tmp_path):
    result = auditing.audit(filed(tmp_path, clock=lambda row: straight(row) * (5 if row.size_bytes == 8192 else 1)))
    noisy, error = result.warnings
    assert "1 row may be noisy" in noisy and "(line 5)" in noisy
    assert "leave-one-out error" in error and not result.errors


@pytest.mark.parametrize(
    ("factor", "rough"),
    [(lambda at: 1, []), (lambda at: 3 if at >= 9 else 1, []), (lambda at: 1.6 if at == 12 else 1, [12])],
)
def test_a_spike_on_the_slope_is_rough_and_a_step_is_not(factor, rough):
    assert rough_places([(1024 << at, (20 + (1024 << at) / 1e4) * factor(at)) for at in range(16)]) == rough


def test_a_rounded_bandwidth_is_a_warning(tmp_path):
    (tmp_path / TABLE).write_text(f"{HEADER}\n2097152,2,DT_BF16,2,100.0,20.0\n")
    result = auditing.audit(tmp_path)
    assert not result.errors and f"{TABLE}:2: bandwidth_gbps is 20" in "".join(result.warnings)


@pytest.mark.parametrize(
    ("text", "encoding", "error"),
    [
        (f"{HEADER},备注\r\n1024,2,DT_BF16,2,20,,已复测\r\n", "utf_8_sig", ""),
        (f"{HEADER},备注\r\n1024,2,DT_BF16,2,20,,已复测\r\n", "gbk", "only UTF-8"),
        (f"{HEADER}\r\n1024,2,DT_BF16,2,20,\r\n", "utf_16", "only UTF-8"),
        (f"{HEADER}\n1024,2,DT_BF16,2,20,\n".replace(",", ";"), "utf_8", "needs commas"),
        (f"Monday\n{HEADER}\n1024,2,DT_BF16,2,20,\n", "utf_8", "as the first line"),
        (f'{HEADER}\n"128,000",2,DT_BF16,2,20.5,\n', "utf_8", "takes message_bytes for text"),
    ],
)
def test_a_table_that_the_simulator_cannot_read_is_an_error_and_still_checked(tmp_path, text, encoding, error):
    (tmp_path / TABLE).write_bytes(text.encode(encoding))
    result = auditing.audit(tmp_path)
    assert [error in found for found in result.errors] == [True] * bool(error)
    assert [curve.sizes for curve in result.curves] == [1]


def test_a_table_without_tiers_is_checked_like_any_other(tmp_path):
    rows = "".join(f"{1024 << at},2,DT_BF16,{100 if at == 2 else 20}\n" for at in range(5))
    (tmp_path / TABLE).write_text(f"message_bytes,num_devices,dtype,Duration(us)\n{rows}")
    result = auditing.audit(tmp_path)
    assert not result.errors and [(curve.topology_tier, curve.sizes) for curve in result.curves] == [(None, 5)]
    shown = " ".join(as_text(audit_document(result, Gaps(result.database, [], []))).split())
    for part in ("allreduce 2 any 5", "at every tier", "1 row may be noisy", "% for allreduce, 2 devices;"):
        assert part in shown


def test_refining_a_noisy_curve_claims_no_accuracy():
    rows = timed_rows(plan_for("allreduce", sizes="1K,32K,1M"))
    refiner = Refiner(0.05, 150)
    assert not refiner([replace(row, ci_low_us=row.time_us * 0.1, ci_high_us=row.time_us * 2.1) for row in rows])
    (outcome,) = refiner.outcomes()
    assert outcome.mean_error == pytest.approx(1)
    assert "too noisy to probe in 2 of 2 gaps" in describe_refinement(outcome)
