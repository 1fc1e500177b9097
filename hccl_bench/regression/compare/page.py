"""Lays out a comparison as a document."""

from collections.abc import Iterator
from functools import partial

from hccl_bench.base.units import format_number, format_size
from hccl_bench.cases.result import Result, by_curve
from hccl_bench.documents.communicators import change_blocks, cost_changes
from hccl_bench.documents.coverage_blocks import coverage_text, set_aside_blocks
from hccl_bench.documents.document import (
    Block,
    Check,
    Details,
    Document,
    Facts,
    Figures,
    Heading,
    Outcome,
    Paragraph,
    Plot,
    Table,
)
from hccl_bench.documents.language import comma_list, labelled, prose, tr
from hccl_bench.documents.plotting.style import COLOURS
from hccl_bench.documents.run_blocks import cpu_notice, run_facts
from hccl_bench.documents.titles import curve_title
from hccl_bench.documents.wording import (
    OUTCOME_TONES,
    change_word,
    count_cases,
    count_curves,
    count_runs,
    doubt_sentence,
    headline,
    run_state_sentence,
    size_span,
    slower_sentences,
    stored_value,
)
from hccl_bench.models.pages import step_cost
from hccl_bench.regression.compare.matching import CaseVerdict, Comparison, CurveVerdict
from hccl_bench.regression.compare.records import comparison_data, comparison_notes, format_change

MAX_DETAILED_CURVES = 160
_MOST_CHANGED_CURVES = 20
_CURVES_IN_A_PLOT = 4
_WORST_FIRST = ("slower", "unsure", "faster", "same")


def comparison_document(comparison: Comparison) -> Document:
    curves = sorted(comparison.curves, key=lambda curve: (_WORST_FIRST.index(curve.verdict), not curve.suspect))
    base, new = comparison.base, comparison.new
    blocks: list[Block] = [
        *cpu_notice([*base, *new]),
        *step_cost.comparison_blocks(comparison.step_costs),
        *_curve_table(curves),
        *_changed_sizes(curves, comparison.threshold),
        *_unpaired_table(comparison),
        *change_blocks(cost_changes(base, new)),
        *_differences(comparison),
        *set_aside_blocks(comparison.set_aside),
        *([Figures(tr("Ratios by size"), list(_by_size(curves, comparison.threshold)))] if curves else []),
        Heading(tr("What was measured")),
        Facts({tr("base"): comma_list(run.name for run in base), tr("new"): comma_list(run.name for run in new)}),
        *(Paragraph(tr("Note: {note}.", note=note), quiet=True) for note in comparison_notes(comparison)),
        *(Details(tr("Base: {run}", run=run.name), [run_facts(run)]) for run in base),
        *(Details(tr("New: {run}", run=run.name), [run_facts(run)]) for run in new),
    ]
    return Document(
        tr("Comparison"),
        blocks,
        comparison_verdict(comparison),
        OUTCOME_TONES[comparison.outcome],
        list(_checks(comparison)),
        comparison_data(comparison),
    )


def comparison_verdict(comparison: Comparison) -> str:
    steps = step_cost.comparison_sentences(comparison.step_costs)
    costs = [tr("What a communicator costs has changed.")] if cost_changes(comparison.base, comparison.new) else []
    return prose([headline(comparison.outcome), *steps, *_findings(comparison), *costs, *_scope(comparison)])


