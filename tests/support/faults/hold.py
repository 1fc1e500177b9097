"""Holds its parent with SIGSTOP, as a throttled host would. Arguments: the parent's pid, then ms held and ms free."""

import os
import signal
import sys
import time

worker, held_ms, free_ms = map(int, sys.argv[1:])
# The worker's pinning and batch scheduling are inherited, and would make the signals late.
os.sched_setaffinity(0, range(os.cpu_count()))
os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
while os.getppid() == worker:
    os.kill(worker, signal.SIGSTOP)
    time.sleep(held_ms / 1e3)
    if os.getppid() == worker:
        os.kill(worker, signal.SIGCONT)
    time.sleep(free_ms / 1e3)
