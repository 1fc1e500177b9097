"""Every process of a job but the lead. It finds the lead, and hands its orders to this host's supervisor."""

import contextlib
import math
import select
import time
from collections import deque

from hccl_bench.base.channel import CLOSED, MAX_MESSAGE_BYTES, POLL_SECONDS, Channel, Message, Switchboard
from hccl_bench.base.errors import ExitCode, Fault, UserError, printable
from hccl_bench.ranks.launchers.address import Address
from hccl_bench.ranks.launchers.detection import Launcher
from hccl_bench.ranks.launchers.interfaces import near_end
from hccl_bench.ranks.rendezvous import handshake
from hccl_bench.ranks.rendezvous.admission import is_another_users
from hccl_bench.ranks.rendezvous.handshake import Hello
from hccl_bench.ranks.signals import Interrupted, ignore_signals
from hccl_bench.ranks.supervisor.standby import Standby
from hccl_bench.ranks.supervisor.supervisor import Supervisor
from hccl_bench.ranks.supervisor.trust import Trust
from hccl_bench.ranks.supervisor.worker_output import WarningsOnce
from hccl_bench.ranks.watch import MALFORMED, ParentWatch

_GRACE_SECONDS = 5  # lets the lead notice a fault first, since it knows more
_PLANNING_SECONDS = 120  # while no workers run, the lead may be busy with a large plan
_RETRY_SECONDS = 0.05


class _Finished(Exception):
    """The lead has ended the job. The argument is its exit code."""