def _findings(comparison: Comparison) -> Iterator[str]:
    if comparison.now_wrong:
        yield tr("{cases} gave wrong data.", cases=count_cases(len(comparison.now_wrong)))
    if comparison.now_failed:
        yield tr("{cases} failed or never ran.", cases=count_cases(len(comparison.now_failed)))
    slower = [curve for curve in comparison.curves if curve.verdict == "slower"]
    suspects = [_title(curve) for curve in comparison.curves if curve.suspect is not None]
    if slower:
        worst = max(slower, key=lambda curve: curve.ratio)
        yield from slower_sentences(_title(worst), worst.ratio, _stretch(worst), len(slower) - 1)
    if suspects:
        yield doubt_sentence(suspects)
    if comparison.curves and not slower and not suspects:
        yield tr(
            "In {curves}, nothing was found to be over {threshold:g}% slower.",
            curves=count_curves(len(comparison.curves)),
            threshold=comparison.threshold * 100,
        )
        cases = [case for curve in comparison.curves for case in curve.cases]
        if beyond := sum(case.new_us > case.base_us * (1 + comparison.threshold) for case in cases):
            yield tr(
                "The time rose by more than that in {cases}, but noise can explain it. --strict does not pass this.",
                cases=count_cases(beyond),
            )
    for run in comparison.unfinished:
        yield run_state_sentence(run.name, str(run.record.status))
    if comparison.outcome == "inconclusive":
        yield tr("Measure again to get a clear answer.")


def _scope(comparison: Comparison) -> Iterator[str]:
    base, new = comparison.base_coverage, comparison.new_coverage
    if new.devices:
        yield tr("The comparison covers {hardware}.", hardware=coverage_text(new))
    if base != new:
        yield tr("The base covers {hardware}.", hardware=coverage_text(base))
    if count := len(comparison.only_base) + len(comparison.now_skipped):
        yield tr("The new runs did not measure {cases} of the base.", cases=count_cases(count))
    if count := len(comparison.only_new) + comparison.failed_without_base:
        yield tr("The base has no time for {cases}.", cases=count_cases(count))
    if count := len(comparison.sometimes_failed):
        yield tr("{cases} failed in some of the new runs.", cases=count_cases(count))
    if comparison.set_aside:
        yield tr("{runs} had to be set aside.", runs=count_runs(len(comparison.set_aside)))


def _title(curve: CurveVerdict) -> str:
    return curve_title(curve.cases[0].row.curve)


def _stretch(curve: CurveVerdict) -> str:
    return size_span(curve.stretch[0].row.size_bytes, curve.stretch[-1].row.size_bytes)


def _curve_table(curves: list[CurveVerdict]) -> list[Block]:
    if not curves:
        return []
    table = Table(
        [tr("curve"), tr("verdict"), tr("change in time"), tr("sizes")],
        [[_title(each), change_word(each.verdict), format_change(each.ratio), _stretch(each)] for each in curves],
        "<<>>",
        [place for place, curve in enumerate(curves) if curve.verdict == "slower"],
    )
    meaning = tr("A curve is unsure if its change is shown neither to be within the threshold nor to be beyond it.")
    unsure = any(curve.verdict == "unsure" for curve in curves)
    return [Heading(tr("Curves")), table, *([Paragraph(meaning, quiet=True)] if unsure else [])]


def _changed_sizes(curves: list[CurveVerdict], threshold: float) -> Iterator[Block]:
    changed = [curve for curve in curves if curve.suspect or curve.verdict in ("slower", "faster")]
    for curve in changed[:_MOST_CHANGED_CURVES]:
        if cases := [
            case for case in curve.cases if max(case.new_us / case.base_us, case.base_us / case.new_us) > 1 + threshold
        ]:
            yield from (Heading(_title(curve), 3), _case_table(cases))
    yield from _left_out(len(changed) - _MOST_CHANGED_CURVES)


def _left_out(count: int) -> Iterator[Block]:
    if count > 0:
        text = tr("{count:,} more curves are not shown here. The JSON output has their figures.", count=count)
        yield Paragraph(text, quiet=True)


def _unpaired(comparison: Comparison) -> Iterator[tuple[str, str, list[Result]]]:
    """Yields the cases that have no ratio, curve by curve, with what happened and what that means for the outcome."""
    cut_short = {row.key for row in comparison.cut_short}
    unplanned = [row for row in comparison.only_base if row.key not in cut_short]
    for what, outcome, rows in (
        (tr("wrong data"), "regression", comparison.now_wrong),
        (tr("failed or never reached"), "regression", [case.new for case in comparison.now_failed]),
        (tr("failed in some of the new runs"), "inconclusive", [case.new for case in comparison.sometimes_failed]),
        (tr("skipped"), "inconclusive", [case.new for case in comparison.now_skipped]),
        (tr("past the end of the new log"), "inconclusive", comparison.cut_short),
        (tr("only in the base runs"), "", unplanned),
        (tr("only in the new runs"), "", comparison.only_new),
    ):
        yield from ((what, outcome, curve) for curve in by_curve(rows))


