"""What torch-npu's dispatch and combine allow, and the buffer that they need, by chip, release and algorithm.

The figures are from the page of npu_moe_distribute_dispatch_v2 in each release of op-plugin. An A2's 512 experts are
from the operator's tiling in CANN's ops-transformer.
"""

from hccl_bench.cases.case import Case
from hccl_bench.operations.experts.shape import ExpertShape
from hccl_bench.operations.operation import FUSED_DTYPES, NEEDS_7_2, NEEDS_7_3, NEEDS_26_0, Site, listed

HIERARCHY_SETTINGS = {"HCCL_INTRA_PCIE_ENABLE": "1", "HCCL_INTRA_ROCE_ENABLE": "0"}
_MB = 1 << 20

Rules = list[tuple[bool, str]]  # whether each is met, and what it needs


def algorithm_of(case: Case, site: Site) -> str:
    """Returns the algorithm that really runs. On an A2, two settings change the default."""
    if case.comm_alg != "default":
        return case.comm_alg
    if site.family != "A2":
        return "fullmesh_v1"
    return "hierarchy" if HIERARCHY_SETTINGS.items() <= site.settings.items() else "fullmesh"


def native_obstacle(case: Case, site: Site) -> str:
    shape, algorithm = ExpertShape.of(case), algorithm_of(case, site)
    if case.comm_alg != "default" and site.release < (7, 2):
        return f"--comm-alg needs {NEEDS_7_2}"
    if case.comm_alg == "fullmesh_v1" and site.release < (7, 3):
        return f"the name fullmesh_v1 needs {NEEDS_7_3}; leave out --comm-alg"
    rules = [
        (case.dtype in FUSED_DTYPES, " or ".join(FUSED_DTYPES)),
        (shape.per_token <= 16, "at most 16 experts per token"),
        (shape.experts <= 1024, "at most 1024 experts"),
    ]
    if chip_rules := {"A2": _a2_rules, "A3": _a3_rules}.get(site.family):
        rules += chip_rules(shape, algorithm, site)
    return next((f"on this chip, torch-npu's {algorithm} dispatch needs {need}" for met, need in rules if not met), "")


def _a2_rules(shape: ExpertShape, algorithm: str, site: Site) -> Rules:
    layered, new = algorithm == "hierarchy", site.release >= (26, 0)
    groups = (16, 32, 64) if layered or site.release < (7, 2) else (16, 32, 64, 128, 256)
    in_one_server = not layered and shape.ranks <= 8
    tokens = 512 if layered and new else 256
    hidden = 10240 if layered and site.release >= (7, 2) else 7168
    return [
        (algorithm in ("fullmesh", "hierarchy"), "an A3; an A2 has fullmesh and hierarchy"),
        (new or not in_one_server, f"16 devices or more; fewer need {NEEDS_26_0}"),
        (in_one_server or shape.ranks in groups, f"{'2 to 8, ' * (new and not layered)}{listed(groups)} devices"),
        (not site.splits_mesh, "all 8 devices of each server, if there are several"),
        (new or shape.experts <= 512, f"at most 512 experts; more need {NEEDS_26_0}"),
        (new or layered or shape.local_experts <= 24, f"at most 24 experts on each device; more need {NEEDS_26_0}"),
        (shape.tokens <= tokens, f"at most {tokens} tokens on each rank"),
        (shape.hidden <= hidden and shape.hidden % 32 == 0, f"a hidden size up to {hidden} that is a multiple of 32"),
    ]


def _a3_rules(shape: ExpertShape, algorithm: str, site: Site) -> Rules:
    layered = algorithm == "hierarchy"
    ranks, experts, hidden = (384, 512, 7168) if site.release < (7, 2) else (768, 1024, 8192)
    if layered:
        ranks, experts = 256, 512
    tokens = 512 if algorithm == "fullmesh_v1" else 256
    return [
        (algorithm != "fullmesh", "an A2; an A3 has fullmesh_v1, fullmesh_v2 and hierarchy"),
        (algorithm != "fullmesh_v2" or site.release >= (7, 3), NEEDS_7_3),
        (not layered or site.release >= (26, 0), NEEDS_26_0),
        (not site.leaves_hccs, "one super-pod, but this group crosses RoCE"),
        (shape.ranks <= ranks, f"at most {ranks} devices"),
        (not layered or shape.ranks % 16 == 0, "a multiple of 16 devices"),
        (shape.experts <= experts, f"at most {experts} experts"),
        (algorithm != "fullmesh_v2" or shape.per_token <= 12, "at most 12 experts per token"),
        (shape.tokens <= tokens, f"at most {tokens} tokens on each rank"),
        (1024 <= shape.hidden <= hidden, f"a hidden size from 1024 to {hidden}"),
    ]


def _aligned(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def buffsize_needed_mb(case: Case, site: Site) -> int:
    """Returns the least HCCL_BUFFSIZE. A chip for which the vendor gives no formula gets the A3's, which gives more."""
    shape, algorithm = ExpertShape.of(case), algorithm_of(case, site)
    row = 2 * shape.hidden
    layered_tokens = shape.tokens * (row + 16 * _aligned(shape.per_token, 8))
    if algorithm == "fullmesh":
        needed = 2 * (shape.most_received * row + 2 * _MB)
    elif algorithm != "hierarchy":
        payload = 480 if algorithm == "fullmesh_v2" else 512  # of each block of 512 bytes
        dispatch = shape.experts * shape.tokens * _aligned(_aligned(row, 32) + 64, payload) // payload * 512
        needed = 2 * (dispatch + (shape.per_token + 1) * shape.tokens * _aligned(row, 512))
    elif site.family == "A2" and site.release >= (26, 0):
        needed = (shape.experts + shape.ranks // 4) * _aligned(layered_tokens, 512) + 8 * _MB
    else:
        needed = shape.experts * layered_tokens + (104 if site.family == "A2" else 404) * _MB
    return -(-needed // _MB)
