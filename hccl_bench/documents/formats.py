"""The output formats of a document. Adding one means adding an entry to DOCUMENT_FORMATS."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING
from xml.etree import ElementTree

from hccl_bench.base.errors import UserError, printable
from hccl_bench.documents import language
from hccl_bench.documents.document import (
    Block,
    Bullets,
    Code,
    Details,
    Document,
    Facts,
    Figures,
    Heading,
    Paragraph,
    Table,
)
from hccl_bench.documents.plotting.failures import svg_or_note
from hccl_bench.documents.prometheus import as_prometheus
from hccl_bench.documents.text import columns, paragraphs, wrap

if TYPE_CHECKING:
    from jinja2 import Environment


@cache
def _environment() -> "Environment":
    from jinja2 import Environment, PackageLoader

    loader = PackageLoader("hccl_bench.documents")
    environment = Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["kind"] = lambda block: type(block).__name__
    return environment


def filled(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values)


_FEWEST_LINKS = 3


def as_text(document: Document) -> str:
    return paragraphs([*map(_text_lines, document.blocks), wrap(document.verdict, hang="")])


def _text_lines(block: Block) -> list[str]:
    match block:
        case Heading(text) | Paragraph(text):
            return wrap(text, hang="")
        case Bullets(items):
            return [line for item in items for line in wrap(f"- {item}")]
        case Table(header, rows, align):
            return columns(["\n".join(map(printable, title.split("\n"))) for title in header], rows, align)
        case Facts(values):
            return [line for name, value in values.items() for line in wrap(f"{name}: {value}")]
        case Code(text, indent):
            return [indent + printable(line) for line in text.splitlines()]
    return []


def as_markdown(document: Document) -> str:
    verdict = [f"**{_plain(document.verdict)}**"] if document.verdict else []
    return paragraphs([[f"# {_plain(document.title)}"], verdict, *_markdown_blocks(document.blocks)])


def _plain(text: str) -> str:
    """Escapes text, so that Markdown shows it as it is."""
    escaped = printable(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"([\\`*\[\]|~$]|(?<![a-zA-Z0-9])_|_(?![a-zA-Z0-9])|^[#+-](?= ))", r"\\\1", escaped)


def _markdown_blocks(blocks: Sequence[Block]) -> Iterator[list[str]]:
    for block in blocks:
        match block:
            case Heading(text, level):
                yield [f"{'#' * level} {_plain(text)}"]
            case Paragraph(text):
                yield [_plain(text)]
            case Bullets(items):
                yield [f"- {_plain(item)}" for item in items]
            case Table(header, rows, align):
                rule = [":--" if side == "<" else "--:" for side in align]
                lines = [map(_plain, header), rule, *(map(_plain, row) for row in rows)]
                yield ["| " + " | ".join(cells) + " |" for cells in lines]
            case Facts(values):
                yield [f"- {_plain(name)}: {_plain(value)}" for name, value in values.items()]
            case Code(text):
                fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
                yield [fence, *map(printable, text.splitlines()), fence]
            case Details(summary, inner):
                yield [f"### {_plain(summary)}"]
                yield from _markdown_blocks(inner)


def as_html(document: Document) -> str:
    values = {"document": document, "language": language.current(), "sections": _sections(document)}
    return filled("document.html", svg_or_note=svg_or_note, **values)


def _sections(document: Document) -> dict[int, str]:
    """Returns the headings to link to, by their place among the blocks. A short page needs none."""
    found = {}
    for place, block in enumerate(document.blocks):
        match block:
            case Heading(text, level=2) | Figures(text):
                found[place] = text
    return found if len(found) >= _FEWEST_LINKS else {}


def as_json(document: Document) -> str:
    absent = {} if document.absent is None else {"absent_processes": list(document.absent)}
    return json.dumps({**document.data, **absent}) + "\n"


def as_junit(document: Document) -> str:
    outcomes = [check.outcome for check in document.checks]
    counts = {"tests": len(outcomes), "failures": outcomes.count("failed"), "skipped": outcomes.count("skipped")}
    suites = ElementTree.Element("testsuites")
    title = _xml_text(document.title)
    suite = ElementTree.SubElement(suites, "testsuite", {key: str(n) for key, n in counts.items()}, name=title)
    for check in document.checks:
        case = ElementTree.SubElement(suite, "testcase", classname="hccl-bench", name=_xml_text(check.name))
        if check.outcome == "passed":
            ElementTree.SubElement(case, "system-out").text = _xml_text(check.message)
        else:
            tag = "failure" if check.outcome == "failed" else "skipped"
            ElementTree.SubElement(case, tag, message=_xml_text(check.message))
    ElementTree.indent(suites)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.tostring(suites, encoding="unicode") + "\n"


def _xml_text(text: str) -> str:
    return re.sub("[\ufffe\uffff]", "", printable(text))


DOCUMENT_FORMATS: dict[str, Callable[[Document], str]] = {
    ".html": as_html,
    ".htm": as_html,
    ".md": as_markdown,
    ".json": as_json,
    ".xml": as_junit,
    ".txt": as_text,
    ".prom": as_prometheus,
}
_ABSENT = re.compile(r"""hccl-bench, absent processes: (\[[\d, ]*\])|"absent_processes": (\[[\d, ]*\])""")


def renderer_for(path: Path) -> Callable[[Document], str]:
    if path.suffix.lower() not in DOCUMENT_FORMATS:
        raise UserError(f"cannot write {path}; end the name with one of {', '.join(DOCUMENT_FORMATS)}")
    return DOCUMENT_FORMATS[path.suffix.lower()]


def file_text(document: Document, path: Path) -> str:
    """Lays out a file. A job's verdict ends with its absent processes, where `absent_in` finds them again."""
    render = renderer_for(path)
    text = as_prometheus(document, path.stem) if render is as_prometheus else render(document)
    if document.absent is None or render is as_json:
        return text
    remark = f"hccl-bench, absent processes: {list(document.absent)}"
    return f"{text}# {remark}\n" if render in (as_prometheus, as_text) else f"{text}\n<!-- {remark} -->\n"


def absent_in(text: str) -> list[int] | None:
    """Returns the processes that a job's verdict lists as absent, or None if the text is no such verdict."""
    found = _ABSENT.findall(text)
    return [int(number[:9]) for number in re.findall(r"\d+", "".join(found[-1]))] if found else None
