"""Small phrases that several documents share."""

import re
from collections.abc import Sequence

from hccl_bench.base.units import format_size
from hccl_bench.cases.result import Result
from hccl_bench.documents.document import Tone
from hccl_bench.documents.language import tr

OUTCOME_TONES: dict[str, Tone] = {"regression": "bad", "inconclusive": "unsure", "no_regression": "good"}


def headline(outcome: str) -> str:
    return {"regression": tr("Regression."), "inconclusive": tr("Inconclusive.")}.get(outcome, tr("No regression."))


def count_cases(count: int) -> str:
    return tr("1 case") if count == 1 else tr("{count:,} cases", count=count)


def count_curves(count: int) -> str:
    return tr("1 curve") if count == 1 else tr("{count:,} curves", count=count)


def count_runs(count: int) -> str:
    return tr("1 run") if count == 1 else tr("{count:,} runs", count=count)


def slower_sentences(title: str, ratio: float, sizes: str, others: int) -> list[str]:
    """Names the curve that slowed most, and counts the other slower ones."""
    worst = tr("{curve} takes {share:.0%} longer at {sizes}.", curve=title, share=ratio - 1, sizes=sizes)
    more = tr("1 other curve") if others == 1 else tr("{count:,} other curves", count=others)
    return [worst, *([tr("The time also rose in {curves}.", curves=more)] if others else [])]


def doubt_sentence(titles: Sequence[str]) -> str:
    """Names the first of the curves that may be slower."""
    if len(titles) == 1:
        return tr("{curve} may be slower.", curve=titles[0])
    return tr("{curve} and {count:,} more may be slower.", curve=titles[0], count=len(titles) - 1)


def run_state_sentence(name: str, status: str) -> str:
    """Says what became of a run that is not complete."""
    ended = {
        "failed": tr("The run {run} failed.", run=name),
        "interrupted": tr("The run {run} was interrupted.", run=name),
    }
    return ended.get(status) or tr("The run {run} has not finished.", run=name)


def change_word(verdict: str) -> str:
    return {"slower": tr("slower"), "faster": tr("faster"), "same": tr("same"), "unsure": tr("unsure")}[verdict]


def status_word(status: str) -> str:
    """Translates the status of a case or of a run."""
    words = {
        "planned": tr("planned"), "ok": tr("ok"), "wrong": tr("wrong"), "failed": tr("failed"),
        "skipped": tr("skipped"), "running": tr("running"), "complete": tr("complete"),
        "interrupted": tr("interrupted"),
    }  # fmt: skip
    return words.get(status, status)


def stored_value(value: str) -> str:
    """Shows the value of a setting or a version that differs between runs."""
    return tr("unset") if value == "unset" else value


def size_span(first: int, last: int) -> str:
    if first == last:
        return format_size(first)
    return tr("{first} to {last}", first=format_size(first), last=format_size(last))


_MOST_REASONS = 5


def skip_counts(skipped: Sequence[Result]) -> list[tuple[int, str]]:
    """Returns the commonest reasons with their counts. Reasons that differ only in their numbers count as one."""
    kinds: dict[str, list[str]] = {}
    for row in skipped:
        kinds.setdefault(re.sub(r"\d[\d.]*[KMGT]?", "", row.reason), []).append(row.reason)
    commonest = sorted(kinds.values(), key=len, reverse=True)
    counted = [
        (len(reasons), reasons[0] + (" (and similar reasons)" if len(set(reasons)) > 1 else ""))
        for reasons in commonest[:_MOST_REASONS]
    ]
    if others := sum(map(len, commonest[_MOST_REASONS:])):
        counted.append((others, "other reasons, which --format csv lists"))
    return counted
