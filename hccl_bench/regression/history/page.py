"""Lays out a history as a document."""

import math
from collections import Counter
from collections.abc import Iterator
from functools import partial

from hccl_bench.base.units import format_number, format_size
from hccl_bench.documents.coverage_blocks import coverage_text, set_aside_blocks, some_names
from hccl_bench.documents.document import (
    Block,
    Bullets,
    Check,
    Document,
    Figures,
    Heading,
    Outcome,
    Paragraph,
    Plot,
    Table,
    Tone,
)
from hccl_bench.documents.language import comma_list, prose, tr
from hccl_bench.documents.plotting.style import COLOURS
from hccl_bench.documents.run_blocks import on_cpu_paragraph
from hccl_bench.documents.wording import (
    OUTCOME_TONES,
    change_word,
    count_curves,
    count_runs,
    doubt_sentence,
    headline,
    run_state_sentence,
    size_span,
    slower_sentences,
    status_word,
    stored_value,
)
from hccl_bench.hardware.devices import is_cpu_name
from hccl_bench.models.pages import step_cost
from hccl_bench.regression.compare.records import format_change
from hccl_bench.regression.history import hosts_page
from hccl_bench.regression.history.change_points import LEAST_RUNS_FOR_A_CHANGE, ChangePoint
from hccl_bench.regression.history.groups import title_in
from hccl_bench.regression.history.level_tests import LEAST_EARLIER_RUNS
from hccl_bench.regression.history.newest_run import REGRESSIONS, Newest, NewestCurve
from hccl_bench.regression.history.plot import trend_svg
from hccl_bench.regression.history.records import history_data, largest_change, sizes_of
from hccl_bench.regression.history.trends import Differences, Trend
from hccl_bench.regression.history.workflow import History
from hccl_bench.store.kinds import RUN
from hccl_bench.store.past_runs import PastRun

MAX_PLOTS = 80
_LONGEST_VALUE = 80


def history_document(history: History, strict: bool = False) -> Document:
    blocks: list[Block] = [
        *_cpu_notice(history),
        *step_cost.history_blocks(history.step_costs),
        *_newest(history.newest),
        *hosts_page.host_blocks(history.hosts),
        *_steps(history),
        *_plots(history),
        *_runs(history),
        *set_aside_blocks(history.set_aside),
    ]
    if any(each.reason == "other_hosts" and not each.detail for each in history.set_aside):
        blocks.append(Paragraph(tr("To join runs whose hosts differ, give each the same tag, such as cluster=east.")))
    checks = [*_checks(history, strict), *hosts_page.host_checks(history.hosts)]
    gauges = list(hosts_page.host_gauges(history.hosts))
    return Document(tr("History"), blocks, *_verdict(history), checks, history_data(history), gauges)


def _cpu_notice(history: History) -> list[Block]:
    on_cpu = [run.name for run in history.runs if is_cpu_name(run.about.record.device)]
    if 0 < len(on_cpu) < len(history.runs):
        return [Paragraph(tr("The figures of {runs} were measured on the CPU.", runs=some_names(on_cpu)))]
    return [on_cpu_paragraph()] if on_cpu else []


def _steps_summary(history: History) -> tuple[str, Tone]:
    """Names the latest change point, among the curves that have enough runs to show one."""
    followed = [trend for trend in history.trends if len(trend.runs) >= LEAST_RUNS_FOR_A_CHANGE]
    if history.hosts and not history.followed:
        return "", "good"
    if not followed:
        return tr(
            "No curve has the {count} runs that it takes to find a lasting change.", count=LEAST_RUNS_FOR_A_CHANGE
        ), "unsure"
    stepped = [trend for trend in followed if trend.change_points]
    if stepped:
        trend = max(stepped, key=lambda each: each.runs[each.change_points[-1].place].started)
        step = trend.change_points[-1]
        sentences = [
            tr(
                "The time of {curve} changed by {change} at the run {run}, and stayed there.",
                curve=_title(history, trend, step.place),
                change=format_change(math.exp(largest_change(step))),
                run=trend.runs[step.place].name,
            )
        ]
        if len(stepped) > 1:
            sentences.append(tr("In all, {curves} had a lasting change.", curves=count_curves(len(stepped))))
    else:
        sentences = [
            tr(
                "In {runs}, no curve had a lasting change of more than {threshold:g}%.",
                runs=count_runs(len(history.followed)),
                threshold=history.threshold * 100,
            )
        ]
    if short := len(history.trends) - len(followed):
        sentences.append(tr("For {curves}, there are too few runs to tell.", curves=count_curves(short)))
    summary = prose(sentences)
    return summary, "unsure" if stepped else "good"


