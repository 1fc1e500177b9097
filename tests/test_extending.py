"""A new axis, a new column, a new operation and a new kind of finding each touch two source files."""

import shutil
from pathlib import Path

import pytest

from tests.support.product import ONCE, ROOT, bench, results, table

OPERATION = """
from dataclasses import dataclass

from hccl_bench.operations.operation import BoundCall, Operation, Size


@dataclass(frozen=True)
class Clear(Operation):
    def sizes(self, request, itemsize, n):
        return [Size(size, size) for size in request.sizes]

    def buffer_bytes(self, workload, rank):
        return {"data": workload.case.size_bytes}

    def bind(self, context):
        return BoundCall(context.buffers["data"].zero_)

    def check(self, context, run, pulse):
        context.buffers["data"].fill_(1)
        run()
        return "not cleared" if context.buffers["data"].any() else None

    def bus_bytes(self, case):
        return 0

    def metrics(self, workload, time_us, parts_us):
        return {"pages": workload.case.size_bytes / 4096}
"""
AXIS = """
    verdict: str = axis(default="usual", metavar="usual|harsh", help="The check.", label=lambda case: "harsh")
    tier_name: str"""


def edit(name, old, new):
    path = Path("copy/hccl_bench", name)
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


@pytest.fixture
def changed():
    """Returns the arguments with which `bench` runs a copy of the source."""
    shutil.copytree(ROOT / "hccl_bench", "copy/hccl_bench")
    shutil.copytree(ROOT / "scenarios", "copy/hccl_bench/scenarios")
    return {"env": {"PYTHONPATH": str(Path("copy").resolve())}}


def test_a_new_axis_column_and_operation_work_from_the_flag_to_the_report(changed):
    Path("copy/hccl_bench/operations/clear.py").write_text(OPERATION)
    listed = "from hccl_bench.operations.clear import Clear\nOPERATIONS['clear'] = Clear('clear', 'clears a buffer')"
    edit("operations/registry.py", "_SPELLINGS =", f"{listed}\n_SPELLINGS =")
    edit("cases/case.py", "\n    tier_name: str", AXIS)
    harsh = "'too harsh' if context.workload.case.verdict == 'harsh' else check_layout("
    edit("operations/collective.py", "return check_layout(", f"return {harsh}")

    edit("cases/result.py", "    expansion: str", "    drift_us: float | None = None\n    expansion: str")
    edit("measure/trial.py", "        row = measured(", "        columns['drift_us'] = -1.5\n        row = measured(")

    line = f"run clear,allreduce --sizes 12K --verdict usual,harsh {ONCE} --no-db --out run"
    assert "pages" in bench(line, code=1, **changed).out
    assert [(row["collective"], row["verdict"], row["status"], row["metrics"]) for row in results()] == [
        ("clear", "usual", "ok", "pages=3"),
        ("clear", "harsh", "ok", "pages=3"),
        ("allreduce", "usual", "ok", ""),
        ("allreduce", "harsh", "wrong", ""),
    ]
    shown = bench("report run/results.csv", **changed).out
    assert "pages" in shown and "harsh" in shown
    Path("run/results.csv").unlink()
    bench("resume run", code=1, **changed)
    assert {row["drift_us"] for row in table(bench("report run --format csv", **changed).out)} == {"-1.5"}


def test_a_new_kind_of_finding_reaches_every_output(changed):
    kind = """"heat": FindingKind("always", "no device is hot", lambda *about: f"{_subject(*about)} is hot."),"""
    edit("health/finding_kinds.py", "KINDS = {", f"KINDS = {{{kind}")
    found = "self._state.keep(Finding(kind='heat', symptom='hot', ranks=(1,), hosts=('n1',), dropped=('n1',)))"
    stage = "    def _each_device(self) -> None:\n"
    edit("health/search/screening.py", stage, f"{stage}        {found}\n")

    changed["env"]["HCCL_BENCH_NODE"] = "n1"
    done = bench("diagnose --backend gloo --devices 2 --size 4K --out run --bad-hosts bad", code=1, **changed)
    bench("diagnose run --output v.xml --output v.md", code=1, **changed)
    for text in (done.out, *(Path(name).read_text() for name in ("bad", "v.xml", "v.md", "run/run.json"))):
        assert "Rank 1 (host n1, CPU) is hot." in text
    assert "no device is hot" in Path("v.xml").read_text() and "kubectl cordon n1" in Path("v.md").read_text()


def test_the_fused_operations_are_listed():
    assert "moe_dispatch_combine" in bench("list collectives").out
