"""A report: read runs and databases, and render them in one format."""

from collections.abc import Sequence
from pathlib import Path

from hccl_bench.base.files import write_output
from hccl_bench.documents.language import speaking
from hccl_bench.job.destinations import check_destinations, write_verdict
from hccl_bench.report.formats import Format
from hccl_bench.store.datasets import open_datasets


def make_report(folders: Sequence[Path], form: Format, language: str, output: Path | None = None) -> str | bytes:
    """Returns the report, and writes it to `output` if that is given."""
    check_destinations([output] if output else [], inputs=folders)
    datasets = open_datasets(folders)
    with speaking(language if form.translated else "en"):
        content = form.render(datasets)
    if output and isinstance(content, str):
        write_verdict(output, content)
    elif output:
        write_output(output, content)
    return content
