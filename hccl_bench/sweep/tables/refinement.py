"""What --refine achieved for a curve."""

from hccl_bench.base.units import plural
from hccl_bench.measure.refine import Outcome


def describe_refinement(outcome: Outcome) -> str:
    parts = [f"refined {outcome.title}: {plural(outcome.kept, 'size')} added"]
    error = f"{outcome.mean_error:.1%} on average, {outcome.worst_error:.1%} at worst"
    if outcome.noisy_gaps:
        parts.append(
            f"too noisy to probe in {outcome.noisy_gaps} of {plural(outcome.gaps, 'gap')}, so the error left is "
            f"unknown, and may be {error} or more; a larger --time-budget lowers the noise"
        )
    else:
        parts.append(f"the error left is about {error}")
    if outcome.budget_spent:
        parts.append("the limit of --refine-points is reached")
    return "; ".join(parts)
