"""Every process of a job but the lead. It finds the lead, and hands its orders to this host's supervisor."""

import contextlib
import math
import select
import signal
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn, TypeVar

from hccl_bench.base.channel import CLOSED, MAX_MESSAGE_BYTES, POLL_SECONDS, Channel, Switchboard
from hccl_bench.base.errors import ExitCode, Fault, Stop, UserError, printable
from hccl_bench.ranks.deadline import DeadlineReached
from hccl_bench.ranks.launchers.address import Address
from hccl_bench.ranks.launchers.detection import SSH
from hccl_bench.ranks.launchers.interfaces import near_end
from hccl_bench.ranks.messages import (
    Ask,
    BadMessage,
    Crashed,
    Finish,
    Order,
    Ping,
    Printed,
    Report,
    Signalled,
    Unreadable,
    Writing,
    reader,
)
from hccl_bench.ranks.rendezvous.admission import is_another_users
from hccl_bench.ranks.rendezvous.handshake import (
    HANDSHAKE_BYTES,
    TOKEN_VARIABLE,
    Admitted,
    Challenge,
    FromLead,
    Hello,
    Identity,
    TurnedAway,
    Welcome,
    same_proof,
)
from hccl_bench.ranks.signals import Interrupted, ignore_signals
from hccl_bench.ranks.supervisor.standby import Standby
from hccl_bench.ranks.supervisor.supervisor import Supervisor
from hccl_bench.ranks.supervisor.trust import Trust
from hccl_bench.ranks.supervisor.worker_output import WarningsOnce
from hccl_bench.ranks.timeouts import TIMEOUTS
from hccl_bench.ranks.watch import ParentWatch

Expected = TypeVar("Expected")
_SPEAKERS = 3  # the followers that say that they wait, since a launcher shows the output of all
_NOT_A_LEAD = "what listens there does not answer as this version's lead does; set MASTER_PORT to a free port"


class _Finished(Exception):
    """The lead has ended the job. The argument is its exit code."""


