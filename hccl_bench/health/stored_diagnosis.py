"""Reads a run's diagnosis, whichever release stored it."""

from pathlib import Path

from hccl_bench.base.errors import UserError
from hccl_bench.cases.result import Result
from hccl_bench.hardware.inventory import RankLocation
from hccl_bench.health.finding_kinds import KINDS, Locations
from hccl_bench.health.findings import with_hardware
from hccl_bench.store.datasets import rank_locations
from hccl_bench.store.diagnosis_record import Diagnosis, DiagnosisRecord, Finding, HostTests
from hccl_bench.store.rows import rows_of
from hccl_bench.store.run_folder import Dataset
from hccl_bench.store.run_record import RunRecord, damaged

_WHOLE_SEARCH = ("search",)  # the one stage of a diagnosis from before format version 3


def unstored_run(diagnosis: Diagnosis, record: RunRecord | None = None, path: Path = Path()) -> Dataset:
    """Wraps a diagnosis that has no run folder, so that it is judged like any other."""
    return Dataset(path, [], (record or RunRecord()).updated(diagnosis=DiagnosisRecord(evidence=diagnosis)))


def locations_in(run: Dataset) -> Locations:
    """Returns where each rank ran. A diagnosis of stored pairs has no plan, and one rank for each of its hosts."""
    stored = run.record.diagnosis and run.record.diagnosis.evidence
    if run.record.plan is None and stored:
        return {rank: RankLocation(rank, host, place=rank) for rank, host in enumerate(stored.hosts)}
    return rank_locations(run)


def read_diagnosis(run: Dataset) -> Diagnosis:
    """Returns the diagnosis with all that the hardware showed. Where no search was made, it has no stages."""
    locations, record = locations_in(run), run.record.diagnosis
    # The first release kept only a summary.
    diagnosis = (record.evidence or Diagnosis(findings=record.findings)) if record else Diagnosis(stages=())
    findings = [*diagnosis.findings, *diagnosis.remarks]
    named = {rank for each in findings for rank in each.ranks} | {r for each in diagnosis.links for r in each.ranks}
    whole = all(each.kind in KINDS and (each.hosts if each.symptom else each.ranks) for each in findings)
    if not (whole and named <= locations.keys() and all(each.sets for each in diagnosis.fabric)):
        raise damaged(run.path, "the diagnosis")
    if record and "stages" not in diagnosis.model_fields_set:
        diagnosis = _migrated(diagnosis, locations, run.record.format_version)
    return with_hardware(diagnosis, run.record.hardware.events if run.record.hardware else (), locations.values())


def wrong_rows(run: Dataset, diagnosis: Diagnosis) -> list[Result]:
    try:
        return rows_of({"type": "rows", "rows": diagnosis.wrong})
    except UserError:
        raise damaged(run.path, "the diagnosis") from None


def _migrated(old: Diagnosis, locations: Locations, version: int) -> Diagnosis:
    """Version 2 stored each host's state in place of its tests. Version 1 stored only finished searches."""
    findings = [each if each.symptom else _with_hosts(each, locations) for each in old.findings]
    hosts = old.hosts
    if version < 2:
        hosts = {at.host: HostTests(state="good") for at in locations.values()}
    tests = {
        name: host.model_copy(update={"worked": _WHOLE_SEARCH}) if host.state == "good" else host
        for name, host in hosts.items()
    }
    # An acceptance without a diagnosis stored only its bad hosts.
    searched = version < 2 or old.size_bytes
    late = any(each.kind == "late" for each in findings) if old.delay_subtracted is None else old.delay_subtracted
    changes = {"findings": findings, "hosts": tests, "delay_subtracted": late}
    return old.model_copy(update=changes | {"stages": _WHOLE_SEARCH if searched else ()})


def _with_hosts(finding: Finding, locations: Locations) -> Finding:
    """A finding of version 1 has only ranks."""
    hosts = finding.hosts or tuple(dict.fromkeys(locations[rank].host for rank in finding.ranks))
    symptom = finding.kind if finding.kind in ("late", "stall") else "slow"
    return finding.model_copy(update={"hosts": hosts, "dropped": hosts, "symptom": symptom})
