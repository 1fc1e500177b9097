"""Reads the runs under a folder, finds the trend of each curve and of each host, and judges the newest run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from pathlib import Path

from hccl_bench.base.errors import UserError
from hccl_bench.models.step_cost import StepHistory, step_histories
from hccl_bench.regression.history.groups import with_steady_ranks
from hccl_bench.regression.history.hosts import HostHistory, HostsInRun, follow_hosts, hosts_in
from hccl_bench.regression.history.newest_run import Newest, judge_newest
from hccl_bench.regression.history.trends import Trend, find_trends
from hccl_bench.store.clusters import CLUSTER_TAG, Cluster, by_cluster
from hccl_bench.store.evidence import Coverage, SetAside, measured_coverage, unfit
from hccl_bench.store.past_runs import DamagedRun, PastRun, read_past_runs
from hccl_bench.store.run_folder import read_run
from hccl_bench.store.run_record import RunRecord


@dataclass(frozen=True)
class History:
    runs: list[PastRun]  # all that could be read, oldest first
    followed: list[PastRun]  # those of them that hold measurements
    damaged: list[DamagedRun]
    set_aside: list[SetAside]
    trends: list[Trend]
    threshold: float
    newest: Newest | None = None
    coverage: Coverage | None = None  # of the last followed run
    step_costs: Sequence[StepHistory] = ()
    hosts: Sequence[HostHistory] = ()  # those that need a look come first
    screenings: int = 0  # the diagnoses and acceptances that they were followed over


def follow(
    runs: Sequence[PastRun],
    damaged: list[DamagedRun],
    threshold: float,
    check: bool = False,
    baseline: PastRun | None = None,
) -> History:
    """Follows the runs, and with `check` judges the newest. `threshold` is a fraction.

    The level is accepted from the run `baseline` on, or else from the first run.
    """
    runs = sorted(runs, key=attrgetter("started", "name"))
    followed, set_aside = [], [SetAside(each.name, "unreadable", each.problem) for each in damaged]
    for run in runs:
        if run.about.traits.in_history:
            followed.append(run)
        else:
            set_aside.append(unfit(run.about) or SetAside(run.name, "other", f"it is {run.about.traits.what}"))
    clusters = {cluster: with_steady_ranks(own) for cluster, own in by_cluster(followed).items()}
    trends, newest = find_trends(clusters, threshold), None
    if check:
        last = _newest_run(followed, damaged)
        own = next(cluster for cluster, members in clusters.items() if members[-1].about is last.about)
        since = (baseline or followed[0]).started
        if since > last.started:
            raise UserError(f"--baseline is later than the newest run, {last.name}; name that run or an earlier one")
        newest = judge_newest(clusters[own], [trend for trend in trends if trend.cluster == own], threshold, since)
        set_aside += [_elsewhere(run, each, own) for each, others in clusters.items() if each != own for run in others]
    return History(runs, followed, damaged, set_aside, trends, threshold, newest, step_costs=step_histories(clusters))


def _newest_run(runs: Sequence[PastRun], damaged: Sequence[DamagedRun]) -> PastRun:
    """Returns the newest run. Where that is in doubt it refuses, since a verdict on another run could pass."""
    if not runs:
        raise UserError("--check needs a run of collectives, and these are only diagnoses or trials")
    run = runs[-1]
    if later := [each for each in damaged if each.started >= run.started]:
        raise UserError(
            f"--check cannot judge what may be the newest run: {later[-1].problem}. "
            "If it is no longer needed, move its folder elsewhere"
        )
    if len(runs) > 1 and runs[-2].started == run.started:
        raise UserError(
            f"--check cannot tell which run is the newest: {runs[-2].name} and {run.name} both started at "
            f"{run.started.isoformat()}; choose one with --tag, or move the other elsewhere"
        )
    return run


def _elsewhere(run: PastRun, cluster: Cluster, own: Cluster) -> SetAside:
    if cluster.hardware != own.hardware:
        return SetAside(run.name, "other_hardware", cluster.hardware)
    if tag := run.about.record.tags.get(CLUSTER_TAG):
        return SetAside(run.name, "other_hosts", f"{CLUSTER_TAG}={tag}")
    return SetAside(run.name, "other_hosts")


def history_of(
    folder: Path, tags: Mapping[str, str], threshold: float, check: bool = False, baseline: str | None = None
) -> History:
    """Follows the runs under a folder. `threshold` is a fraction, and `baseline` is a run's name or path."""
    judged: dict[str, HostsInRun] = {}
    unjudged: list[SetAside] = []

    def visit(run: PastRun, whole: RunRecord) -> None:
        try:
            if found := hosts_in(run, whole):
                judged[run.name] = found
        except UserError as error:  # its curves still count
            unjudged.append(SetAside(run.name, "other", f"its hosts cannot be judged: {error}"))

    runs, damaged = read_past_runs(folder, tags, visit)
    history = follow(runs, damaged, threshold, check, None if baseline is None else _named(runs, baseline, folder))
    screenings = [judged[run.name] for run in runs if run.name in judged]
    explained = judged.keys() | {each.run for each in unjudged}
    set_aside = [each for each in history.set_aside if each.reason != "probes" or each.run not in explained]
    hosts = follow_hosts(screenings, threshold)
    history = replace(history, set_aside=set_aside + unjudged, hosts=hosts, screenings=len(screenings))
    if not history.followed:
        return history
    return replace(history, coverage=measured_coverage([read_run(history.followed[-1].about.path)]))


def _named(runs: Sequence[PastRun], name: str, folder: Path) -> PastRun:
    for path in ((folder / name).resolve(), Path(name).resolve()):
        if found := [run for run in runs if run.about.path.resolve() == path]:
            return found[0]
    raise UserError(f"--baseline {name} is not one of the runs under {folder}; name one, such as {runs[-1].name}")
