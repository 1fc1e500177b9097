"""Times slow links again, since the diagnosis timed most links beside other traffic."""

from collections import defaultdict
from math import ceil, inf

from hccl_bench.cases.result import bandwidth_gb_s
from hccl_bench.health.acceptance.readings import link_floors
from hccl_bench.health.acceptance.requirements import LinkLimits
from hccl_bench.health.search.pairings import batches
from hccl_bench.health.search.probes import Link, Measure
from hccl_bench.health.verdict import Examined
from hccl_bench.store.diagnosis_record import MeasuredLink

_BATCHES_A_PASS = 8
_PASSES_WITHOUT_LIMIT = 16
_TRIES_ALONE = 3  # passes in a row in which no link was fast enough, although each ran alone


class LinkRetests:
    """Keeps each link's best bandwidth. Links inside a host, and those of dropped hosts, stay as they are."""

    def __init__(self, examined: Examined, measure: Measure) -> None:
        self._examined, self._measure = examined, measure
        self.links = {link.ranks: link for link in examined.diagnosis.links}

    def run(self, limits: LinkLimits, thorough: bool) -> list[MeasuredLink]:
        """With `thorough`, links slower than the usual ones get a few passes too, so that limits can be made later."""
        floors = link_floors(self._examined.run, self.links.values(), limits)
        self._raise_to({link.ranks: floors[link.tier, link.tier_name] for link in self._between_hosts()}, inf)
        if thorough:
            threshold = self._examined.diagnosis.thresholds.get("pairs", inf)
            links, usual = self._between_hosts(), defaultdict[str, float](float)
            for link in links:  # a ratio is to a link's own kind, and all links of one kind may have collided
                usual[link.tier_name] = max(usual[link.tier_name], link.gb_s * link.ratio)
            self._raise_to({link.ranks: usual[link.tier_name] / threshold for link in links}, _PASSES_WITHOUT_LIMIT)
        return list(self.links.values())

    def _between_hosts(self) -> list[MeasuredLink]:
        dropped = {host for finding in self._examined.findings for host in finding.dropped}
        ends = ((link, {self._examined.locations[rank].host for rank in link.ranks}) for link in self.links.values())
        return [link for link, hosts in ends if len(hosts) == 2 and dropped.isdisjoint(hosts)]

    def _raise_to(self, floors: dict[Link, float], passes: float) -> None:
        """Other traffic can only slow a link, so many links run at once for as long as that clears some of them."""
        slow = sorted(ranks for ranks, floor in floors.items() if self.links[ranks].gb_s < floor)
        width, fruitless = len(slow), 0
        while slow and passes > 0 and fruitless < _TRIES_ALONE:
            width = max(min(width, ceil(len(slow) / _BATCHES_A_PASS)), 1)
            tried: list[Link] = []
            for batch in batches(slow, lambda link: (), width)[:_BATCHES_A_PASS]:
                if not self._time(batch):
                    return
                tried += batch
            still_slow = [ranks for ranks in tried if self.links[ranks].gb_s < floors[ranks]]
            done = set(tried)
            slow = [ranks for ranks in slow if ranks not in done] + still_slow
            fruitless = fruitless + 1 if width == 1 and still_slow == tried else 0
            width = width // 4 if len(still_slow) > 0.75 * len(tried) else width if still_slow else 2 * width
            passes -= 1

    def _time(self, batch: list[Link]) -> bool:
        """Returns False if an exchange failed. Its link keeps the figure that it had."""
        outcomes = self._measure("exchange", batch, False)
        for ranks, outcome in zip(batch, outcomes, strict=True):
            link = self.links[ranks]
            gb_s = 0 if outcome.failure else bandwidth_gb_s(self._examined.diagnosis.size_bytes, outcome.value)
            if gb_s > link.gb_s:
                ratio = round(link.ratio * link.gb_s / gb_s, 3)
                self.links[ranks] = link.model_copy(update={"gb_s": gb_s, "ratio": ratio})
        return not any(outcome.failure for outcome in outcomes)
