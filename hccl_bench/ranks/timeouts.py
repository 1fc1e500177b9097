"""Every wait between the processes of a job, and how the waits relate.

Two limits come from the user. --timeout is how long ranks may make no progress, and how long the hosts may take to
arrive. --deadline ends the whole command. A hang is noticed in this order, so that whoever knows most speaks first:

    HCCL's own time-out  <  --timeout, on the lead  <  --timeout + `follower_grace`, on a follower

HCCL's is set in hardware/hccl_timeouts.py. Under a deadline, the job ends in this order:

    measuring ends  <  the lead's alarm  <  the deadline  <  a follower gives up (`follower_overrun`)
"""

import math
from dataclasses import dataclass

from hccl_bench.hardware.survey import PROBE_SECONDS


@dataclass(frozen=True)
class Timeouts:
    """The fields are seconds, unless their names say otherwise. `remaining` is what is left of the deadline."""

    # The rendezvous.
    connect: float = 2  # for one try at reaching the lead
    reconnect: float = 0.05  # between tries, in a small job
    handshake: float = 1  # after which a connection gives way to a newcomer, if there are too many
    after_bad_input: float = 5  # a lead that must refuse its command waits this long, so that all exit alike
    agent_store: float = 60  # at least, since that process imports torch on a busy host
    say_absent: float = 5  # after which the lead says whom it waits for, and again whenever the wait has doubled

    # --ssh.
    reach_lead: float = 5  # for a host to find an address of the lead that answers
    more_failures: float = 3  # after a host that cannot be started, so that one message names them all
    cut_off: int = 6  # without a packet from the other end, after which a host and the lead give each other up
    hosts_exit: float = 3  # after the job, before their ssh is killed

    # Staying in touch.
    ping: float = 1  # from the lead to the followers
    silent_beats: int = 3  # a rank that has missed this many heartbeats is silent
    lead_suspended: float = 3  # if the lead itself has not looked for this long, no rank is blamed for the wait
    follower_grace: float = 5  # lets the lead notice a fault first, since it knows more
    planning: float = 120  # replaces that grace while no workers run, since a large plan keeps the lead busy

    # Workers.
    probe: float = PROBE_SECONDS  # also the longest start of a worker, since a busy loop looks like progress
    start: float = 30  # at least, without progress, for workers that start by themselves
    longest_setup: float = 1200  # HCCL's guide suggests this for connecting the ranks of a training job
    error_grace: float = 3  # after one rank's error, for the others to fail too, or for the real cause to show
    leave_world: float = 5  # a worker that takes longer is replaced
    close_group: float = 30  # at most
    quit: float = 5  # for a worker that is asked to end
    kill: float = 2  # for a worker that is killed; one that hangs in a driver outlasts this
    leave_device: float = 30  # from that kill, until a new worker starts on its device all the same
    finish: float = 1  # for the followers to read the exit code

    # HCCL's logs, after a fault.
    log_settling: float = 1  # for the other ranks to fail too, and for CANN to write its files
    shortest_hang: float = 5  # a command that the deadline cuts off sooner was probably only at work

    # The deadline.
    shortest_query: float = 1  # for the vendor's tools
    alarm: float = 1  # after measuring should have ended, for waits that do not look at the clock
    follower_overrun: float = 4  # since a launcher kills the lead, which may be writing, once a follower exits

    def rendezvous(self, timeout: float, remaining: float, keep_going: bool) -> float:
        """Returns the wait for the hosts. If they may be left out, an absent one must leave time for the others."""
        return max(min(timeout, remaining / 3 if keep_going else remaining - self.alarm), 0)

    def ssh_connect(self, hosts: int) -> float:
        """Returns the time that ssh has to connect. It grows, since all clients share the lead's processor."""
        return 10 + hosts / 50

    def survey(self, usual: float, remaining: float) -> float:
        """Returns the wait for a probe. A device that hangs in it must leave time for the others."""
        return min(usual, remaining / 2)

    def vendor_tools(self, usual: float, remaining: float) -> float:
        """Returns the wait for npu-smi and hccn_tool. They get a moment however near the deadline is."""
        return max(min(usual, remaining / 5), self.shortest_query)

    def stage(self, stages: int, remaining: float) -> float:
        """Returns how long one of a diagnosis's stages may wait for a hang. One more share is left for the rest."""
        return remaining / (stages + 1)

    def beat(self, timeout: float, supervisors: int) -> float:
        """Returns the time between heartbeats. Several fit into --timeout, but they must not flood the lead."""
        return min(max(timeout / 8, 0.1, supervisors / 2000), 1.5)

    def setup(self, timeout: float, ranks: int, remaining: float) -> float:
        """Returns the wait for building a group. Each doubling beyond 32 ranks adds another --timeout."""
        return max(timeout, min(timeout * (math.log2(ranks) - 4), self.longest_setup, remaining / 2))

    def stop(self, gently: bool, remaining: float) -> float:
        """Returns how long the lead waits for a host to stop its workers."""
        return self.quit + self.follower_grace if gently else self.kill if remaining else self.kill / 4

    def read_logs(self, remaining: float) -> float:
        """Returns the wait for HCCL's logs, with `log_settling`. They get a moment however near the deadline is."""
        return max(min(6, remaining / 4), 0.8)

    def writing(self, deadline: float) -> float:
        """Returns how long before the deadline measuring ends, for stopping the workers and writing the output."""
        return min(3, deadline / 5)


TIMEOUTS = Timeouts()
