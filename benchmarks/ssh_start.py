"""--ssh against pdsh with a real sshd on each of eight namespaces, and how many hosts can join. It needs root.

For the large jobs, a script stands in for ssh, and this process plays every host with the product's own handshake.
So those figures lack the network, ssh's key exchange, and the start of Python on the hosts.
"""

import argparse
import json
import os
import re
import resource
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import psutil
from common import PRODUCT, state, timed

from hccl_bench.hardware import host
from hccl_bench.ranks.launchers.address import Address
from hccl_bench.ranks.launchers.detection import SSH, Launcher
from hccl_bench.ranks.launchers.interfaces import LOOPBACK
from hccl_bench.ranks.rendezvous.follower import Follower
from hccl_bench.ranks.rendezvous.handshake import Hello, Identity
from hccl_bench.ranks.supervisor.trust import Trust
from hccl_bench.ranks.supervisor_links import allow_many_sockets
from hccl_bench.ranks.watch import ParentWatch
from tests.support.network import Hosts
from tests.support.sshd import SshHosts

JOB = [*PRODUCT, *shlex.split("run allreduce --sizes 1K -n 1 --rounds 1 --backend gloo --no-db --hostfile hosts")]
TARGET_HOSTS = 1024
STAND_IN = """#!/bin/sh
read -r script
printf '%s\\n' "$script" >> scripts
exec cat
"""


def against_pdsh(hosts: int, repeats: int) -> None:
    with SshHosts(hosts) as cluster:
        head = cluster.serve().from_head()
        on_head = [*head["under"], "env", f"PATH={head['env']['PATH']}"]
        remote = f"cd {shlex.quote(os.getcwd())} && {shlex.join(JOB)}"
        commands = [*JOB, "--ssh"], ["pdsh", "-S", "-R", "ssh", "-f", str(hosts), "-w", "^hosts", remote]
        pairs = [[timed([*on_head, *command], ".")[0] for command in commands] for _ in range(repeats)]
        ours, theirs = map(median, zip(*pairs, strict=True))
        state(f"--ssh ({ours:.1f} s) against pdsh ({theirs:.1f} s) on {hosts} hosts", ours / theirs, at_most=1.2)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([*on_head, "ssh", "-q", "host0", "echo; cat"], **pipes) as ssh:
            ssh.stdout.readline()
            own = sum(region.anonymous for region in psutil.Process(ssh.pid).memory_maps())
            state("MB that each real ssh adds on the lead, beside shared libraries", own / 1e6)


def arrive(script: str, versions: dict[str, str]) -> Follower:
    """Returns once the lead has admitted this host."""
    given = dict(word.rstrip(";").split("=", 1) for word in shlex.split(script) if word.startswith("HCCL_BENCH_"))
    invitation = json.loads(given["HCCL_BENCH_INVITATION"])
    launcher = Launcher(SSH, invitation["index"], invitation["world"], per_host=True)
    identity = Identity(launcher, {}, key=given["HCCL_BENCH_TOKEN"].encode())
    hello = Hello(name := f"n{launcher.rank}", name, "", versions, {})
    (address := Address(LOOPBACK, invitation["port"])).connect().close()  # as a host tries the lead's addresses
    return Follower(identity, address, hello, invitation["timeout"], Trust(), ParentWatch(None))


def megabytes(lead: psutil.Process) -> float:
    """Adds the lead's peak to the shares of all that it has started."""
    peak = int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{lead.pid}/status").read_text())[1]) * 1024
    return (peak + sum(child.memory_full_info().pss for child in lead.children(recursive=True))) / 1e6


def join(hosts: int) -> None:
    Path("hosts").write_text(f"n[1-{hosts}]\n")
    Path("ssh").write_text(STAND_IN)
    Path("ssh").chmod(0o755)
    Path("scripts").write_text("")
    allow_many_sockets()
    versions, began, arrivals, line = host.versions(), time.monotonic(), [], ""
    command = ["sh", "-c", 'ulimit -Sn 1024 && PATH=$PWD:$PATH exec "$@"', "sh", *JOB, "--ssh"]
    with open("log", "w") as log, subprocess.Popen(command, stderr=log) as lead, open("scripts") as scripts:
        try:
            with ThreadPoolExecutor(128) as pool:
                while len(arrivals) < hosts and lead.poll() is None:
                    if (line := line + scripts.readline()).endswith("\n"):
                        arrivals.append(pool.submit(arrive, line, versions))
                        line = ""
                    else:
                        time.sleep(0.01)
            if lead.poll() is not None:
                sys.exit(Path("log").read_text())
            joined = [arrival.result() for arrival in arrivals]
            seconds, is_target = time.monotonic() - began, hosts == TARGET_HOSTS
            state(f"seconds for {len(joined):,} hosts to join", seconds, at_most=60 if is_target else None)
            state("  MB on the lead", megabytes(psutil.Process(lead.pid)), at_most=1000 if is_target else None)
            started = psutil.Process(lead.pid).children(recursive=True)
        finally:
            began = time.monotonic()
            lead.send_signal(signal.SIGINT)
    state("  seconds from Ctrl-C to the lead's end", time.monotonic() - began, at_most=10)
    state("  processes left", len(psutil.wait_procs(started, timeout=5)[1]), at_most=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--namespaces", type=int, default=8, help="0 leaves out the comparison with pdsh")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--hosts", type=int, nargs="*", default=[TARGET_HOSTS, 4096])
    parser.add_argument("--join-here", type=int, help=argparse.SUPPRESS)
    options, script = parser.parse_args(), str(Path(__file__).resolve())
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        if options.join_here:
            join(options.join_here)
            return
        if options.namespaces:
            against_pdsh(options.namespaces, options.repeats)
        print(f"open files: soft limit 1,024, hard limit {resource.getrlimit(resource.RLIMIT_NOFILE)[1]:,}", flush=True)
        with Hosts(1) as apart:
            for hosts in options.hosts:
                subprocess.run(apart.on(0, [sys.executable, script, "--join-here", str(hosts)]), check=True)


if __name__ == "__main__":
    main()
