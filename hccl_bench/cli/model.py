"""hccl-bench model"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hccl_bench.base.errors import ExitCode, UserError
from hccl_bench.cli.common import PATH, emit, emit_document, emit_records, format_option, simulated_device_option, tell
from hccl_bench.cli.documents import document_files, output_options, require_known_formats, telling_warnings
from hccl_bench.models.engines.registry import DEFAULT_ENGINE, ENGINES

if TYPE_CHECKING:
    from hccl_bench.job.outputs import File, Outputs
    from hccl_bench.models.survey import Survey
    from hccl_bench.models.transfer import PricedTransfer


@click.command(short_help="List and price the collectives of a model's step.")
@click.argument("source", type=PATH)
@click.option(
    "--engine", metavar="|".join(ENGINES), help=f"Whose traffic to list. The default is {DEFAULT_ENGINE.name}."
)
@click.option("--tp", metavar="N,...", help="The tensor-parallel size. The default is 1.")
@click.option("--dp", metavar="N,...", help="The data-parallel size. The default is ep / tp, and at least 1.")
@click.option("--ep", metavar="N,...", help="The expert-parallel size. The default is 1.")
@click.option("--pp", metavar="N,...", help="The number of pipeline stages. The default is 1.")
@click.option("--cp", metavar="N,...", help="For training, the context-parallel size. The default is 1.")
@click.option("--devices", metavar="N,...", help="The number of devices in all, in place of --dp.")
@click.option(
    "--tokens",
    metavar="N,...",
    help="The tokens of one replica in the step, or for training in one micro-batch. The default is 1.",
)
@click.option(
    "--sequences",
    metavar="N",
    help="The sequences of a replica. By default each token is one, but a step above the decode batch has only 1.",
)
@click.option("--dispatch-dtype", metavar="NAME", help="The dtype in which tokens go to experts, such as int8.")
@click.option("--sequence-parallel", is_flag=True, help="Divide the tokens among the tensor-parallel ranks.")
@click.option(
    "--micro-batches", metavar="N", help="For training, a replica's micro-batches in a step. The default is 1."
)
@click.option("--zero", metavar="0|1", help="For megatron, 1 shards the optimizer and 0 does not. For fsdp, 0 is DDP.")
@click.option("--mc2-tokens", metavar="N", help="For vllm-ascend, the largest decode batch. The default is 256.")
@click.option("--weight-bits", metavar="N", help="The bits of a served weight. The default is the config's, or 16.")
@click.option(
    "--context", metavar="N", help="The tokens in each sequence's KV cache. It then counts against a device's memory."
)
@click.option(
    "--transfer",
    metavar="kv|weights",
    help="In place of a step, price moving a KV cache from prefill to decode, or weights from a trainer to a server.",
)
@click.option("--to-tp", metavar="N", help="The tensor-parallel size that receives a transfer. The default is --tp.")
@click.option(
    "--db",
    metavar="FOLDER",
    type=PATH,
    multiple=True,
    help="Take prices from this database or run. You can give several.",
)
@simulated_device_option("The device, which decides the grid, chip and memory. The default is that of --db.")
@click.option("--grid", metavar="N,...", help="Another grid, outermost first.")
@click.option("--device-memory", metavar="SIZE", help="Another size of one device's memory, such as 64G.")
@click.option(
    "--scenario", metavar="FILE", type=PATH, help="Write the sweep of the step, or of the messages that --db lacks."
)
@click.option("--fused", is_flag=True, help="Add the chip's fused operators to that sweep, in the model's shapes.")
@click.option("--plot", metavar="FILE", type=PATH, help="With --db and lists, draw the layouts as .png or .svg.")
@output_options
@format_option("csv", "json")
def model(
    source: Path,
    db: Sequence[Path],
    scenario: Path | None,
    fused: bool,
    plot: Path | None,
    outputs: Sequence[Path],
    lang: str,
    output_format: str,
    **typed: str | bool | None,
) -> int:
    """List the collectives of one step of a model, and price them. It exits 1 if a message has no price in --db.

    SOURCE is a model's config.json, the file that msmodeling's --chrome-trace wrote, or a scenario.
    Lists compare layouts. Compute is not counted.

    \b
    Examples:
      hccl-bench model config.json --engine vllm-ascend --tp 4 --ep 16 --tokens 24
      hccl-bench model config.json --tp 2,4,8 --tokens 1,32,256 --db results/db
      hccl-bench model config.json --transfer kv --context 32768 --tp 8 --to-tp 4
    """
    from hccl_bench.documents.formats import as_text
    from hccl_bench.job.outputs import Outputs
    from hccl_bench.models.options import parse_options
    from hccl_bench.models.pages.notes import remarks
    from hccl_bench.models.pages.page import model_document
    from hccl_bench.models.pages.records import line_records
    from hccl_bench.models.workflow import survey_model, survey_transfer

    if fused and not scenario:
        raise UserError("--fused adds sweeps to a scenario; also pass --scenario FILE")
    if plot and plot.suffix.lower() not in (".png", ".svg"):
        raise UserError(f"cannot draw {plot}; end the name with .png or .svg")
    files = Outputs([*require_known_formats(outputs), scenario, plot], [source, source / "config.json", *db])
    options, hardware = parse_options({"db": db, **typed})
    if options.transfer:
        if fused or plot:
            raise UserError("--fused and --plot are for a step, and not for a transfer; leave them out")
        return _show_transfer(survey_transfer(source, options, hardware), files, outputs, scenario, lang, output_format)
    survey = survey_model(source, options, hardware)
    contents = document_files(lambda: model_document(survey), outputs, lang)
    contents += _plot_files(survey, plot) if plot else []
    contents += [_scenario_file(survey, fused, scenario)] if scenario else []

    def show() -> None:
        if output_format == "table":
            emit(as_text(model_document(survey)))
            return
        emit_records(line_records(survey), output_format)
        for layout, reason in survey.refused.items():
            tell(f"note: {layout.title()} is left out: {reason}")
        for remark in remarks(survey):
            tell(f"note: {remark}")

    files.write(contents, tell, show)
    incomplete = survey.priced and not all(cost.total.complete for cost in survey.costs)
    return ExitCode.FINDING if incomplete else ExitCode.OK


def _show_transfer(
    priced: "PricedTransfer",
    files: "Outputs",
    outputs: Sequence[Path],
    scenario: Path | None,
    lang: str,
    output_format: str,
) -> int:
    from hccl_bench.job.outputs import File
    from hccl_bench.models.pages.transfer import transfer_document, transfer_notes, transfer_records
    from hccl_bench.models.transfer import transfer_scenario

    contents = document_files(lambda: transfer_document(priced), outputs, lang)
    if scenario:
        said = f"wrote {scenario}; run it, and give the run to --db"
        contents.append(File(scenario, transfer_scenario(priced), said))

    def show() -> None:
        if output_format == "csv":
            emit_records(transfer_records(priced), output_format)
        else:
            emit_document(transfer_document(priced), output_format)
        for note in transfer_notes(priced) if output_format != "table" else ():
            tell(f"note: {note}")

    files.write(contents, tell, show)
    return ExitCode.FINDING if priced.machines.price_lists and not priced.times[0].seconds else ExitCode.OK


def _plot_files(survey: "Survey", path: Path) -> list["File"]:
    from hccl_bench.documents.plotting.failures import CannotDraw, drawing
    from hccl_bench.job.outputs import File

    try:
        with telling_warnings(), drawing():
            from hccl_bench.models.pages.plot import layout_image

            return [File(path, layout_image(survey, path.suffix.lower().removeprefix(".")))]
    except CannotDraw as failure:
        tell(f"warning: {path} is not written: {failure}")
        return []


def _scenario_file(survey: "Survey", fused: bool, path: Path) -> "File":
    from hccl_bench.job.outputs import File
    from hccl_bench.models.scenario import model_scenario

    scenario = model_scenario(survey, fused)
    for warning in scenario.warnings:
        tell(f"warning: {warning}")
    if scenario.only_misses:
        what = "only the messages that have no price; run it, and then price the model again"
    elif len(survey.costs) == 1:
        what = "the whole step; running it ends with the step's measured cost"
    else:
        what = "the messages of all these steps; run it, and then price them with --db"
    return File(path, scenario.text, f"wrote {path}, with {what}")
