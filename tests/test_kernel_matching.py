import random

from hccl_bench.vendor_output.kernel_files import Kernel
from hccl_bench.vendor_output.kernel_matching import Burst, match


def test_no_missing_record_ever_shifts_a_time():
    rng = random.Random(3)
    for _ in range(300):
        kinds = [rng.choice([("allreduce", 8), ("allreduce", 16), ("alltoallv", None)]) for _ in range(5)]
        bursts = [Burst(case, kind, 2) for case, kind in enumerate(kinds) for _ in range(2)]
        calls = [call for b in bursts for call in [(("allreduce", 1), 999), *[(b.signature, b.case + 1)] * 2]]
        kernels = [
            Kernel("k", name, "collective", "428", at, us, count or 2) for at, ((name, count), us) in enumerate(calls)
        ]
        lost = [kernels.pop(rng.randrange(len(kernels))) for _ in range(rng.randrange(3))]
        matched = match([*kernels, Kernel("k", "allreduce", "collective", "777", 3, 55, 8)], bursts, fence=1)
        for case, times in matched.items():
            assert isinstance(times, str) or times == [[(case + 1) / 1e6] * 2] * 2
        if all(kernel.count != 1 for kernel in lost):
            assert {case + 1 for case, times in matched.items() if isinstance(times, str)} == {
                k.duration_us for k in lost
            }