def _verdict(history: History) -> tuple[str, Tone]:
    summary, tone = _steps_summary(history)
    summary = prose([summary, *hosts_page.host_sentences(history.hosts, history.screenings)])
    tone = "unsure" if any(host.in_doubt for host in history.hosts) else tone
    scope = []
    if history.coverage and history.coverage.devices:
        scope.append(tr("The newest run covers {hardware}.", hardware=coverage_text(history.coverage)))
    if history.damaged:
        scope.append(tr("{runs} could not be read.", runs=count_runs(len(history.damaged))))
    if others := len(history.set_aside) - len(history.damaged):
        scope.append(tr("{runs} had to be set aside.", runs=count_runs(others)))
    costs = step_cost.history_sentences(history.step_costs, history.followed[-1].name) if history.followed else []
    if (newest := history.newest) is None:
        return prose([*costs, summary, *scope]), "unsure" if history.damaged else tone
    sentences = [headline(newest.outcome), *costs, *_findings(newest), summary, *scope]
    return prose(sentences), OUTCOME_TONES[newest.outcome]


def _findings(newest: Newest) -> Iterator[str]:
    verdicts, name = Counter(curve.verdict for curve in newest.curves), newest.run.name
    if (status := newest.run.about.record.status) != "complete":
        yield run_state_sentence(name, str(status))
    if newest.unjudged:
        if newest.baseline is newest.run and newest.earlier_runs:
            yield tr("{run} is the baseline, so only later runs can be judged.", run=name)
        else:
            yield tr(
                "No curve of {run} can be judged, because a curve needs {count} earlier runs.",
                run=name,
                count=LEAST_EARLIER_RUNS,
            )
        return
    yield from _regressions(newest)
    if suspects := [curve for curve in newest.curves if curve.doubtful and curve.verdict == "unsure"]:
        yield doubt_sentence([_newest_title(newest, curve) for curve in suspects])
    elif not any(verdicts[verdict] for verdict in REGRESSIONS):
        yield tr("Nothing in the newest run, {run}, was found to be slower than before.", run=name)
    if count := verdicts["absent"] + verdicts["skipped"]:
        yield tr("In {curves}, sizes that earlier runs measured are missing.", curves=count_curves(count))
    if verdicts["new"]:
        yield tr("It is too early to judge {curves}.", curves=count_curves(verdicts["new"]))


def _regressions(newest: Newest) -> Iterator[str]:
    """Names the curves that are wrong or failed, and the one that slowed most."""
    for verdict in ("wrong", "failed"):
        if found := [_newest_title(newest, curve) for curve in newest.curves if curve.verdict == verdict]:
            names = tr("{names} and {count} more", names=found[0], count=len(found) - 1) if found[1:] else found[0]
            wrong = tr("The newest run has wrong data in {curves}.", curves=names)
            yield wrong if verdict == "wrong" else tr("The newest run failed in {curves}.", curves=names)
    if slower := [(each.judged.change, each) for each in newest.curves if each.verdict == "slower" and each.judged]:
        change, worst = max(slower, key=lambda each: each[0])
        sizes = size_span(*worst.sizes) if worst.sizes else "-"
        yield from slower_sentences(_newest_title(newest, worst), math.exp(change), sizes, len(slower) - 1)


def _date(run: PastRun) -> str:
    return f"{run.started:%Y-%m-%d %H:%M}"


