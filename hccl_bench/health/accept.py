"""Runs an acceptance: diagnoses the ranks, measures what a requirements file asks for, and judges."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hccl_bench.base.errors import UserError
from hccl_bench.base.units import plural
from hccl_bench.cases.case import Case
from hccl_bench.cases.result import unmeasured
from hccl_bench.hardware.expectations import ceiling_gb_s
from hccl_bench.health.acceptance.burn_in import BurnIn, soaked_requirements
from hccl_bench.health.acceptance.host_facts import devices_in_job, spans
from hccl_bench.health.acceptance.judge import Acceptance, judge_runs
from hccl_bench.health.acceptance.link_retests import LinkRetests
from hccl_bench.health.acceptance.requirements import LinkLimits, RequirementsFile
from hccl_bench.health.diagnose import (
    default_size,
    diagnosis_plan,
    diagnosis_request,
    examine,
    note_left_out,
    note_summary,
)
from hccl_bench.health.finding_kinds import TOLERABLE
from hccl_bench.health.search.examination import Examination
from hccl_bench.health.switches import Switches
from hccl_bench.health.verdict import findings_in, judge
from hccl_bench.job.recording import Recording
from hccl_bench.job.start import Job
from hccl_bench.measure.loop import case_sets
from hccl_bench.operations.collectives import COLLECTIVES
from hccl_bench.plan.options import Sweep
from hccl_bench.plan.plan import Plan
from hccl_bench.plan.planner import default_devices, make_plan
from hccl_bench.plan.scenario import adapt_to_soak
from hccl_bench.soak.page import format_duration
from hccl_bench.store.database.folder import holds_database
from hccl_bench.store.datasets import open_dataset, runs_under, runs_without_record
from hccl_bench.store.diagnosis_record import DiagnosisRecord
from hccl_bench.store.evidence import SetAside, hosts_of
from hccl_bench.store.run_folder import JOURNAL_FILE, RESULTS_FILE, Dataset
from hccl_bench.store.run_record import RUN_FILE
from hccl_bench.store.run_writer import RunWriter

# The options that say where the ranks are. The diagnosis has its own for how to measure.
_PLACING = ("backend", "npus", "device_ids", "config", "grid", "rank_table", "device_name", "timeout", "keep_going")


@dataclass(frozen=True)
class AcceptOutcome:
    acceptance: Acceptance
    exit_code: int


def judge_stored(file: RequirementsFile, folders: Sequence[Path], strict: bool = False) -> Acceptance:
    runs, unreadable = _open_delivery(folders)
    return judge_runs(file, runs, strict, [SetAside(str(path), "unreadable", why) for path, why in unreadable.items()])


def _open_delivery(paths: Sequence[Path]) -> tuple[list[Dataset], dict[Path, str]]:
    """Returns the runs, and why the others below these folders cannot be read.

    A broken host's damaged folder must neither stop the others nor vanish. But it is an error if a path that was
    itself named cannot be read, or if nothing can be read.
    """
    runs, unreadable = [], {}
    for path in paths:
        if not (below := _runs_below(path)):
            runs.append(open_dataset(path))
            continue
        for folder in below:
            try:
                runs.append(open_dataset(folder))
            except UserError as error:
                unreadable[folder] = str(error)
        unreadable |= {folder: f"{folder}: no {RUN_FILE}" for folder in runs_without_record(path, below)}
        if (path / JOURNAL_FILE).exists():
            unreadable[path] = f"{path}: the import of its hosts did not finish"
    if not runs:
        raise UserError(next(iter(unreadable.values())))
    names = Counter(run.name for run in runs)
    for run in runs:
        run.label = str(run.path) if names[run.name] > 1 else run.name
    return runs, unreadable


def _runs_below(path: Path) -> list[Path]:
    is_one = not path.is_dir() or (path / RUN_FILE).exists() or (path / RESULTS_FILE).exists() or holds_database(path)
    return [] if is_one else runs_under(path)


def accept(
    job: Job,
    file: RequirementsFile,
    with_diagnosis: bool = True,
    strict: bool = False,
    switches: Switches | None = None,
) -> AcceptOutcome:
    file, counts, strict = file.under(job.request), _spans(job, file), strict or file.strict
    plan = _plan(job, file, counts)
    _announce_gaps(job, file, plan, counts)
    soak_job, soak_file = _for_soak(job, file)
    soak = _plan(soak_job, soak_file, counts) if file.soak else None
    if soak and len(soak.locations) > len(plan.locations):
        plan.locations = soak.locations
    ranks = len(job.inventory.locations or ()) or 1 + max((location.rank for location in plan.locations), default=0)
    probes = _probe_plan(job, ranks) if with_diagnosis and ranks > 1 else None
    if probes:  # it examines every rank, and not only those that a requirement uses
        plan.locations = probes[0].locations
    writer = job.new_run(plan, "accept")
    # A host on which no case can run has no rank in the plan, and must be named all the same.
    writer.note(requirements=file.text, with_diagnosis=probes is not None, hosts=_hosts(job))
    if soak:
        writer.note(with_soak=True)
    note_left_out(job, writer)
    job.announce(writer, len(plan.cases))
    with Recording(job, writer, awaits_verdict=True, compare_with_lone=False) as recording:
        hardware = recording.hardware
        hardware.look_before(plan.cases, all_together=bool(probes or soak))
        if probes:  # first, since one broken host would stop the requirements' groups for all the others
            job.observer.say(f"examining {ranks} ranks")
            examination = examine(job, recording.probing_loop(probes[0]), probes[1], None, recording, switches)
            _retest_links(job, examination, writer, file.links)
            job.ranks.pool.stop()
            if unfit := _unfit_hosts(writer.dataset(), strict):
                dropped = plural(len(unfit), "host")
                job.observer.warn(f"the requirements are measured without {dropped} that the diagnosis dropped")
                plan = _without(unfit, job, file, counts, plan)
                soak = soak and _without(unfit, soak_job, soak_file, counts, replace(soak, locations=plan.locations))
            recording.replan(plan, [location for location in plan.locations if location.host not in unfit])
        recording.loop.measure(case_sets(hardware.runnable(plan.cases, recording.finished)))
        if soak and file.soak:
            job.observer.ended()
            job.observer.say(f"soaking for {format_duration(file.soak)}")
            BurnIn(job, recording, soak).run()
    note_left_out(job, writer)
    note_summary(writer)
    acceptance = judge_runs(file, [writer.dataset()], strict)
    recording.conclude(acceptance.passed)
    return AcceptOutcome(acceptance, recording.exit_code)


def _retest_links(job: Job, examination: Examination, writer: RunWriter, limits: LinkLimits) -> None:
    """A job under a deadline, such as the check before a job, has no time for links that meet their limits."""
    retests = LinkRetests(findings_in(writer.dataset()), examination.measure)
    links = retests.run(limits, thorough=job.deadline.seconds is None)
    writer.note(diagnosis=DiagnosisRecord(evidence=examination.so_far().model_copy(update={"links": links})))
    note_left_out(job, writer)


def _for_soak(job: Job, file: RequirementsFile) -> tuple[Job, RequirementsFile]:
    """Returns the job and the file from which to plan the soak. The flags for measuring do not apply to it."""
    options = job.request.options.model_copy(update={"soak": file.soak, "iters": None})
    request = adapt_to_soak(replace(job.request, options=options, flagged=job.request.flagged & {*_PLACING}))
    requirements = soaked_requirements(default_size(job.inventory.on_cpu))
    return replace(job, request=request), replace(file, requirements=requirements)


def _unfit_hosts(run: Dataset, strict: bool) -> set[str]:
    """Returns the hosts that would spoil the others' groups. If that is every host, those that can run are kept."""
    findings, everyone = judge([run]).findings, set(hosts_of(run))

    def dropped(harmless: Sequence[str]) -> set[str]:
        return everyone & {host for each in findings if each.symptom not in harmless for host in each.dropped}

    unfit = dropped(() if strict else TOLERABLE)
    return unfit if unfit != everyone else dropped((*TOLERABLE, "wrong", "degraded"))


