"""Puts a verdict's problems into sentences, and says what a diagnosis could not see."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from hccl_bench.base.units import format_ranks
from hccl_bench.documents.coverage_blocks import some_names
from hccl_bench.documents.language import labelled, prose, tr
from hccl_bench.documents.titles import case_title
from hccl_bench.faults.hardware_text import topic_names, unchecked_lines, why_unchecked
from hccl_bench.health.finding_kinds import ranks_text, sentence
from hccl_bench.health.pages.acceptance_readings import explanation
from hccl_bench.health.verdict import Examined, Problem, Verdict
from hccl_bench.store.hardware_record import HostHardware, Unchecked

MAX_SENTENCES = 20
_MOST_UNCHECKED = 3  # sentences in a verdict


def first_few(sentences: Sequence[str]) -> list[str]:
    more = len(sentences) - MAX_SENTENCES
    return [*sentences[:MAX_SENTENCES], *([tr("There are {count:,} more.", count=more)] if more > 0 else [])]


def problem_text(problem: Problem) -> str:
    """Returns a sentence that does not need the host's name."""
    found, expected = problem.found, problem.expected
    if problem.finding:
        return sentence(problem.finding, problem.locations)
    if problem.row:
        return tr("Wrong data in {case}: {reason}.", case=case_title(problem.row), reason=problem.row.reason)
    if reading := problem.reading:
        return tr("Requirement {number}: {explanation}", number=reading.number, explanation=explanation(reading))
    if unchecked := problem.unchecked:
        what = topic_names(unchecked.topics) or tr("everything")
        return tr("Not checked: {what}, since {why}.", what=what, why=why_unchecked(unchecked))
    if problem.kind == "unfinished":
        return _unfinished(problem)
    if problem.kind == "version":
        version = {"name": problem.subject, "expected": expected}
        if found:
            return tr("The file expects {name} {expected}, but it is {found}.", found=found, **version)
        return tr("The file expects {name} {expected}, but the run does not record this version.", **version)
    stage, devices = _stage(problem.subject), format_ranks(problem.devices)
    return {
        "no_partner": tr("No healthy partner was left for it in {stage}.", stage=stage),
        "untraced": tr("It did not pass {stage}, but nothing shows that the fault is its own.", stage=stage),
        "undiagnosed": tr("No diagnosis was run, and --strict needs one."),
        "ports_down": tr(
            "The file expects RoCE, but these devices' ports are down: {devices}.",
            devices=devices,
        ),
        "ports_unread": tr("The file expects RoCE, but the state of its ports could not be read."),
        "network_untested": tr(
            "Its network was not tested, since it ran alone, and these devices' RoCE ports are down: {devices}.",
            devices=devices,
        ),
        "no_requirement": tr("No requirement was measured on it."),
        "slow_links": tr(
            "Its slowest link to another host reaches {found} GB/s, and the file asks for {expected}.",
            found=found,
            expected=expected,
        ),
        "no_links": tr("The file has a limit for links between hosts, but no diagnosis measured one here."),
        "no_load_test": tr("The file has a limit for links under load, but no diagnosis loaded the links."),
        "failed_log": tr("The log {log} holds no result: {error}", log=problem.subject, error=found),
        "soak_wrong": tr("The soak gave wrong data in {case}.", case=problem.subject),
        "soak_fault": tr("The soak crashed, hung or gave an error: {error}", error=found),
        "soak_short": tr(
            "The file asks for a soak of {expected}, but its devices were soaked for {found}.",
            expected=expected,
            found=found,
        ),
        "unreadable": found,
        "absent": tr("The file expects this host, but no run is from it."),
        "untested": tr("The file expects this host, but no requirement was measured on it."),
        "few_hosts": tr(
            "The file expects {expected} hosts, but the runs have {found}.", expected=expected, found=found
        ),
        "few_devices": tr(
            "The file expects {expected} devices on each host, but the number in the runs is {found}.",
            expected=expected,
            found=found or tr("not recorded"),
        ),
    }[problem.kind]


def _unfinished(problem: Problem) -> str:
    if problem.subject == "roll_call" and not problem.found:
        return tr("The job did not start.")
    if problem.found or not problem.subject:
        return tr("The diagnosis did not finish: {error}.", error=problem.found or tr("the run ended first"))
    return tr("The diagnosis ended during {stage}, before all tests were done.", stage=_stage(problem.subject))


def _stage(stage: str) -> str:
    names = {
        "roll_call": tr("the rendezvous"),
        "device": tr("the test of each device"),
        "host": tr("the test of each host"),
        "pairs": tr("the test of pairs of hosts"),
        "fabric": tr("the test between the switches"),
        "together": tr("the test of all hosts together"),
    }
    return names.get(stage) or tr("the search")


def problem_lines(problems: Iterable[Problem]) -> list[str]:
    """Returns a line for each problem, with the hosts that share it in front."""
    hosts: dict[str, dict[str, None]] = {}
    for problem in problems:
        named = () if problem.finding or problem.reading else problem.hosts
        hosts.setdefault(problem_text(problem), {}).update(dict.fromkeys(named))
    return [labelled(some_names(list(names)), text) if names else text for text, names in hosts.items()]


