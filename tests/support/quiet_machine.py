"""For the mark `quiet_machine`. A rank whose core is taken by another test really stalls, or is really late.

So a marked test that fails is tried once more, while the other tests wait, if one of its runs found such a rank.
`quiet_machine(planted=[1])` names the ranks that the test itself delays. The summary lists a second try as RERUN.
"""

import fcntl
import json
from contextlib import contextmanager


class FalseDelay(AssertionError):
    pass


def false_delays(folder, planted=()):
    """Returns the other ranks than `planted` that a diagnosis below this folder found to stall, or to be late."""
    ranks = set()
    for path in folder.rglob("run.json"):
        findings = json.loads(path.read_text()).get("diagnosis", {}).get("findings", [])
        ranks.update(rank for each in findings if each["kind"] in ("stall", "late") for rank in each["ranks"])
    return ranks - set(planted)


@contextmanager
def held(folder, alone):
    """Holds the machine, alone or with other tests. `folder` is common to all of pytest's workers."""
    with open(folder / "machine.lock", "w") as machine:
        with open(folder / "queue.lock", "w") as queue:  # or new tests would keep passing the one that waits
            fcntl.flock(queue, fcntl.LOCK_EX)
            fcntl.flock(machine, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        try:
            yield
        finally:
            fcntl.flock(machine, fcntl.LOCK_UN)  # a forked child may still have the file open
