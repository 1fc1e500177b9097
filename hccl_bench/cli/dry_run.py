"""hccl-bench run --dry-run"""

from hccl_bench.cli.common import tell
from hccl_bench.cli.printing import print_rows
from hccl_bench.plan.scenario import Request
from hccl_bench.workflows.dry_run import dry_run


def print_dry_run(request: Request) -> int:
    if planned := dry_run(request):
        tell(f"dry run, {planned.assumption}")
        for note in planned.plan.notes:
            tell(f"warning: {note}")
        print_rows(planned.plan.rows, request.options.format)
    return 0
