"""Network namespaces as hosts, joined pair by pair with links whose speed can be set."""

import contextlib
import os
import shutil
import subprocess
import sys
import uuid
from itertools import combinations
from pathlib import Path


def _run(command):
    subprocess.run(command.split(), check=True, capture_output=True)


def _limit(namespace, device, mbit):
    _run(f"tc -n {namespace} qdisc replace dev {device} root tbf rate {mbit}mbit burst 32kb latency 100ms")


def available():
    if not (shutil.which("ip") and shutil.which("tc") and shutil.which("unshare")):
        return False
    return subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode == 0 and os.geteuid() == 0


class Hosts:
    def __init__(self, count):
        tag = uuid.uuid4().hex[:6]
        self.names = [f"hb{tag}-{index}" for index in range(count)]

    def __enter__(self):
        with contextlib.ExitStack() as undo:
            for name in self.names:
                _run(f"ip netns add {name}")
                undo.callback(_run, f"ip netns del {name}")
                _run(f"ip -n {name} link set lo up")
            for a, b in combinations(range(len(self.names)), 2):
                _run(f"ip -n {self.names[a]} link add to{b} type veth peer name to{a} netns {self.names[b]}")
                for here, there in ((a, b), (b, a)):
                    _run(f"ip -n {self.names[here]} addr add {self.address(here)}/32 dev to{there}")
                    _run(f"ip -n {self.names[here]} link set to{there} up")
                    _run(f"ip -n {self.names[here]} route add {self.address(there)}/32 dev to{there}")
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *error):
        self._undo.close()

    @staticmethod
    def address(host):
        return f"192.0.2.{host + 1}"

    def shape(self, mbit, only=lambda link: True):
        for link in filter(only, combinations(range(len(self.names)), 2)):
            for here, there in (link, link[::-1]):
                _limit(self.names[here], f"to{there}", mbit)

    def cut(self, a, b):
        """Loses every packet between two hosts without an error, by sending it to a card that does not exist."""
        for here, there in ((a, b), (b, a)):
            _run(f"ip -n {self.names[here]} neigh replace {self.address(there)} lladdr 02:00:00:00:00:01 dev to{there}")

    def mend(self):
        for name in self.names:
            _run(f"ip -n {name} neigh flush all nud permanent")

    @contextlib.contextmanager
    def service(self, host, port):
        """Gives this host's address, which forwards one port to host 0."""
        forwarder = [sys.executable, "-S", Path(__file__).with_name("forwarder.py"), self.address(host)]
        with subprocess.Popen(self.on(host, [*forwarder, self.address(0), str(port)])) as process:
            try:
                yield self.address(host)
            finally:
                process.kill()

    def with_names(self, host, command=()):
        """Like `on`, with a name service that knows host0, host1 and so on."""
        known = "".join(f"{self.address(index)} host{index}\n" for index in range(len(self.names)))
        Path(f"names{host}").write_text(f"127.0.0.1 localhost\n{known}")
        return self.on(host, ["sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"', f"names{host}", *command])

    def on(self, host, command=()):
        named = ["unshare", "--uts", "sh", "-c", f'hostname host{host} && exec "$@"', "sh"]
        return ["ip", "netns", "exec", self.names[host], *named, *command]

    def launch(self, command, cwd, per_host=1, env=None, extra=lambda rank: {}):
        """Starts one process a rank, with plain RANK and WORLD_SIZE, and waits for all."""
        world = len(self.names) * per_host
        common = {**os.environ, "WORLD_SIZE": str(world), "MASTER_ADDR": self.address(0), **(env or {})}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "cwd": cwd}
        ranks = [
            subprocess.Popen(
                self.on(rank // per_host, command), env=common | {"RANK": str(rank)} | extra(rank), **pipes
            )
            for rank in range(world)
        ]
        outputs = [rank.communicate() for rank in ranks]
        return [
            subprocess.CompletedProcess(command, rank.returncode, *output)
            for rank, output in zip(ranks, outputs, strict=True)
        ]


class TwoLeaves(Hosts):
    """Hosts with a second network for gloo's data: half of them on each of two bridges, which one uplink joins.

    As in a real cluster, the commands go over the first network, so they arrive whatever becomes of the uplink.
    """

    PORT_MBIT = 100
    ENVIRONMENT = {"GLOO_SOCKET_IFNAME": "data"}
    UPLINK_MBIT = {"healthy": 1000, "congested": PORT_MBIT, "slow": PORT_MBIT // 4, "cut": 1000}

    def __enter__(self):
        super().__enter__()
        self._switches = switches = f"{self.names[0]}-switches"
        with self._undo as undo:
            _run(f"ip netns add {switches}")
            undo.callback(_run, f"ip netns del {switches}")
            _run(f"ip -n {switches} link add up0 type veth peer name up1")
            for leaf in (0, 1):
                _run(f"ip -n {switches} link add leaf{leaf} up type bridge")
                _run(f"ip -n {switches} link set up{leaf} master leaf{leaf} up")
            for host, name in enumerate(self.names):
                _run(f"ip -n {name} link add data up type veth peer name port{host} netns {switches}")
                _run(f"ip -n {name} addr add 198.51.100.{host + 1}/24 dev data")
                _run(f"ip -n {switches} link set port{host} master leaf{2 * host // len(self.names)} up")
                _limit(name, "data", self.PORT_MBIT)
            self._undo = undo.pop_all()
        return self

    def set_uplink(self, state):
        for leaf in (0, 1):
            _limit(self._switches, f"up{leaf}", self.UPLINK_MBIT[state])
            _run(f"ip -n {self._switches} link set up{leaf} {'down' if state == 'cut' else 'up'}")

    def mistakes(self, state, exit_code, output, host_name):
        """Lists what is wrong with the exit code and the JSON of a diagnosis. `host_name` takes a host's index."""
        half = len(self.names) // 2
        leaves = [sorted(map(host_name, hosts)) for hosts in (range(half), range(half, 2 * half))]
        symptom, ratios = {"healthy": (None, ()), "cut": ("split", ())}.get(state, (state, (2, 6)))
        fabric = output["fabric"]
        checks = {
            "exit code": exit_code == (state in ("slow", "cut")),
            "findings": [each["kind"] for each in output["findings"]] == ["fabric"] * (state in ("slow", "cut")),
            "dropped": [h for each in output["findings"] for h in each["dropped"]] == leaves[1] * (state == "cut"),
            "symptom": [each["symptom"] for each in fabric] == [symptom] * bool(symptom),
            "sets": all(sorted(map(sorted, each["sets"])) == leaves for each in fabric),
            "ratio": all(ratios[0] <= each["ratio"] <= ratios[1] for each in fabric if ratios),
        }
        return [what for what, right in checks.items() if not right]
