from tests.support.product import ONCE, bench, column, results


def test_it_runs(npu):
    bench(f"run allreduce --sizes 1K --devices 2 {ONCE} --device-name ATLAS_800_A2_313T_64G --out run", env=npu)
    assert column(results(), "status") == ["ok"]
