"""Plans a diagnosis or an acceptance on assumed machines, without starting a rank."""

from dataclasses import dataclass, replace
from typing import Any

from hccl_bench.health.acceptance.requirements import RequirementsFile
from hccl_bench.health.diagnose import default_size
from hccl_bench.health.search.duration import longest_wait_seconds, screen_seconds
from hccl_bench.plan.scenario import Request
from hccl_bench.sweep.dry_run import DryRun, dry_run, hostfile_slots


@dataclass(frozen=True)
class ScreenForecast:
    planned: DryRun
    size_bytes: int
    seconds: float  # on a healthy cluster, beyond start-up
    longest_wait: float  # the whole time-outs that a broken cluster can add


def forecast_diagnosis(request: Request, size_bytes: int | None = None) -> ScreenForecast | None:
    """Returns how long a diagnosis should take. Under a launcher, ranks other than 0 get None."""
    planned = dry_run(request)
    return _forecast(planned, size_bytes) if planned else None


def forecast_acceptance(file: RequirementsFile, request: Request) -> ScreenForecast | None:
    """Assumes the hosts that the flags give, or else those that the file expects."""
    request = _with_hosts(request, file.expect.host_count, file.expect.devices_per_host)
    slots = hostfile_slots(request)
    if not (first := dry_run(request, slots)):
        return None
    spans = {"host": max(first.ranks_per_host, file.expect.devices_per_host), "all": first.ranks}
    planned = dry_run(_updated(request, sweeps=tuple(each.sweep(spans) for each in file.requirements)), slots)
    return _forecast(planned, None) if planned else None


def _forecast(planned: DryRun, size_bytes: int | None) -> ScreenForecast:
    on_cpu, options = planned.inventory.on_cpu, planned.plan.options
    size_bytes = size_bytes or default_size(on_cpu)
    seconds = screen_seconds(planned.hosts, planned.ranks_per_host, on_cpu, size_bytes)
    return ScreenForecast(planned, size_bytes, seconds, longest_wait_seconds(options.timeout))


def _with_hosts(request: Request, hosts: int, per_host: int) -> Request:
    options = request.options
    if options.rank_table:
        return request
    npus = options.npus or (None if options.device_ids else per_host or None)
    return _updated(request, hosts=None if options.hostfile else options.hosts or hosts or None, npus=npus)


def _updated(request: Request, **options: Any) -> Request:
    return replace(request, options=request.options.model_copy(update=options))
