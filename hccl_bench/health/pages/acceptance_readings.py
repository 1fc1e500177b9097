"""Puts a requirement's readings into words."""

from dataclasses import replace

from hccl_bench.base.units import format_number, format_size
from hccl_bench.documents.coverage_blocks import some_names
from hccl_bench.documents.language import tr
from hccl_bench.documents.titles import case_title
from hccl_bench.health.acceptance.readings import Reading
from hccl_bench.health.acceptance.required_rows import Gap

_UNITS = {"min_busbw_gb_s": " GB/s", "min_algbw_gb_s": " GB/s", "max_time_us": " us"}


def pass_or_fail(passed: bool) -> str:
    return tr("PASS") if passed else tr("FAIL")


def reading_title(reading: Reading) -> str:
    """Names the case with its host, which says more than its ranks do. A row without a host is named by its run."""
    case, source = reading.case, reading.source
    one_of_many = case.groups == "all" and case.ranks and not reading.host
    title = case_title(case if one_of_many else replace(case, groups="one"))
    if where := reading.host or (source and case.groups == "alone" and some_names(source.hosts)):
        return tr("{case} on {host}", case=title, host=where)
    return tr("{case} in {run}", case=title, run=source.run.name) if source and not source.hosts else title


def limit_text(reading: Reading) -> str:
    limit = f"{reading.limit:.12g}"
    return {
        "min_busbw_gb_s": tr("bus bandwidth of at least {limit} GB/s", limit=limit),
        "min_algbw_gb_s": tr("algorithm bandwidth of at least {limit} GB/s", limit=limit),
        "max_time_us": tr("time of at most {limit} us", limit=limit),
    }.get(reading.key) or tr("at least {limit}% of the nominal bandwidth", limit=limit)


def figures(reading: Reading) -> list[str]:
    """Returns the value, its interval and its margin."""
    if reading.value is None or reading.margin is None:
        return [tr("wrong data") if reading.outcome == "wrong" else tr("none"), "-", "-"]
    interval = "-".join(map(format_number, reading.interval or ())) or "-"
    return [format_number(reading.value) + _UNITS.get(reading.key, "%"), interval, f"{reading.margin:+.1%}"]


def explanation(reading: Reading) -> str:
    value, interval, margin = figures(reading)
    words = {"case": reading_title(reading), "limit": limit_text(reading), "value": value}
    if reading.gap:
        return tr("{case} was not measured: {why}.", case=words["case"], why=why_missing(reading.gap))
    if reading.source and reading.outcome == "wrong":
        return tr("{case} gave wrong data: {reason}.", case=words["case"], reason=reading.source.row.reason)
    if reading.outcome == "unsure":
        return tr(
            "{case} is too close to tell. It measured {value}, but its interval of {interval} includes the limit "
            "({limit}). Measure again with a smaller --precision and a larger --time-budget.",
            interval=interval,
            **words,
        )
    if reading.outcome == "missed":
        return tr("{case} measured {value}, which misses the limit ({limit}) by {by}.", by=margin.lstrip("-"), **words)
    return tr("{case} measured {value}, which meets the limit ({limit}) by {by}.", by=margin.lstrip("+"), **words)


def why_missing(gap: Gap) -> str:
    if gap.kind == "size":
        size = gap.values[0]
        return tr("the nearest size in the runs is {size} ({exact} bytes)", size=format_size(size), exact=size)
    if gap.kind == "column":
        values = ", ".join(tr("none") if value in (None, "") else str(value) for value in gap.values[:5])
        return tr("the runs have this case only with another {column} ({values})", column=gap.detail, values=values)
    if gap.kind == "few_devices":
        return tr("this host has too few devices in the job ({count})", count=gap.values[0])
    return {
        "only_composed": tr("only a stand-in of other calls ran; to accept that, add 'algorithm: composed'"),
        "left_out": tr("it was left out after the diagnosis"),
        "one_host": tr("the limit is for several hosts, and only one took part"),
        "across_hosts": tr("the runs have this case only across hosts"),
        "no_rows": tr("the runs have no row of this collective on this number of devices"),
        "no_hosts": tr("the runs do not say which host they are from; import the logs with --per-host"),
        "not_on_host": tr("no group of this size ran within this host"),
        "no_bus_bandwidth": tr("it has no bus bandwidth; use min_algbw_gb_s or max_time_us"),
        "nominal_on_cpu": tr("it ran on the CPU, and nominal figures describe other hardware"),
        "no_nominal": tr("the nominal bandwidth of its tier is not known; add 'config' to the file"),
        "skipped": tr("it was skipped ({reason})", reason=gap.detail),
    }.get(gap.kind, tr("it failed ({reason})", reason=gap.detail))