class Follower:
    def __init__(
        self, launcher: Launcher, address: Address, hello: Hello, timeout: float, trust: Trust, parent: ParentWatch
    ) -> None:
        self._launcher, self._address, self._timeout, self._parent = launcher, address, timeout, parent
        self._lead_name, self._doing = "rank 0", "starting"
        self._lead = self._meet_lead(hello)
        self._orders: deque[Message] = deque()
        self._heard_at, self._patient = time.monotonic(), False
        self._board = Switchboard()
        self._board.connect(self._lead, self._orders.append)
        own = near_end(self._lead.socket)
        standby = Standby(launcher.not_for_workers)
        self._supervisor = Supervisor(self._board, self._report, self._during_task, trust, own, standby)
        self._board.send(self._lead, {"is": "hello", "hello": hello.model_dump() | {"address": own}})

    def _meet_lead(self, hello: Hello) -> Channel:
        """A forwarder accepts and then drops connections until the lead listens, so any failure is tried again."""
        seconds = min(self._timeout, self._parent.deadline.remaining() - 2 * POLL_SECONDS)
        deadline = time.monotonic() + seconds
        while True:
            try:
                with contextlib.ExitStack() as on_failure:
                    channel = Channel(self._address.connect(), handshake.HANDSHAKE_BYTES)
                    on_failure.callback(channel.close)
                    self._shake_hands(channel, hello, deadline)
                    on_failure.pop_all()
                return channel
            except OSError as error:
                if time.monotonic() > deadline:
                    raise self._no_lead(max(seconds, 0), error) from None
                self._parent.check()
                time.sleep(_RETRY_SECONDS * (1 + self._launcher.world / 256))

    def _no_lead(self, seconds: float, error: OSError) -> Fault:
        launcher = self._launcher
        lead = f"the first host, {launcher.hosts[0]}," if launcher.per_host and launcher.hosts else "rank 0"
        cure = "move another host to the top of the hostfile" if launcher.hostfile_lines else "start the job without it"
        return Fault(
            f"{lead} never arrived at {self._address} in {seconds:.3g} s ({error.strerror or error}), or has begun "
            f"without this host; check that it runs and can be reached there. If it is broken, {cure}"
        )

    def _shake_hands(self, channel: Channel, hello: Hello, deadline: float) -> None:
        if is_another_users(channel.socket):
            raise OSError("another user listens there")
        challenge = str(self._next(channel, deadline).get("nonce"))
        knock = handshake.knock_for(self._launcher, hello.host)
        channel.send(
            {"is": "knock", "knock": knock.model_dump(), "proof": handshake.proof("follower", challenge, knock)}
        )
        reply = self._next(channel, deadline)
        self._raise_refusal(reply)
        if not handshake.is_proof(reply.get("proof"), "lead", challenge, knock):
            raise UserError(
                f"what listens at {self._address} has not proved that it leads this job; set MASTER_PORT to a free "
                f"port, and the same {handshake.TOKEN_VARIABLE} on every host"
            )
        self._lead_name = printable(str(reply.get("lead")))
        if isinstance(timeout := reply.get("timeout"), int | float):
            self._timeout = timeout
        seconds = reply.get("deadline")
        self._parent.deadline.follow(seconds if isinstance(seconds, int | float) else math.inf)
        channel.limit = MAX_MESSAGE_BYTES

    def _next(self, channel: Channel, deadline: float) -> Message:
        poller = select.poll()
        poller.register(channel, select.POLLIN)
        while True:
            for message in channel.receive() if poller.poll(POLL_SECONDS * 1000) else ():
                if message is CLOSED:
                    raise OSError("the connection was closed")
                return message
            if time.monotonic() > deadline:
                raise OSError("what listens there does not answer as the lead does, so set MASTER_PORT")
            self._parent.check()

    def _raise_refusal(self, message: Message) -> None:
        if message.get("do") == "turned_away":
            reason = printable(str(message.get("reason"))[:300])
            raise UserError(
                f"the lead at {self._address} turned this process away, because {reason}; "
                "if that is another job's lead, set MASTER_PORT to a free port"
            )

    def serve(self) -> int:
        """Returns the lead's exit code."""
        try:
            while True:
                self._board.poll(self._supervisor.poll_seconds)
                self._obey()
                self._parent.check()
                self._supervisor.look_around(now := time.monotonic())
                patience = self._timeout + (_GRACE_SECONDS if self._supervisor.running else _PLANNING_SECONDS)
                if now - self._heard_at > patience and not self._patient and not self._lead_has_spoken():
                    raise self._lost(f"has been silent for {patience:g} s")
        except _Finished as finished:
            return int(finished.args[0])
        except Interrupted as signalled:
            self._leave(signalled)
            return signalled.exit_code
        finally:
            ignore_signals()
            self._supervisor.close()
            self._board.close()

    def _lead_has_spoken(self) -> bool:
        """This process may have been the one that was suspended."""
        self._board.poll(0)
        return bool(self._orders)

    def _obey(self) -> None:
        while self._orders:
            order = self._orders.popleft()
            try:
                self._raise_end(order)
                self._doing = self._parent.deadline.doing = printable(order.get("doing", self._doing)[:300])
                if order["do"] == "be_patient":  # the lead is writing, and may wait on a lock or a pager
                    self._patient = True
                    self._parent.deadline.follow(math.inf)
                elif order["do"] != "ping":
                    self._patient = False
                    self._supervisor.obey(order)
            except UserError:
                raise
            except MALFORMED:
                raise self._lost("sent an order that this version does not know") from None
            self._heard_at = time.monotonic()

    def _raise_end(self, order: Message) -> None:
        if order is CLOSED:
            raise self._lost("is gone")
        self._raise_refusal(order)
        if order.get("do") == "finish":
            raise _Finished(ExitCode(order["code"]))

    def _during_task(self) -> None:
        self._parent.check()
        self._board.poll(0)
        for order in self._orders:
            self._raise_end(order)

    def _leave(self, signalled: Interrupted) -> None:
        """Waits for the lead to end, since a launcher would kill it in mid-write as soon as this process exits."""
        ignore_signals()
        self._report({"is": "signal", "signal": signalled.number})
        self._supervisor.close()
        deadline = time.monotonic() + _GRACE_SECONDS
        while not self._lead.closed and time.monotonic() < deadline:
            if "finish" in (kinds := [order.get("do") for order in self._orders]):
                return
            if kinds:
                deadline = float("inf") if "be_patient" in kinds else max(deadline, time.monotonic() + _GRACE_SECONDS)
            self._orders.clear()
            self._board.poll()

    def _report(self, message: Message) -> None:
        if self._lead.closed and message["is"] == "printed":
            WarningsOnce().show(message["lines"])
        self._board.send(self._lead, message)

    def _lost(self, how: str) -> Fault:
        return Fault(f"{self._lead_name} {how} during {self._doing}; 'hccl-bench resume' measures the rest")
