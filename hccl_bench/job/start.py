"""What every measuring workflow does first: it joins the other ranks, and surveys their machines."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from hccl_bench.base.errors import Stop, UserError
from hccl_bench.base.files import user_path
from hccl_bench.base.units import plural
from hccl_bench.hardware.inventory import Inventory
from hccl_bench.hardware.secrets import hide_in_argument
from hccl_bench.hardware.topology import Topology
from hccl_bench.job.observer import Observer
from hccl_bench.plan.device_naming import conclusion, named_ascend_device, requested_topology
from hccl_bench.plan.env_axis import Secrets, parse_settings
from hccl_bench.plan.options import Options
from hccl_bench.plan.plan import Plan
from hccl_bench.plan.rank_table import topology_and_locations
from hccl_bench.plan.scenario import Request
from hccl_bench.plan.swept_secrets import hide_secrets
from hccl_bench.plan.timing_choice import with_preferred_mode
from hccl_bench.ranks.deadline import Deadline
from hccl_bench.ranks.launchers.detection import Launcher, detect, over_ssh
from hccl_bench.ranks.rendezvous.joined_ranks import JoinedRanks
from hccl_bench.ranks.rendezvous.joining import Intent, join
from hccl_bench.ranks.rendezvous.members import Members
from hccl_bench.ranks.signals import raising_on_signals
from hccl_bench.ranks.supervisor.trust import Trust
from hccl_bench.store.run_writer import RunWriter

# The hosts of one job may differ in these, and hostfiles are compared by their hosts.
_OWN_FLAGS = ("--timeout", "--deadline", "--device-ids", "--hostfile", "--per-host")
# Only the lead uses these. They still tell two jobs apart, where no launcher does.
_OUTPUT_FLAGS = (
    "--out", "--db", "--no-db", "--format", "--description", "--tag", "--output", "--lang",
    "--good-hosts", "--bad-hosts", "--untested-hosts",
)  # fmt: skip
# These say how this process was started. They are not stored, since a run may be resumed in another way.
_LAUNCH = {"hostfile": None, "ssh": False, "on_host": None, "per_host": False, "deadline": None}


class Verdicts(Protocol):
    """The files of a command that gives a verdict, which must hear how the job starts."""

    def begin(self, request: Request, launcher: Launcher | None) -> None: ...

    def failed(self, error: Stop, members: Members) -> None: ...

    def missed_lead(self, error: Stop, launcher: Launcher, request: Request | None) -> None: ...


@dataclass
class Job:
    """All ranks, as the lead sees them. They exit with `ranks.exit_code`."""

    ranks: JoinedRanks
    request: Request
    topology: Topology | None
    inventory: Inventory
    secrets: Secrets
    observer: Observer
    command: list[str] | None = None  # to record, where it is not the command line
    deadline: Deadline = field(default_factory=Deadline)
    writer: RunWriter | None = None  # once it has a run folder

    def new_run(self, plan: Plan, kind: str) -> RunWriter:
        facts = machine_facts(self, plan) | ({"command": self.command} if self.command else {})
        self.writer = RunWriter.create(plan, kind, facts)
        return self.writer

    def announce(self, writer: RunWriter, cases: int) -> None:
        if self.inventory.traits.ascend:
            self.observer.say(conclusion(writer.plan, self.inventory))
        for note in writer.plan.notes:
            self.observer.warn(note)
        ranks = plural(len(writer.plan.locations), "rank")
        self.observer.say(f"measuring {plural(cases, 'case')} on {ranks}; run folder {writer.folder}")


@contextlib.contextmanager
def open_job(
    flags: dict[str, Any],
    request: Request | UserError,
    observer: Observer,
    needs_npu: str | None = None,
    *,
    alone: bool = False,
    screening: bool = False,
    survey: bool = True,
    verdicts: Verdicts | None = None,
    started: float | None = None,
    command_line: dict[str, Any] | None = None,
) -> Iterator[Job]:
    """Enters the block on rank 0 alone, once all ranks have arrived and agree.

    `alone` ignores any launcher. With `screening`, --keep-going leaves out the hosts that cannot take part.
    Without `survey`, no device is opened and no backend is chosen, so the job can only ask its hosts.
    The deadline counts from `started`, on time.monotonic(). `command_line` has the 'command' and all that was typed,
    which identify the job. By default it is made from `flags`.

    Report the results inside the block: a launcher may kill rank 0 as soon as another rank exits.
    Files may exist only on rank 0's host, so another rank that cannot resolve the request joins anyway.
    """
    launcher, trust = None if alone else find_launcher(flags, request), _trust(flags, request)
    command_line = command_line or {"command": "run"} | {_as_flag(name): value for name, value in flags.items()}
    ignored = (*_OWN_FLAGS, *(_OUTPUT_FLAGS if launcher and launcher.job else ()))
    shared = {name: value for name, value in command_line.items() if name not in ignored}
    if "--env" in shared:
        shared["--env"] = _without_secrets(shared["--env"])
    problem, scenario, secrets, keep_going = None, None, Secrets(), False
    try:
        if isinstance(request, UserError):
            raise request
        seconds, keep_going = request.options.deadline, screening and request.options.keep_going
        options, secrets = hide_secrets(request.options.model_copy(update=_LAUNCH))
        request = replace(request, options=options)
        scenario = {name: value for name, value in options.as_data().items() if _as_flag(name) not in ignored}
        timeout, topology = request.options.timeout, requested_topology(request)
        if "rank_table" in request.flagged and options.rank_table:  # so that a bad one starts no rank
            topology_and_locations(request.locate("rank_table", options.rank_table))
        if verdicts:
            verdicts.begin(request, launcher)
    except UserError as error:
        problem, timeout, seconds = error, _option(flags, "timeout"), _option(flags, "deadline")
    deadline, met, job = Deadline(seconds, started), False, None

    def missed_lead(error: Stop) -> None:
        if verdicts and launcher and not isinstance(error, UserError):
            verdicts.missed_lead(error, launcher, request if isinstance(request, Request) else None)

    def report(error: Stop, members: Members) -> None:
        observer.error(error)
        # Once other hosts have been heard, it is the machines that are not as they should be.
        refused = isinstance(error, UserError) and not met and (error is problem or not members.refusals)
        if verdicts and not job and not refused:
            verdicts.failed(error, members)

    may_be_idle = command_line["command"] == "resume" or not survey  # a resumed run may lack nothing
    intent = Intent(
        shared, scenario, timeout, trust, deadline, problem, keep_going, may_be_idle, secrets, missed_lead, observer.say
    )

    with raising_on_signals(), deadline.enforced(), join(launcher, intent, report, observer.warn) as ranks:
        assert isinstance(request, Request)
        if request.options.backend != "gloo":  # on the CPU, one machine can play several hosts
            ranks.members.require_distinct()
        met = True
        if not survey:
            job = Job(ranks, request, None, Inventory("", "", 0, 0), secrets, observer, deadline=deadline)
            yield job
            return
        ranks.check_agreement()
        if named := named_ascend_device(request.options, topology):
            needs_npu = f"the Ascend device {named} is named"
        inventory, why = ranks.survey(request.options, needs_npu)
        inventory = with_preferred_mode(inventory, request.options)
        observer.say(f"backend {inventory.backend}{' on the CPU' if inventory.on_cpu else ''}: {why}")
        job = Job(ranks, request, topology, inventory, secrets, observer, deadline=deadline)
        yield job


def _as_flag(name: str) -> str:
    return name if name == "target" else f"--{name.replace('_', '-')}"


def find_launcher(flags: dict[str, Any], request: Request | UserError) -> Launcher | None:
    if isinstance(request, UserError):
        if flags.get("ssh"):  # no host has been started, so none must hear of the error
            return None
        hostfile = user_path(flags["hostfile"]) if flags.get("hostfile") else None
        return detect(per_host=bool(flags.get("per_host")), hostfile=hostfile)
    options = request.options
    hostfile = request.locate("hostfile", options.hostfile) if options.hostfile else None
    if options.on_host is not None and not flags.get("on_host"):
        raise UserError("a file must not choose the command that runs on the hosts; give on_host as --on-host")
    if options.ssh:
        return over_ssh(hostfile, options.on_host)
    if options.on_host is not None:
        raise UserError("--on-host says what --ssh runs on each host; add --ssh")
    return detect(per_host=options.per_host, hostfile=hostfile)


def _trust(flags: dict[str, Any], request: Request | UserError) -> Trust:
    """This host's own flags and scenario vouch for the variables that they sweep."""
    swept = [] if isinstance(request, UserError) else [axes.env for axes in request.options.sweeps]
    with contextlib.suppress(UserError):
        swept.append(parse_settings(flags.get("env", ())))
    pairs = frozenset((name, value) for env in swept for name, values in env.items() for value in values)
    return Trust(pairs, flags.get("out") if isinstance(request, UserError) else request.options.out)


