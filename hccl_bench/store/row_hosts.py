"""Names the hosts on which a row or a sample was measured."""

from hccl_bench.store.datasets import rank_locations
from hccl_bench.store.run_folder import Dataset


class RowHosts:
    def __init__(self, run: Dataset) -> None:
        record = run.record
        self._host_of = {rank: location.host for rank, location in rank_locations(run).items()}
        # hccl_test's logs name no host, so the tag `host` can.
        self._of_run = " ".join(record.hosts) or record.tags.get("host") or None
        # A run can be resumed on other hosts with the same layout, and its rows do not say when they were measured.
        sittings = [record.hosts, *(resumption.hosts for resumption in record.resumed)]
        self._stand_ins = {names[0]: names for names in zip(*sittings, strict=False)}
        self._known: dict[tuple[int, ...], tuple[str, ...]] = {}

    def names(self, ranks: tuple[int, ...]) -> tuple[str, ...]:
        """Returns the hosts of those ranks whose place is known."""
        if ranks not in self._known:
            hosts = dict.fromkeys(self._host_of[rank] for rank in ranks if rank in self._host_of)
            self._known[ranks] = tuple({name: None for host in hosts for name in self._stand_ins.get(host, (host,))})
        return self._known[ranks]

    def of(self, ranks: tuple[int, ...]) -> str | None:
        """Returns the names, separated by spaces. Where the ranks have no known place, these are the run's hosts."""
        return " ".join(self.names(ranks)) or (None if self._host_of else self._of_run)
