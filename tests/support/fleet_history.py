"""A made-up fleet that is diagnosed night after night. The real search runs on the simulated cluster.

No series of real readings was found, so the variation here is chosen, and meant to be unkind. Hosts leave for some
nights and come back, reboot, and get new optical modules. Ports differ in speed, light and errors, their figures
wander from night to night, errors come in bursts, and a switch's restart takes every link down.
"""

import json
import math
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from pathlib import Path

import numpy as np

from hccl_bench.health.pages.diagnosis import diagnosis_record
from hccl_bench.health.verdict import judge
from hccl_bench.regression.history.hosts import summary_of
from hccl_bench.store.diagnosis_record import Diagnosis, DiagnosisRecord
from hccl_bench.store.hardware_record import HardwareRecord, HostHardware, StoredCard, StoredSwitch
from hccl_bench.store.past_runs import Links, PastRun
from hccl_bench.store.results_csv import format_results
from hccl_bench.store.run_folder import Dataset
from hccl_bench.store.run_record import RunRecord
from tests.support.made_up import plan_for, timed_rows
from tests.support.simulated_cluster import SimulatedCluster, locations, name

FIRST_NIGHT = datetime(2025, 1, 1, 2, tzinfo=timezone.utc)
COUNTERS = ("link_downs", "damaged_frames", "hccs_errors")
_MEMORY = 0.8  # the correlation of a wandering figure from one night to the next
_LINK_WANDER, _LIGHT_WANDER_DB = 0.01, 0.2
_LEAVES, _RETURNS, _REBOOTS, _SWITCH_RESTARTS = 0.03, 0.25, 0.03, 0.02  # chances in a night
_NEW_MODULE, _BURST, _FLAP = 1e-4, 0.03, 0.005  # likewise, for a port


class SimulatedFleet:
    """`worse` has, by measure and rank, what a fault adds: a factor of time, dB of light lost, or counts in a day."""

    def __init__(self, hosts, devices, seed, with_links=True, **traits):
        self.hosts, self.devices, self.night, self.with_links = hosts, devices, 0, with_links
        self.cluster = SimulatedCluster.drawn(hosts, devices, seed, **traits)
        self.rng = rng = np.random.default_rng(seed)
        self.worse = {measure: {} for measure in ("links", "light", *COUNTERS)}
        self.away, self.staying, self.gone = np.zeros(hosts, bool), [], []
        ports = hosts * devices
        self._wander, self._dbm = rng.normal(0, 1, (2, ports)), self._modules(ports)
        dirty = (rng.random((2, ports)) < 0.15) * rng.lognormal(3, 2, (2, ports))  # some ports always count errors
        self._rates = np.vstack([np.full(ports, _FLAP), dirty])
        self._counts = rng.poisson(self._rates * 100)

    def _modules(self, count):
        return self.rng.normal(0, 0.7, count)

    def _added(self, measure):
        return np.array([self.worse[measure].get(rank, 0) for rank in range(self.hosts * self.devices)])

    def _a_day_passes(self):
        rng, ports = self.rng, self.hosts * self.devices
        self.away = rng.random(self.hosts) < np.where(self.away, 1 - _RETURNS, _LEAVES)
        self.away[self.staying], self.away[self.gone] = False, True
        self._wander = _MEMORY * self._wander + rng.normal(0, math.sqrt(1 - _MEMORY**2), (2, ports))
        self._dbm = np.where(rng.random(ports) < _NEW_MODULE, self._modules(ports), self._dbm)
        rates = (self._rates + np.array([self._added(kind) for kind in COUNTERS])) * rng.lognormal(0, 0.7, (3, ports))
        rates[1:] += (rng.random((2, ports)) < _BURST) * rng.lognormal(6, 2, (2, ports))
        grown = rng.poisson(rates)
        grown[0] += rng.random() < _SWITCH_RESTARTS
        rebooted = np.repeat(rng.random(self.hosts) < _REBOOTS, self.devices)
        self._counts = np.where(rebooted, rng.binomial(grown, rng.random()), self._counts + grown)

    def _diagnosis(self, present):
        if not self.with_links:
            return Diagnosis(stages=("roll_call",), hosts={name(host): {"worked": ["roll_call"]} for host in present})
        factors = np.exp(_LINK_WANDER * self._wander[0]).tolist()
        self.cluster.slow_ports = {rank: own * self.worse["links"].get(rank, 1) for rank, own in enumerate(factors)}
        self.cluster.absent = set(np.flatnonzero(self.away).tolist())
        found = self.cluster.screen()
        # The hosts that are away are not in the hostfile, so nobody misses them.
        findings = [each for each in found.findings if each.kind != "roll_call"]
        return found.model_copy(
            update={"findings": findings, "hosts": {name(h): found.hosts[name(h)] for h in present}}
        )

    def _hardware(self, present):
        milliwatts = 10 ** ((self._dbm + _LIGHT_WANDER_DB * self._wander[1] - self._added("light")) / 10)
        light = milliwatts.round(4).reshape(self.hosts, -1).tolist()
        counts = self._counts.reshape(3, self.hosts, -1).tolist()
        numbers = range(self.devices)
        alike = {
            "cards": [StoredCard(number=n, chip="made up", product="made up", serial=f"MADEUP{n}") for n in numbers],
            "roce_up": dict.fromkeys(numbers, True),
            "switches": dict.fromkeys(numbers, StoredSwitch(chassis="02:00:00:00:00:01", name="leaf")),
        }
        return {
            name(host): HostHardware(
                light_mw=dict(enumerate(light[host])),
                counters={kind: dict(enumerate(own[host])) for kind, own in zip(COUNTERS, counts, strict=True)},
                **alike,
            )
            for host in present
        }

    def diagnosed(self):
        """Returns the next night's run."""
        self._a_day_passes()
        present = np.flatnonzero(~self.away).tolist()
        seats = [vars(at) for at in locations(self.hosts, self.devices) if not self.away[at.rank // self.devices]]
        record = RunRecord(
            format_version=3, kind="diagnose", status="complete", backend="hccl", hosts=list(map(name, present)),
            started=FIRST_NIGHT + timedelta(days=self.night), plan={"seats": seats},
            diagnosis=DiagnosisRecord(evidence=self._diagnosis(present)),
            hardware=HardwareRecord(hosts=self._hardware(present)),
        )  # fmt: skip
        self.night += 1
        return Dataset(Path(f"night{self.night - 1:03}"), [], record, label=f"night{self.night - 1:03}")

    def summary(self):
        """Returns what a history keeps of the next night's run, without the way through its files."""
        run = self.diagnosed()
        links = Links.of(list(map(vars, run.record.diagnosis.evidence.links)))
        past = PastRun(replace(run, record=run.record.without_details()), run.record.started, None, links=links)
        return summary_of(past, judge([run]))

    def write(self, parent, **fields):
        """Writes the next night's run folder, with a row for each link."""
        run, plan = self.diagnosed(), plan_for("sendrecv", sizes="1M", dtype="int8")
        stored = run.record.updated(diagnosis=diagnosis_record(judge([run])), plan=plan.as_data() | run.record.plan)
        (row,), links = timed_rows(plan), run.record.diagnosis.evidence.links
        rows = [replace(row, groups="all", ranks=link.ranks, time_us=row.time_us * link.ratio) for link in links]
        (folder := Path(parent, run.name)).mkdir(parents=True)
        (folder / "run.json").write_text(json.dumps(stored.as_data() | fields))
        (folder / "results.csv").write_text(format_results(rows or [row]))
        return folder
