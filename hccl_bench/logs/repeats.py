"""Merges repeats of a case, and keeps different experiments apart."""

from collections import Counter
from dataclasses import dataclass, replace

from hccl_bench.cases.result import Measurement, significant
from hccl_bench.hardware.inventory import RankLocation
from hccl_bench.operations.registry import measured
from hccl_bench.plan.env_axis import env_labels
from hccl_bench.timing.estimate import estimate

FAR_APART = 1.3
_HOST_PLACES = 1024  # a multiple of the devices of any server, so that each host starts a server in any grid


@dataclass
class LoggedCurve:
    """One curve of one run."""

    rows: list[Measurement]
    settings: dict[str, str]
    place: str
    hosts: tuple[str, ...] = ()  # of each rank, if the log or its name tells


def place_on_hosts(runs: list[LoggedCurve]) -> list[RankLocation]:
    """Gives the rows ranks, so that runs on different hosts are no repeats. Returns where those ranks are."""
    counts: Counter[str] = Counter()
    for run in runs:
        for host, count in Counter(run.hosts).items():
            counts[host] = max(count, counts[host])
    locations: list[RankLocation] = []
    first_rank = {}
    for number, host in enumerate(sorted(counts)):
        first_rank[host] = first = len(locations)
        locations += [RankLocation(first + n, host, place=number * _HOST_PLACES + n) for n in range(counts[host])]
    for run in (each for each in runs if each.hosts):
        ranks = tuple(sorted(first_rank[host] + n for host, count in Counter(run.hosts).items() for n in range(count)))
        run.rows[:] = [replace(row, ranks=ranks, groups="alone") for row in run.rows]
    return locations


def label_experiments(runs: list[LoggedCurve], merge_far_apart: bool) -> bool:
    """Fills `env` where these runs of one curve are not repeats. Returns whether only their times told so."""
    names = {name for run in runs for name in run.settings}
    varied = {name for name in names if len({run.settings.get(name, "") for run in runs}) > 1}
    alike: dict[str, list[LoggedCurve]] = {}
    for run in runs:
        alike.setdefault(env_labels({name: (run.settings.get(name, ""),) for name in varied})[0], []).append(run)
    split = False
    for label, repeats in alike.items():
        experiments = [repeats] if merge_far_apart else _by_times(repeats)
        split |= len(experiments) > 1
        for experiment in experiments:
            place = env_labels({"log": (experiment[0].place,)})[0] if len(experiments) > 1 else ""
            for run in experiment:
                run.rows[:] = [replace(row, env=f"{label} {place}".strip()) for row in run.rows]
    return split


def _by_times(runs: list[LoggedCurve]) -> list[list[LoggedCurve]]:
    """Groups runs by their times. A run joins the first group that it agrees with at three quarters of its sizes."""
    experiments: list[tuple[dict[int, float], list[LoggedCurve]]] = []
    for run in runs:
        times = {row.size_bytes: row.time_us for row in run.rows}
        for known, members in experiments:
            far = [_far_apart([time, known[size]]) for size, time in times.items() if size in known]
            if sum(far) <= len(far) / 4:
                known.update({size: time for size, time in times.items() if size not in known})
                members.append(run)
                break
        else:
            experiments.append((times, [run]))
    return [members for _, members in experiments]


def _far_apart(times: list[float]) -> bool:
    return max(times) > FAR_APART * min(times)


def merged(repeats: list[Measurement]) -> Measurement:
    row = next((row for row in repeats if row.status == "wrong"), repeats[0])
    if len(repeats) == 1:
        return row
    time = estimate([[each.time_us] for each in repeats])
    assert time.low and time.high
    return measured(
        row,
        time.value,
        row.status,
        reason=row.reason,
        checked=row.status == "wrong" or all(each.checked for each in repeats),
        noisy=_far_apart([each.time_us for each in repeats]) and _far_apart([time.low, time.high]),
        ci_low_us=significant(time.low),
        ci_high_us=significant(time.high),
        rounds=len(repeats),
        calls=row.calls,
    )