def _title(history: History, trend: Trend, place: int = -1) -> str:
    """Adds the timing, the hardware and the cluster to a curve's title, where the history has more than one."""
    parts = [title_in(trend.curve, trend.runs[place])]
    parts += [trend.curve.timing] if any(each.curve.timing != trend.curve.timing for each in history.trends) else []
    parts += [own for at, own in enumerate(trend.cluster) if any(each.cluster[at] != own for each in history.trends)]
    return comma_list(filter(None, parts))


def _listed(differences: Differences) -> str:
    def short(value: str) -> str:
        return stored_value(value) if len(value) <= _LONGEST_VALUE else value[:_LONGEST_VALUE] + "..."

    return tr("; ").join(
        tr("{name} went from {old} to {new}", name=name, old=short(old), new=short(new))
        for name, (old, new) in differences.items()
    )


def _newest_title(newest: Newest, curve: NewestCurve) -> str:
    """Adds the timing where the check has several, as it has after a curve fell back to another one."""
    several = any(each.curve.timing != curve.curve.timing for each in newest.curves)
    return comma_list([title_in(curve.curve, curve.run), *([curve.curve.timing] if several else [])])


def _newest_cells(curve: NewestCurve) -> list[str]:
    sizes = size_span(*curve.sizes) if curve.sizes else "-"
    if judged := curve.judged:
        change = format_change(math.exp(judged.change)) + ("*" if judged.reference == "baseline" else "")
        return [change_word(curve.verdict), change, f"{judged.between_run_sd:.1%}", sizes]
    words = {
        "wrong": tr("wrong data"), "failed": tr("failed"), "skipped": tr("skipped"), "absent": tr("absent"),
        "new": tr("too few runs"),
    }  # fmt: skip
    return [words[curve.verdict], "-", "-", sizes]


def _newest(newest: Newest | None) -> Iterator[Block]:
    if newest is None:
        return
    yield Heading(tr("The newest run: {run}, {date}", run=newest.run.name, date=_date(newest.run)))
    yield Table(
        [tr("curve"), tr("verdict"), tr("change"), tr("usual drift"), tr("sizes")],
        [[_newest_title(newest, curve), *_newest_cells(curve)] for curve in newest.curves],
        "<<>>>",
        [place for place, curve in enumerate(newest.curves) if curve.verdict in REGRESSIONS],
    )
    yield from map(Paragraph, _remarks(newest))


def _remarks(newest: Newest) -> Iterator[str]:
    verdicts = {curve.verdict for curve in newest.curves}
    if any(curve.judged and curve.judged.reference == "baseline" for curve in newest.curves):
        yield tr("* This change is against the baseline, which begins with the run {run}.", run=newest.baseline.name)
    if "unsure" in verdicts:
        yield tr("A curve is unsure if its change is shown neither to be within the threshold nor to be beyond it.")
    if error := newest.run.about.record.error:
        yield tr("The run ended with this error: {error}", error=error)
    if newest.differences:
        yield tr("Since the run before it, {changes}.", changes=_listed(newest.differences))
    if verdicts & {"slower", "absent", "skipped"}:
        yield tr("If a change is intended, accept it with --baseline and the first run that shows it.")


def _steps(history: History) -> Iterator[Block]:
    """Lists the change points run by run, since those at one run mostly have one cause."""
    at_run: dict[str, list[tuple[Trend, ChangePoint]]] = {}
    for trend in history.trends:
        for step in trend.change_points:
            at_run.setdefault(trend.runs[step.place].name, []).append((trend, step))
    for run in reversed(history.runs):
        if not (found := at_run.get(run.name)):
            continue
        yield Heading(tr("A lasting change at {run}, {date}", run=run.name, date=_date(run)))
        yield Table(
            [tr("curve"), tr("change in time"), tr("sizes")],
            [
                [
                    _title(history, trend, step.place),
                    format_change(math.exp(largest_change(step))),
                    size_span(*sizes_of(trend, step)),
                ]
                for trend, step in found
            ],
            "<>>",
            [place for place, (_, step) in enumerate(found) if largest_change(step) > 0],
        )
        yield Bullets(_circumstances(found))


