"""How a follower and the lead prove to each other that they belong to one job.

    lead:      Challenge    a random number
    follower:  JoinRequest  its own random number, its place in the job, digests of its identity, and its proof
    lead:      Welcome      its proof
    follower:  Hello        its host, versions and settings
    lead:      Admitted     the job's limits of time

In place of either answer, the lead may send TurnedAway. A proof is an HMAC, keyed with the token, of the role, both
random numbers and the request. The lead's also covers the job's identity, so that even without a token only a process
with the same command line can give it. Neither the token nor the identity is ever sent.
"""

import hashlib
import hmac
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from hccl_bench.base.errors import printable
from hccl_bench.ranks.launchers.detection import Launcher

TOKEN_VARIABLE = "HCCL_BENCH_TOKEN"
HANDSHAKE_BYTES = 8 << 10  # of each message before the hello
HELLO_BYTES = 128 << 10
_LONGEST_VALUE = 200
_JOB, _HOSTS = "launcher's job id", "hostfile"

Text = Annotated[str, AfterValidator(lambda text: printable(text[:300]))]
Seconds = Annotated[float, Field(allow_inf_nan=False)]


@dataclass(frozen=True)
class Challenge:
    nonce: Text
    type: Literal["challenge"] = "challenge"


@dataclass(frozen=True)
class JoinRequest:
    nonce: Text
    host: Text
    index: int
    world: int
    per_host: bool
    identity: dict[str, str]  # a digest of each part
    scenario: dict[str, str] | None  # likewise, if this host can read it
    proof: Text = ""
    type: Literal["join"] = "join"


@dataclass(frozen=True)
class Welcome:
    proof: Text
    type: Literal["welcome"] = "welcome"


@dataclass(frozen=True)
class Hello:
    """What a supervisor tells the lead about itself."""

    host: Text
    machine: Text
    network: Text  # tells the network namespaces of one machine apart
    versions: dict[str, str]
    settings: dict[str, str]
    address: Text = ""  # its own, on the way to the lead
    local_rank: int | None = None
    slots: int | None = None
    devices: int | None = None
    has_npus: bool = False
    switch: Text = ""  # its leaf switch, where Slurm tells it
    pod: Text = ""  # its own name, where `host` is its node's
    deadline: Seconds | None = None  # from now
    type: Literal["hello"] = "hello"


@dataclass(frozen=True)
class Admitted:
    lead: Text
    timeout: Seconds
    deadline: Seconds | None  # from now
    type: Literal["admitted"] = "admitted"


@dataclass(frozen=True)
class TurnedAway:
    reason: Text
    type: Literal["turned_away"] = "turned_away"


FromFollower = JoinRequest | Hello
FromLead = Challenge | Welcome | Admitted | TurnedAway


@dataclass(frozen=True)
class Identity:
    """What all processes of one job share. The keys of `command_line` are the names that a user would look for."""

    launcher: Launcher
    command_line: Mapping[str, Any]
    scenario: Mapping[str, Any] | None = None  # a host that cannot read the scenario needs none
    key: bytes | None = field(default=None, repr=False)  # the job's token, unless it is in the environment

    @property
    def parts(self) -> dict[str, Any]:
        hosts = [line.name.lower() for line in self.launcher.hostfile_lines]
        return {_JOB: self.launcher.job, _HOSTS: hosts and _digest(hosts), **self.command_line}

    def request(self, challenge: str, host: str) -> JoinRequest:
        launcher, nonce = self.launcher, new_nonce()
        scenario = None if self.scenario is None else _digests(self.scenario, nonce)
        request = JoinRequest(
            nonce,
            printable(host),
            launcher.rank,
            launcher.world,
            launcher.per_host,
            _digests(self.parts, nonce),
            scenario,
        )
        return replace(request, proof=proof("follower", challenge, request, key=self.key))

    def leads_proof(self, challenge: str, request: JoinRequest) -> str:
        return proof("lead", challenge, request, self.parts, self.key)

    def other_job(self, challenge: str, request: JoinRequest) -> str:
        """Says why the request is not from one of the processes that this job's launcher started, or returns ''."""
        own = self.launcher
        if not same_proof(request.proof, proof("follower", challenge, request, key=self.key)):
            return f"its {TOKEN_VARIABLE} is not the lead's"
        if request.per_host != own.per_host:
            return "only one of it and the lead has --per-host or --hostfile"
        if request.world != own.world or not 0 < request.index < own.world:
            return f"it has a world of {request.world}, but the lead has {own.world}"
        differing = _differing(self.parts, request.identity, request.nonce)
        return "it belongs to another job" if _JOB in differing else ""

    def other_command(self, request: JoinRequest) -> str:
        """Says where the request's command line or scenario differs from the lead's, or returns ''."""
        if names := _differing(self.parts, request.identity, request.nonce):
            return f"it differs from the lead in its {', '.join(names[:3])}"
        known = self.scenario is not None and request.scenario is not None
        if known and (names := _differing(self.scenario or {}, request.scenario or {}, request.nonce)):
            return f"its copy of the scenario differs from the lead's, in {', '.join(names[:3])}"
        return ""


def token() -> bytes:
    """Returns the token, without the newline that a file or a Kubernetes Secret often adds."""
    return os.fsencode(os.environ.get(TOKEN_VARIABLE, "").strip())


def new_nonce() -> str:
    return os.urandom(16).hex()


def proof(role: str, challenge: str, request: JoinRequest, unsent: object = None, key: bytes | None = None) -> str:
    """Returns the HMAC of a handshake. `role` is 'lead' or 'follower', so neither proof can pass as the other."""
    covered = [role, challenge, vars(replace(request, proof="")), unsent]
    return hmac.new(key or token(), _canonical(covered).encode(), hashlib.sha256).hexdigest()


def same_proof(offered: str, expected: str) -> bool:
    return offered.isascii() and hmac.compare_digest(offered, expected)


def abridged(values: Mapping[str, str]) -> dict[str, str]:
    """Keeps a hello small. A long value becomes its beginning and a digest, which compares as the whole would."""
    return {
        key: text if len(text) <= _LONGEST_VALUE else f"{text[:50]}... ({_digest(text)})"
        for key, text in values.items()
    }


def _canonical(value: object) -> str:
    return json.dumps(value, sort_keys=True, default=str)


def _digest(value: object) -> str:
    return hashlib.sha256(_canonical(value).encode()).hexdigest()[:16]


def _digests(parts: Mapping[str, Any], nonce: str) -> dict[str, str]:
    return {name: _digest([nonce, name, value]) for name, value in parts.items()}


def _differing(own: Mapping[str, Any], digests: Mapping[str, str], nonce: str) -> list[str]:
    expected = _digests(own, nonce)
    return [printable(name[:40]) for name in {**expected, **digests} if expected.get(name) != digests.get(name)]