class Follower:
    def __init__(
        self,
        identity: Identity,
        address: Address,
        hello: Hello,
        timeout: float,
        trust: Trust,
        parent: ParentWatch,
        say: Callable[[str], None] = lambda text: None,
    ) -> None:
        self._identity, self._address, self._parent, self._deadline = identity, address, parent, parent.deadline
        self._inbox: deque[Any] = deque()
        self._lead, admitted = self._meet_lead(hello, timeout, say)
        if identity.launcher.name == SSH:
            self._lead.give_up_after(TIMEOUTS.cut_off)
        self._lead_name, self._timeout = admitted.lead, admitted.timeout
        self._deadline.follow(admitted.deadline)
        self._heard_at, self._lead_is_writing = time.monotonic(), False
        self._board = Switchboard()
        self._board.connect(self._lead, self._inbox.append)
        own, standby = near_end(self._lead.socket), Standby(identity.launcher.not_for_workers)
        self._supervisor = Supervisor(self._board, self._report, self._during_task, trust, own, standby)

    def _meet_lead(self, hello: Hello, timeout: float, say: Callable[[str], None]) -> tuple[Channel, Admitted]:
        """A forwarder accepts and then drops connections until the lead listens, so any failure is tried again."""
        seconds = min(timeout, self._deadline.remaining() - 2 * POLL_SECONDS)
        until, decode = time.monotonic() + seconds, reader(FromLead | Order | Ping | Writing | Finish)
        say_at = time.monotonic() + TIMEOUTS.say_absent if self._identity.launcher.rank <= _SPEAKERS else math.inf
        while True:
            try:
                with contextlib.ExitStack() as on_failure:
                    channel = Channel(self._address.connect(), decode, HANDSHAKE_BYTES)
                    on_failure.callback(channel.close)
                    admitted = self._shake_hands(channel, hello, until)
                    on_failure.pop_all()
                return channel, admitted
            except OSError as error:
                if time.monotonic() > until:
                    raise self._no_lead(max(seconds, 0), error) from None
                if time.monotonic() > say_at:
                    say_at = math.inf
                    say(f"waiting for {self._lead_in_words()} at {self._address}, for up to {seconds:.0f} s")
                self._parent.check()
                time.sleep(TIMEOUTS.reconnect * (1 + self._identity.launcher.world / 256))

    def _lead_in_words(self) -> str:
        launcher = self._identity.launcher
        return f"the first host, {launcher.hosts[0]}," if launcher.per_host and launcher.hosts else "rank 0"

    def _no_lead(self, seconds: float, error: OSError) -> Fault:
        launcher, lead = self._identity.launcher, self._lead_in_words()
        cure = "move another host to the top of the hostfile" if launcher.hostfile_lines else "start the job without it"
        return Fault(
            f"{lead} never arrived at {self._address} in {seconds:.3g} s ({error.strerror or error}), or has begun "
            f"without this host; check that it runs and can be reached there. If it is broken, {cure}"
        )

    def _shake_hands(self, channel: Channel, hello: Hello, until: float) -> Admitted:
        if is_another_users(channel.socket):
            raise OSError("another user listens there")
        self._inbox.clear()
        challenge = self._expect(Challenge, channel, until).nonce
        channel.send(request := self._identity.request(challenge, hello.host))
        if not same_proof(self._expect(Welcome, channel, until).proof, self._identity.leads_proof(challenge, request)):
            raise UserError(
                f"what listens at {self._address} has not proved that it leads this job; set MASTER_PORT to a free "
                f"port, and the same {TOKEN_VARIABLE} on every host"
            )
        channel.limit = MAX_MESSAGE_BYTES
        channel.send(replace(hello, address=near_end(channel.socket), deadline=self._deadline.until_end()))
        return self._expect(Admitted, channel, until)

    def _expect(self, kind: type[Expected], channel: Channel, until: float) -> Expected:
        poller = select.poll()
        poller.register(channel, select.POLLIN)
        while not self._inbox:
            channel.flush()
            self._inbox += channel.receive() if poller.poll(POLL_SECONDS * 1000) else ()
            if not self._inbox and time.monotonic() > until:
                raise OSError(_NOT_A_LEAD)
            self._parent.check()
        if isinstance(message := self._inbox.popleft(), TurnedAway):
            raise UserError(
                f"the lead at {self._address} turned this process away, because {message.reason}; start all hosts "
                "alike or, if that is another job's lead, set MASTER_PORT to a free port"
            )
        if not isinstance(message, kind):
            raise OSError("the connection was closed" if message is CLOSED else _NOT_A_LEAD)
        return message

    def serve(self, may_be_idle: bool) -> int:
        """Returns the lead's exit code. Success counts only if this host took part, unless it `may_be_idle`."""
        try:
            self._obey_until_finished()
        except _Finished as finished:
            if (code := int(finished.args[0])) == ExitCode.OK and not (self._supervisor.took_part or may_be_idle):
                raise Fault(
                    f"{self._lead_name} ended the job as a success, but nothing was measured on this host; "
                    "see the lead's output"
                ) from None
            return code
        except Interrupted as signalled:
            self._leave(Signalled(signal.Signals(signalled.number)))
            return signalled.exit_code
        except DeadlineReached:
            self._report(Signalled(signal.SIGALRM))
            raise
        except Exception as error:
            if isinstance(error, BadMessage) or not isinstance(error, Stop):
                self._leave(Crashed(f"{type(error).__name__}; see that host's output"))
            raise
        finally:
            ignore_signals()
            self._supervisor.close()
            self._board.close()

    def _obey_until_finished(self) -> NoReturn:
        while True:
            self._board.poll(0 if self._inbox else self._supervisor.poll_seconds)
            while self._inbox:
                self._obey(self._inbox.popleft())
                self._heard_at = time.monotonic()
            self._parent.check()
            self._supervisor.look_around(now := time.monotonic())
            limit = self._timeout + (TIMEOUTS.follower_grace if self._supervisor.running else TIMEOUTS.planning)
            if now - self._heard_at > limit and not self._lead_is_writing:
                self._board.poll(0)  # this process may have been the one that was suspended
                if not self._inbox:
                    raise self._lost(f"has been silent for {limit:g} s")

    def _obey(self, message: object) -> None:
        self._raise_end(message)
        if isinstance(message, Order):
            if isinstance(message, Ask):
                self._deadline.doing = printable(message.doing[:300])
            self._lead_is_writing = False
            self._supervisor.obey(message)
        elif isinstance(message, Writing):
            self._lead_is_writing = True
            self._deadline.follow(None)
        elif not isinstance(message, Ping):
            unreadable = message if isinstance(message, Unreadable) else Unreadable("it came out of turn")
            raise unreadable.fault(self._lead_name)

    def _raise_end(self, message: object) -> None:
        if message is CLOSED:
            raise self._lost("is gone")
        if isinstance(message, Finish):
            raise _Finished(message.code)

    def _during_task(self) -> None:
        self._parent.check()
        self._board.poll(0)
        for message in self._inbox:
            self._raise_end(message)

    def _leave(self, why: Signalled | Crashed) -> None:
        """Waits for the lead to end, since a launcher would kill it in mid-write as soon as this process exits."""
        ignore_signals()
        self._report(why)
        self._supervisor.close()
        until = time.monotonic() + TIMEOUTS.follower_grace
        while not self._lead.closed and time.monotonic() < until and self._deadline.remaining():
            if Finish in (kinds := set(map(type, self._inbox))):
                return
            if kinds:
                until = math.inf if Writing in kinds else max(until, time.monotonic() + TIMEOUTS.follower_grace)
            self._inbox.clear()
            self._board.poll()

    def _report(self, report: Report) -> None:
        if self._lead.closed and isinstance(report, Printed):
            WarningsOnce().show(report.lines)
        self._board.send(self._lead, report)

    def _lost(self, how: str) -> Fault:
        return Fault(f"{self._lead_name} {how} during {self._deadline.doing}; 'hccl-bench resume' measures the rest")
