"""The Chinese catalog, and the English that would slip past it."""

import ast
import re
from dataclasses import replace
from pathlib import Path
from string import Formatter

from hccl_bench.cases.case import Curve
from hccl_bench.documents.language import catalog, speaking
from hccl_bench.documents.titles import curve_title
from tests.support.made_up import straight, write_run
from tests.support.product import ROOT, bench


def placeholders(phrase):
    return {(name, style) for _, name, style, _ in Formatter().parse(phrase) if name is not None}


def test_the_catalog_has_exactly_the_phrases_of_the_code():
    phrases = set()
    for path in (ROOT / "hccl_bench").rglob("*.py"):
        source = path.read_text(encoding="utf-8")
        for node in ast.walk(ast.parse(source)) if re.search(r"\btr\(", source) else ():
            if isinstance(node, ast.Call) and "tr" in (getattr(node.func, "id", ""), getattr(node.func, "attr", "")):
                assert isinstance(node.args[0], ast.Constant), f"{path}:{node.lineno}: tr needs a literal"
                phrases.add(node.args[0].value)
    chinese = catalog("zh")
    assert sorted(phrases - set(chinese)) == [], "add these to their feature's zh/"
    assert sorted(set(chinese) - phrases) == [], "remove these from their feature's zh/"
    assert [phrase for phrase, text in chinese.items() if placeholders(phrase) != placeholders(text)] == []


def test_a_curves_title():
    curve = Curve(collective="broadcast", dtype="bf16", root=1, num_devices=4, topology_tier=0, cache="cold", env="A=1")
    assert curve_title(curve) == curve.title()
    with speaking("zh"):
        assert curve_title(curve) == "，".join(["broadcast bf16", "4 个设备", "层级 0", "根 rank 1", "A=1", "冷缓存"])


def test_chinese_pages_keep_no_english_titles_or_statuses():
    def spoiled(rows):
        return [replace(rows[0], status="wrong", reason="x"), replace(rows[1], status="failed", reason="x"), *rows[2:]]

    flags = {"sizes": "1K,4K,1M", "env": ["A=1,2"]}
    write_run("runs/a", **flags)
    write_run("runs/b", clock=lambda row: 2 * straight(row), edit=spoiled, **flags)
    Path("r.yaml").write_text("requirements:\n- {collective: allreduce, devices: 2, sizes: 1M, max_time_us: 1}\n")
    commands = {"report runs": 0, "compare runs/a runs/b": 1, "history runs": 0, "accept r.yaml runs/a": 1}
    for command, code in commands.items():
        bench(f"{command} --lang zh --output page.md", code=code)
        text = re.sub(r"(?ms)^```$.*?^```$", "", Path("page.md").read_text(encoding="utf-8"))
        english = re.findall(r"(?i)\b(?:devices|tier|ok|wrong|failed|complete|status|backend|slower|time|the)\b", text)
        assert english == [], text
        assert "2 个设备" in text or command == "history runs"