def _without(unfit: set[str], job: Job, file: RequirementsFile, counts: dict[str, int], whole: Plan) -> Plan:
    """Plans the requirements anew on the other hosts. The ranks keep their numbers."""
    kept = [location for location in whole.locations if location.host not in unfit]
    if not kept:
        return replace(whole, rows=[unmeasured(row, "skipped", "the diagnosis left no host") for row in whole.rows])
    inventory = replace(job.inventory, locations=tuple(replace(each, rank=rank) for rank, each in enumerate(kept)))
    options = job.request.options.model_copy(update={"rank_table": None})  # it lists the bad hosts too
    topology = whole.topology if job.request.options.rank_table else job.topology
    smaller = replace(job, inventory=inventory, topology=topology, request=replace(job.request, options=options))
    rows = _plan(smaller, file, counts | {"all": len(kept)}).rows
    groups = {ranks: tuple(kept[rank].rank for rank in ranks) for ranks in {row.ranks for row in rows}}
    return replace(whole, rows=[replace(row, ranks=groups[row.ranks], device=whole.device) for row in rows])


def _hosts(job: Job) -> list[str]:
    return list(dict.fromkeys(location.host for location in job.inventory.locations or ())) or [job.inventory.host]


def _spans(job: Job, file: RequirementsFile) -> dict[str, int]:
    """Returns the numbers of devices that `devices: host` and `devices: all` stand for in this job."""
    inventory, options, expected = job.inventory, job.request.options, file.expect.devices_per_host
    if inventory.locations:
        hosts = devices_in_job([], inventory.locations, inventory.device_count, options, inventory.launched)
        return spans(hosts, expected)
    # On the CPU, this host has as many ranks as we start.
    named = [n for each in file.requirements if not each.span for n in each.counts()]
    ranks = options.npus or max([default_devices(None, inventory, job.topology), expected, *named])
    return {"host": max(ranks, expected), "all": ranks}