def _unpaired_table(comparison: Comparison) -> list[Block]:
    if not (found := list(_unpaired(comparison))):
        return []
    table = Table(
        [tr("curve"), tr("what happened"), tr("sizes"), tr("reason")],
        [
            [curve_title(rows[0].curve), what, size_span(rows[0].size_bytes, rows[-1].size_bytes), rows[0].reason]
            for what, _, rows in found
        ],
        "<<<<",
        [place for place, (_, outcome, _) in enumerate(found) if outcome == "regression"],
    )
    return [Heading(tr("Cases that could not be compared")), table]


def _differences(comparison: Comparison) -> list[Block]:
    if not comparison.differences:
        return []
    rows = [[name, *map(stored_value, values)] for name, values in comparison.differences.items()]
    return [Heading(tr("What else differs")), Table([tr("name"), tr("base"), tr("new")], rows, "<<<")]


def _by_size(curves: list[CurveVerdict], threshold: float) -> Iterator[Block]:
    shown = curves[:MAX_DETAILED_CURVES]
    for start in range(0, len(shown), _CURVES_IN_A_PLOT):
        together = shown[start : start + _CURVES_IN_A_PLOT]
        yield Plot(
            partial(_ratio_plot, together, threshold),
            tr(
                "A ratio above 1 means that the new runs are slower. The grey band is the threshold of {percent:g}%.",
                percent=threshold * 100,
            ),
            list(zip(map(_title, together), COLOURS, strict=False)),
        )
        yield from (
            Details(labelled(_title(each), change_word(each.verdict)), [_case_table(each.cases)]) for each in together
        )
    yield from _left_out(len(curves) - len(shown))


def _case_table(cases: list[CaseVerdict]) -> Table:
    return Table(
        [tr("size"), tr("base time (µs)"), tr("new time (µs)"), tr("new time / base time"), tr("verdict")],
        [
            [
                format_size(case.row.size_bytes),
                format_number(case.base_us),
                format_number(case.new_us),
                f"{case.new_us / case.base_us:.2f}",
                change_word(case.verdict),
            ]
            for case in cases
        ],
        ">>>><",
        [place for place, case in enumerate(cases) if case.verdict == "slower"],
    )


def _ratio_plot(curves: list[CurveVerdict], threshold: float) -> str:
    from hccl_bench.regression.compare.plot import ratio_svg

    ratios = [{case.row.size_bytes: case.new_us / case.base_us for case in curve.cases} for curve in curves]
    return ratio_svg(ratios, threshold)


def _checks(comparison: Comparison) -> Iterator[Check]:
    """Yields the JUnit test cases. At least one fails exactly when the command exits 1."""
    outcomes: dict[str, Outcome] = {
        "regression": "failed",
        "inconclusive": "failed" if comparison.strict else "skipped",
    }
    for run in comparison.unfinished:
        yield Check(f"{run.name} is complete", outcomes["inconclusive"], f"its status is {run.record.status}")
    if comparison.unread:
        yield Check("the new runs can be read", outcomes["inconclusive"], f"{comparison.unread} cannot be read")
    for curve in comparison.curves:
        kind = "regression" if curve.verdict == "slower" else "inconclusive" if curve.suspect else ""
        message = f"{curve.verdict}: the time changed by {format_change(curve.ratio)} at {_stretch(curve)}"
        yield Check(_title(curve), outcomes.get(kind, "passed"), message)
    for what, outcome, rows in _unpaired(comparison):
        sizes = size_span(rows[0].size_bytes, rows[-1].size_bytes)
        message = f"{sizes}: {rows[0].reason or what}"
        yield Check(f"{rows[0].curve.title()}: {what}", outcomes.get(outcome, "skipped"), message)