def not_checked(verdict: Verdict) -> list[str]:
    """Says which of the hardware's checks were not made."""
    hosts: dict[str, list[Unchecked]] = {}
    for problem in verdict.of_kind("unchecked"):
        hosts.setdefault(problem.hosts[0], []).extend(filter(None, [problem.unchecked]))
    lines = unchecked_lines({host: HostHardware(unchecked=own) for host, own in hosts.items()})
    more = len(lines) - _MOST_UNCHECKED
    lines = lines[:_MOST_UNCHECKED] + ([tr("There are {count:,} more.", count=more)] if more > 0 else [])
    return lines + problem_lines(verdict.of_kind("network_untested"))[:_MOST_UNCHECKED]


def diagnosis_sentences(verdict: Verdict) -> list[str]:
    """Returns a sentence for each thing that the diagnoses found, or else says that all is well."""
    traced = any(finding.symptom == "wrong" for finding in verdict.findings)
    problems = verdict.of_kind("finding", "unfinished", "no_partner", "untraced", *(() if traced else ("wrong",)))
    return problem_lines(problems) or [prose(all_is_well(each)) for each in verdict.examined if each.diagnosis.stages]


def remark_sentences(examined: Examined) -> list[str]:
    """Returns what was seen but fails nothing."""
    said = [sentence(remark, examined.locations) for remark in examined.remarks]
    share = examined.diagnosis.under_load
    if share and not any(each.symptom == "congested" for each in examined.remarks + examined.findings):
        said.append(tr("When all links run at once, each keeps {share:.0%} of its bandwidth.", share=min(share, 1)))
    return said


def all_is_well(examined: Examined) -> Iterator[str]:
    diagnosis = examined.diagnosis
    links = tr("1 link") if len(diagnosis.links) == 1 else tr("{count:,} links", count=len(diagnosis.links))
    if examined.run.traits.first_hand:
        yield tr(
            "Nothing stands out among {ranks} ranks and {links}: "
            "no rank, host or link is slow, and no rank is late or stalls.",
            ranks=len(examined.locations),
            links=links,
        )
    else:
        yield tr("No host or link is slow among {hosts} hosts and {links}.", hosts=len(diagnosis.hosts), links=links)
    ratios = {name: host.ratio for name, host in diagnosis.hosts.items() if host.ratio}
    if any(each.symptom == "slow" for each in diagnosis.fabric):  # then the sets decide the ratios
        yield tr("Links between sets of hosts are somewhat slower than those inside them, as between racks.")
    elif len(ratios) > 1:
        worst = max(ratios, key=ratios.__getitem__)
        yield tr(
            "The worst host is {host}, where links take {ratio:.2f} times as long as healthy ones.",
            host=worst,
            ratio=ratios[worst],
        )
    inside, between = diagnosis.thresholds.get("host"), diagnosis.thresholds.get("pairs")
    if inside and between and inside != between:
        yield tr(
            "The threshold is {between:g} between hosts, and {inside:g} inside a host.", between=between, inside=inside
        )
    elif threshold := between or inside:
        yield tr("The threshold is {threshold:g}.", threshold=threshold)


def blind_spots(examined: Examined) -> list[str]:
    """Says what this diagnosis could not see."""
    diagnosis, locations = examined.diagnosis, examined.locations
    found = [
        tr("tier {tier} has a single link, so there is nothing to compare it to", tier=tier.cell)
        for tier, links in Counter(examined.tier_of(link) for link in diagnosis.links).items()
        if links == 1
    ]
    pairs = {frozenset(locations[rank].host for rank in link.ranks) for link in diagnosis.links}
    between = [pair for pair in pairs if len(pair) > 1]
    linked = len({host for pair in between for host in pair})
    if linked == 2:
        found.append(tr("with two hosts, a slow host looks the same as a slow network; add a third host"))
    if len(between) < linked * (linked - 1) // 2 and not examined.findings and not diagnosis.unfinished:
        found.append(tr("only some pairs of hosts were timed, so one slow link can be missed"))
    if diagnosis.left_out:
        ranks = ranks_text(diagnosis.left_out)
        found.append(tr("the links of {ranks} were not measured; fix the stalls, then diagnose again", ranks=ranks))
    if "matmul" in diagnosis.unmeasured:
        found.append(tr("no device could run a matmul, so a throttled chip can be missed; install the kernels package"))
    if "host_copy" in diagnosis.unmeasured:
        found.append(tr("no device could copy from pinned host memory, so a slow PCIe link can be missed"))
    if "network" in diagnosis.unmeasured:
        found.append(tr("these chips have no collectives between servers, so each host was tested alone"))
    if "reach" in diagnosis.unmeasured:
        found.append(tr("the library could not connect all pairs of hosts at once, so a dead link can be missed"))
    return found