def _circumstances(found: list[tuple[Trend, ChangePoint]]) -> list[str]:
    changes = {run.name: each for trend, step in found for run, each in trend.differences(step)}
    said = [tr("At {run}, {changes}.", run=name, changes=_listed(each)) for name, each in changes.items()]
    said = said or [tr("No recorded version, setting, host or tag changed there.")]
    trend, step = min(found, key=lambda each: each[1].latest - each[1].earliest)
    if step.earliest < step.latest:
        first, last = trend.runs[step.earliest].name, trend.runs[step.latest].name
        said.append(
            tr(
                "The times show only that the change came somewhere from run {first} to run {last}.",
                first=first,
                last=last,
            )
        )
    return said


def _state(run: PastRun) -> str:
    """Gives the run's kind and status where they are unusual, what went wrong in it, and its tags."""
    record = run.about.record
    words = [status_word(word) for word in (record.kind, str(record.status)) if word not in (RUN.name, "complete")]
    words += [tr("{count:,} wrong", count=count) for count in [run.rows.count("wrong")] if count]
    words += [tr("{count:,} failed", count=count) for count in [run.rows.count("failed")] if count]
    words += [f"{name}={value}" for name, value in record.tags.items()]
    return comma_list(words)


def _runs(history: History) -> Iterator[Block]:
    yield Heading(tr("Runs"))
    yield Table(
        [tr("started"), tr("run"), tr("cases"), tr("remarks and tags")],
        [[_date(run), run.name, f"{len(run.rows.status):,}", _state(run)] for run in history.runs],
        "><><",
        [place for place, run in enumerate(history.runs) if run.rows.count("wrong") or run.rows.count("failed")],
    )


def _plots(history: History) -> Iterator[Block]:
    alarming = {each.curve for each in history.newest.curves if each.verdict in REGRESSIONS} if history.newest else ()
    trends = [trend for trend in history.trends if len(trend.runs) > 1]
    trends.sort(key=lambda trend: (trend.curve not in alarming, not trend.change_points))
    plots: list[Block] = []
    for trend in trends[:MAX_PLOTS]:
        labels = [
            tr(
                "{sizes} ({size} usually takes {time} µs)",
                sizes=size_span(band.first_bytes, band.last_bytes),
                size=format_size(band.last_bytes),
                time=format_number(band.usual_us),
            )
            for band in trend.bands
        ]
        caption = tr("A dashed line marks the first run after a lasting change.") if trend.change_points else ""
        legend = list(zip(labels, COLOURS, strict=False))
        plots += [Heading(_title(history, trend), 3), Plot(partial(trend_svg, trend), caption, legend)]
    if len(trends) > MAX_PLOTS:
        plots.append(Paragraph(tr("{count:,} more curves are not plotted.", count=len(trends) - MAX_PLOTS), quiet=True))
    if plots:
        yield Figures(tr("Curves over time"), plots)


def _checks(history: History, strict: bool) -> Iterator[Check]:
    """Yields the JUnit test cases. At least one fails exactly when the command exits 1."""
    yield from (Check(f"{each.folder} can be read", "skipped", each.problem) for each in history.damaged)
    if (newest := history.newest) is None:
        yield Check("the newest run", "skipped", "it is judged only with --check")
        return
    doubt: Outcome = "failed" if strict else "skipped"
    if (status := newest.run.about.record.status) != "complete":
        yield Check("the newest run is complete", "failed" if status == "failed" else doubt, f"its status is {status}")
    if newest.unjudged:
        yield Check("the newest run", doubt, "there are too few earlier runs to judge it")
    for curve in newest.curves:
        message, change, spread, sizes = _newest_cells(curve)
        if curve.judged:
            against = "the baseline" if curve.judged.reference == "baseline" else "the recent level"
            message += f": {change.rstrip('*')} against {against} at {sizes}, where runs drift by {spread}"
        outcome: Outcome = doubt if curve.doubtful else "skipped" if curve.verdict == "new" else "passed"
        yield Check(_newest_title(newest, curve), "failed" if curve.verdict in REGRESSIONS else outcome, message)