def _without_secrets(env: Any) -> list[str]:
    """Hides the secrets in --env arguments, or in the mapping that Python callers give."""
    arguments = [f"{name}={values}" for name, values in env.items()] if isinstance(env, dict) else env
    return [hide_in_argument(argument) for argument in ([arguments] if isinstance(arguments, str) else arguments)]


def request_or_error(make: Callable[[], Request]) -> Request | UserError:
    """Returns the error, which is reported once the ranks have met, so that all of them exit alike."""
    try:
        return make()
    except UserError as error:
        return error


def _option(flags: dict[str, Any], name: str) -> Any:
    """Returns one flag's value or its default, for a host that cannot resolve the whole request."""
    try:
        return getattr(Options.model_validate({name: flags[name]}), name)
    except (KeyError, ValueError):
        return getattr(Options(), name)


def machine_facts(job: Job, plan: Plan) -> dict[str, Any]:
    """Returns what run.json says of the machines."""
    inventory, launcher = job.inventory, job.ranks.launcher
    devices = {"count": inventory.device_count, "memory_bytes": inventory.total_memory}
    return {
        "backend": inventory.backend, "device": plan.device, "chip": inventory.chip,
        "launcher": launcher.name if launcher else "local", "world": len(plan.locations),
        "hosts": list(dict.fromkeys(location.host for location in plan.locations)),
        "devices": {} if inventory.on_cpu else devices,
        "versions": inventory.versions, "settings": inventory.settings,
        "database_root": str(user_path(plan.options.db).absolute()),
    }  # fmt: skip
