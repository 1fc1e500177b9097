import json
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest

from hccl_bench.cli.documents import document_files
from hccl_bench.documents import document as blocks
from hccl_bench.documents import formats, language
from hccl_bench.documents.text import columns

ODD = "<i>a|b</i> & *c* [d](e) `f` \x1b[31m"


def holding(text):
    inner = [blocks.Heading(text), blocks.Paragraph(text), blocks.Bullets([text]), blocks.Facts({text: text})]
    inner += [blocks.Table([text, "n"], [[text, "1"]], "<>", [0]), blocks.Code(f"{text}\n```")]
    plot = blocks.Plot(lambda: "<svg></svg>", text, [(text, "#000")])
    checks = [blocks.Check(text, outcome, text) for outcome in ("passed", "failed", "skipped")]
    folded = [blocks.Details(text, [blocks.Paragraph("folded")]), blocks.Figures("only on a page", [plot])]
    return blocks.Document(text, [*inner, *folded], text, "bad", checks, {"text": text})


def tags(page):
    parser, found = HTMLParser(), []
    parser.handle_starttag = lambda tag, attributes: found.append(tag)
    parser.feed(page)
    return found


def test_text_stays_text_in_every_format():
    odd = holding(ODD)
    assert tags(formats.as_html(odd)) == tags(formats.as_html(holding("plain"))) and "svg" in tags(formats.as_html(odd))
    assert "\x1b" not in formats.as_text(odd) and json.loads(formats.as_json(odd)) == {"text": ODD}
    prose, _, code = formats.as_markdown(odd).partition("````")
    assert "<i>" not in prose and r"a\|b" in prose and r"\[d\]" in prose and "<i>a|b</i>" in code
    suite = ElementTree.fromstring(formats.as_junit(odd)).find("testsuite")
    assert [suite.get(name) for name in ("tests", "failures", "skipped")] == ["3", "1", "1"]
    assert suite.find("testcase/failure").get("message").startswith("<i>a|b</i> &")


def test_each_format_shows_what_it_can():
    shown = [render(holding("x")) for render in (formats.as_text, formats.as_markdown, formats.as_html)]
    assert ["folded" in text for text in shown] == [False, True, True]
    assert ["only on a page" in text for text in shown] == [False, False, True]


def test_only_files_for_people_are_translated(monkeypatch):
    monkeypatch.setattr(language, "catalog", lambda name: {"Title": "标题"})
    paths = [Path("new/a.html"), Path("a.md"), Path("a.xml")]
    files = document_files(lambda: blocks.Document(language.tr("Title"), []), paths, "zh")
    assert ["标题" in file.content for file in files] == [True, True, False]


@pytest.mark.parametrize("name", ["{a} [red]", "曲线", "a long name " * 9])
def test_a_long_table_looks_like_a_short_one(name):
    header, row = ["curve", "time (us)", "x"], [name, 1.5, "ok"]
    top, *lines = columns(header, [row], "<><", "  ")
    assert columns(header, [row] * 60, "<><", "  ") == [top, *lines * 60]