def _plan(job: Job, file: RequirementsFile, counts: dict[str, int]) -> Plan:
    """Plans a group within a host at the innermost tier that holds it, however the launcher numbered the ranks."""

    def planned(sweeps: list[Sweep]) -> Plan:
        options = job.request.options.model_copy(update={"sweeps": tuple(sweeps)})
        return make_plan(replace(job.request, options=options), job.inventory, job.topology)

    asked = [(each.sweep(counts), each.within_host and not each.tiers) for each in file.requirements]
    plan = planned([sweep.model_copy(update={"tiers": "all"}) if inside else sweep for sweep, inside in asked])
    if any(inside for _, inside in asked):
        host_of = {location.rank: location.host for location in job.inventory.locations or ()}
        within_host: dict[int, int] = {}
        for row in plan.rows:
            if row.topology_tier is not None and len({host_of.get(rank) for rank in row.ranks}) == 1:
                within_host[row.num_devices] = max(row.topology_tier, within_host.get(row.num_devices, 0))
        innermost, sweeps = len(plan.topology.grid) - 1, []  # there the planner says why no host has such a group
        for sweep, inside in asked:
            updates = ({"devices": (n,), "tiers": (within_host.get(n, innermost),)} for n in sweep.devices)
            sweeps += [sweep.model_copy(update=update) for update in updates] if inside else [sweep]
        plan = planned(sweeps)
    # The planner gives a fused operation both its forms. Only those that are required are worth the time.
    required = {(name, form) for each in file.requirements for name in each.collectives for form in each.algorithm}
    offered = {name for name, _ in required & {(row.collective, row.algorithm) for row in plan.rows}}
    fused = offered - COLLECTIVES.keys()
    plan.rows = [row for row in plan.rows if row.collective not in fused or (row.collective, row.algorithm) in required]
    return plan


def _announce_gaps(job: Job, file: RequirementsFile, plan: Plan, counts: dict[str, int]) -> None:
    """Says, before any time is spent, what cannot pass."""
    for reason in dict.fromkeys(row.reason for row in plan.rows if row.status == "skipped"):
        job.observer.warn(f"a requirement cannot be measured, and so will fail: {reason}")
    if len(hosts := _hosts(job)) < file.expect.host_count:
        expected = plural(file.expect.host_count, "host")
        job.observer.warn(f"the file expects {expected}, so this job on {len(hosts)} will not pass by itself")
    rated = {case.num_devices for case in plan.cases if ceiling_gb_s(case, plan.topology)}
    unrated = {case.num_devices for case in plan.cases} - rated
    for number, requirement in enumerate(file.requirements, 1):
        if requirement.min_of_nominal is None:
            continue
        if job.inventory.on_cpu:
            job.observer.warn(f"requirement {number} will fail, since the CPU has no nominal bandwidth")
        elif unrated.intersection(own := requirement.counts(counts)) and not rated.intersection(own):
            raise UserError(
                f"{file.path}: requirement {number} sets min_of_nominal, but the nominal bandwidth of these links is "
                "not known; name the device or a comm_config.yaml with --config"
            )


def _probe_plan(job: Job, ranks: int) -> tuple[Plan, Case]:
    request = diagnosis_request({})
    placing = {name: getattr(job.request.options, name) for name in _PLACING}
    options = request.options.model_copy(update=placing)
    placed = replace(request, options=options, folder=job.request.folder)
    return diagnosis_plan(job, placed, ranks)
