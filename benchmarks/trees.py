"""Algorithm trees against gloo's native calls and a direct mesh, and the time that a large proof takes."""

import tempfile
from statistics import geometric_mean

from common import PRODUCT, state, sweep, timed
from overhead import over_bare

COLLECTIVES = ("allgather", "reducescatter", "allreduce")
TREES = ["mesh", "ring", "nhr"]
SIZES = "--sizes 1M,4M,16M,64M"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        _, rows = sweep(
            f"{','.join(COLLECTIVES)} --algorithm native,{','.join(TREES)} --devices 2,4 {SIZES} --rounds 9", folder
        )
    for collective in COLLECTIVES:
        times = {
            name: geometric_mean(r["time_us"] for r in rows if (r["collective"], r["algorithm"]) == (collective, name))
            for name in ["native", *TREES]
        }
        best = min(TREES, key=times.get)
        state(
            f"{collective}: times as fast as native, for the best tree ({best})",
            times["native"] / times[best],
        )
    ratios = [
        r
        for n in (2, 4)
        for r in over_bare(f"{','.join(COLLECTIVES)} --algorithm mesh --devices {n} {SIZES} -n 2 --rounds 16")
    ]
    state("the interpreter's time over a direct mesh's", geometric_mean(ratios), at_most=1.1)
    for tree, collective in (("mesh", "allgather"), ("sequence", "reducescatter"), ("parallel", "allreduce")):
        seconds, _ = timed([*PRODUCT, "algorithm", tree, "--collective", collective, "--grid", "32,8,2"], ".")
        state(f"seconds to prove {tree} {collective} on 512 ranks", seconds)


if __name__ == "__main__":
    main()
