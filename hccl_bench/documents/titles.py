"""The titles of curves and cases, in the page's language. In English they are those of the model."""

from hccl_bench.base.units import format_ranks, format_size
from hccl_bench.cases.case import Case, Curve
from hccl_bench.documents.language import comma_list, current, tr


def curve_labels(curve: Curve) -> dict[str, str]:
    labels = curve.labels()
    if current() == "en":
        return labels
    tier_name = labels.get("topology_tier", "").removeprefix(f"tier {curve.topology_tier}")
    by_field = {
        "num_devices": tr("{count} devices", count=curve.num_devices),
        "topology_tier": tr("tier {tier}", tier=curve.topology_tier) + tier_name,
        "root": tr("root {rank}", rank=curve.root),
        "groups": tr("group {ranks}", ranks=format_ranks(curve.ranks, most=4)),
        "skew": tr("skew {skew}", skew=curve.skew),
        "overlap": tr("overlap {shape}", shape=curve.overlap),
        "senders": tr("senders {count}", count=curve.senders),
        "blocks": tr("blocks {count}", count=curve.blocks),
        "host_memory": tr("pageable memory"),
    }
    fixed = {"cold cache": tr("cold cache"), "zero copy": tr("zero copy"), "symmetric memory": tr("symmetric memory")}
    return {name: by_field.get(name) or fixed.get(label, label) for name, label in labels.items()}


def curve_title(curve: Curve) -> str:
    collective, *others = curve_labels(curve).values()
    return f"{collective} {comma_list(others)}"


def case_title(case: Case) -> str:
    return comma_list([curve_title(case), format_size(case.size_bytes)])
